"""What `hgrec compare` does with its arguments."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import hgrec_jax as hg
from hgrec_jax.cli.commands import experiment
from hgrec_jax.errors import HgrecError, import_extra
from hgrec_jax.files import replacing
from hgrec_jax.studies import markup
from hgrec_jax.training.experiment import parse_change


def compare(args: Namespace) -> None:
    if args.edges and not args.by:
        raise HgrecError("--edges needs --by, such as --by history")
    if args.plot is not None:
        import_extra("matplotlib", "plots")
        if args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise HgrecError(f"cannot draw {args.plot}; end its name in .png, .svg or .pdf")
    folder = args.out or Path("runs/compare") / args.experiments[0].stem
    with redirect_stdout(sys.stderr):
        table = hg.compare(_configs(args), range(args.seeds), reference=args.reference, workdir=folder)
    if args.format == "latex":
        print(table.to_latex(seconds=args.seconds))
    else:
        print(table.to_markdown() if args.format == "markdown" else table)
    if args.by:
        groups = table.by(args.by, args.edges)
        rows = [
            [name, str(size), *(f"{x:.4f}" for x in scores)] for name, size, *scores in groups.itertuples()
        ]
        note = f"{groups.columns.name} by {args.by}"
        print("\n" + getattr(markup, args.format)([[args.by, *groups.columns], *rows], [note]))
    if args.plot is not None:
        with replacing(args.plot) as file:
            hg.plots.intervals(table).savefig(file, format=args.plot.suffix[1:].lower())
    if table.failures:
        raise HgrecError(
            f"{len(table.failures)} of the runs failed; mend them and run again to fill in the table"
        )


def _configs(args: Namespace) -> dict[str, dict[str, Any]]:
    configs, stems = {}, [file.stem for file in args.experiments]
    for file in args.experiments:
        name = file.stem if stems.count(file.stem) == 1 else str(file)
        for label, config in _variants(experiment(file, args), args).items():
            configs[label if label and len(stems) == 1 else f"{name}, {label}" if label else name] = config
    return configs


def _variants(config: dict[str, Any], args: Namespace) -> dict[str, dict[str, Any]]:
    if args.ablations:
        return hg.studies.ablations(config)
    if args.noise:
        return hg.studies.with_noise(config, args.noise)
    if args.sweep:
        key, equals, values = args.sweep.partition("=")
        if not equals:
            raise HgrecError(f"--sweep takes KEY=A,B, such as model.layers=1,2,3, not {args.sweep!r}")
        return hg.studies.sweep(
            config, key, [parse_change(f"{key}={x.strip()}")[1] for x in values.split(",")]
        )
    return {"": config}

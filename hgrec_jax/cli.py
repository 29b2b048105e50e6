"""The `hgrec` command: arguments in, tables out."""

import argparse
import csv
import json
import logging
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from hgrec_jax import datasets, load, read_interactions, train_and_eval
from hgrec_jax.errors import HgrecError
from hgrec_jax.files import replacing
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.result import summary

_COLUMNS = ("user", "item", "time", "session")


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    logging.basicConfig(format="hgrec: warning: %(message)s")
    try:
        args.command(args)
    except HgrecError as error:
        print(f"hgrec: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("hgrec: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`; Python would fail again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _run(args: argparse.Namespace) -> None:
    config = with_changes(read_config(args.experiment), args.set)
    columns = {
        name: value for name in (*_COLUMNS, "time_format") if (value := getattr(args, name)) is not None
    }
    if columns and args.data in (None, "demo"):
        raise HgrecError("column flags describe a file; give it with --data FILE")
    if args.data is not None:
        if not callable(config.get("data")):
            raise HgrecError(f"--data needs the data of {args.experiment} to be a function data(path=None)")
        source = datasets.load("demo") if args.data == "demo" else args.data
        config["data"] = partial(config["data"], read_interactions(source, **columns) if columns else source)
    folder = args.out or Path("runs") / args.experiment.stem
    result = train_and_eval(config, folder)
    print(json.dumps(summary(result)) if args.json else result)
    print(f"Saved to {folder}", file=sys.stderr)


def _recommend(args: argparse.Namespace) -> None:
    if args.out is not None and args.out.suffix.lower() != ".csv":
        raise HgrecError(f"--out writes CSV; give it a name that ends in .csv, not {args.out}")
    recommender = load(args.folder)
    if args.history is not None:
        table = recommender.recommend(histories=[args.history], k=args.k)
    else:
        table = recommender.recommend(recommender.users if args.all_users else args.users, k=args.k)
    if args.out is not None:
        with replacing(args.out) as file:
            table.to_csv(file, index=False)
    elif sys.stdout.isatty():
        print(table.to_string(index=False))
    else:
        table.to_csv(sys.stdout, index=False)


def _id_list(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hgrec", description="Graph and hypergraph recommenders in JAX.")
    parser.add_argument("--version", action="version", version=version("hgrec_jax"))
    add_command = partial(
        parser.add_subparsers(required=True, metavar="COMMAND").add_parser, allow_abbrev=False
    )

    run = add_command("run", help="train and evaluate an experiment file")
    run.set_defaults(command=_run)
    run.add_argument("experiment", type=Path, metavar="EXPERIMENT.py")
    run.add_argument(
        "--data", metavar="FILE|demo", help="another file of its format, or any log with column flags"
    )
    for column in _COLUMNS:
        run.add_argument(
            f"--{column}", metavar="COLUMN", help=f"the {column} column: a name, or a position from 0"
        )
    run.add_argument("--time-format", metavar="FORMAT", help="how times are written, such as %%d/%%m/%%Y")
    run.add_argument("--out", type=Path, metavar="DIR", help="the run folder (default: runs/EXPERIMENT)")
    run.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="such as epochs=5 or model.dim=32"
    )
    run.add_argument("--json", action="store_true", help="print one JSON object in place of the table")

    recommend = add_command("recommend", help="print lists from a saved model")
    recommend.set_defaults(command=_recommend)
    recommend.add_argument("folder", metavar="DIR")
    who = recommend.add_mutually_exclusive_group(required=True)
    who.add_argument("--users", type=_id_list, metavar="A,B", help="user ids; quote one that holds a comma")
    who.add_argument("--history", type=_id_list, metavar="X,Y", help="one visitor's item ids, oldest first")
    who.add_argument("--all-users", action="store_true")
    recommend.add_argument("-k", type=int, default=20, help="the length of a list (default: 20)")
    recommend.add_argument("--out", type=Path, metavar="FILE.csv")
    return parser

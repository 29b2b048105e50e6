"""`hgrec train` and `hgrec rollback`: a nightly job."""

import argparse
import re
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from hgrec_jax.cli import flags, inputs
from hgrec_jax.cli.commands import join_others, prepared_log, print_result
from hgrec_jax.compile_cache import cache_folder
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Positive, check_value
from hgrec_jax.files import as_path
from hgrec_jax.jobs import defaults, inspection
from hgrec_jax.jobs.auto import MINUTES, reused_model, run_auto
from hgrec_jax.jobs.preparation import SIDE_FILES, Preparation
from hgrec_jax.jobs.train import run_config
from hgrec_jax.kept_traces import keeping_traces
from hgrec_jax.models.contract import Model
from hgrec_jax.nightly import record
from hgrec_jax.nightly.gate import Gate, job_of
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.serving.recommender import load
from hgrec_jax.splits.default import SPLITS
from hgrec_jax.storage.saved_model import MODEL_FILE
from hgrec_jax.training import run_folder
from hgrec_jax.training.experiment import with_changes
from hgrec_jax.training.result import Result
from hgrec_jax.training.run import Job

# These may differ from night to night in one job. With any other change, another model is meant.
_NOT_DECISIVE = (
    "command",
    "files",
    "out",
    "json",
    "verbose",
    "restart",
    "skip_broken",
    "reuse",
    "forget_reading",
    "init_from",
    "join",
    "gate",
)
_KEYS_THAT_ONLY_WATCH = ("metrics", "mesh")
# --reuse does not take these over.
_NOT_REUSED = ("set", "split", "test", "validation", "each_event", "refit")


def add_train_flags(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("--model", default="auto", metavar="NAME", help=f"{', '.join(defaults.MODEL_NAMES)} (default: auto)")
    flag("--minutes", type=float, metavar="N", help=f"the time that auto may take (default: {MINUTES})")
    about = "take auto's earlier choice and reading, which may be in --out"
    flag("--reuse", type=as_path, metavar="DIR", help=about)
    about = "the folder for the model and the run's record"
    flag("--out", required=True, type=as_path, metavar="DIR", help=about)
    about = (
        "keep the model in --out if the new one or its log looks wrong (default: if the same options made it)"
    )
    flag("--gate", action=argparse.BooleanOptionalAction, help=about)
    about = "after the test, train again on all events (default: for auto, and under the time split)"
    flag("--refit", action=argparse.BooleanOptionalAction, help=about)
    about = "start from an earlier model, which may be in --out"
    flag("--init-from", type=as_path, metavar="DIR", help=about)
    flag("--split", choices=SPLITS, help="how events are held out (default: by what the log has)")
    for part in ("test", "validation"):
        about = f"the {part} part's first date, or its share of the events"
        flag(f"--{part}", type=_share_or_date, metavar="DATE|SHARE", help=about)
    flag("--verbose", action="store_true", help="print every metric, the protocol and auto's leaderboard")
    flags.add_queries(command)
    flags.add_seen(command, "left out, but kept for sessions, and by auto where many events repeat")
    flags.add_run(command)
    flags.add_log(command)
    flags.add_remembered_reading(command)


def train(args: Namespace) -> None:
    started = time.perf_counter()
    inputs.refuse_to_overwrite(args, [*run_folder.outputs(args.out), args.out / record.RUNS])
    join_others(args)
    with record.recorded(args.out) as night:
        result = _trained(args, night, started)
    print_result(result, args.out, args.json, is_brief=not args.verbose)
    defaults.warn_if_beaten(result)
    scorer = result.recommender._scorer
    if result.leaderboard is not None and scorer.compiled_length is not None and scorer.devices.mesh is None:
        _keep_programs_of_one_list(args.out)


def _keep_programs_of_one_list(folder: Path) -> None:
    """A blend has many, which `hgrec recommend` then need not make."""
    if cache_folder() is not None:
        with keeping_traces():
            recommender = load(folder)
            recommender.recommend(histories=[recommender.items[:1]])


def _trained(args: Namespace, night: record.Night, started: float) -> Result:
    model = defaults.named_model(args.model)
    of_auto = list(flags.given(args, "minutes", "reuse"))
    if model is not None and of_auto:
        raise HgrecError(
            f"--{of_auto[0]} belongs to auto, which chooses its own models; leave it or --model out"
        )
    check_value("--minutes", args.minutes, Positive | None)

    reused = reused_model(args.reuse, args.out)
    earlier = None if reused is None or args.forget_reading else reused.events
    log = prepared_log(args, earlier).log
    inspection.check_for_lists(log)
    options = _reused_options(earlier) | _decisive_options(args, model)
    gate = Gate(args.out, night, options, args.gate)
    config = defaults.config_for(
        gate.checked(defaults.as_sessions(log, Preparation.of(log.read_as).session_gap, args.split)),
        model,
        args.out,
        method=args.split,
        init_from=args.init_from,
        refit=args.refit,
        **flags.given(args, "test", "validation", "each_event"),
    )
    config = with_changes(config | flags.given(args, "exclude_seen"), args.set)
    job = Job(config, args.out, args.restart, started, gate)
    return run_auto(job, args.minutes or MINUTES, reused) if model is None else run_config(job)


def _decisive_options(args: Namespace, model: Model | None) -> dict[str, Any]:
    options = flags.given(args, *(name for name in vars(args) if name not in _NOT_DECISIVE))
    for name in options.keys() & {*SIDE_FILES, "test", "validation"}:
        if not isinstance(options[name], float):  # a file's name and a date move on each night
            options[name] = True
    options["model"] = None if model is None else type(model).__name__
    if model is not None and model.preset == "paper":
        options["model"] += ".paper"
    options["set"] = [own for own in args.set if own.partition("=")[0].strip() not in _KEYS_THAT_ONLY_WATCH]
    return options


def _reused_options(earlier: KnownEvents | None) -> dict[str, Any]:
    """Those that --reuse takes over, and so are the same when they are left out."""
    options = {} if earlier is None else job_of(earlier).get("options", {})
    return {name: value for name, value in options.items() if name not in _NOT_REUSED}


def rollback(args: Namespace) -> None:
    if not (args.folder / run_folder.PREVIOUS / MODEL_FILE).is_file():
        raise HgrecError(
            f"{args.folder} holds no earlier model to go back to; give the --out folder of at least two runs"
        )
    with record.held_for_a_line(args.folder):
        run_folder.roll_back(args.folder)
        record.add_line(args.folder, "rolled back", {})
    kept = args.folder / run_folder.ROLLED_BACK
    print(f"{args.folder} holds the model before the last again, and {kept} the last", file=sys.stderr)


def _share_or_date(text: str) -> float | str:
    return float(text) if re.fullmatch(r"\d?\.\d+|\d{1,3}", text) else text

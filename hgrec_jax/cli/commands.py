"""What each command does with its arguments."""

import json
import logging.handlers
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import hgrec_jax as hg
from hgrec_jax.cli import flags, inputs
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import accepts
from hgrec_jax.jobs import inspection
from hgrec_jax.jobs.preparation import prepared
from hgrec_jax.joining import join
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.reading.rows import Reading
from hgrec_jax.training import run_folder
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.result import Result


def inspect(args: Namespace) -> None:
    said = logging.handlers.BufferingHandler(capacity=10_000)
    (logger := logging.getLogger("hgrec_jax")).addHandler(said)
    try:
        facts = inspection.inspect(prepared_log(args))
    finally:
        logger.removeHandler(said)
    facts["warnings"] = [record.getMessage() for record in said.buffer]
    print(json.dumps(facts) if args.json else inspection.as_text(facts))


def run(args: Namespace) -> None:
    join_others(args)
    folder = args.out or Path("runs") / args.experiment.stem
    inputs.refuse_to_overwrite(args, run_folder.outputs(folder))
    with redirect_stdout(sys.stderr):  # what an experiment prints must not spoil the JSON
        result = hg.train_and_eval(experiment(args.experiment, args), folder, restart=args.restart)
    print_result(result, folder, args.json)


def evaluate(args: Namespace) -> None:
    recommender = inputs.with_items(hg.load(args.folder), args)
    events = inputs.later_events(args.files, recommender, args)
    if args.session_gap is not None:
        events = hg.sessions(events, args.session_gap)
    report = hg.evaluate(
        recommender, events, **flags.given(args, "metrics", "each_event", "exclude_seen", "every", "task")
    )
    print(json.dumps(report.summary()) if args.json else report)


def join_others(args: Namespace) -> None:
    if args.join is not None:
        join(*args.join)
        args.set = ["mesh=all", *args.set]


def prepared_log(args: Namespace, earlier: KnownEvents | None = None) -> Reading:
    return prepared(
        inputs.source_of(args.files), flags.reading_options(args), flags.preparation(args), earlier
    )


def experiment(file: Path, args: Namespace) -> dict[str, Any]:
    config, options = with_changes(read_config(file), args.set), flags.reading_options(args)
    if options and args.data in (None, "demo"):
        raise HgrecError("column flags describe a file; give it with --data FILE")
    if args.data is not None:
        if not callable(config.get("data")) or not accepts(config["data"], 1):
            raise HgrecError(f"--data needs the data of {file} to be a function data(path=None)")
        source = hg.datasets.load("demo") if args.data == "demo" else args.data
        if options:
            source = hg.read_interactions(source, **options)
        config["data"] = partial(config["data"], source)
    return config


def print_result(result: Result, folder: Path, as_json: bool, is_brief: bool = False) -> None:
    if as_json:
        print(json.dumps(result.summary()), flush=True)
    else:
        print(result._brief() if is_brief else result, flush=True)
    print(f"Saved to {folder}", file=sys.stderr)

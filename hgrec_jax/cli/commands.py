"""What each command does with its arguments."""

import json
import logging.handlers
import sys
import time
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import hgrec_jax as hg
from hgrec_jax.auto import defaults, inspection, nightly
from hgrec_jax.auto.best_lists import MINUTES, auto_since, reused_model
from hgrec_jax.auto.preparation import Preparation, prepared
from hgrec_jax.cli import flags, inputs
from hgrec_jax.devices import join
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Positive, accepts, check_value
from hgrec_jax.reading.rows import Reading
from hgrec_jax.storage.known_events import KnownEvents
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.result import Result
from hgrec_jax.training.run import run_config


def inspect(args: Namespace) -> None:
    said = logging.handlers.BufferingHandler(capacity=10_000)
    (logger := logging.getLogger("hgrec_jax")).addHandler(said)
    try:
        facts = inspection.inspect(_prepared(args))
    finally:
        logger.removeHandler(said)
    facts["warnings"] = [record.getMessage() for record in said.buffer]
    print(json.dumps(facts) if args.json else inspection.as_text(facts))


def train(args: Namespace) -> None:
    with nightly.recorded(args.out) as night:
        result = _trained(args, night)
        night.note_scores(result)
    _print_result(result, args.out, args.json)
    defaults.warn_if_beaten(result)


def _trained(args: Namespace, night: nightly.Night) -> Result:
    started = time.perf_counter()
    _join(args)
    model = defaults.tuned_model(args.model)
    for flag in flags.given(args, "minutes", "reuse") if model is not None else ():
        raise HgrecError(f"--{flag} belongs to auto, which chooses its own models; leave it or --model out")
    check_value("--minutes", args.minutes, Positive | None)
    reused = reused_model(args.reuse, args.out)
    reading = _prepared(args, None if reused is None or args.forget_reading else reused.events)
    inspection.check_for_lists(reading.log)
    night.note_log(reading.log)
    gate = night.gate(reading.log) if args.gate else None
    config = defaults.config_for(
        reading.log,
        model,
        args.out,
        method=args.split,
        gap=Preparation.of(reading.log.read_as).session_gap,
        init_from=args.init_from,
        refit=args.refit,
        **flags.given(args, "test", "validation", "each_event"),
    )
    if args.exclude_seen is not None:
        config["exclude_seen"] = args.exclude_seen
    config = with_changes(config, args.set)
    if model is None:
        return auto_since(started, config, args.minutes or MINUTES, args.out, reused, args.restart, gate)
    return run_config(config, args.out, args.restart, gate)


def evaluate(args: Namespace) -> None:
    recommender = inputs.with_items(hg.load(args.folder), args)
    events = inputs.later_events(args.files, recommender, args)
    if args.session_gap is not None:
        events = hg.sessions(events, args.session_gap)
    report = hg.evaluate(recommender, events, **flags.given(args, "metrics", "each_event", "exclude_seen"))
    print(json.dumps(report.summary()) if args.json else report)


def run(args: Namespace) -> None:
    _join(args)
    folder = args.out or Path("runs") / args.experiment.stem
    with redirect_stdout(sys.stderr):  # what an experiment prints must not spoil the JSON
        result = hg.train_and_eval(experiment(args.experiment, args), folder, restart=args.restart)
    _print_result(result, folder, args.json)


def _join(args: Namespace) -> None:
    if args.join is not None:
        join(*args.join)
        args.set = ["mesh=all", *args.set]


def _prepared(args: Namespace, earlier: KnownEvents | None = None) -> Reading:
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


def _print_result(result: Result, folder: Path, as_json: bool) -> None:
    print(json.dumps(result.summary()) if as_json else result, flush=True)
    print(f"Saved to {folder}", file=sys.stderr)

"""What each command does with its arguments."""

import io
import json
import logging.handlers
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hgrec_jax as hg
from hgrec_jax.auto import defaults, inspection, nightly
from hgrec_jax.auto.best_lists import MINUTES, auto_since
from hgrec_jax.devices import join
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Positive, accepts, check_value
from hgrec_jax.reading.logs import OPTIONS, ROLES, Reading, read_log
from hgrec_jax.reading.side_tables import read_ids, read_pairs
from hgrec_jax.serving import output
from hgrec_jax.serving.item_rules import parse_caps
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.result import Result
from hgrec_jax.training.run import run_config


def inspect(args: Namespace) -> None:
    said = logging.handlers.BufferingHandler(capacity=10_000)
    (logger := logging.getLogger("hgrec_jax")).addHandler(said)
    try:
        facts = inspection.inspect(_filtered_log(args))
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
    for flag in _given(args, "minutes", "reuse") if model is not None else ():
        raise HgrecError(f"--{flag} belongs to auto, which chooses its own models; leave it or --model out")
    check_value("--minutes", args.minutes, Positive | None)
    reading = _filtered_log(args)
    inspection.risks(reading)
    night.note_log(reading.log)
    gate = night.gate(reading.log) if args.gate else None
    config = defaults.config_for(
        reading.log,
        model,
        args.out,
        method=args.split,
        gap=args.session_gap,
        init_from=args.init_from,
        refit=args.refit,
        **_given(args, "test", "validation", "each_event"),
    )
    if args.exclude_seen is not None:
        config["exclude_seen"] = args.exclude_seen
    config = with_changes(config, args.set)
    if model is None:
        return auto_since(started, config, args.minutes or MINUTES, args.out, args.reuse, args.restart, gate)
    return run_config(config, args.out, args.restart, gate)


def evaluate(args: Namespace) -> None:
    recommender, events = with_items(hg.load(args.folder), args), _read(args.files, args).log
    if args.session_gap is not None:
        events = hg.sessions(events, args.session_gap)
    report = hg.evaluate(recommender, events, **_given(args, "metrics", "each_event", "exclude_seen"))
    print(json.dumps(report.summary()) if args.json else report)


def run(args: Namespace) -> None:
    _join(args)
    folder = args.out or Path("runs") / args.experiment.stem
    with redirect_stdout(sys.stderr):  # what an experiment prints must not spoil the JSON
        result = hg.train_and_eval(experiment(args.experiment, args), folder, restart=args.restart)
    _print_result(result, folder, args.json)


def recommend(args: Namespace) -> None:
    _check_output(args)
    recommender = hg.load(args.folder, mesh=int(args.mesh) if (args.mesh or "").isdecimal() else args.mesh)
    recommender = with_items(recommender, args)
    if args.events:
        recommender = recommender.with_events(_read(args.events, args).log)
    elif _reading_options(args).keys() - {"encoding"}:
        raise HgrecError("column flags describe a file; give it with --events FILE")
    if args.history is not None:
        labels = ["0"]
    else:
        labels = recommender.users if args.all_users else args.users or args.similar_to
    options = {"k": args.k, "unknown": args.unknown, "columns": args.columns}
    options |= {"where": args.where, "most_per": parse_caps(args.most_per)}
    groups = groups_in(args, labels)
    keys = [args.group] if args.group is not None else labels if groups is None else groups[1].tolist()
    options |= {kind: item_lists(kind, args, keys, recommender.items) for kind in ("allow", "deny")}
    options["groups"] = args.group if groups is None else groups
    if args.similar_to is not None:
        if args.because:
            raise HgrecError(
                "--because explains a user's or a history's list; leave it out with --similar-to"
            )
        return _write([recommender.similar_items(labels, **options)], args)
    options |= {"users": labels} if args.history is None else {"histories": [args.history]}
    return _write(recommender.stream(exclude_seen=args.exclude_seen, because=args.because, **options), args)


def vectors(args: Namespace) -> None:
    _check_output(args)
    recommender = hg.load(args.folder)
    table = recommender.user_vectors() if args.of == "users" else recommender.item_vectors()
    _write([table.reset_index()], args)


def _join(args: Namespace) -> None:
    if args.join is not None:
        join(*args.join)
        args.set = ["mesh=all", *args.set]


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _reading_options(args: Namespace) -> dict[str, Any]:
    return _given(args, *ROLES, *OPTIONS)


def with_items(recommender: Recommender, args: Namespace) -> Recommender:
    return recommender if args.items is None else recommender.with_items(args.items, encoding=args.encoding)


def _read(files: list[str], args: Namespace) -> Reading:
    if files == ["demo"] and not Path("demo").is_file():
        return read_log(hg.datasets.load("demo"))
    return read_log(files[0] if len(files) == 1 else files, **_reading_options(args))


def _filtered_log(args: Namespace) -> Reading:
    reading = _read(args.files, args)
    log, dropped = reading.log, dict(reading.dropped)
    filters = {"repeats": hg.first_visits} if args.first_visits else {}
    if max(args.min_user_events, args.min_item_events) > 1:
        filters["too few events"] = partial(hg.k_core, k=args.min_user_events, items=args.min_item_events)
    for reason, keep in filters.items():
        dropped[reason] = len(log) - len(log := keep(log))
    log = hg.with_relations(log, args.friends, args.categories, args.related_items, encoding=args.encoding)
    if args.items is not None:
        log = hg.with_items(log, args.items, encoding=args.encoding)
    return replace(reading, log=log, dropped=dropped)


def experiment(file: Path, args: Namespace) -> dict[str, Any]:
    config, options = with_changes(read_config(file), args.set), _reading_options(args)
    if options and args.data in (None, "demo"):
        raise HgrecError("column flags describe a file; give it with --data FILE")
    if args.data is not None:
        if not callable(config.get("data")) or not accepts(config["data"], 1):
            raise HgrecError(f"--data needs the data of {file} to be a function data(path=None)")
        source = hg.datasets.load("demo") if args.data == "demo" else args.data
        config["data"] = partial(config["data"], read_log(source, **options).log if options else source)
    return config


def _print_result(result: Result, folder: Path, as_json: bool) -> None:
    print(json.dumps(result.summary()) if as_json else result, flush=True)
    print(f"Saved to {folder}", file=sys.stderr)


def groups_in(args: Namespace, queries: list[str]) -> pd.DataFrame | None:
    if args.groups is None:
        return None
    if args.allow_each is None and args.deny_each is None:
        raise HgrecError("--groups needs lists by group; give --allow-each or --deny-each")
    return pd.DataFrame(read_pairs(args.groups, ("user", "group"), np.array(queries, object), args.encoding))


def item_lists(kind: str, args: Namespace, labels: list[str], items: list[str]) -> Any:
    if (file := getattr(args, f"{kind}_each")) is not None:
        lists = pd.DataFrame(read_pairs(file, ("query", "item"), np.array(labels, object), args.encoding))
    elif (file := getattr(args, kind)) is not None:
        lists = read_ids(file, np.array(items, object), args.encoding)
    else:
        return None
    if kind == "allow" and len(lists) == 0:
        raise HgrecError(f"{file} lists no items, so nothing would be allowed; fill it, or leave --allow out")
    return lists


def _check_output(args: Namespace) -> None:
    if args.out is not None:
        output.check_name(args.out, spreadsheet=args.excel or bool(args.escape_formulas))


def _write(parts: Iterable[pd.DataFrame], args: Namespace) -> None:
    escape = args.excel if args.escape_formulas is None else args.escape_formulas
    if args.out is not None:
        output.write_file(args.out, parts, excel=args.excel, escape_formulas=escape)
    elif sys.stdout.isatty():
        for part in parts:
            print(part.to_string(index=False))
    else:
        stream: Any = sys.stdout.buffer
        if isinstance(stream, io.RawIOBase):  # under python -u, whose writes can be cut short with no error
            stream = io.BufferedWriter(io.FileIO(stream.fileno(), "w", closefd=False))
        output.write_csv(stream, parts, excel=args.excel, escape_formulas=escape)
        stream.flush()

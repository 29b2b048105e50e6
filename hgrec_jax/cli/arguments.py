"""The commands and their flags."""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from hgrec_jax.cli import commands, flags
from hgrec_jax.cli.compare import compare
from hgrec_jax.cli.recommend import add_recommend_flags, add_vectors_flags, recommend, vectors
from hgrec_jax.cli.report import add_report_flags, report
from hgrec_jax.cli.serve import add_serve_flags, serve
from hgrec_jax.cli.train import add_train_flags, rollback, train
from hgrec_jax.files import as_path
from hgrec_jax.jobs.later_events import Task
from hgrec_jax.studies.comparison import GROUPS
from hgrec_jax.training.origin import installed_version


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="hgrec", description="Graph and hypergraph recommenders in JAX.")
    top.add_argument("--version", action="version", version=installed_version("hgrec_jax"))
    subparsers = top.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], None], about: str) -> ArgumentParser:
        added = subparsers.add_parser(command.__name__, help=about, description=about, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    inspect = add(commands.inspect, "say what a log holds, and which models it can feed")
    inspect.add_argument("--json", action="store_true", help="print one JSON object")
    flags.add_log(inspect)
    flags.add_reading(inspect)
    add_train_flags(add(train, "make the best lists of a log, or train one model, and test beside baselines"))
    add(rollback, "bring back the model before the last").add_argument("folder", type=as_path, metavar="DIR")
    _add_evaluate(add(commands.evaluate, "score a saved model on later events, beside baselines"))
    add_report_flags(add(report, "write one HTML page that says how good the lists are"))
    add_recommend_flags(add(recommend, "make lists from a saved model"))
    add_serve_flags(add(serve, "answer requests for lists over HTTP, from a saved model"))
    add_vectors_flags(add(vectors, "export a saved model's user or item vectors, with their ids"))

    run = add(commands.run, "train and evaluate an experiment file")
    run.add_argument("experiment", type=Path, metavar="EXPERIMENT.py")
    _add_data(run)
    run.add_argument("--out", type=as_path, metavar="DIR", help="the run folder (default: runs/EXPERIMENT)")
    flags.add_run(run)
    flags.add_reading(run)
    _add_compare(add(compare, "run experiments or their variants over seeds, and test their differences"))
    return top


def _add_compare(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("experiments", nargs="+", type=Path, metavar="EXPERIMENT.py")
    _add_data(command)
    flags.add_set(command)
    study = command.add_mutually_exclusive_group().add_argument
    study("--ablations", action="store_true", help="the ablations of the model's paper")
    study("--sweep", metavar="KEY=A,B", help="each value of one setting, such as model.layers=1,2,3")
    study("--noise", type=_numbers, metavar="0.1,0.2", help="add these shares of random training events")
    flag("--seeds", type=int, default=3, metavar="N", help="run seeds 0 to N - 1 (default: 3)")
    flag(
        "--reference", metavar="LABEL", help="the row that the others are tested against (default: the first)"
    )
    flag("--by", choices=GROUPS, help="also the first metric for groups of queries")
    flag("--edges", type=_numbers, metavar="5,20", help="where those groups end (default: the quartiles)")
    flag("--format", choices=["text", "markdown", "latex"], default="text")
    flag("--seconds", action="store_true", help="give the LaTeX table a column of times")
    flag(
        "--plot",
        type=as_path,
        metavar="FILE",
        help="draw the first metric's intervals, as .png, .svg or .pdf",
    )
    flag(
        "--out",
        type=as_path,
        metavar="DIR",
        help="the folder for the runs (default: runs/compare/EXPERIMENT)",
    )
    flags.add_reading(command)


def _add_evaluate(evaluate: ArgumentParser) -> None:
    flag = evaluate.add_argument
    flag("folder", metavar="DIR")
    flag("files", nargs="+", metavar="FILE", help="the later events")
    flag("--metrics", type=flags.id_list, metavar="A,B", help="such as ndcg@20,recall@20")
    flag("--json", action="store_true", help="print one JSON object in place of the table")
    flag("--every", metavar="1h", help="score each such period, and then take its events in")
    about = "score users' lists (the default), --similar-to or --bought-with"
    flag("--task", choices=get_args(Task), help=about)
    flags.add_queries(evaluate)
    flags.add_seen(evaluate, "as in training")
    flags.add_items(evaluate)
    flags.add_remembered_reading(evaluate)


def _add_data(command: ArgumentParser) -> None:
    about = "another file of the experiment's format, or any log with column flags"
    command.add_argument("--data", metavar="FILE|demo", help=about)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers between commas, not {text!r}") from None

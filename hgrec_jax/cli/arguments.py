"""The commands and their flags."""

import argparse
import re
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

from hgrec_jax.auto.best_lists import MINUTES
from hgrec_jax.auto.default_split import SPLITS
from hgrec_jax.auto.defaults import MODELS
from hgrec_jax.cli import commands, flags
from hgrec_jax.cli.compare import compare
from hgrec_jax.cli.recommend import add_recommend_flags, add_vectors_flags, recommend, vectors
from hgrec_jax.cli.serve import add_serve_flags, serve
from hgrec_jax.files import as_path
from hgrec_jax.studies.comparison import GROUPS
from hgrec_jax.training.run_folder import installed_version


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
    _add_train(
        add(commands.train, "make the best lists of a log, or train one model, and test beside baselines")
    )
    _add_evaluate(add(commands.evaluate, "score a saved model on later events, beside baselines"))
    add_recommend_flags(add(recommend, "make lists from a saved model"))
    add_serve_flags(add(serve, "answer requests for lists over HTTP, from a saved model"))
    add_vectors_flags(add(vectors, "export a saved model's user or item vectors, with their ids"))

    run = add(commands.run, "train and evaluate an experiment file")
    run.add_argument("experiment", type=Path, metavar="EXPERIMENT.py")
    _add_data(run)
    run.add_argument("--out", type=as_path, metavar="DIR", help="the run folder (default: runs/EXPERIMENT)")
    _add_run(run)
    flags.add_reading(run)
    _add_compare(add(compare, "run experiments or their variants over seeds, and test their differences"))
    return top


def _add_compare(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("experiments", nargs="+", type=Path, metavar="EXPERIMENT.py")
    _add_data(command)
    _add_set(command)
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


def _add_train(train: ArgumentParser) -> None:
    flag = train.add_argument
    flag("--model", default="auto", metavar="NAME", help=f"auto (the default), {', '.join(MODELS)}")
    flag("--minutes", type=float, metavar="N", help=f"the time that auto may take (default: {MINUTES})")
    flag(
        "--reuse",
        type=as_path,
        metavar="DIR",
        help="take auto's earlier choice and reading, maybe from --out",
    )
    flag(
        "--out",
        required=True,
        type=as_path,
        metavar="DIR",
        help="the folder for the model and the run's record",
    )
    flag("--gate", action="store_true", help="keep the model in --out if the new one or its log looks wrong")
    about = "after the test, train again on all events (default: for auto, and under the time split)"
    flag("--refit", action=argparse.BooleanOptionalAction, help=about)
    flag(
        "--init-from", type=as_path, metavar="DIR", help="start from an earlier model, which may be in --out"
    )
    flag("--split", choices=SPLITS, help="how events are held out (default: by what the log has)")
    for part in ("test", "validation"):
        about = f"the {part} part's first date, or its share of the events"
        flag(f"--{part}", type=_share_or_date, metavar="DATE|SHARE", help=about)
    _add_queries(train)
    flags.add_seen(train, "left out, but kept for sessions, and by auto where many events repeat")
    _add_run(train)
    flags.add_log(train)
    flags.add_remembered_reading(train)


def _add_evaluate(evaluate: ArgumentParser) -> None:
    flag = evaluate.add_argument
    flag("folder", metavar="DIR")
    flag("files", nargs="+", metavar="FILE", help="the later events")
    flag("--metrics", type=flags.id_list, metavar="A,B", help="such as ndcg@20,recall@20")
    flag("--json", action="store_true", help="print one JSON object in place of the table")
    _add_queries(evaluate)
    flags.add_seen(evaluate, "as in training")
    flags.add_items(evaluate)
    flags.add_remembered_reading(evaluate)


def _add_queries(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("--each-event", action="store_true", default=None, help="every later event is a query of its own")
    flag("--session-gap", metavar="30min", help="cut users' events into anonymous sessions at idle gaps")


def _add_data(command: ArgumentParser) -> None:
    about = "another file of the experiment's format, or any log with column flags"
    command.add_argument("--data", metavar="FILE|demo", help=about)


def _add_set(command: ArgumentParser) -> None:
    about = "a change to the config, such as epochs=5 or model.dim=32"
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=about)


def _add_run(command: ArgumentParser) -> None:
    _add_set(command)
    flag = command.add_argument
    flag(
        "--restart", action="store_true", help="start again if the folder's unfinished run cannot be resumed"
    )
    flag("--json", action="store_true", help="print one JSON object in place of the table")
    about = "be process I, from 0, of N that share a mesh; process 0 listens at HOST:PORT"
    flag("--join", nargs=3, metavar=("HOST:PORT", "I", "N"), help=about)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers between commas, not {text!r}") from None


def _share_or_date(text: str) -> float | str:
    return float(text) if re.fullmatch(r"\d?\.\d+|\d{1,3}", text) else text

"""The commands and their flags."""

import argparse
import csv
import io
import re
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hgrec_jax.auto.best_lists import MINUTES
from hgrec_jax.auto.default_split import SPLITS
from hgrec_jax.auto.defaults import MODELS
from hgrec_jax.cli import commands
from hgrec_jax.cli.compare import compare
from hgrec_jax.cli.serve import serve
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
    _add_log(inspect)
    _add_train(
        add(commands.train, "make the best lists of a log, or train one model, and test beside baselines")
    )
    _add_evaluate(add(commands.evaluate, "score a saved model on later events, beside baselines"))
    _add_recommend(add(commands.recommend, "make lists from a saved model"))
    _add_serve(add(serve, "answer requests for lists over HTTP, from a saved model"))

    vectors = add(commands.vectors, "export a saved model's user or item vectors, with their ids")
    vectors.add_argument("folder", metavar="DIR")
    vectors.add_argument("of", choices=["users", "items"])
    _add_output(vectors)

    run = add(commands.run, "train and evaluate an experiment file")
    run.add_argument("experiment", type=Path, metavar="EXPERIMENT.py")
    _add_data(run)
    run.add_argument("--out", type=as_path, metavar="DIR", help="the run folder (default: runs/EXPERIMENT)")
    _add_run(run)
    _add_reading(run)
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
    _add_reading(command)


def _add_train(train: ArgumentParser) -> None:
    flag = train.add_argument
    flag("--model", default="auto", metavar="NAME", help=f"auto (the default), {', '.join(MODELS)}")
    flag("--minutes", type=float, metavar="N", help=f"the time that auto may take (default: {MINUTES})")
    flag("--reuse", type=as_path, metavar="DIR", help="take auto's earlier choice, which may be in --out")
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
    _add_seen(train, "left out, but kept for sessions, and by auto where many events repeat")
    _add_run(train)
    _add_log(train)


def _add_evaluate(evaluate: ArgumentParser) -> None:
    flag = evaluate.add_argument
    flag("folder", metavar="DIR")
    flag("files", nargs="+", metavar="FILE", help="the later events")
    flag("--metrics", type=_id_list, metavar="A,B", help="such as ndcg@20,recall@20")
    flag("--json", action="store_true", help="print one JSON object in place of the table")
    _add_queries(evaluate)
    _add_seen(evaluate, "as in training")
    _add_items(evaluate)
    _add_reading(evaluate)


def _add_queries(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("--each-event", action="store_true", default=None, help="every later event is a query of its own")
    flag("--session-gap", metavar="30min", help="cut users' events into anonymous sessions at idle gaps")


def _add_items(command: ArgumentParser) -> None:
    about = "a table of items, new ones too: the id, then categories, numbers, text or vectors"
    command.add_argument("--items", metavar="FILE", help=about)


def _add_recommend(recommend: ArgumentParser) -> None:
    flag = recommend.add_argument
    flag("folder", metavar="DIR")
    who = recommend.add_mutually_exclusive_group(required=True).add_argument
    who("--users", type=_id_list, metavar="A,B", help="user ids; quote one that holds a comma")
    who("--history", type=_id_list, metavar="X,Y", help="one visitor's item ids, oldest first")
    who("--all-users", action="store_true", help="every user that the model knows")
    who("--similar-to", type=_id_list, metavar="X,Y", help="the items most like each of these")
    flag("-k", type=int, default=20, help="the length of a list (default: 20)")
    _add_seen(recommend, "as in training")
    groups = _add_item_lists(recommend)
    groups("--group", metavar="NAME", help="the one group of all the queries")
    about = "a condition on a column of the item table, such as brand=Acme or 'price<=20'"
    flag("--where", action="append", default=[], metavar="CONDITION", help=about)
    about = "at most N items of a list may share a value of this column"
    flag("--most-per", action="append", default=[], metavar="COLUMN=N", help=about)
    flag("--because", action="store_true", help="add the history item that adds most to each score")
    flag("--unknown", choices=["popular", "error"], default="popular", help="what an unknown user gets")
    flag("--events", nargs="+", metavar="FILE", help="newer events to count, with no retraining")
    _add_items(recommend)
    flag("--columns", type=_id_list, default=[], metavar="A,B", help="columns of the item table to add")
    flag("--mesh", metavar="N|all", help="share the queries among this many devices")
    _add_output(recommend)
    _add_reading(recommend)


def _add_item_lists(command: ArgumentParser) -> Callable[..., Any]:
    """Returns what adds a flag that excludes --groups."""
    for kind in ("allow", "deny"):
        either = command.add_mutually_exclusive_group().add_argument
        about = f"items to {kind} for all queries, one id a line"
        either(f"--{kind}", type=as_path, metavar="FILE", help=about)
        about = "the same by query or by group: rows of that and an item"
        either(f"--{kind}-each", type=as_path, metavar="FILE", help=about)
    groups = command.add_mutually_exclusive_group().add_argument
    groups("--groups", type=as_path, metavar="FILE", help="rows of user and group, such as a store")
    return groups


def _add_serve(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("folder", metavar="DIR")
    flag("--host", default="127.0.0.1", help="any but loopback needs HGREC_TOKEN to be set, or --open")
    flag("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    flag("--open", action="store_true", help="let anyone who can reach the address ask, with no token")
    _add_item_lists(command)
    _add_items(command)
    flag("--encoding", metavar="NAME", help="that of the text files, such as cp1252 (default: utf-8)")


def _add_seen(command: ArgumentParser, default: str) -> None:
    either = command.add_mutually_exclusive_group().add_argument
    about = "lists may hold a user's earlier items, as for repeat purchases"
    either("--keep-seen", dest="exclude_seen", action="store_false", default=None, help=about)
    either("--exclude-seen", action="store_true", default=None, help=f"they may not (default: {default})")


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


def _add_log(command: ArgumentParser) -> None:
    command.add_argument("files", nargs="+", metavar="FILE", help="the log: files, a pattern, or demo")
    _add_reading(command)
    flag = command.add_argument_group("filters and relations").add_argument
    flag("--first-visits", action="store_true", help="keep only a user's first event with each item")
    for side in ("user", "item"):
        flag(f"--min-{side}-events", type=int, default=1, metavar="N", help=f"drop {side}s with fewer events")
    flag("--friends", metavar="FILE", help="rows of user and friend")
    flag("--categories", metavar="FILE", help="rows of item and category")
    flag("--related-items", metavar="FILE", help="rows of item and item")
    _add_items(command)


def _add_reading(command: ArgumentParser) -> None:
    flag = command.add_argument_group("reading", "A COLUMN is a name, or a position from 0.").add_argument
    for role in ("user", "item", "time", "session"):
        flag(f"--{role}", metavar="COLUMN", help=f"the {role} column")
    flag("--clock", metavar="COLUMN", help="the time of day, where --time has only the date")
    flag("--basket", metavar="COLUMN", help="what was taken together (default: a user's events at one time)")
    flag("--weight", metavar="COLUMN", help="how much each event counts, where 1 is ordinary")
    flag("--order", metavar="COLUMN", help="numbers that break ties in time")
    flag("--event", metavar="COLUMN", help="the event type, for --keep-events and --event-weights")
    flag("--rating", metavar="COLUMN", help="the rating, for --min-rating")
    flag("--time-format", metavar="FORMAT", help="how times are written, such as %%d/%%m/%%Y")
    flag("--encoding", metavar="NAME", help="that of the text files, such as cp1252 (default: utf-8)")
    flag("--header-line", type=int, metavar="N", help="the header's line, from 1, or 0 for no header")
    flag("--keep-events", type=_id_list, metavar="A,B", help="keep only rows of these event types")
    flag("--event-weights", type=_weights, metavar="A=1,B=5", help="a weight for each event type")
    flag("--min-rating", type=float, metavar="N", help="keep only rows with at least this rating")
    flag("--skip-broken", action="store_true", default=None, help="skip broken rows and count them")


def _add_output(command: ArgumentParser) -> None:
    flag = command.add_argument_group("output").add_argument
    flag("--out", type=as_path, metavar="FILE", help="a .csv or .parquet file (default: standard output)")
    flag("--excel", action="store_true", help="CSV for Excel: a byte-order mark, and --escape-formulas")
    about = "put ' before text that a spreadsheet would run, such as =A1"
    flag("--escape-formulas", action=argparse.BooleanOptionalAction, help=about)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers between commas, not {text!r}") from None


def _share_or_date(text: str) -> float | str:
    return float(text) if re.fullmatch(r"\d?\.\d+|\d{1,3}", text) else text


def _weights(text: str) -> dict[str, float]:
    try:
        return {kind.strip(): float(weight) for kind, weight in (x.rsplit("=", 1) for x in _id_list(text))}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"give types and weights, as in view=1,buy=5, not {text!r}"
        ) from None


def _id_list(text: str) -> list[str]:
    """Ids between commas or on lines of their own, as from `$(cat FILE)`."""
    rows = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    if not (ids := [cell for row in rows for cell in row if cell]):
        raise argparse.ArgumentTypeError("give at least one id")
    return ids

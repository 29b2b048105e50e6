"""The `hgrec` command: arguments in, tables out."""

import argparse
import csv
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from hgrec_jax import datasets, load, read_interactions, train_and_eval
from hgrec_jax.errors import HgrecError
from hgrec_jax.files import replacing
from hgrec_jax.training.config import accepts
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.result import summary
from hgrec_jax.training.run_folder import installed_version

_COLUMNS = ("user", "item", "time", "session")


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    logger, handler = logging.getLogger("hgrec_jax"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("hgrec: warning: %(message)s"))
    logger.addHandler(handler)
    try:
        args.command(args)
        sys.stdout.flush()
    except HgrecError as error:
        print(f"hgrec: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("hgrec: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`; Python would fail again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        logger.removeHandler(handler)
    return 0


def _run(args: argparse.Namespace) -> None:
    folder = args.out or Path("runs") / args.experiment.stem
    with redirect_stdout(sys.stderr):  # what an experiment prints must not spoil the JSON
        result = train_and_eval(_config(args), folder)
    print(json.dumps(summary(result)) if args.json else result, flush=True)
    print(f"Saved to {folder}", file=sys.stderr)


def _config(args: argparse.Namespace) -> dict[str, Any]:
    config = with_changes(read_config(args.experiment), args.set)
    columns = {
        name: value for name in (*_COLUMNS, "time_format") if (value := getattr(args, name)) is not None
    }
    if columns and args.data in (None, "demo"):
        raise HgrecError("column flags describe a file; give it with --data FILE")
    if args.data is not None:
        if not callable(config.get("data")) or not accepts(config["data"], 1):
            raise HgrecError(f"--data needs the data of {args.experiment} to be a function data(path=None)")
        source = datasets.load("demo") if args.data == "demo" else args.data
        config["data"] = partial(config["data"], read_interactions(source, **columns) if columns else source)
    return config


def _recommend(args: argparse.Namespace) -> None:
    if args.out is not None and args.out.suffix.lower() != ".csv":
        raise HgrecError(f"--out writes CSV; give it a name that ends in .csv, not {args.out}")
    recommender = load(args.folder)
    if args.history is not None:
        table = recommender.recommend(histories=[args.history], k=args.k)
    else:
        table = recommender.recommend(recommender.users if args.all_users else args.users, k=args.k)
    if args.escape_formulas:
        for column in ("query", "item"):
            table[column] = table[column].astype(str).str.replace(r"^(\s*[=+\-@]|[\t\r])", r"'\1", regex=True)
    if args.out is not None:
        with replacing(args.out.expanduser()) as file:
            _write_csv(table, file)
    elif sys.stdout.isatty():
        print(table.to_string(index=False))
    else:
        _write_csv(table, sys.stdout.buffer)


def _write_csv(table: pd.DataFrame, file: BinaryIO) -> None:
    """UTF-8, whatever the locale."""
    # Before Python 3.13 the writer leaves a lone carriage return unquoted, and readers end the row there.
    quote_all = any("\r" in str(value) for column in ("query", "item") for value in table[column].unique())
    table.to_csv(file, index=False, quoting=csv.QUOTE_NONNUMERIC if quote_all else csv.QUOTE_MINIMAL)


def _id_list(text: str) -> list[str]:
    """Ids between commas or on lines of their own, as from `$(cat FILE)`."""
    ids = [
        cell
        for row in csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
        for cell in row
        if cell
    ]
    if not ids:
        raise argparse.ArgumentTypeError("give at least one id")
    return ids


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hgrec", description="Graph and hypergraph recommenders in JAX.")
    parser.add_argument("--version", action="version", version=installed_version("hgrec_jax"))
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
    who.add_argument("--all-users", action="store_true", help="every user that the model knows")
    recommend.add_argument("-k", type=int, default=20, help="the length of a list (default: 20)")
    recommend.add_argument("--out", type=Path, metavar="FILE.csv", help="write CSV to this file")
    recommend.add_argument(
        "--escape-formulas",
        action="store_true",
        help="put ' before ids that a spreadsheet would run, such as =A1",
    )
    return parser

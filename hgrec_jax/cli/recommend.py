"""`hgrec recommend` and `hgrec vectors`: tables from a saved model."""

import argparse
import bisect
import io
import itertools
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import hgrec_jax as hg
from hgrec_jax.cli import flags, inputs
from hgrec_jax.errors import HgrecError
from hgrec_jax.files import as_path
from hgrec_jax.kept_traces import keeping_traces
from hgrec_jax.serving import output

_QUIET_SECONDS = 5


def add_recommend_flags(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("folder", metavar="DIR")
    who = command.add_mutually_exclusive_group(required=True).add_argument
    who("--users", type=flags.id_list, metavar="A,B", help="user ids; quote one that holds a comma")
    who("--history", type=flags.id_list, metavar="X,Y", help="one visitor's item ids, oldest first")
    who("--all-users", action="store_true", help="every user that the model knows")
    who("--similar-to", type=flags.id_list, metavar="X,Y", help="the alternatives to each of these items")
    who("--bought-with", type=flags.id_list, metavar="X,Y", help="the complements of one item, or of a cart")
    flag("-k", type=int, default=20, help="the length of a list (default: 20)")
    flags.add_seen(command, "as in training")
    inputs.add_rules(command).add_argument("--group", metavar="NAME", help="the one group of all the queries")
    flag("--because", action="store_true", help="add the history item that adds most to each score")
    flag("--unknown", choices=["popular", "error"], default="popular", help="what an unknown user gets")
    flag("--events", nargs="+", metavar="FILE", help="newer events to count, with no retraining")
    flags.add_items(command)
    flag("--columns", type=flags.id_list, default=[], metavar="A,B", help="columns of the item table to add")
    flag("--mesh", metavar="N|all", help="share the queries among this many devices")
    _add_output(command)
    flags.add_remembered_reading(command)


def recommend(args: Namespace) -> None:
    with keeping_traces() if args.mesh is None else nullcontext():
        _recommend(args)


def _recommend(args: Namespace) -> None:
    _check_output(args)
    if (args.similar_to or args.bought_with) and args.because:
        raise HgrecError("--because explains a user's or a history's list; leave it out with an item's")
    recommender = hg.load(args.folder, mesh=int(args.mesh) if (args.mesh or "").isdecimal() else args.mesh)
    recommender = inputs.with_items(recommender, args)
    if args.events:
        recommender = recommender.with_events(inputs.later_events(args.events, recommender, args))
    elif flags.reading_options(args).keys() - {"encoding"}:
        raise HgrecError("column flags describe a file; give it with --events FILE")

    queries = recommender.users if args.all_users else args.users or args.similar_to or ["0"]
    if args.bought_with is not None:
        queries = [",".join(args.bought_with)]
    rules = inputs.rules_of(args, np.array(queries, object), recommender._events.item_ids, args.group)
    options = vars(rules) | {"k": args.k, "unknown": args.unknown, "columns": args.columns}
    if args.similar_to is not None:
        parts: Iterable[pd.DataFrame] = [recommender.similar_items(queries, **options)]
    elif args.bought_with is not None:
        parts = [recommender.bought_with(args.bought_with, **options)]
    else:
        options |= {"users": queries} if args.history is None else {"histories": [args.history]}
        parts = recommender.stream(exclude_seen=args.exclude_seen, because=args.because, **options)
    if args.all_users and (args.out is not None or not sys.stdout.isatty()):
        parts = _with_progress(parts, queries)
    _write(_unless_all_empty(parts), args)


def _with_progress(parts: Iterable[pd.DataFrame], users: list[str]) -> Iterator[pd.DataFrame]:
    """A bar on a terminal. A log file gets a line for each tenth, once the job has taken a while."""
    started = time.perf_counter()
    done = 0
    with tqdm(total=len(users), unit="user", disable=None) as bar:
        for part in parts:
            yield part
            earlier = done
            done = bisect.bisect_right(users, part["query"].iloc[-1]) if len(part) else done
            bar.update(done - earlier)
            seconds = time.perf_counter() - started
            is_new_tenth = 10 * done // len(users) > 10 * earlier // len(users)
            if bar.disable and is_new_tenth and seconds > _QUIET_SECONDS:
                print(f"{done:,} of {len(users):,} users, {seconds:.0f} s", file=sys.stderr)


def _unless_all_empty(parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    filled = (part for part in parts if len(part))
    if (first := next(filled, None)) is None:
        raise HgrecError(
            "every list is empty, so nothing is written; loosen --where, --allow or --deny, "
            "or let lists hold seen items with --keep-seen"
        )
    return itertools.chain([first], filled)


def add_vectors_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR")
    command.add_argument("of", choices=["users", "items"])
    _add_output(command)


def vectors(args: Namespace) -> None:
    _check_output(args)
    recommender = hg.load(args.folder)
    table = recommender.user_vectors() if args.of == "users" else recommender.item_vectors()
    _write([table.reset_index()], args)


def _add_output(command: ArgumentParser) -> None:
    flag = command.add_argument_group("output").add_argument
    flag("--out", type=as_path, metavar="FILE", help="a .csv or .parquet file (default: standard output)")
    flag("--excel", action="store_true", help="start the CSV with a byte-order mark, which Excel needs")
    about = "in CSV, put ' before text that a spreadsheet would run, such as =A1 (default: yes)"
    flag("--escape-formulas", action=argparse.BooleanOptionalAction, help=about)


def _check_output(args: Namespace) -> None:
    if args.out is not None:
        output.check_name(args.out, spreadsheet=args.excel or bool(args.escape_formulas))
        inputs.refuse_to_overwrite(args, [args.out])


def _write(parts: Iterable[pd.DataFrame], args: Namespace) -> None:
    escape = args.escape_formulas is not False
    if args.out is not None:
        output.write_file(args.out, parts, excel=args.excel, escape_formulas=escape)
    elif sys.stdout.isatty():
        for part in parts:
            print(output.for_a_terminal(part))
    else:
        stream: Any = sys.stdout.buffer
        if isinstance(stream, io.RawIOBase):  # under python -u, whose writes can be cut short with no error
            stream = io.BufferedWriter(io.FileIO(stream.fileno(), "w", closefd=False))
        output.write_csv(stream, parts, excel=args.excel, escape_formulas=escape)
        stream.flush()

"""What the commands that use a saved model read beside it: an item table, later events and rules."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hgrec_jax as hg
from hgrec_jax import files
from hgrec_jax.cli import flags
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.jobs.preparation import SIDE_FILES
from hgrec_jax.ranking.conditions import parse_caps
from hgrec_jax.ranking.rules import Rules
from hgrec_jax.reading.logs import read_later
from hgrec_jax.reading.opening import paths_of
from hgrec_jax.reading.side_tables import read_ids, read_pairs
from hgrec_jax.serving.recommender import Recommender

RULE_FILES = ("allow", "deny", "allow_each", "deny_each", "groups")
_FILE_FLAGS = ("files", "events", "data", "experiment", *SIDE_FILES, *RULE_FILES)


def source_of(names: list[str]) -> Any:
    if names == ["demo"] and not Path("demo").is_file():
        return hg.datasets.load("demo")
    return names[0] if len(names) == 1 else names


def refuse_to_overwrite(args: Namespace, outputs: Iterable[Path]) -> None:
    """Stop if one of them is a file that the command reads."""
    given = [getattr(args, name, None) for name in _FILE_FLAGS]
    names = [name for own in filter(None, given) for name in (own if isinstance(own, list) else [own])]
    files.refuse_to_overwrite(paths_of(names) if names else [], outputs)


def with_items(recommender: Recommender, args: Namespace) -> Recommender:
    if args.items is None:
        for name in flags.given(args, "item_id", "items_decimal", "items_encoding"):
            raise HgrecError(f"--{name.replace('_', '-')} describes an item table; give it with --items FILE")
        return recommender
    encoding = flags.encoding_of(args, "items")
    return recommender.with_items(args.items, id=args.item_id, decimal=args.items_decimal, encoding=encoding)


def later_events(names: list[str], recommender: Recommender, args: Namespace) -> Interactions:
    read_as = None if args.forget_reading else recommender._events.read_as
    return read_later(source_of(names), read_as, **flags.reading_options(args))


def add_rules(command: ArgumentParser) -> Any:
    """Returns the group of flags that exclude --groups."""
    for kind in ("allow", "deny"):
        either = command.add_mutually_exclusive_group()
        flags.add_file(command, kind, f"items to {kind} for all queries, one id a line", either)
        flags.add_file(
            command, f"{kind}-each", "the same by query or by group: rows of that and an item", either
        )
    groups = command.add_mutually_exclusive_group()
    flags.add_file(command, "groups", "rows of user and group, such as a store", groups)
    about = "a condition on a column of the item table, such as brand=Acme or 'price<=20'"
    command.add_argument("--where", action="append", default=[], metavar="CONDITION", help=about)
    about = "at most N items of a list may share a value of this column"
    command.add_argument("--most-per", action="append", default=[], metavar="COLUMN=N", help=about)
    return groups


def rules_of(args: Namespace, queries: np.ndarray, items: np.ndarray, group: str | None = None) -> Rules:
    """The ids of the `queries` and the `items` tell a file's header from its first row."""

    def pairs(name: str, columns: tuple[str, str], keys: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(read_pairs(getattr(args, name), columns, keys, flags.encoding_of(args, name)))

    groups: Any = group
    keys = queries if group is None else np.array([group], object)
    if args.groups is not None:
        groups = pairs("groups", ("user", "group"), queries)
        keys = groups[1].unique().astype(object)
    lists: dict[str, Any] = {}
    for kind in ("allow", "deny"):
        if getattr(args, f"{kind}_each") is not None:
            lists[kind] = pairs(f"{kind}_each", ("query", "item"), keys)
        elif getattr(args, kind) is not None:
            lists[kind] = read_ids(getattr(args, kind), items, flags.encoding_of(args, kind))
    return Rules(**lists, groups=groups, where=args.where, most_per=parse_caps(args.most_per))

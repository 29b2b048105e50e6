"""Flags that several commands share, and what reads them."""

import argparse
import csv
import io
from argparse import ArgumentParser, Namespace
from typing import Any

from hgrec_jax.files import as_path
from hgrec_jax.jobs.preparation import SIDE_FILES, Preparation
from hgrec_jax.reading.meanings import EMBEDDER
from hgrec_jax.reading.options import OPTIONS, ROLES


def given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def add_reading(command: ArgumentParser) -> None:
    flag = command.add_argument_group("reading", "A COLUMN is a name, or a position from 0.").add_argument
    for role in ("user", "item", "time", "session"):
        flag(f"--{role}", metavar="COLUMN", help=f"the {role} column")
    flag("--clock", metavar="COLUMN", help="the time of day, where --time has only the date")
    flag("--basket", metavar="COLUMN", help="what was taken together (default: a user's events at one time)")
    flag("--weight", metavar="COLUMN", help="how much each event counts, where 1 is ordinary")
    flag("--order", metavar="COLUMN", help="numbers that break ties in time, or stand in for times")
    flag("--event", metavar="COLUMN", help="the event type, such as view, purchase or refund")
    flag("--rating", metavar="COLUMN", help="the rating")
    flag("--quantity", metavar="COLUMN", help="the number of units, which is negative for a return")
    flag("--status", metavar="COLUMN", help="what became of a purchase, such as paid or refunded")
    flag("--returned", metavar="COLUMN", help="a yes or a date where a purchase was taken back")
    flag("--time-format", metavar="FORMAT", help="how times are written, such as %%d/%%m/%%Y")
    add_encoding(flag)
    flag("--header-line", type=int, metavar="N", help="the header's line, from 1, or 0 for no header")
    flag("--keep-events", type=id_list, metavar="A,B", help="keep only the likes of these event types")
    flag("--event-weights", type=_weights, metavar="A=1,B=5", help="a weight for each event type")
    flag("--min-rating", type=float, metavar="N", help="the least rating that is a like")
    flag("--dislike-events", type=id_list, metavar="A,B", help="the event types that are dislikes")
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    flag("--keep-dislikes", **switch, help="count refunds, returns and low ratings as likes")
    flag("--skip-broken", **switch, help="skip broken rows and count them")
    flag("--as-written", **switch, help="doubt no id, time or weight: NULL is a user, and no time is stray")


def add_remembered_reading(command: ArgumentParser) -> None:
    """For a command that reads a file as a model's own log was read."""
    add_reading(command)
    about = "go by these flags alone, and not by how the model's log was read"
    command.add_argument("--forget-reading", action="store_true", help=about)


def reading_options(args: Namespace) -> dict[str, Any]:
    return given(args, *ROLES, *OPTIONS)


def add_encoding(flag: Any) -> None:
    about = "that of text files with none of their own, such as cp1252 (default: utf-8)"
    flag("--encoding", metavar="NAME", help=about)


def add_file(command: ArgumentParser, name: str, about: str, group: Any = None) -> None:
    """A table beside the log, which can have an encoding of its own."""
    (group or command).add_argument(f"--{name}", type=as_path, metavar="FILE", help=about)
    command.add_argument(f"--{name}-encoding", metavar="NAME", help=f"the encoding of --{name}")


def encoding_of(args: Namespace, name: str) -> str | None:
    return getattr(args, f"{name}_encoding") or args.encoding


def add_items(command: ArgumentParser) -> None:
    add_file(
        command, "items", "a table of items, new ones too: the id, then categories, numbers, text or vectors"
    )
    flag = command.add_argument
    flag("--item-id", metavar="COLUMN", help="the column of --items that has the log's item ids")
    flag("--items-decimal", choices=".,", help="the mark before the decimals of its numbers, as in 1.299")


def add_log(command: ArgumentParser) -> None:
    command.add_argument("files", nargs="+", metavar="FILE", help="the log: files, a pattern, or demo")
    flag = command.add_argument_group("filters").add_argument
    flag(
        "--first-visits",
        action="store_true",
        default=None,
        help="keep only a user's first event with each item",
    )
    for side in ("user", "item"):
        flag(f"--min-{side}-events", type=int, metavar="N", help=f"drop {side}s with fewer events")
    flag("--max-user-events", type=int, metavar="N", help="drop users with more events, such as crawlers")
    add_file(command, "friends", "rows of user and friend")
    add_file(command, "categories", "rows of item and category")
    add_file(command, "related-items", "rows of item and item")
    add_items(command)
    about = "a column of text in --items, which a sentence-embedding model reads too"
    command.add_argument("--items-embed", metavar="COLUMN", help=about)
    about = f"that model's name on Hugging Face, or its folder (default: {EMBEDDER})"
    command.add_argument("--items-embedder", metavar="MODEL", help=about)


def preparation(args: Namespace) -> Preparation:
    """From the flags of `add_log`."""
    filters = given(args, "first_visits", "min_user_events", "min_item_events", "max_user_events")
    return Preparation(
        **filters,
        **given(args, "item_id", "items_decimal", "items_embed", "items_embedder"),
        session_gap=getattr(args, "session_gap", None),
        files={name: str(file) for name, file in given(args, *SIDE_FILES).items()},
        encodings={name: own for name in SIDE_FILES if (own := getattr(args, f"{name}_encoding"))},
    )


def add_queries(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("--each-event", action="store_true", default=None, help="every later event is a query of its own")
    flag("--session-gap", metavar="30min", help="cut users' events into anonymous sessions at idle gaps")


def add_set(command: ArgumentParser) -> None:
    about = "a change to the config, such as epochs=5 or model.dim=32"
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=about)


def add_run(command: ArgumentParser) -> None:
    add_set(command)
    flag = command.add_argument
    flag(
        "--restart", action="store_true", help="start again if the folder's unfinished run cannot be resumed"
    )
    flag("--json", action="store_true", help="print one JSON object in place of the table")
    about = "be process I, from 0, of N that share a mesh; process 0 listens at HOST:PORT"
    flag("--join", nargs=3, metavar=("HOST:PORT", "I", "N"), help=about)


def add_seen(command: ArgumentParser, default: str) -> None:
    either = command.add_mutually_exclusive_group().add_argument
    about = "lists may hold a user's earlier items, as for repeat purchases"
    either("--keep-seen", dest="exclude_seen", action="store_false", default=None, help=about)
    either("--exclude-seen", action="store_true", default=None, help=f"they may not (default: {default})")


def id_list(text: str) -> list[str]:
    """Ids between commas or on lines of their own, as from `$(cat FILE)`."""
    rows = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    if not (ids := [cell for row in rows for cell in row if cell]):
        raise argparse.ArgumentTypeError("give at least one id")
    return ids


def _weights(text: str) -> dict[str, float]:
    try:
        return {kind.strip(): float(weight) for kind, weight in (x.rsplit("=", 1) for x in id_list(text))}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"give types and weights, as in view=1,buy=5, not {text!r}"
        ) from None

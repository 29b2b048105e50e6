"""Read an event log from files, a table in memory or a sparse matrix."""

import logging
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hgrec_jax.data.ids import number_ids
from hgrec_jax.data.interactions import NO_EVENTS, Interactions, from_columns
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, check_value
from hgrec_jax.files import as_path
from hgrec_jax.reading.columns import Asked, Column
from hgrec_jax.reading.doubts import (
    warn_about_a_cut_time,
    warn_about_far_times,
    warn_about_ids,
    warn_about_unused_times,
)
from hgrec_jax.reading.opening import Table, opened
from hgrec_jax.reading.pickles import load_matrix
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable, as_number
from hgrec_jax.reading.time_column import join_date_and_clock, read_times
from hgrec_jax.reading.weights import add_weights, read_weights

logger = logging.getLogger("hgrec_jax")

ROLES = ("user", "item", "time", "clock", "session", "basket", "order", "event", "rating", "weight")
OPTIONS = (
    "time_format",
    "keep_events",
    "event_weights",
    "min_rating",
    "skip_broken",
    "encoding",
    "header_line",
)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A log, with the columns that it came from and the rows that did not become events, by reason."""

    log: Interactions
    columns: dict[str, Column] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    event_types: dict[str, int] = field(default_factory=dict)


def read_interactions(
    source: Table | sparse.sparray | sparse.spmatrix | Interactions,
    *,
    user: Column | None = None,
    item: Column | None = None,
    time: Column | None = None,
    clock: Column | None = None,
    session: Column | None = None,
    basket: Column | None = None,
    order: Column | None = None,
    event: Column | None = None,
    rating: Column | None = None,
    weight: Column | None = None,
    time_format: str | None = None,
    keep_events: Iterable[str] | None = None,
    event_weights: Mapping[str, float] | None = None,
    min_rating: float | None = None,
    skip_broken: bool = False,
    encoding: str | None = None,
    header_line: int | None = None,
) -> Interactions:
    """Read a log with one event a row. Ids stay text, and row order breaks ties in time.

    Args:
        source: a CSV, TSV, JSON lines, Excel or Parquet file, a pattern or list of them, or a pandas, Polars
            or Arrow table. Or a users x items sparse matrix. A log passes through. See docs/data.md.
        user, item, time, session: a column's name, in any letter case, or its position from 0. Usual names
            are found without these. With a session and no user, each session is an anonymous user.
        clock: a column with the time of day, where `time` has only the date.
        basket: a column that names what was taken together. With no user, each basket is an anonymous cart.
        order: a column of numbers that breaks ties in time, in place of row order.
        event, rating: the columns that the filters read.
        weight, event_weights: a column of weights, and a weight for each event type. They multiply.
        time_format: a strptime format, for dates that are ambiguous or unusual. No offset means UTC.
        keep_events, min_rating: keep only rows of these event types, and with at least this rating.
        skip_broken: skip broken rows and count them in a warning, where the first would be an error.
        encoding: that of a text file, by Python's name for it. The default is UTF-8.
        header_line: the header's line, from 1, or 0 for none. By default it is found by its names.
    """
    arguments = locals()
    return read_log(source, **{name: arguments[name] for name in (*ROLES, *OPTIONS)}).log


def read_log(source: Any, *, skip_broken: Any = False, **options: Any) -> Reading:
    """`read_interactions`, with an account of what it did."""
    if isinstance(source, Interactions):
        return Reading(log=source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".pkl":
        source = load_matrix(as_path(source))
    if sparse.issparse(source) or any(kind.__name__ == "BCOO" for kind in type(source).__mro__):
        if any(value is not None for value in options.values()):
            raise HgrecError("a matrix is users x items and has no columns to name; pass it alone")
        return Reading(log=_from_matrix(source))
    check_value("header_line", options.get("header_line"), Count | None)
    asked = Asked(
        {role: options.get(role) for role in ROLES}, options.get("encoding"), options.get("header_line")
    )
    with opened(source, asked) as events:
        row_filter = RowFilter(events, skip_broken)
        if row_filter.rows == 0:
            raise HgrecError(NO_EVENTS)
        event_types = row_filter.event_types()
        if options.get("keep_events") is not None:
            row_filter.keep_events(options["keep_events"])
        if options.get("min_rating") is not None:
            row_filter.keep_ratings(options["min_rating"])
        if "weight" in events.columns or options.get("event_weights") is not None:
            add_weights(row_filter, options.get("event_weights"))
        if "clock" in events.columns:
            join_date_and_clock(events, options.get("time_format"))
        roles = _usable_roles(events, asked.columns)
        log = _build(row_filter, roles, options.get("time_format"))
        if row_filter.dropped.get("rating"):
            log = replace(log, low_rated=_low_rated(events, _owner(roles)))
        row_filter.warn()
        warn_about_ids(log)
        warn_about_unused_times(events, log)
    columns = {
        role: events.columns[role]
        for role in ROLES
        if role in {*roles, "event", "rating"} & events.columns.keys()
    }
    return Reading(log=log, columns=columns, dropped=row_filter.dropped, event_types=event_types)


def _from_matrix(matrix: Any) -> Interactions:
    if matrix.ndim != 2 or getattr(matrix, "n_sparse", 2) != 2:
        raise HgrecError(
            f"a matrix must be users x items and sparse on both axes; its shape is {matrix.shape}"
        )
    if sparse.issparse(matrix):
        entries = matrix.tocoo()
        rows, columns, values = entries.row, entries.col, entries.data
    else:
        (rows, columns), values = np.asarray(matrix.indices).T, np.asarray(matrix.data)
    if not np.isfinite(values).all():
        raise HgrecError("the matrix holds NaN or infinity; store 0 or nothing where there is no event")
    # A BCOO pads with indices beyond its shape.
    keep = (values != 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1])
    return from_columns(*binary_matrix(rows[keep], columns[keep], matrix.shape).nonzero())[0]


def _build(row_filter: RowFilter, roles: list[str], time_format: str | None) -> Interactions:
    events = row_filter.events
    if time_format is not None and "time" not in roles:
        raise HgrecError("a time format is given but no time column was found; name it with time= or --time")
    for role in roles:
        row_filter.broken(f'"{role}" IS NULL', f"has no {role}")
    if "order" in roles:
        row_filter.broken_values(
            "order", np.asarray(events.column(f"{as_number('order')} IS NULL")), "is not a number"
        )
    if events.count() == 0:
        raise HgrecError(NO_EVENTS)
    times = read_times(row_filter, time_format) if "time" in roles else None
    if times is not None:
        warn_about_far_times(events, times)
        warn_about_a_cut_time(events)
    owner = _owner(roles)
    groups = [role for role in ("session", "basket") if role in roles and (role, owner) != ("session",) * 2]
    owners, items, *grouped = _ids(events, "events", [owner, "item", *groups])
    log, _ = from_columns(
        owners,
        items,
        times,
        order=np.asarray(events.column(as_number("order"))) if "order" in roles else None,
        weights=read_weights(events),
        anonymous=owner != "user",
        **{f"{role}s": number_ids(ids)[0] for role, ids in zip(groups, grouped, strict=True)},
    )
    return log


def _owner(roles: list[str]) -> str:
    return next(role for role in ("user", "session", "basket") if role in roles)


def _low_rated(events: TextTable, owner: str) -> Interactions | None:
    events.db.execute(f'DELETE FROM low_rated WHERE "{owner}" IS NULL OR item IS NULL')
    owners, items = _ids(events, "low_rated", [owner, "item"])
    return from_columns(owners, items)[0] if len(items) else None


def _usable_roles(events: TextTable, asked: Mapping[str, Column | None]) -> list[str]:
    """The roles that make the log. A user or session column that was guessed and has gaps is left out."""
    roles = [role for role in events.columns if role not in ("event", "rating")]
    # Diginetica's timeframe counts within a session.
    if "order" in roles and asked["order"] is None and "session" not in roles:
        roles.remove("order")
    if "user" not in roles or "session" not in roles:
        return roles
    for role, other, outcome in (
        ("user", "session", "the log is read as anonymous sessions"),
        ("session", "user", "the session column is not used"),
    ):
        gap = events.first(f"coalesce(upper(\"{role}\"), '') IN ('', 'NA', 'N/A', 'NAN', 'NULL', '\\N')")
        if asked[role] is None and gap is not None and events.first(f'"{other}" IS NULL') is None:
            logger.warning("%s has no %s, so %s", events.place_of(gap), role, outcome)
            roles.remove(role)
            break
    return roles


def _ids(events: TextTable, table: str, roles: list[str]) -> list[pd.Series]:
    """Columns as Categoricals, so that Python holds each id once."""
    columns = events.db.table(table).select(*roles).to_arrow_table().columns
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda column: column.dictionary_encode().to_pandas(), columns))

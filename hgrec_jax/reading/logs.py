"""Read an event log from files, a table in memory or a sparse matrix."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hgrec_jax.data.dislikes import without_lower_part
from hgrec_jax.data.interactions import NO_EVENTS, Interactions, from_columns
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.files import as_path
from hgrec_jax.reading.columns import Asked, Column
from hgrec_jax.reading.doubts import column_like_ratings, warn_about_unused_times
from hgrec_jax.reading.live_log import is_live_log, with_live_events
from hgrec_jax.reading.opening import Table, opened, paths_of
from hgrec_jax.reading.options import ROLES, LogOptions, Remembered
from hgrec_jax.reading.pickles import load_matrix
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.rows import Reading, read_rows
from hgrec_jax.reading.text_table import TextTable
from hgrec_jax.reading.time_column import fits_format

# The column that each of these options reads.
_NEEDS = {"keep_events": "event", "event_weights": "event", "dislike_events": "event", "min_rating": "rating"}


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
    quantity: Column | None = None,
    status: Column | None = None,
    returned: Column | None = None,
    time_format: str | None = None,
    keep_events: Iterable[str] | None = None,
    event_weights: Mapping[str, float] | None = None,
    min_rating: float | None = None,
    dislike_events: Iterable[str] | None = None,
    keep_dislikes: bool | None = None,
    skip_broken: bool | None = None,
    as_written: bool | None = None,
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
        quantity: a column that is negative for a return.
        status, returned: one that says "refunded" or the like, and one with a yes or a date for a return.
        time_format: a strptime format, for dates that are ambiguous or unusual. No offset means UTC.
        keep_events, min_rating: keep only rows of these event types, and with at least this rating.
        dislike_events: the event types that are dislikes. By default they are known by name, as "refund" is.
        keep_dislikes: every row is a like, whatever its type, quantity, status or rating.
        as_written: no id is a placeholder or a list, no time is stray, and no weight is too large.
        skip_broken: skip broken rows and count them in a warning, where the first would be an error.
        encoding: that of a text file, by Python's name for it. The default is UTF-8.
        header_line: the header's line, from 1, or 0 for none. By default it is found by its names.
    """
    return read_log(**locals()).likes()


def read_later(source: Table | Interactions, read_as: Mapping[str, Any] | None, **told: Any) -> Interactions:
    """Events that follow a model's own, read as those were unless `told` otherwise. All may be dislikes."""
    earlier = Remembered.of(read_as)
    log = read_log(source, earlier, **told).log
    return log if earlier.rating_bar is None else without_lower_part(log, earlier.rating_bar)


def read_log(source: Any, earlier: Remembered | None = None, **told: Any) -> Reading:
    """`read_interactions`, with an account of what it did. What it is not `told` is as `earlier`."""
    if isinstance(source, Interactions):
        return Reading(log=source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".pkl":
        source = load_matrix(as_path(source))
    if sparse.issparse(source) or any(kind.__name__ == "BCOO" for kind in type(source).__mro__):
        if any(told.get(role) is not None for role in (*ROLES, *_NEEDS)):
            raise HgrecError("a matrix is users x items and has no columns to name; pass it alone")
        return Reading(log=_from_matrix(source, bool(told.get("keep_dislikes"))))

    earlier = earlier or Remembered()
    paths = paths_of(source) if isinstance(source, str | os.PathLike | list | tuple) else []
    if not (live := list(filter(is_live_log, paths))):
        return _read_table(source, earlier, told)
    if others := [path for path in paths if path not in live]:
        reading = _read_table(others, earlier, told)
        return replace(reading, log=with_live_events(reading.log, live))
    columns: dict[str, Column] = {role: role for role in ("user", "item", "time")}
    is_of_sessions = earlier.columns is not None and "user" not in earlier.columns
    log = replace(with_live_events(None, live), anonymous=is_of_sessions)
    log = replace(log, read_as=Remembered(columns=earlier.columns or columns).plain())
    return Reading(log=log, columns=columns)


def _read_table(source: Table, earlier: Remembered, told: Mapping[str, Any]) -> Reading:
    given = LogOptions.checked(told)
    options = given.over(earlier.options)
    named = {role: told.get(role) for role in ROLES}
    asked = Asked(named, options.encoding, options.header_line, remembered=earlier.columns or {})
    with opened(source, asked) as events:
        row_filter = RowFilter(events, bool(options.skip_broken))
        if row_filter.rows == 0:
            raise HgrecError(NO_EVENTS)
        # Diginetica's timeframe counts within a session.
        if named["order"] is None and "order" not in asked.remembered and "session" not in events.columns:
            events.columns.pop("order", None)
        columns, event_types = dict(events.columns), row_filter.event_types()
        reading, day_first = read_rows(row_filter, _applicable(events, options, given), earlier)
        row_filter.warn()
        warn_about_unused_times(events, reading.log)
        like_ratings = None if options.keep_dislikes else column_like_ratings(events)
    settled = Remembered(
        options=options,
        columns=columns,
        day_first=day_first,
        event_types=[*event_types],
        like_ratings=like_ratings,
    )
    return replace(
        reading,
        log=replace(reading.log, read_as=settled.plain() | {"dropped": reading.dropped}),
        columns={role: events.columns[role] for role in ROLES if role in events.columns},
        event_types=event_types,
    )


def _applicable(events: TextTable, options: LogOptions, given: LogOptions) -> LogOptions:
    """Without the remembered options that this table has no use for."""
    has_other_columns = events.width > len(set(events.columns.values()))
    for name, role in _NEEDS.items():
        if getattr(options, name) is None or role in events.columns:
            continue
        fix = f"name it with {role}= or --{role}"
        if getattr(given, name) is not None:
            raise HgrecError(f"{name} needs the {role} column; {fix}")
        if has_other_columns:
            raise HgrecError(
                f"the model's log was read with {name}, which needs the {role} column; {fix}, "
                "or go by the flags alone with --forget-reading (in Python, use read_interactions)"
            )
        options = replace(options, **dict.fromkeys([name]))
    if options.time_format is None or given.time_format is not None:
        return options
    fits = "time" in events.columns and fits_format(events, options.time_format)
    return options if fits else replace(options, time_format=None)


def _from_matrix(matrix: Any, keep_dislikes: bool) -> Interactions:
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
    is_dislike = (values < 0) & (not keep_dislikes)
    log, disliked = (
        binary_matrix(rows[cells], columns[cells], matrix.shape).nonzero()
        for cells in (keep & ~is_dislike, keep & is_dislike)
    )
    return replace(from_columns(*log)[0], disliked=from_columns(*disliked)[0] if len(disliked[0]) else None)

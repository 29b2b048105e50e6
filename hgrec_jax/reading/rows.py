"""From the rows of a table to the events of a log, with an account of the rows that became none."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.data.dislikes import KEEP_FLAG, without_dislikes, without_low_ratings
from hgrec_jax.data.ids import number_ids
from hgrec_jax.data.interactions import NO_EVENTS, Interactions, from_columns, returns_of_ids
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading import doubts, ids
from hgrec_jax.reading.columns import Column
from hgrec_jax.reading.dislikes import Dislikes, dislike_types, find_dislikes, read_ratings, spread_statuses
from hgrec_jax.reading.options import LogOptions, Remembered
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable, as_number
from hgrec_jax.reading.time_column import join_date_and_clock, read_times
from hgrec_jax.reading.weights import add_weights, read_weights

logger = logging.getLogger("hgrec_jax")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A log, with the columns that it came from and the rows that did not become events, by reason."""

    log: Interactions
    columns: dict[str, Column] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    event_types: dict[str, int] = field(default_factory=dict)

    def filtered(self, reason: str, log: Interactions) -> "Reading":
        """With `log`, which has some of the events, in place of its own."""
        count = self.dropped.get(reason, 0) + len(self.log) - len(log)
        return replace(self, log=log, dropped=self.dropped | ({reason: count} if count else {}))

    def likes(self) -> Interactions:
        """The log, to train on."""
        if len(self.log) == 0 and not self.dropped and self.log.disliked is None:
            raise HgrecError(NO_EVENTS)
        if len(self.log) == 0:
            raise HgrecError(
                "no like is left, since every row is a dislike or filtered out; lower min_rating= or "
                f"--min-rating, or count all rows with {KEEP_FLAG}"
            )
        return self.log


def read_rows(row_filter: RowFilter, options: LogOptions, earlier: Remembered) -> tuple[Reading, bool | None]:
    """Also returns whether the table's dates start with the day."""
    events = row_filter.events
    if not options.as_written:
        ids.blank_placeholders(events)
        ids.drop_last_row_of_totals(row_filter)
    types = dislike_types(events, options, earlier.event_types)
    if options.keep_events is not None:
        row_filter.keep_events(options.keep_events, types, must_occur=earlier.columns is None)
    if options.min_rating is not None:
        _drop_unrated(row_filter, types)
    if events.count() == 0:
        raise HgrecError("the filters leave no row; loosen --keep-events or --min-rating")
    owner = _settle_ids(row_filter, options)
    if "weight" in events.columns or options.event_weights is not None:
        add_weights(row_filter, options, types)
    if "order" in events.columns:
        row_filter.broken('"order" IS NULL', "has no order")
        is_no_number = np.asarray(events.column(f"{as_number('order')} IS NULL"))
        row_filter.broken_values("order", is_no_number, "is not a number")
    times, day_first = _times(row_filter, options, earlier.day_first)

    log, rows = _log_of_rows(events, owner, times)
    reading = Reading(log=log, dropped=row_filter.dropped)
    if options.keep_dislikes:
        return reading, day_first
    if "rating" in events.columns:
        reading = replace(reading, log=replace(log, ratings=read_ratings(events)[rows]))
    spread_statuses(events)
    reading = _without_dislikes(reading, find_dislikes(events, types), rows)
    if options.min_rating is not None:
        reading = reading.filtered("rating", without_low_ratings(reading.log, options.min_rating))
    return reading, day_first


def _drop_unrated(row_filter: RowFilter, dislike_types: list[str]) -> None:
    """A refund has no rating, and stays."""
    row_filter.broken_values("rating", np.isinf(read_ratings(row_filter.events)), "is not a number")
    if dislike_types:
        is_like = "(event IN (SELECT unnest(?))) IS NOT TRUE"
        row_filter.drop("rating", f"rating IS NULL AND {is_like}", dislike_types)
    else:
        row_filter.drop("rating", "rating IS NULL")


def _settle_ids(row_filter: RowFilter, options: LogOptions) -> str:
    """Returns the role of the events' owners."""
    events = row_filter.events
    owner = ids.settle_owners(row_filter)
    row_filter.broken("item IS NULL", "has no item")
    if not options.as_written:
        id_roles = [role for role in ids.ID_ROLES if role in events.columns]
        ids.refuse_rounded_ids(events, id_roles)
        ids.refuse_lists_as_items(events)
        for role in id_roles:
            ids.join_spellings(events, role)
    return owner


def _times(
    row_filter: RowFilter, options: LogOptions, day_first: bool | None
) -> tuple[np.ndarray | None, bool | None]:
    events = row_filter.events
    if "clock" in events.columns:
        join_date_and_clock(events, options.time_format)
    if "time" in events.columns:
        row_filter.broken("time IS NULL", "has no time")
    elif options.time_format is not None:
        raise HgrecError("a time format is given but no time column was found; name it with time= or --time")
    if events.count() == 0:
        raise HgrecError(NO_EVENTS)
    if "time" not in events.columns:
        return None, day_first
    if not options.as_written:
        doubts.break_a_cut_last_row(row_filter)
    times, day_first = read_times(row_filter, options.time_format, day_first)
    return times if options.as_written else doubts.without_strays(row_filter, times), day_first


def _log_of_rows(events: TextTable, owner: str, times: np.ndarray | None) -> tuple[Interactions, np.ndarray]:
    """Every row that is left as an event, and each event's row."""
    roles = [role for role in (*ids.ID_ROLES, "event") if role in events.columns]
    with ThreadPoolExecutor() as pool:
        cells = dict(zip(roles, pool.map(events.categories, roles), strict=True))
    owners: Any = cells[owner]
    if owner == "basket" and times is not None:
        owners = _one_id_a_cart(owners, times)
    groups = {}
    if "session" in cells and owner != "session":
        groups["sessions"] = ids.group_numbers(_numbers(cells["session"]), None)
    if "basket" in cells:
        groups["baskets"] = ids.group_numbers(_numbers(cells["basket"]), times)
    return from_columns(
        owners,
        cells["item"],
        times,
        order=np.asarray(events.column(as_number("order"))) if "order" in events.columns else None,
        weights=read_weights(events),
        kinds=cells["event"].codes if "event" in cells else None,
        anonymous=owner != "user",
        **groups,
    )


def _numbers(cells: pd.Categorical) -> np.ndarray:
    """Each id's place in sorted order, and -1 for a blank."""
    return np.append(number_ids(cells.categories)[0], -1)[cells.codes]


def _one_id_a_cart(carts: pd.Categorical, times: np.ndarray) -> Any:
    """An id that comes back later names another cart, such as "17 (2)"."""
    returns = returns_of_ids(carts.codes, times)
    if not returns.any():
        return carts
    names = pd.Series(carts).astype(str)
    return names.where(returns == 0, names + " (" + (returns + 1).astype(str) + ")")


def _without_dislikes(reading: Reading, dislikes: Dislikes, rows: np.ndarray) -> Reading:
    """`rows` has each event's row."""
    if not dislikes.causes:
        return reading
    log = without_dislikes(reading.log, dislikes.is_dislike[rows], dislikes.units[rows])
    count = int(dislikes.is_dislike.sum())
    cancelled = len(rows) - len(log) - count
    logger.warning(
        "%s rows are dislikes (%s), which count as seen and cancel %s earlier events; "
        "--keep-dislikes counts them as likes",
        *(f"{count:,}", ", ".join(dislikes.causes), f"{cancelled:,}"),
    )
    return replace(reading, log=log, dropped=reading.dropped | {"dislikes": count, "cancelled": cancelled})

"""Each event's weight, from a column of numbers, from its type, or from both."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Weight, check_value
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable, as_number

logger = logging.getLogger("hgrec_jax")

# Sums of squares of such weights still fit in float32.
_LEAST, _MOST = 1e-12, 1e12


def add_weights(row_filter: RowFilter, event_weights: Any) -> None:
    """Give `events` the column `final_weight`, and drop the rows where it is 0."""
    events = row_filter.events
    events.db.execute("ALTER TABLE events ADD final_weight DOUBLE DEFAULT 1")
    if event_weights is not None:
        _weigh_types(row_filter, event_weights)
    if "weight" in events.columns:
        weight = as_number("weight")
        row_filter.broken("weight IS NULL", "has no weight")
        for condition, problem in (
            (r"regexp_full_match(weight, '[1-9]\d{0,2},\d{3}')", "has a comma that may mark thousands"),
            (f"NOT coalesce(isfinite({weight}), false)", "is not a finite number"),
            (f"{weight} < 0", "is negative, as for a return, and no event can count less than none"),
            (f"{weight} > {_MOST}", f"is above {_MOST:g}"),
        ):
            row_filter.broken_values("weight", np.asarray(events.column(condition)), problem)
        events.db.execute(f"UPDATE events SET final_weight = final_weight * {weight}")
    if count := events.delete(f"final_weight < {_LEAST}"):
        row_filter.dropped["weight 0"] = count
        if events.count() == 0:
            raise HgrecError("every row has the weight 0; give the events that count a weight above 0")
        logger.warning("%s rows have the weight 0 and are left out", f"{count:,}")


def read_weights(events: TextTable) -> np.ndarray | None:
    if "final_weight" not in events.db.table("events").columns:
        return None
    return np.asarray(events.column("final_weight"), np.float32)


def _weigh_types(row_filter: RowFilter, event_weights: Any) -> None:
    check_value("event_weights", event_weights, Mapping[str, Weight])
    row_filter.require("event", "event_weights")
    row_filter.broken("event IS NULL", "has no event type")
    events, kinds = row_filter.events, [str(kind) for kind in event_weights]
    if max(event_weights.values(), default=0) > _MOST:
        raise HgrecError(f"event_weights has a weight above {_MOST:g}; an ordinary event should have about 1")
    events.db.execute(
        """UPDATE events SET final_weight =
        ($1::DOUBLE[])[list_position(list_transform($2::VARCHAR[], lambda x: lower(x)), lower(event))]""",
        [list(map(float, event_weights.values())), kinds],
    )
    if (row := events.first("final_weight IS NULL")) is not None:
        raise HgrecError(
            f"{events.place_of(row)} has the event type {events.cell('event', row)!r}, which event_weights "
            f"lacks; give a weight to each of {', '.join(map(repr, row_filter.event_types()))}, "
            "with 0 for those to leave out"
        )

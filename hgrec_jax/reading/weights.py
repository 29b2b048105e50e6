"""Each event's weight, from a column of numbers, from its type, or from both."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.ids import AS_WRITTEN_FLAG
from hgrec_jax.reading.options import LogOptions
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable, as_number

logger = logging.getLogger("hgrec_jax")

# Sums of squares of such weights still fit in float32.
_LEAST, _MOST = 1e-12, 1e12
_TIMES_THE_MEDIAN = 100


def add_weights(row_filter: RowFilter, options: LogOptions, dislike_types: Sequence[str]) -> None:
    """Give `events` the column `final_weight`, and drop the likes where it is 0."""
    events = row_filter.events
    events.db.execute("ALTER TABLE events ADD final_weight DOUBLE DEFAULT 1")
    if options.event_weights is not None:
        _weigh_types(row_filter, options.event_weights, dislike_types)
    if "weight" in events.columns:
        if dislike_types:
            is_dislike = "event IN (SELECT unnest(?)) AND coalesce(TRY_CAST(weight AS DOUBLE), 0) = 0"
            events.db.execute(f"UPDATE events SET weight = '1' WHERE {is_dislike}", [dislike_types])
        _weigh_by_column(row_filter, options)
    if count := row_filter.drop("weight 0", f"final_weight < {_LEAST}"):
        if events.count() == 0:
            raise HgrecError("every row has the weight 0; give the events that count a weight above 0")
        logger.warning("%s rows have the weight 0 and are left out", f"{count:,}")


def _weigh_by_column(row_filter: RowFilter, options: LogOptions) -> None:
    events, weight = row_filter.events, as_number("weight")
    row_filter.broken("weight IS NULL", "has no weight")
    problems = {
        r"regexp_full_match(weight, '-?[1-9]\d{0,2},\d{3}')": "has a comma that may mark thousands",
        f"NOT coalesce(isfinite({weight}), false)": "is not a finite number",
        f"{weight} > {_MOST}": f"is above {_MOST:g}",
    }
    if options.keep_dislikes:
        problems[f"{weight} < 0"] = "is negative, and no like can count less than none"
    for condition, problem in problems.items():
        row_filter.broken_values("weight", np.asarray(events.column(condition)), problem)

    ((usual,),) = events.db.execute(f"SELECT median({weight}) FROM events WHERE {weight} > 0").fetchall()
    cap = _MOST if options.as_written or usual is None else _TIMES_THE_MEDIAN * usual
    if count := events.count(f"{weight} > {cap}"):
        logger.warning(
            "%s weights count as %g, which is %d times the median, so that a few events cannot outweigh "
            "the rest; %s keeps them",
            *(f"{count:,}", cap, _TIMES_THE_MEDIAN, AS_WRITTEN_FLAG),
        )
    events.db.execute(f"UPDATE events SET final_weight = final_weight * least(abs({weight}), {cap})")


def read_weights(events: TextTable) -> np.ndarray | None:
    if "final_weight" not in events.db.table("events").columns:
        return None
    return np.asarray(events.column("final_weight"), np.float32)


def _weigh_types(row_filter: RowFilter, event_weights: Mapping[str, float], dislikes: Sequence[str]) -> None:
    row_filter.broken("event IS NULL", "has no event type")
    events = row_filter.events
    # A dislike needs no weight, and one of 0 must not drop it before it has cancelled its purchase.
    weights = {kind.lower(): weight for kind, weight in event_weights.items()}
    weights |= {kind.lower(): 1.0 for kind in dislikes}
    if max(event_weights.values(), default=0) > _MOST:
        raise HgrecError(f"event_weights has a weight above {_MOST:g}; an ordinary event should have about 1")
    events.db.execute(
        """UPDATE events SET final_weight =
        ($1::DOUBLE[])[list_position(list_transform($2::VARCHAR[], lambda x: lower(x)), lower(event))]""",
        [list(weights.values()), list(weights)],
    )
    if (row := events.first("final_weight IS NULL")) is not None:
        raise HgrecError(
            f"{events.place_of(row)} has the event type {events.cell('event', row)!r}, which event_weights "
            f"lacks; give a weight to each of {', '.join(map(repr, row_filter.event_types()))}, "
            "with 0 for those to leave out"
        )

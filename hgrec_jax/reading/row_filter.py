"""The rows that do not become events: those that a filter drops, and broken ones. All are counted."""

import logging
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.text_table import TextTable, as_number

logger = logging.getLogger("hgrec_jax")

SKIP_FLAG = "skip_broken= or --skip-broken"


class RowFilter:
    """Takes rows out of `events`. A broken row is an error, unless `skip_broken`.

    Attributes:
        rows: the source's rows, empty ones aside.
        dropped: how many were taken out, by reason.
    """

    def __init__(self, events: TextTable, skip_broken: bool) -> None:
        self.events, self.skip_broken = events, skip_broken
        self.rows = events.count() + events.unparsed
        self.dropped: dict[str, int] = {"title": events.title_rows} if events.title_rows else {}
        self._first_broken = ""
        if events.unparsed:
            self._note_broken(events.unparsed, events.first_unparsed)
        self.broken(" AND ".join(f'"{role}" IS NULL' for role in events.columns), "has none of the columns")
        if events.header_is_guessed and events.header is not None:
            # In any order and letter case, as when two exports are joined.
            is_header = " AND ".join(f'list_contains($1, lower("{role}"))' for role in events.columns)
            names = [name.lower() for name in events.header]
            self.broken(is_header, "repeats the header", names)

    def broken(self, condition: str, problem: str, *parameters: object) -> None:
        if (row := self.events.first(condition, *parameters)) is not None:
            first = self._first_broken or f"{self.events.place_of(row)} {problem}"
            self._note_broken(self.events.delete(condition, *parameters), first)

    def broken_values(self, role: str, bad: np.ndarray, problem: str) -> None:
        """`bad` has a flag for each row that is left."""
        if bad.any():
            rows = np.asarray(self.events.column("rowid"))[bad]
            place, cell = self.events.place_of(int(rows[0])), self.events.cell(role, int(rows[0]))
            self._note_broken(len(rows), f"{place}: the {role} {cell!r} {problem}")
            self.events.db.register("bad", {"number": rows})
            self.events.delete("rowid IN (SELECT number FROM bad)")

    def _note_broken(self, count: int, first: str) -> None:
        if not self.skip_broken:
            raise HgrecError(f"{first}; mend or remove it, or skip such rows with {SKIP_FLAG}")
        self._first_broken = self._first_broken or first
        self.dropped["broken"] = self.dropped.get("broken", 0) + count
        if self.dropped["broken"] > self.rows / 2:  # a changed export, not a few bad rows
            raise HgrecError(f"most rows are broken, which is too many to skip; {self._first_broken}")

    def event_types(self) -> dict[str, int]:
        """The commonest values of the event column, with their counts."""
        if "event" not in self.events.columns:
            return {}
        counts = """SELECT coalesce(event, ''), count(*) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20"""
        return dict(self.events.db.execute(counts).fetchall())

    def keep_events(self, kinds: Any) -> None:
        self.require("event", "keep_events")
        kinds = [str(kind) for kind in (kinds if _is_list(kinds) else [kinds])]
        absent = [kind for kind in kinds if self.events.first("lower(event) = lower(?)", kind) is None]
        message = (
            f"column {self.events.columns['event']!r} has no event of type {', '.join(map(repr, absent))}; "
            f"its types are {', '.join(map(repr, self.event_types()))}"
        )
        if len(absent) == len(kinds):
            raise HgrecError(message)
        if absent:
            logger.warning("%s", message)
        wanted = ", ".join(["lower(?)"] * len(kinds))
        self.dropped["event type"] = self.events.delete(
            f"event IS NULL OR lower(event) NOT IN ({wanted})", *kinds
        )

    def keep_ratings(self, least: Any) -> None:
        """The rows under the bar move to the table `low_rated`."""
        if not isinstance(least, Real) or not np.isfinite(float(least)):
            raise HgrecError(f"min_rating must be a number, not {least!r}")
        self.require("rating", "min_rating")
        rating = as_number("rating")
        unreadable = self.events.column(f"rating IS NOT NULL AND NOT coalesce(isfinite({rating}), false)")
        self.broken_values("rating", np.asarray(unreadable), "is not a number")
        self.events.db.execute(f"CREATE TABLE low_rated AS FROM events WHERE {rating} < ?", [float(least)])
        self.dropped["rating"] = self.events.delete(f"rating IS NULL OR {rating} < ?", float(least))
        if self.events.count() == 0:
            raise HgrecError(f"no row has a rating of {least:g} or more; lower min_rating= or --min-rating")

    def require(self, role: str, needed_by: str) -> None:
        if role not in self.events.columns:
            raise HgrecError(f"{needed_by} needs the {role} column; name it with {role}= or --{role}")

    def warn(self) -> None:
        if count := self.dropped.get("broken"):
            logger.warning(
                "skipped %s broken of %s rows, as where %s",
                f"{count:,}",
                f"{self.rows:,}",
                self._first_broken,
            )


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)

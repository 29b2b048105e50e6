"""The rows that do not become events: those that a filter drops, and broken ones. All are counted."""

import logging
from collections.abc import Sequence

import numpy as np

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.text_table import TextTable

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

    def drop(self, reason: str, condition: str, *parameters: object) -> int:
        if count := self.events.delete(condition, *parameters):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
        return count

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

    def keep_events(self, kinds: Sequence[str], dislikes: Sequence[str], must_occur: bool) -> None:
        """The `dislikes` stay too, since they cancel events of the other `kinds`."""
        absent = [kind for kind in kinds if self.events.first("lower(event) = lower(?)", kind) is None]
        message = (
            f"column {self.events.columns['event']!r} has no event of type {', '.join(map(repr, absent))}; "
            f"its types are {', '.join(map(repr, self.event_types()))}"
        )
        if len(absent) == len(kinds) and must_occur:
            raise HgrecError(message)
        if absent:
            logger.warning("%s", message)
        is_wanted = "lower(event) IN (SELECT lower(unnest(?::VARCHAR[])))"
        self.drop("event type", f"event IS NULL OR NOT {is_wanted}", [*kinds, *dislikes])

    def warn(self) -> None:
        if count := self.dropped.get("broken"):
            logger.warning(
                "skipped %s broken of %s rows, as where %s",
                f"{count:,}",
                f"{self.rows:,}",
                self._first_broken,
            )

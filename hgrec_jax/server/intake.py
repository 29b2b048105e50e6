"""Events on their way in: checked, written to the log, and only then counted."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.raw_events import RawEvents
from hgrec_jax.data.timestamps import DAY, SECOND, iso
from hgrec_jax.errors import HgrecError
from hgrec_jax.ranking.live_events import LiveEvents, Room
from hgrec_jax.reading.live_log import lines_of, read_from
from hgrec_jax.server.event_log import EventLog
from hgrec_jax.server.schemas import Event, Taken

ROOM = Room(of_a_user=10_000, of_users=500_000, followers=2_000_000)
MOST_NEW_ITEMS = 100_000
_MOST_AHEAD, _MOST_BEHIND = 300 * SECOND, 365 * DAY
_RETRY_WITHIN = 300 * SECOND  # for an event with no time
_SECONDS_BETWEEN_TRIES = 0.005
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class TooManyItems(HgrecError):
    pass


class Place(NamedTuple):
    """In the log."""

    restarts: int
    byte: int


class Checked(NamedTuple):
    """One request's events. `is_stamped` flags those that came with no time."""

    events: RawEvents
    is_stamped: np.ndarray


class Intake:
    """Whoever holds `lock` sees no event come in."""

    def __init__(self, file: Path | None) -> None:
        self.log = None if file is None else EventLog(file)
        self.lock = threading.Lock()
        self._last_stamp = 0

    def close(self) -> None:
        if self.log is not None:
            self.log.close()

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Lists go on while it waits."""
        while not self.lock.acquire(blocking=False):
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        try:
            yield
        finally:
            self.lock.release()

    def replay(self, live: LiveEvents, done: Place | None = None) -> Place | None:
        """Give a newly loaded model the log's events, but for those that an earlier call has `done`."""
        live.limit_to(ROOM)
        if self.log is None or not self.log.path.exists():
            return None
        end = Place(self.log.restarts, self.log.size)
        start = done.byte if done is not None and done.restarts == end.restarts else 0
        for events in read_from(self.log.path, start, end.byte):
            live.take_in(events.take(events.times >= _earliest(live)))
        return end

    def checked(self, given: Sequence[Event], live: LiveEvents, new_items: set[str]) -> Checked:
        """Those of its items that are new join `new_items`."""
        now = time.time_ns() // 1000
        first_stamp = max(now, self._last_stamp + 1)
        is_stamped = np.array([event.time is None for event in given], bool)
        times = first_stamp + np.cumsum(is_stamped) - 1
        self._last_stamp = int(times.max(initial=first_stamp))
        times[~is_stamped] = [_microseconds(event.time) for event in given if event.time is not None]
        events = RawEvents.of_likes([own.user for own in given], [own.item for own in given], times)

        for number in np.flatnonzero(~is_stamped & (times > max(now, live.known.end or 0) + _MOST_AHEAD)):
            raise HgrecError(
                f"events.{number}.time is over 5 minutes after the server's {iso(now)}; "
                "check its zone, or leave it out"
            )
        for number in np.flatnonzero(~is_stamped & (times < _earliest(live))):
            raise HgrecError(
                f"events.{number}.time is before {iso(_earliest(live))}, which is too early for this model; "
                "correct it, or give old events to hgrec train"
            )
        added = set(events.items[live.item_numbers(events.items) == NONE]) - new_items
        if added and live.n_new_items + len(new_items) + len(added) > MOST_NEW_ITEMS:
            raise TooManyItems(f"over {MOST_NEW_ITEMS:,} items would be new to the model; train a newer one")
        new_items |= added
        return Checked(events, is_stamped)

    async def take_in(self, requests: Sequence[Checked], live: LiveEvents) -> list[Taken]:
        """All share one write."""
        assert self.log is not None
        events = RawEvents.joined(own.events for own in requests)
        is_stamped = np.concatenate([own.is_stamped for own in requests])
        is_new = live.are_new(events, _RETRY_WITHIN * is_stamped)
        # A model with no times holds each pair once, but the log keeps the repeats that have a time.
        written = events.take(is_new | (~is_stamped & (live.known.end is None)))
        if written.size:
            await asyncio.to_thread(self.log.append, lines_of(written, self._last_stamp))
        new = events.take(is_new)
        live.take_in_new(new.take(np.argsort(new.times, kind="stable")))
        parts = np.split(is_new, np.cumsum([own.events.size for own in requests[:-1]], dtype=int))
        return [Taken(accepted=int(part.sum()), duplicates=int((~part).sum())) for part in parts]


def _earliest(live: LiveEvents) -> int:
    return _MOST_BEHIND if live.known.end is None else live.known.end - _MOST_BEHIND


def _microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)

"""The work behind the routes. Lists and events take turns with the requests, on the server's one loop.

Threads of their own would spend more time in passing Python's lock back and forth than in working. Only a
write to the disk and the watch on the model's files have one.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from hgrec_jax.ranking.answers import best_together
from hgrec_jax.server.intake import Intake
from hgrec_jax.server.schemas import MOST_WAITING, Events
from hgrec_jax.server.served_model import Asked
from hgrec_jax.server.watching import Sources, Watcher

LISTS_AT_ONCE, _EVENTS_AT_ONCE = 32, 1000
_SECONDS_BETWEEN_LOOKS = 0.5


class _Waiting(NamedTuple):
    asked: Any
    size: int
    future: asyncio.Future[Any]


class _Line:
    """Requests gather while the last are answered, so none waits for a timer."""

    def __init__(self, work: Callable[[Sequence[_Waiting]], Awaitable[None]], enough: int) -> None:
        self._work, self._enough = work, enough
        self._waiting: deque[_Waiting] = deque()
        self._task: asyncio.Task[None] | None = None

    def join(self, asked: Any, size: int) -> asyncio.Future[Any]:
        if len(self._waiting) >= MOST_WAITING:
            raise asyncio.QueueFull
        self._waiting.append(waiting := _Waiting(asked, size, asyncio.Future()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work_off())
        return waiting.future

    async def _work_off(self) -> None:
        while self._waiting:
            batch, size = [], 0
            while self._waiting and size < self._enough:
                batch.append(self._waiting.popleft())
                size += batch[-1].size
            with _failing(*batch):
                await self._work(batch)
            await asyncio.sleep(0)


class Service:
    def __init__(self, sources: Sources) -> None:
        self.intake = Intake(sources.log_file)
        try:
            self.watcher = Watcher(sources, self.intake)
        except BaseException:
            self.intake.close()
            raise
        self._lists = _Line(self._make_lists, LISTS_AT_ONCE)
        self._events = _Line(self._take_in, _EVENTS_AT_ONCE)
        self._stopped = threading.Event()

    def ask(self, asked: Asked | Events) -> asyncio.Future[Any]:
        """It raises `asyncio.QueueFull` if too many requests are waiting."""
        if isinstance(asked, Events):
            return self._events.join(asked, len(asked.events))
        return self._lists.join(asked, 1)

    @contextmanager
    def running(self) -> Iterator[None]:
        (thread := threading.Thread(target=self._watch)).start()
        try:
            # A request's products are small, and idle threads would spin on a core that others need.
            with threadpool_limits(1, "blas"):
                yield
        finally:
            self._stopped.set()
            thread.join()
            self.intake.close()

    async def _make_lists(self, batch: Sequence[_Waiting]) -> None:
        """A bad request fails alone."""
        model = self.watcher.model
        with model.warm.programs.in_use():
            accepted, requests = _each(batch, model.request)
            for own, request, best in zip(accepted, requests, best_together(requests), strict=True):
                with _failing(own):
                    own.future.set_result(model.items(own.asked, request, best))

    async def _take_in(self, batch: Sequence[_Waiting]) -> None:
        """A bad request fails alone, and whole."""
        async with self.intake.locked():
            live = self.watcher.model.warm.live
            new_items: set[str] = set()
            accepted, checked = _each(batch, lambda asked: self.intake.checked(asked.events, live, new_items))
            taken = await self.intake.take_in(checked, live) if checked else []
        for own, counts in zip(accepted, taken, strict=True):
            with _failing(own):
                own.future.set_result(counts)

    def _watch(self) -> None:
        while not self._stopped.wait(_SECONDS_BETWEEN_LOOKS):
            self.watcher.look()


def _each(batch: Sequence[_Waiting], check: Callable[[Any], Any]) -> tuple[list[_Waiting], list[Any]]:
    """Those that pass the check, and what it gives for each."""
    passed, results = [], []
    for own in batch:
        with _failing(own):
            results.append(check(own.asked))
            passed.append(own)
    return passed, results


@contextmanager
def _failing(*batch: _Waiting) -> Iterator[None]:
    """An error goes to those who still wait, and the work goes on."""
    try:
        yield
    except Exception as error:
        for own in batch:
            if not own.future.done():
                own.future.set_exception(error)

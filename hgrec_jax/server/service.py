"""The threads behind the routes: one makes lists, one takes in events, and one watches the model's files."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from hgrec_jax.ranking.answers import best_together
from hgrec_jax.ranking.blocks import SMALL_BLOCKS
from hgrec_jax.server.intake import Intake
from hgrec_jax.server.schemas import MOST_WAITING, Events
from hgrec_jax.server.served_model import Asked, ServedModel
from hgrec_jax.server.watching import Sources, Watcher

_SECONDS_BETWEEN_LOOKS = 0.5
_WRITES_AT_ONCE = 64

Waiting = tuple[Any, Future[Any]]


class Service:
    def __init__(self, sources: Sources) -> None:
        self.intake = Intake(sources.log_file)
        try:
            self.watcher = Watcher(sources, self.intake)
        except BaseException:
            self.intake.close()
            raise
        self._lists: queue.Queue[Waiting] = queue.Queue(MOST_WAITING)
        self._events: queue.Queue[Waiting] = queue.Queue(MOST_WAITING)
        self._stopped = threading.Event()

    def ask(self, asked: Asked | Events) -> Future[Any]:
        """It raises `queue.Full` if too many requests are waiting."""
        waiting = self._events if isinstance(asked, Events) else self._lists
        waiting.put_nowait((asked, future := Future[Any]()))
        return future

    @contextmanager
    def running(self) -> Iterator[None]:
        works = (
            partial(self._work_off, self._lists, SMALL_BLOCKS[-1], self._make_lists),
            partial(self._work_off, self._events, _WRITES_AT_ONCE, self._take_in),
            self._watch,
        )
        threads = [threading.Thread(target=work) for work in works]
        for thread in threads:
            thread.start()
        try:
            # A request's products are small, and idle threads would spin on a core that others need.
            with threadpool_limits(1, "blas"):
                yield
        finally:
            self._stopped.set()
            for thread in threads:
                thread.join()
            self.intake.close()

    def _work_off(
        self, waiting: queue.Queue[Waiting], most: int, work: Callable[[list[Waiting]], None]
    ) -> None:
        """Requests gather while the last are answered, so none waits for a timer."""
        while not self._stopped.is_set():
            batch = []
            with suppress(queue.Empty):
                batch.append(waiting.get(timeout=_SECONDS_BETWEEN_LOOKS))
                while len(batch) < most:
                    batch.append(waiting.get_nowait())
            batch = [(asked, future) for asked, future in batch if future.set_running_or_notify_cancel()]
            if batch:
                with _failing(*(future for _, future in batch)):
                    work(batch)

    def _make_lists(self, batch: Sequence[Waiting]) -> None:
        model = self.watcher.model
        with self.intake.reading, model.warm.programs.in_use():
            _answer(model, batch)

    def _take_in(self, batch: Sequence[Waiting]) -> None:
        """A bad request fails alone, and whole."""
        with self.intake.lock:
            live = self.watcher.model.warm.live
            new_items: set[str] = set()
            checked = {}
            for asked, future in batch:
                with _failing(future):
                    checked[future] = self.intake.checked(asked.events, live, new_items)
            taken = self.intake.take_in([*checked.values()], live) if checked else []
        for future, counts in zip(checked, taken, strict=True):
            future.set_result(counts)

    def _watch(self) -> None:
        while not self._stopped.wait(_SECONDS_BETWEEN_LOOKS):
            self.watcher.look()


def _answer(model: ServedModel, batch: Sequence[Waiting]) -> None:
    """A bad request fails alone."""
    requests, accepted = [], []
    for asked, future in batch:
        with _failing(future):
            requests.append(model.request(asked))
            accepted.append((asked, future))
    for (asked, future), request, best in zip(accepted, requests, best_together(requests), strict=True):
        with _failing(future):
            future.set_result(model.items(asked, request, best))


@contextmanager
def _failing(*futures: Future[Any]) -> Iterator[None]:
    """An error goes to those who still wait, and the thread lives on."""
    try:
        yield
    except Exception as error:
        for future in futures:
            if not future.done():
                future.set_exception(error)

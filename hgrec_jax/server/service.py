"""The two threads behind the routes. One answers all that is waiting, and one watches the model's files."""

import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from hgrec_jax.ranking.answers import best_together
from hgrec_jax.ranking.blocks import SMALL_BLOCKS
from hgrec_jax.server.schemas import MOST_WAITING
from hgrec_jax.server.served_model import Asked, ServedModel
from hgrec_jax.server.watching import Sources, Watcher

_SECONDS_BETWEEN_LOOKS = 0.5

Waiting = tuple[Asked, Future[Any]]


class Service:
    def __init__(self, sources: Sources) -> None:
        self.watcher = Watcher(sources)
        self._waiting: queue.Queue[Waiting] = queue.Queue(MOST_WAITING)
        self._stopped = threading.Event()

    def ask(self, asked: Asked) -> Future[Any]:
        """It raises `queue.Full` if too many requests are waiting."""
        self._waiting.put_nowait((asked, future := Future[Any]()))
        return future

    @contextmanager
    def running(self) -> Iterator[None]:
        threads = [threading.Thread(target=work) for work in (self._answer_all, self._watch)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            for thread in threads:
                thread.join()

    def _answer_all(self) -> None:
        """Requests gather while the last are answered, so none waits for a timer."""
        while not self._stopped.is_set():
            batch = []
            with suppress(queue.Empty):
                batch.append(self._waiting.get(timeout=_SECONDS_BETWEEN_LOOKS))
                while len(batch) < SMALL_BLOCKS[-1]:
                    batch.append(self._waiting.get_nowait())
            batch = [(asked, future) for asked, future in batch if future.set_running_or_notify_cancel()]
            if batch:
                self._answer_together(batch)

    def _answer_together(self, batch: Sequence[Waiting]) -> None:
        model = self.watcher.model
        with _failing(*(future for _, future in batch)), model.warm.programs.in_use():
            _answer(model, batch)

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

"""The two threads behind the routes. One answers all that is waiting, and one watches the model's files."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hgrec_jax.errors import HgrecError
from hgrec_jax.scoring.scorers import SMALL_BLOCKS
from hgrec_jax.server.schemas import MOST_WAITING
from hgrec_jax.server.served_model import Asked, ServedModel
from hgrec_jax.serving.answers import best_together

logger = logging.getLogger("hgrec_jax.server")

_SECONDS_BETWEEN_LOOKS = 0.5

Waiting = tuple[Asked, Future[Any]]


class Service:
    """`load` is called again whenever one of the `files` changes.

    Attributes:
        stale: whether the latest change could not be loaded, so that an older model still answers.
    """

    def __init__(self, load: Callable[[], ServedModel], files: Sequence[Path]) -> None:
        self._load, self._files = load, files
        self._loaded_from = self._versions()
        self.model, self.stale = load(), False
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
                with _failing(*(future for _, future in batch)):
                    _answer(self.model, batch)

    def _watch(self) -> None:
        while not self._stopped.wait(_SECONDS_BETWEEN_LOOKS):
            if (versions := self._versions()) == self._loaded_from:
                continue
            self._loaded_from = versions
            try:
                self.model, self.stale = self._load(), False
            except Exception as error:
                self.stale = True
                cause = error if isinstance(error, HgrecError) else repr(error)
                logger.warning("the old model stays in use: %s", cause)

    def _versions(self) -> list[tuple[int, ...] | None]:
        def version(file: Path) -> tuple[int, ...] | None:
            with suppress(OSError):
                facts = file.stat()
                return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
            return None

        return list(map(version, self._files))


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

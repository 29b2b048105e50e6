"""The model and the rules that a server answers with, as their files change under it."""

import codecs
import gc
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jax

from hgrec_jax.errors import HgrecError
from hgrec_jax.ranking.rules import Rules
from hgrec_jax.server.intake import Intake
from hgrec_jax.server.served_model import ServedModel, WarmModel
from hgrec_jax.serving.recommender import Recommender

logger = logging.getLogger("hgrec_jax.server")

_SECONDS_TO_SETTLE = 10
_MOST_VERSIONS_OF_RULES = 20

Versions = list[tuple[int, ...] | None]


@dataclass(frozen=True, kw_only=True)
class Sources:
    load_model: Callable[[], Recommender]
    model_files: Sequence[Path]
    read_rules: Callable[[Recommender], Rules]
    rule_files: Sequence[Path]
    log_file: Path | None


class Watcher:
    """A new model and new rules are taken apart, so that a fault in one never holds up the other.

    A file that is being written looks like a shorter list. So new rules hold at once, and the old ones hold
    beside them until the files have stood unchanged for a while.
    """

    def __init__(self, sources: Sources, intake: Intake) -> None:
        self._sources, self._intake = sources, intake
        self._model_versions = _versions(sources.model_files)
        self._rule_versions = _versions(sources.rule_files)
        self._filled = _not_empty(sources.rule_files)
        self._rules_changed = time.monotonic()
        self._faults: set[str] = set()
        warm = WarmModel(sources.load_model)
        intake.replay(warm.live)
        self.model = ServedModel(warm, [sources.read_rules(warm.recommender)])

    @property
    def stale(self) -> bool:
        """Whether the latest change of some file could not be taken in."""
        return bool(self._faults)

    def look(self) -> None:
        sources = self._sources
        if (versions := _versions(sources.rule_files)) != self._rule_versions:
            self._rule_versions, self._rules_changed = versions, time.monotonic()
            if self._attempt("rules", self._add_rules) and "model" in self._faults:
                self._model_versions = []  # the new model may fit these
        has_settled = time.monotonic() - self._rules_changed > _SECONDS_TO_SETTLE
        if has_settled and len(self.model.rules) > 1 and "rules" not in self._faults:
            self._use(self.model.rules[-1:])
        if (versions := _versions(sources.model_files)) != self._model_versions:
            self._model_versions = versions
            if self._attempt("model", self._swap_model) and "rules" in self._faults:
                self._rule_versions = []  # the new rules may fit it
            jax.clear_caches()  # they would keep the programs of every model that was ever served
            gc.collect()

    def _add_rules(self) -> None:
        files = self._sources.rule_files
        for file in self._filled - _not_empty(files):
            raise HgrecError(f"{file} is empty or gone; to lift all of its entries, leave its header in it")
        rules = [*self.model.rules, self._sources.read_rules(self.model.warm.recommender)]
        self._use(rules[-_MOST_VERSIONS_OF_RULES:])
        self._filled = _not_empty(files)

    def _use(self, rules: Sequence[Rules]) -> None:
        with self._intake.lock:
            self.model = ServedModel(self.model.warm, rules)

    def _swap_model(self) -> None:
        """New events wait only while it takes in those that came as it read the log."""
        warm = WarmModel(self._sources.load_model)
        done = self._intake.replay(warm.live)
        model = ServedModel(warm, self.model.rules)
        with self._intake.lock:
            self._intake.replay(warm.live, done)
            self.model = model

    def _attempt(self, part: str, change: Callable[[], None]) -> bool:
        try:
            change()
        except Exception as error:
            self._faults.add(part)
            cause = error if isinstance(error, HgrecError) else repr(error)
            logger.warning("the server keeps its old %s: %s", part, cause)
            return False
        self._faults.discard(part)
        return True


def _versions(files: Iterable[Path]) -> Versions:
    def version(file: Path) -> tuple[int, ...] | None:
        with suppress(OSError):
            facts = file.stat()
            return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
        return None

    return list(map(version, files))


def _not_empty(files: Sequence[Path]) -> set[Path]:
    def is_filled(file: Path) -> bool:
        with suppress(OSError), file.open("rb") as opened:
            return bool(opened.read(1000).strip(codecs.BOM_UTF8 + b" \t\r\n"))
        return False

    return {file for file in files if file.is_file() and is_filled(file)}

"""The gate, which keeps a bad model from replacing a good one."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import Devices
from hgrec_jax.errors import GateRefused, HgrecError
from hgrec_jax.evaluation.overview import RULES
from hgrec_jax.evaluation.report import headline
from hgrec_jax.nightly import good_model, same_log
from hgrec_jax.nightly.record import RUNS, Night
from hgrec_jax.nightly.same_log import Sizes
from hgrec_jax.ranking.blend import TrainedScorer
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.storage.saved_model import MODEL_FILE, read_model
from hgrec_jax.training.run import Tested
from hgrec_jax.training.run_folder import holds_finished_model

logger = logging.getLogger("hgrec_jax")

_RECENT_RUNS = 14


def job_of(events: KnownEvents) -> Mapping[str, Any]:
    """The `options` of `hgrec train` that made a model, and the `sizes` of its log and of those before."""
    return (events.read_as or {}).get("job", {})


class _LastModel(NamedTuple):
    scorer: TrainedScorer
    events: KnownEvents

    @property
    def sizes(self) -> Sizes:
        return Sizes(**job_of(self.events).get("sizes", {"events": [len(self.events.items)]}))


class Gate:
    """That of one run of `hgrec train`.

    Args:
        options: the run's options, as plain data, with the model's name under "model".
        wanted: --gate or --no-gate. By default it is on if the same options made the folder's model.
    """

    def __init__(self, folder: Path, night: Night, options: Mapping[str, Any], wanted: bool | None) -> None:
        self._folder, self._night, self._options = folder, night, options
        self._last = None if wanted is False else _last_model(folder)
        self.is_on = self._has_the_same_options() if wanted is None else wanted

    def checked(self, log: Interactions) -> Interactions:
        """The log, before any training, with what the next night's gate must know of this one."""
        self._night.note(events=len(log), gate=self.is_on)
        events = [len(log)]
        if self.is_on and self._last is not None:
            self._refuse_any(same_log.differences(log, self._last.events, self._last.sizes))
            events = [*self._last.sizes.events, len(log)][-_RECENT_RUNS:]
        sizes = Sizes(events, same_log.count_dislikes(log))._asdict()
        return replace(log, read_as={**log.read_as, "job": {"options": self._options, "sizes": sizes}})

    def take_folder(self) -> None:
        self._night.take_folder()

    def __call__(self, tested: Tested) -> None:
        """Judge the model, before it is trained on all events."""
        metric = headline(list(tested.metrics))
        scores = {"score": tested.metrics[metric], "popularity": tested.baselines["popularity"][metric]}
        rules = {name: own[metric] for name, own in tested.baselines.items() if name in RULES}
        rule = max(rules, key=rules.__getitem__)
        self._night.note(model=tested.scorer.name, metric=metric, **scores, rule=rule, rule_score=rules[rule])
        if not self.is_on:
            return
        self._refuse_any(good_model.loses_to_a_rule(tested))
        last, self._last = self._last, None  # the refit needs the memory
        if last is not None:
            self._refuse_any(good_model.loses_to_the_last(tested, last.scorer.on(Devices()), last.events))

    def _has_the_same_options(self) -> bool:
        if self._last is None:
            return False
        earlier = job_of(self._last.events).get("options")
        if earlier is None:
            return self._is_the_same_model(self._last.scorer.name)
        changed = [
            name
            for name in sorted({*earlier, *self._options})
            if earlier.get(name) != self._options.get(name)
        ]
        if changed:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in changed)
            logger.warning(
                "the gate is off, since the model in %s had other options: %s", self._folder, flags
            )
        return not changed

    def _is_the_same_model(self, last: str) -> bool:
        """All that can be told of a model that was saved with no options, as Python saves one."""
        if not (self._folder / RUNS).exists():
            return False
        if self._options["model"] in (None, last):
            return True
        logger.warning("the gate is off, since the model in %s is another: %s", self._folder, last)
        return False

    def _refuse_any(self, causes: Iterable[str]) -> None:
        if (cause := next(iter(causes), None)) is not None:
            raise GateRefused(self._folder, cause)


def _last_model(folder: Path) -> _LastModel | None:
    if not holds_finished_model(folder):
        return None
    try:
        scorer, events, *_ = read_model(folder / MODEL_FILE, None)
    except HgrecError:  # there is no model to protect
        return None
    return _LastModel(scorer, events)

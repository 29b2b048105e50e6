"""One member in a given time: a model in closed form is tuned, and a trained one gets the epochs that fit."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from hgrec_jax.blends.config import BlendSettings
from hgrec_jax.blends.fitting import Member, trained_member, validation_of
from hgrec_jax.blends.tuning import climb
from hgrec_jax.errors import HgrecError
from hgrec_jax.models.stock import Candidate
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import Settings
from hgrec_jax.training.loop import UNWATCHED, Watch

_LEAST_SHARE_OF_EPOCHS = 0.2
_PATIENCE = 5
_SECONDS_TO_JUDGE = 2.0  # a training's speed
_SHARE_FOR_STEPS = 0.9  # of a training's time. Validation takes the rest


class NoTime(HgrecError):
    def __init__(self, epochs_that_fit: int = 0) -> None:
        super().__init__("not enough time")
        self.epochs_that_fit = epochs_that_fit


class Tried(NamedTuple):
    """A member, with the seconds that one fit of it takes and that one query does.

    Attributes:
        gain: what tuning multiplied its score by.
    """

    member: Member
    fitting: float
    a_query: float
    gain: float = 1.0


class Trials:
    """All are judged on a sample of the validation queries."""

    def __init__(self, settings: BlendSettings, n_queries: int, checkpoint: Checkpoint | None) -> None:
        self._sample = validation_of(settings, n_queries)
        self.n_queries = len(self._sample.held.histories)
        self._select = str(settings.select)
        self._checkpoint = checkpoint
        # Each member's tuned fields or its epochs, which a resumed run takes over.
        self._choices = {} if checkpoint is None else checkpoint.choices

    def tuned(self, name: str, start: Member, candidate: Candidate, stop: float) -> Tried:
        """A model in closed form, at the best fields that are found before the time `stop`."""
        best, started = start, time.perf_counter()
        best_score, a_query = self._timed_score(best)
        first_score = best_score

        def is_better(fields: dict[str, Any], until: float = stop) -> bool:
            nonlocal best, best_score
            changed = {field for field in fields if fields[field] != getattr(best.scorer.model, field)}
            needs_fit = not changed <= set(candidate.scoring_fields)
            if time.perf_counter() + a_query * self.n_queries + start.seconds * needs_fit > until:
                return False
            settings = start.training.settings
            settings = replace(settings, model=settings.model.clone(**fields))
            trial = self.fitted(name, settings) if needs_fit else _with_settings(best, settings)
            score = self._score(trial)
            if score <= best_score:
                return False
            best, best_score = trial, score
            return True

        if name in self._choices:
            is_better(self._choices[name], math.inf)
        elif candidate.grid:
            fields = {field: getattr(start.scorer.model, field) for field in candidate.grid}
            self._keep(name, climb(fields, candidate.grid, is_better))
        member = replace(best, seconds=start.seconds + time.perf_counter() - started)
        return Tried(member, start.seconds, a_query, best_score / max(first_score, 1e-9))

    def trained(self, name: str, settings: Settings, seconds: float, may_give_up: bool) -> Tried:
        """A learning rate falls over a set number of epochs, so a training that is too slow starts again."""
        started = time.perf_counter()
        least = max(1, math.ceil(_LEAST_SHARE_OF_EPOCHS * settings.epochs))
        if name not in self._choices:
            self._plan_epochs(name, settings.epochs)
        settings = replace(settings, patience=_PATIENCE, epochs=self._choices[name]["epochs"])
        watch = Watch(until=started + seconds if may_give_up else math.inf)
        on_progress = speed_watch(settings.epochs, started + _SHARE_FOR_STEPS * seconds)
        try:
            member = self.fitted(name, settings, watch._replace(on_progress=on_progress))
        except NoTime as late:
            if late.epochs_that_fit < least and may_give_up:
                raise
            member = None
            epochs = max(least, late.epochs_that_fit)
        if member is None:  # outside the handler, whose traceback holds the first training's memory
            self._plan_epochs(name, epochs)
            member = self.fitted(name, replace(settings, epochs=epochs), watch)
        elapsed = [float(row["seconds"]) for row in member.fit.history]
        fitting = member.seconds - elapsed[-1] + elapsed[member.fit.best_epoch - 1]
        return Tried(member, fitting, self._timed_score(member)[1])

    def fitted(self, name: str, settings: Settings, watch: Watch = UNWATCHED) -> Member:
        return trained_member(name, settings, self._sample, self._checkpoint, watch)

    def _score(self, member: Member) -> float:
        return self._sample.evaluate(member.scorer, [self._select])[self._select]

    def _timed_score(self, member: Member) -> tuple[float, float]:
        """Its score, and the seconds of one query."""
        if member.scorer.compiled_length is not None:
            self._sample.warm_up(member.scorer, [self._select])
        started = time.perf_counter()
        return self._score(member), (time.perf_counter() - started) / self.n_queries

    def _keep(self, name: str, choice: dict[str, float]) -> None:
        self._choices[name] = choice
        if self._checkpoint is not None:
            self._checkpoint.save()

    def _plan_epochs(self, name: str, epochs: int) -> None:
        if self._checkpoint is not None:
            self._checkpoint.member_file(name).unlink(missing_ok=True)
        self._keep(name, {"epochs": epochs})


def _with_settings(member: Member, settings: Settings) -> Member:
    """The same graphs under a model whose fields for scoring differ."""
    scorer = replace(member.scorer, model=settings.model)
    trainings = [member.training._replace(settings=settings)]
    return replace(member, fit=replace(member.fit, settings=settings, scorer=scorer, trainings=trainings))


def speed_watch(epochs: int, until: float) -> Callable[[float], None]:
    """An `on_progress` that judges the speed once, and raises if the epochs would end too late."""
    began = time.perf_counter()
    first: tuple[float, float] | None = None
    has_judged = False

    def watch(done: float) -> None:
        nonlocal first, has_judged
        now = time.perf_counter()
        first = first or (now, done)
        first_time, first_done = first
        if has_judged or now - first_time < _SECONDS_TO_JUDGE:
            return
        has_judged = True
        an_epoch = (now - first_time) / (done - first_done)
        if now + (epochs - done) * an_epoch > until:
            # Starting again takes as long as starting did.
            raise NoTime(int((until - now - (first_time - began)) / an_epoch))

    return watch

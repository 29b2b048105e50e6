"""A blend that takes as many members as its time allows."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from hgrec_jax.auto.candidates import SCORING_FIELDS, Candidate, seconds_before_any_sign
from hgrec_jax.auto.tuning import climb
from hgrec_jax.errors import CannotResume, HgrecError, is_out_of_memory
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.models import Popularity
from hgrec_jax.training.blending import MOST_QUERIES, Blending, Member
from hgrec_jax.training.config import Settings, resolve

# As shares of the whole time: one model's tuning, and how far a training that has begun may overrun.
_TUNING_SHARE, _SLACK = 0.05, 0.08
_LEAST_SHARE_OF_EPOCHS, _PATIENCE = 0.25, 5
_SECONDS_TO_JUDGE = 2.0  # a training's speed
# What each member adds to the compiling, and for each sampled query to the ranker's fits.
_SECONDS_A_MEMBER, _SECONDS_A_MEMBER_AND_QUERY = 2.0, 8e-4


class _NoTime(HgrecError):
    def __init__(self, epochs_that_fit: int = 0) -> None:
        super().__init__("not enough time")
        self.epochs_that_fit = epochs_that_fit


class TimedBlending(Blending):
    """Each member adds to the time that must be kept for the ranker, the test and the refit.

    Training and scoring are timed as they run, so a faster device gets more members and more epochs.

    Args:
        started: when the `seconds` began, by `perf_counter`.
    """

    def __init__(
        self,
        *arguments: Any,
        candidates: Mapping[str, Candidate],
        may_drop: bool,
        started: float,
        seconds: float,
    ) -> None:
        super().__init__(*arguments)
        self._candidates, self._seconds, self._deadline = candidates, seconds, started + seconds
        self.n_queries, self.may_drop = int(np.clip(25 * seconds, 2000, MOST_QUERIES)), may_drop
        # Each member's tuned fields or its epochs, which a resumed run takes over.
        self._choices: dict[str, Any] = {} if self.checkpoint is None else self.checkpoint.choices
        data = self.settings.data
        self._refit_ratio = len(data.log) / len(data.train) if self.settings.refit else 0.0
        self._reserved = 3 + 2e-6 * len(data.log)
        self._queries_to_come, self._first_scoring_seconds = 0, 0.0

    def train_members(self, validation: Evaluator, test: Evaluator) -> None:
        self._queries_to_come = len(validation.held.histories) + len(test.held.histories)
        sample = self.validation(self.n_queries // 4)
        for name, candidate in self._candidates.items():
            try:
                if candidate.obstacle is not None:
                    raise HgrecError(candidate.obstacle)
                self._add(name, candidate, sample)
            except CannotResume:
                raise
            except HgrecError as error:
                cause = str(error).split(";")[0]  # its advice is for a run of that model alone
                if not self.may_drop:
                    raise type(error)(f"cannot reuse {name}: {cause}; leave --reuse out") from error
                self.skipped[name] = cause
            except (MemoryError, jax.errors.JaxRuntimeError) as error:
                if not (self.may_drop and self.members and is_out_of_memory(error)):
                    raise
                self.skipped[name] = "not enough memory"
        # The run's record then shows what was tried, with the tuned fields.
        self.settings.members.clear()
        self.settings.members.update({name: member.settings for name, member in self.members.items()})
        print(f"Blending {', '.join(self.members)}", file=sys.stderr)

    def _add(self, name: str, candidate: Candidate, sample: Evaluator) -> None:
        """Popularity is taken whatever the time, so that there always is a model, and so is a reused one."""
        shared = {
            key: value for key, value in vars(self.settings).items() if key not in ("members", "baselines")
        }
        settings, is_optional = (
            resolve(shared | {"model": candidate.model}),
            self.may_drop and candidate.model != Popularity(),
        )
        n_sampled = len(sample.held.histories)
        overhead = _SECONDS_A_MEMBER + _SECONDS_A_MEMBER_AND_QUERY * n_sampled
        allowed = (self._spare() - overhead - 2 * self._first_scoring_seconds) / (1 + self._refit_ratio)
        if is_optional and allowed < seconds_before_any_sign(settings.model, settings.data.train, n_sampled):
            raise _NoTime
        print(f"Trying {name}", file=sys.stderr)
        if settings.losses:
            member = self._trained_in(allowed, name, settings, sample)
            epochs, slack = member.fit.history, _SLACK * self._seconds
            fitting = member.seconds - epochs[-1]["seconds"] + epochs[member.fit.best_epoch - 1]["seconds"]
            scoring = self._scored(member, sample)[1]
        else:
            member, fitting, scoring = self._tuned(name, settings, candidate.grid, sample)
            slack = 0
        needed = self._refit_ratio * fitting + scoring + overhead
        if is_optional and needed > self._spare() + slack:
            raise _NoTime
        self._first_scoring_seconds = self._first_scoring_seconds or scoring
        self.members[name], self._reserved = member, self._reserved + needed

    def _spare(self) -> float:
        return self._deadline - time.perf_counter() - self._reserved

    def _scored(self, member: Member, sample: Evaluator) -> tuple[float, float]:
        """Its score on the sample, and the time that it would take to score the queries still to come."""
        sample.warm_up(member.fit.scorer, [self.select])
        started = time.perf_counter()
        score = sample.evaluate(member.fit.scorer, [self.select])[self.select]
        return score, (time.perf_counter() - started) * self._queries_to_come / len(sample.held.histories)

    def _keep(self, name: str, choice: dict[str, Any]) -> None:
        self._choices[name] = choice
        if self.checkpoint is not None:
            self.checkpoint.save()

    def _tuned(
        self, name: str, settings: Settings, grid: Mapping[str, Any], sample: Evaluator
    ) -> tuple[Member, float, float]:
        """A model in closed form at its best fields, with the times of one fit and of the scoring to come."""
        started = time.perf_counter()
        if name in self._choices:
            settings, grid = replace(settings, model=settings.model.clone(**self._choices[name])), {}
        best = self.trained(name, settings, sample)
        fitting, (best_score, scoring) = best.seconds, self._scored(best, sample)
        trying = time.perf_counter() - started - fitting
        spare = self._spare() - scoring - self._refit_ratio * fitting
        stop = time.perf_counter() + min(_TUNING_SHARE * self._seconds, spare / 4)

        def is_better(fields: dict[str, Any]) -> bool:
            nonlocal best, best_score
            changed = {field for field in fields if fields[field] != getattr(best.settings.model, field)}
            needs_fit = not changed <= SCORING_FIELDS
            if time.perf_counter() + trying + fitting * needs_fit > stop:
                return False
            tried = replace(settings, model=settings.model.clone(**fields))
            if needs_fit:
                trial = self.trained(name, tried, sample)
            else:
                scorer = replace(best.fit.scorer.models[0], model=tried.model)
                trial = replace(best, settings=tried, fit=replace(best.fit, scorer=scorer))
            if (score := sample.evaluate(trial.fit.scorer, [self.select])[self.select]) <= best_score:
                return False
            best, best_score = trial, score
            return True

        if grid:
            self._keep(
                name, climb({field: getattr(settings.model, field) for field in grid}, grid, is_better)
            )
        return replace(best, seconds=time.perf_counter() - started), fitting, scoring

    def _trained_in(self, seconds: float, name: str, settings: Settings, sample: Evaluator) -> Member:
        """A learning rate falls over a set number of epochs, so a training that is too slow starts again."""
        until, least = (
            time.perf_counter() + seconds,
            max(1, math.ceil(_LEAST_SHARE_OF_EPOCHS * settings.epochs)),
        )
        if name not in self._choices:
            self._plan(name, settings.epochs)
        settings = replace(settings, patience=_PATIENCE, **self._choices[name])
        timing = {"until": until + _SLACK * self._seconds / 3} if self.may_drop else {}
        try:
            return self.trained(
                name, settings, sample, on_progress=speed_watch(settings.epochs, until), **timing
            )
        except _NoTime as late:
            if late.epochs_that_fit < least and self.may_drop:
                raise
            epochs = max(least, late.epochs_that_fit)
        self._plan(name, epochs)
        return self.trained(name, replace(settings, epochs=epochs), sample, **timing)

    def _plan(self, name: str, epochs: int) -> None:
        if self.checkpoint is not None:
            self.checkpoint.member_file(name).unlink(missing_ok=True)
        self._keep(name, {"epochs": epochs})


def speed_watch(epochs: int, until: float) -> Callable[[float], None]:
    """An `on_progress` that judges the speed once, and raises if the epochs would end too late."""
    began = time.perf_counter()
    first: tuple[float, float] | None = None
    has_judged = False

    def watch(done: float) -> None:
        nonlocal first, has_judged
        now = time.perf_counter()
        first_time, first_done = first = first or (now, done)
        if has_judged or now - first_time < _SECONDS_TO_JUDGE:
            return
        has_judged, an_epoch = True, (now - first_time) / (done - first_done)
        if now + (epochs - done) * an_epoch > until:
            # Starting again takes as long as starting did.
            raise _NoTime(int((until - now - (first_time - began)) / an_epoch))

    return watch

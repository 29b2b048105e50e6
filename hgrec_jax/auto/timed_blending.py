"""A blend that takes as many members as its time allows."""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hgrec_jax.auto.candidates import SCORING_FIELDS, Candidate, seconds_before_any_sign
from hgrec_jax.errors import OutOfRoom
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.training.blending import MOST_QUERIES, Blending, Member
from hgrec_jax.training.config import Settings
from hgrec_jax.training.trainer import Diverged

# As shares of the whole time: one model's tuning, and how far what has begun may overrun.
_TUNING_SHARE, _SLACK = 0.05, 0.08
_LEAST_SHARE_OF_EPOCHS = 0.25
_SECONDS_TO_JUDGE = 2.0  # a training's speed
_COMPILING_SECONDS = 2.0  # for a member's part in the ranker's pass and in the test


class _NoTime(Exception):
    def __init__(self, epochs_that_fit: int = 0) -> None:
        self.epochs_that_fit = epochs_that_fit


class TimedBlending(Blending):
    """Each member adds to the time that must be kept for the ranker, the test and the refit.

    Training and scoring are timed as they run, so a faster device gets more members and more epochs.
    """

    def __init__(
        self, candidates: Mapping[str, Candidate], started: float, seconds: float, *arguments: Any
    ) -> None:
        super().__init__(*arguments)
        self._candidates, self._seconds, self._deadline = candidates, seconds, started + seconds
        self.n_queries = int(np.clip(25 * seconds, 2000, MOST_QUERIES))
        self.until = self._deadline + _SLACK * seconds
        # Each member's changes to its settings. A resumed run takes them over, and does not tune again.
        self._choices: dict[str, Any] = {} if self.checkpoint is None else self.checkpoint.choices
        self._reserved = 3 + 2e-6 * len(self.settings.data.log)
        self._queries_to_come = 0
        self._least_scoring_seconds = 0.0

    def train_members(self, validation: Evaluator, test: Evaluator) -> None:
        self._queries_to_come = len(validation.held.histories) + len(test.held.histories)
        sample = self.validation(self.n_queries // 4)
        for name, candidate in self._candidates.items():
            try:
                if candidate.obstacle is None:
                    self._add(name, candidate, sample)
                else:
                    self.skipped[name] = candidate.obstacle
            except _NoTime:
                self.skipped[name] = "not enough time; raise --minutes"
            except (OutOfRoom, Diverged) as error:
                self.skipped[name] = str(error).split(";")[0]
        print(f"Blending {', '.join(self.members)}", file=sys.stderr)

    def _add(self, name: str, candidate: Candidate, sample: Evaluator) -> None:
        """The first is taken whatever the time, so that there always is a model."""
        settings, refits = self.settings.members[name], self._refit_ratio()
        scoring = _COMPILING_SECONDS + 2 * self._least_scoring_seconds
        allowed = (self._spare() - scoring) / (1 + refits)
        if self.members and allowed < seconds_before_any_sign(settings.model, settings.data.train):
            raise _NoTime
        print(f"Trying {name}", file=sys.stderr)
        if settings.losses:
            member = self._trained_in(allowed, name, settings, sample)
            epochs = member.fit.history
            refit = member.seconds - epochs[-1]["seconds"] + epochs[member.fit.best_epoch - 1]["seconds"]
            scoring = self._scored(member, sample)[1]
        else:
            member, refit, scoring = self._tuned(name, settings, candidate.grid, sample)
        needed = refits * refit + scoring + _COMPILING_SECONDS + 2e-4 * len(sample.held.histories) * 4
        if self.members and needed > self._spare() + _SLACK * self._seconds * bool(settings.losses):
            raise _NoTime
        self._least_scoring_seconds = self._least_scoring_seconds or scoring
        self.members[name], self._reserved = member, self._reserved + needed

    def _spare(self) -> float:
        return self._deadline - time.perf_counter() - self._reserved

    def _refit_ratio(self) -> float:
        """The time of a refit over that of the first fit."""
        data = self.settings.data
        return len(data.log) / len(data.train) if self.settings.refit else 0.0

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
        """Each field in turn moves along its values while the score rises.

        It also gives the times of a fit and of the scoring to come.
        """
        started = time.perf_counter()
        if name in self._choices:
            settings, grid = replace(settings, model=settings.model.clone(**self._choices[name])), {}
        best = self.trained(name, settings, sample)
        fit_seconds, (best_score, scoring) = best.seconds, self._scored(best, sample)
        trial_seconds = time.perf_counter() - started - fit_seconds
        spare = self._spare() - scoring - self._refit_ratio() * fit_seconds
        stop = time.perf_counter() + min(_TUNING_SHARE * self._seconds, spare / 4)
        for field, values in grid.items():
            cost = trial_seconds + fit_seconds * (field not in SCORING_FIELDS)
            start = values.index(getattr(best.settings.model, field))
            for further in (values[start + 1 :], values[:start][::-1]):
                for value in further:
                    if time.perf_counter() + cost > stop:
                        break
                    trial = self._changed(name, best, field, value, sample)
                    score = sample.evaluate(trial.fit.scorer, [self.select])[self.select]
                    if score <= best_score:
                        break
                    best, best_score = trial, score
                if getattr(best.settings.model, field) != values[start]:
                    break
        if grid:
            self._keep(name, {field: getattr(best.settings.model, field) for field in grid})
        return replace(best, seconds=time.perf_counter() - started), fit_seconds, scoring

    def _changed(self, name: str, member: Member, field: str, value: Any, sample: Evaluator) -> Member:
        settings = replace(member.settings, model=member.settings.model.clone(**{field: value}))
        if field not in SCORING_FIELDS:
            return self.trained(name, settings, sample)
        scorer = replace(member.fit.scorer.models[0], model=settings.model)
        return replace(member, settings=settings, fit=replace(member.fit, scorer=scorer))

    def _trained_in(self, seconds: float, name: str, settings: Settings, sample: Evaluator) -> Member:
        """A learning rate falls over a set number of epochs, so a training that is too slow starts again."""
        started, is_planned = time.perf_counter(), name in self._choices
        until, least = started + seconds, max(1, _LEAST_SHARE_OF_EPOCHS * settings.epochs)
        if not is_planned:
            self._plan(name, settings.epochs)
        settings = replace(settings, patience=5, **self._choices[name])
        try:
            watch = _speed_watch(settings.epochs, until)
            return self.trained(name, settings, sample, on_progress=watch, until=until)
        except _NoTime as late:
            if late.epochs_that_fit < least:
                raise
            self._plan(name, late.epochs_that_fit)
            return self.trained(
                name,
                replace(settings, epochs=late.epochs_that_fit),
                sample,
                until=until + _SLACK * self._seconds / 2,
            )

    def _plan(self, name: str, epochs: int) -> None:
        if self.checkpoint is not None:
            self.checkpoint.member_file(name).unlink(missing_ok=True)
        self._keep(name, {"epochs": epochs})


def _speed_watch(epochs: int, until: float) -> Callable[[float], None]:
    """An `on_progress` that judges the speed once, and raises `_NoTime` if the epochs would end too late."""
    began = time.perf_counter()
    first: list[float] = []
    has_judged = False

    def watch(done: float) -> None:
        nonlocal has_judged
        now = time.perf_counter()
        first.extend([] if first else [now, done])
        if has_judged or now - first[0] < _SECONDS_TO_JUDGE:
            return
        has_judged, an_epoch = True, (now - first[0]) / (done - first[1])
        if now + (epochs - done) * an_epoch > until:
            # Starting again takes as long as starting did, and validation takes a little of each epoch.
            raise _NoTime(int(0.95 * (until - now - (first[0] - began)) / an_epoch))

    return watch

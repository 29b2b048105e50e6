"""A blend that takes as many members as its time allows."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from hgrec_jax import models
from hgrec_jax.blends.config import BlendSettings
from hgrec_jax.blends.fitting import MOST_QUERIES, Member, blended, trained_member, validation_of
from hgrec_jax.blends.tuning import climb
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import CannotResume, HgrecError, is_out_of_memory
from hgrec_jax.models.stock import Candidate
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.loop import UNWATCHED, Fit, Watch
from hgrec_jax.training.run import Stage

_QUERIES_A_SECOND, _LEAST_QUERIES = 25, 2000  # of validation
# As shares of the whole time: one model's tuning, and how far a training that has begun may overrun.
_TUNING_SHARE, _SLACK = 0.05, 0.08
_LEAST_SHARE_OF_EPOCHS = 0.25
_PATIENCE = 5
_SECONDS_TO_JUDGE = 2.0  # a training's speed
# What each member adds to the compiling, and for each sampled query to the ranker's fits.
_SECONDS_A_MEMBER, _SECONDS_A_MEMBER_AND_QUERY = 2.0, 8e-4


class Plan(NamedTuple):
    """What to try, in order, and in how many `seconds` from when the run `started`, by `perf_counter`.

    Attributes:
        may_drop: whether a candidate is left out if it does not help or does not fit in the time.
    """

    candidates: Mapping[str, Candidate]
    may_drop: bool
    started: float
    seconds: float


def candidates_for(train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
    """All that the models offer, cheapest first."""
    offered = [pair for kind in models.FOR_AUTO for pair in kind.candidates(train, exclude_seen).items()]
    return dict(sorted(offered, key=lambda pair: pair[1].turn))


def fit_in_time(plan: Plan, settings: BlendSettings, stage: Stage) -> Fit:
    stage.on_start()
    n_queries = int(np.clip(_QUERIES_A_SECOND * plan.seconds, _LEAST_QUERIES, MOST_QUERIES))
    validation = validation_of(settings, n_queries)
    queries_to_come = len(validation.held.histories) + len(stage.test.held.histories)
    trials = _Trials(plan, settings, stage, n_queries // 4, queries_to_come)
    skipped = {}
    for name, candidate in plan.candidates.items():
        cause = candidate.obstacle or trials.add(name, candidate)
        if cause is not None:
            skipped[name] = cause
    print(f"Blending {', '.join(trials.members)}", file=sys.stderr)
    return blended(settings, stage, validation, trials.members, skipped, plan.may_drop)


class _NoTime(HgrecError):
    def __init__(self, epochs_that_fit: int = 0) -> None:
        super().__init__("not enough time")
        self.epochs_that_fit = epochs_that_fit


class _Tried(NamedTuple):
    """A member, with the seconds that one fit of it takes, and that its scoring to come will."""

    member: Member
    fitting: float
    scoring: float


class _Trials:
    """The members so far. Each adds to the time that must be kept for the ranker, the test and the refit.

    Training and scoring are timed as they run, so a faster device gets more members and more epochs.
    """

    def __init__(
        self, plan: Plan, settings: BlendSettings, stage: Stage, n_sampled: int, queries_to_come: int
    ) -> None:
        self.members: dict[str, Member] = {}
        self._plan = plan
        self._settings = settings
        self._checkpoint = stage.checkpoint
        self._select = str(settings.select)
        self._sample = validation_of(settings, n_sampled)
        self._queries_to_come = queries_to_come
        # Each member's tuned fields or its epochs, which a resumed run takes over.
        self._choices = {} if stage.checkpoint is None else stage.checkpoint.choices
        self._refit_ratio = len(settings.data.log) / len(settings.data.train) if settings.refit else 0.0
        self._reserved = 3 + 2e-6 * len(settings.data.log)
        self._first_scoring = 0.0

    def add(self, name: str, candidate: Candidate) -> str | None:
        """Why it is no member, or None once it is."""
        try:
            self._add(name, candidate)
        except CannotResume:
            raise
        except HgrecError as error:
            cause = str(error).split(";")[0]  # its advice is for a run of that model alone
            if not self._plan.may_drop:
                raise type(error)(f"cannot reuse {name}: {cause}; leave --reuse out") from error
            return cause
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not (self._plan.may_drop and self.members and is_out_of_memory(error)):
                raise
            return "not enough memory"
        return None

    def _add(self, name: str, candidate: Candidate) -> None:
        """A needed candidate is taken whatever the time, and so is a reused one."""
        shared = {key: x for key, x in vars(self._settings).items() if key not in ("members", "baselines")}
        settings = resolve(shared | {"model": candidate.model})
        is_optional = self._plan.may_drop and not candidate.is_needed
        n_sampled = len(self._sample.held.histories)
        overhead = _SECONDS_A_MEMBER + _SECONDS_A_MEMBER_AND_QUERY * n_sampled
        allowed = (self._spare() - overhead - 2 * self._first_scoring) / (1 + self._refit_ratio)
        # Those to come are scored once, and `allowed` is what is left once the refit has its share.
        n_queries = n_sampled + int(self._queries_to_come / (1 + self._refit_ratio))
        if is_optional and allowed < candidate.model.seconds_to_start(settings.data.train, n_queries):
            raise _NoTime
        print(f"Trying {name}", file=sys.stderr)
        tried = (
            self._trained_in(allowed, name, settings)
            if settings.losses
            else self._tuned(name, settings, candidate)
        )
        needed = self._refit_ratio * tried.fitting + tried.scoring + overhead
        slack = _SLACK * self._plan.seconds if settings.losses else 0
        if is_optional and needed > self._spare() + slack:
            raise _NoTime
        self._first_scoring = self._first_scoring or tried.scoring
        self._reserved += needed
        self.members[name] = tried.member

    def _spare(self) -> float:
        return self._plan.started + self._plan.seconds - time.perf_counter() - self._reserved

    def _trained(self, name: str, settings: Settings, watch: Watch = UNWATCHED) -> Member:
        return trained_member(name, settings, self._sample, self._checkpoint, watch)

    def _score(self, member: Member) -> float:
        return self._sample.evaluate(member.scorer, [self._select])[self._select]

    def _timed_score(self, member: Member) -> tuple[float, float]:
        """Its score on the sample, and the time that it would take to score the queries still to come."""
        self._sample.warm_up(member.scorer, [self._select])
        started = time.perf_counter()
        score = self._score(member)
        return score, (time.perf_counter() - started) * self._queries_to_come / len(
            self._sample.held.histories
        )

    def _keep(self, name: str, choice: dict[str, float]) -> None:
        self._choices[name] = choice
        if self._checkpoint is not None:
            self._checkpoint.save()

    def _tuned(self, name: str, settings: Settings, candidate: Candidate) -> _Tried:
        """A model in closed form, at its best fields."""
        started = time.perf_counter()
        grid = candidate.grid
        if name in self._choices:
            settings = replace(settings, model=settings.model.clone(**self._choices[name]))
            grid = {}
        best = self._trained(name, settings)
        fitting = best.seconds
        best_score, scoring = self._timed_score(best)
        trying = time.perf_counter() - started - fitting
        spare = self._spare() - scoring - self._refit_ratio * fitting
        stop = time.perf_counter() + min(_TUNING_SHARE * self._plan.seconds, spare / 4)

        def is_better(fields: dict[str, Any]) -> bool:
            nonlocal best, best_score
            changed = {field for field in fields if fields[field] != getattr(best.scorer.model, field)}
            needs_fit = not changed <= set(candidate.scoring_fields)
            if time.perf_counter() + trying + fitting * needs_fit > stop:
                return False
            tried = replace(settings, model=settings.model.clone(**fields))
            trial = self._trained(name, tried) if needs_fit else _with_settings(best, tried)
            score = self._score(trial)
            if score <= best_score:
                return False
            best, best_score = trial, score
            return True

        if grid:
            self._keep(
                name, climb({field: getattr(settings.model, field) for field in grid}, grid, is_better)
            )
        return _Tried(replace(best, seconds=time.perf_counter() - started), fitting, scoring)

    def _trained_in(self, seconds: float, name: str, settings: Settings) -> _Tried:
        """A learning rate falls over a set number of epochs, so a training that is too slow starts again."""
        until = time.perf_counter() + seconds
        least = max(1, math.ceil(_LEAST_SHARE_OF_EPOCHS * settings.epochs))
        if name not in self._choices:
            self._plan_epochs(name, settings.epochs)
        settings = replace(settings, patience=_PATIENCE, epochs=self._choices[name]["epochs"])
        watch = Watch(until=until + _SLACK * self._plan.seconds / 3 if self._plan.may_drop else math.inf)
        try:
            member = self._trained(
                name, settings, watch._replace(on_progress=speed_watch(settings.epochs, until))
            )
        except _NoTime as late:
            if late.epochs_that_fit < least and self._plan.may_drop:
                raise
            member = None
            epochs = max(least, late.epochs_that_fit)
        if member is None:  # outside the handler, whose traceback holds the first training's memory
            self._plan_epochs(name, epochs)
            member = self._trained(name, replace(settings, epochs=epochs), watch)
        elapsed = [float(row["seconds"]) for row in member.fit.history]
        fitting = member.seconds - elapsed[-1] + elapsed[member.fit.best_epoch - 1]
        return _Tried(member, fitting, self._timed_score(member)[1])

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
            raise _NoTime(int((until - now - (first_time - began)) / an_epoch))

    return watch

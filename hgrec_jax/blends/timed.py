"""A blend that is good at once and better with time. Each better one is saved as soon as it is found."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import jax
import numpy as np

from hgrec_jax import models
from hgrec_jax.blends.budget import Budget
from hgrec_jax.blends.config import BlendSettings
from hgrec_jax.blends.fitting import LARGE_LOG, MOST_QUERIES, Blending, Member, validation_of
from hgrec_jax.blends.trials import NoTime, Trials, Tried
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import CannotResume, HgrecError, is_out_of_memory
from hgrec_jax.models.contract import Model
from hgrec_jax.models.stock import Candidate, Turn
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.loop import Fit
from hgrec_jax.training.stage import Stage

_QUERIES_A_SECOND, _LEAST_QUERIES = 25, 3000  # of validation
# The first model takes the earlier periods that it can have by then, and two if they take so little.
_FIRST_PERIODS_BY, _TWO_PERIODS_IN = 16.0, 8.0
# As shares of the whole time: one earlier period, and all of them.
_PERIOD_SHARE, _PERIODS_SHARE = 0.05, 0.8
_FIRST_TUNING = 1.2  # seconds, for each member
_PERIODS_TO_DROP_BY = 6
_LEAST_TUNING_GAIN = 1.03
_PRICE, _SLOW_QUERY = 0.02, 1e-3
_TRAININGS_IN_VAIN = 2  # in a row, and it stops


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
    search = _Search(plan, settings, stage)
    candidates = {name: own for name, own in plan.candidates.items() if own.obstacle is None}
    first = {name: own for name, own in candidates.items() if own.turn == Turn.FIRST}
    if len(settings.data.log) > LARGE_LOG:  # there is no room for them beside the first model and its refit
        search.baselines()
    if first:
        search.first_model(first)
    search.baselines()
    if first:
        search.better_base()
    if plan.may_drop:
        search.in_turns(candidates)
    else:
        for name, candidate in candidates.items():
            search.add(name, candidate)
    search.join()
    return search.fit()


class _Search:
    """The steps of one run. A faster machine gets more periods, members and epochs."""

    def __init__(self, plan: Plan, settings: BlendSettings, stage: Stage) -> None:
        self._plan, self._settings, self._stage = plan, settings, stage
        n_queries = int(np.clip(_QUERIES_A_SECOND * plan.seconds, _LEAST_QUERIES, MOST_QUERIES))
        always = [name for name, own in plan.candidates.items() if own.ranks_new_items]
        self._blending = Blending(settings, validation_of(settings, n_queries), plan.may_drop, always)
        self._trials = Trials(settings, n_queries // 4, stage.checkpoint)
        sizes = (len(own.held.histories) for own in (self._blending.validation, stage.test))
        self._budget = Budget(plan.started, plan.seconds, settings, *sizes)
        self._took = self._budget.took
        self._skipped = {name: own.obstacle for name, own in plan.candidates.items() if own.obstacle}
        rivals = settings.baselines if plan.may_drop else {}
        self._rivals = {name: model for name, model in rivals.items() if name not in plan.candidates}
        self._is_under_trends = False
        self._a_query_of: dict[str, float] = {}  # the seconds of one, for each later member
        self._waiting: dict[str, Member] = {}  # to join

    def first_model(self, candidates: Mapping[str, Candidate]) -> None:
        blending, fitting = self._blending, 0.0
        members = {}
        for name, candidate in candidates.items():
            with self._or_skipped(name):
                self._check_time(candidate, self._budget.for_one_fit() / 2)
                member = self._trials.fitted(name, self._settings_of(candidate.model))
                members[name] = self._with_best_decay(name, member, candidate)
                fitting += member.seconds
                self._budget.promised += self._budget.refit_ratio * member.seconds
        with self._took.of("examples"):
            blending.start(members)
        self._budget.a_query = self._took["examples"] / self._budget.n_validated
        self._took["periods"] = 1.5 * (fitting + self._budget.a_query * blending.queries_of_a_period)
        if self._took["periods"] < min(_TWO_PERIODS_IN, self._budget.spare() / 3):
            self._add_periods(blending.periods_at_once, np.inf)
            self._add_periods(blending.periods_left, self._plan.started + _FIRST_PERIODS_BY)
        with self._took.of("choice"):
            blending.choose_base(drops=False)
        self._offer()

    def baselines(self) -> None:
        """Score those of the table, on validation too."""
        members = {
            name: self._trials.fitted(name, self._settings_of(model))
            for name, model in self._rivals.items()
            if name not in self._blending.tried
        }
        is_same_log = self._stage.test.known is self._settings.data.train
        self._stage.baselines({name: own.scorer for name, own in members.items() if is_same_log})
        for name, member in members.items():
            self._blending.set_aside(name, member)

    def better_base(self) -> None:
        """Without the members that add nothing, and with twice the periods for as long as that gains.

        Under trends, that gain is too noisy to stop by, and nothing else is left to try.
        """
        blending, first = self._blending, self._blending.choice
        dropping = self._took["choice"] * (1 + len(first.members) / 2)
        if self._plan.may_drop and self._budget.spare() > dropping + self._took["saving"]:
            self._add_periods(_PERIODS_TO_DROP_BY - blending.n_periods, self._last_start(2 * dropping))
            blending.choose_base(drops=True)
        self._is_under_trends = blending.is_decided_by_trends()
        while self._add_periods(blending.n_periods, self._last_start(3 * self._took["choice"])):
            with self._took.of("choice"):
                if not blending.choose_base(drops=False) and not self._is_under_trends:
                    break
        is_the_same_member = first.best_alone is not None and blending.choice.best_alone == first.best_alone
        if blending.choice is not first and not is_the_same_member:
            self._offer()

    def in_turns(self, candidates: Mapping[str, Candidate]) -> None:
        """Models in closed form join together, and trained ones one by one until they stop helping."""
        for name in filter(self._blending.leads, self._rivals):  # or it would beat the saved model
            self._waiting[name] = self._trials.fitted(name, self._settings_of(self._rivals[name]))
        if self._is_under_trends:
            untried = [name for name, own in candidates.items() if own.turn != Turn.FIRST]
            self._skipped |= dict.fromkeys(untried, "trends decide, so one period cannot judge it")
            return
        in_vain = 0
        for name, candidate in candidates.items():
            is_trained = candidate.turn in (Turn.BEST_ON_SESSIONS, Turn.TRAINED)
            if is_trained and in_vain == _TRAININGS_IN_VAIN:
                self._skipped[name] = f"the last {in_vain} that were trained gained nothing"
                continue
            if is_trained:
                self.join()
            self.add(name, candidate)
            if is_trained and self._waiting:
                in_vain = 0 if self.join() else in_vain + 1

    def add(self, name: str, candidate: Candidate) -> None:
        """It waits to join. One of the first model's waits as a second member, if tuning makes it better."""
        if candidate.turn != Turn.FIRST:
            with self._or_skipped(name):
                self._wait(name, self._tried(name, candidate), self._is_optional(candidate))
        elif (
            candidate.grid
            and name in self._blending.tried
            and self._budget.for_one_fit() > self._took["periods"]
        ):
            first = self._blending.tried[name]
            with self._or_skipped(f"tuned {name}"):
                tried = self._trials.tuned(f"tuned {name}", first, candidate, self._budget.end_of_tuning())
                if tried.gain > _LEAST_TUNING_GAIN:
                    self._wait(f"tuned {name}", tried, is_optional=True)

    def join(self) -> bool:
        """Whether any of those that wait makes the lists better."""
        members, self._waiting = self._waiting, {}
        if not members:
            return False
        with self._took.of("joining"):
            helps = self._blending.join(members, {name: self._price(name) for name in members})
        self._took["joining"] /= max(1, len(members) / 2)
        self._budget.promised = 0
        for name in members.keys() & self._blending.chosen:
            self._budget.a_query += self._a_query_of.get(name, 0)
        if helps:
            self._offer()
        return helps

    def fit(self) -> Fit:
        return self._blending.fit(self._skipped)

    def _with_best_decay(self, name: str, member: Member, candidate: Candidate) -> Member:
        """Of all fields it matters most, and a new value needs no new fit."""
        if "decay" not in candidate.grid:
            return member
        stop = time.perf_counter() + max(_FIRST_TUNING, member.seconds / 3)
        only_decay = candidate._replace(grid={"decay": candidate.grid["decay"]})
        return self._trials.tuned(name, member, only_decay, stop).member

    def _price(self, name: str) -> float:
        """The share that a member must gain, for making every list slower."""
        return _PRICE * min(1, self._a_query_of.get(name, 0) / _SLOW_QUERY)

    def _offer(self) -> None:
        best = self.fit()
        self._stage.keep_best(self._settings.data.train, best.scorer)
        self._stage.keep_best(self._stage.served_on, self._stage.as_served(best).scorer)
        self._budget.promised = 0
        with self._took.of("saving"):
            file = self._stage.save_best()[1] if self._stage.folder is not None else None
        select, seconds = str(self._settings.select), time.perf_counter() - self._plan.started
        line = f"After {seconds:.0f} s: validation {select} {best.validation[select]:.4f}"
        line += f" with {', '.join(self._blending.chosen)}" + ("" if file is None else f", saved in {file}")
        print(line, file=sys.stderr)

    def _add_periods(self, count: int, end: float) -> bool:
        """As many of them as are done by the time `end`. It says whether there was one."""
        blending, before = self._blending, self._blending.n_periods
        if self._took["periods"] > max(_TWO_PERIODS_IN, _PERIOD_SHARE * self._plan.seconds):
            return False
        for left in range(count, 0, -blending.periods_at_once):
            if not blending.periods_left or time.perf_counter() + self._took["periods"] > end:
                break
            with self._took.of("periods"):
                blending.add_periods(min(left, blending.periods_at_once))
        return blending.n_periods > before

    def _last_start(self, seconds: float) -> float:
        """Of the choice that follows more periods, if it takes so long."""
        latest = time.perf_counter() + self._budget.spare() - self._took["saving"] - seconds
        return min(latest, self._plan.started + _PERIODS_SHARE * self._plan.seconds)

    def _tried(self, name: str, candidate: Candidate) -> Tried:
        settings = self._settings_of(candidate.model)
        self._check_time(candidate, self._budget.for_one_fit())
        print(f"Trying {name}", file=sys.stderr)
        if settings.losses:
            # It has yet to be scored, which takes about as long as for all the others.
            seconds = self._budget.for_one_fit() - self._budget.a_query * self._budget.n_queries / 2
            return self._trials.trained(name, settings, seconds, self._is_optional(candidate))
        return self._trials.tuned(
            name, self._trials.fitted(name, settings), candidate, self._budget.end_of_tuning()
        )

    def _wait(self, name: str, tried: Tried, is_optional: bool) -> None:
        needed = self._budget.refit_ratio * tried.fitting + tried.a_query * self._budget.n_queries
        needed += self._took["choice"] / 2
        if is_optional and needed > self._budget.spare_after_joining():
            raise NoTime
        self._waiting[name], self._a_query_of[name] = tried.member, tried.a_query
        self._budget.promised += needed

    @contextmanager
    def _or_skipped(self, name: str) -> Iterator[None]:
        try:
            yield
        except CannotResume:
            raise
        except HgrecError as error:
            cause = str(error).split(";")[0]  # its advice is for a run of that model alone
            if not self._plan.may_drop:
                raise type(error)(f"cannot reuse {name}: {cause}; leave --reuse out") from error
            self._skipped[name] = cause
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not (self._plan.may_drop and is_out_of_memory(error)):
                raise
            self._skipped[name] = "not enough memory"

    def _settings_of(self, model: Model) -> Settings:
        shared = {key: x for key, x in vars(self._settings).items() if key not in ("members", "baselines")}
        return resolve(shared | {"model": model})

    def _is_optional(self, candidate: Candidate) -> bool:
        return self._plan.may_drop and not candidate.is_needed

    def _check_time(self, candidate: Candidate, allowed: float) -> None:
        # Validation and the test are scored once, and `allowed` is what is left once the refit has its share.
        n_queries = self._trials.n_queries + int(self._budget.n_queries / (1 + self._budget.refit_ratio))
        needed = candidate.model.seconds_to_start(self._settings.data.train, n_queries)
        if self._is_optional(candidate) and allowed < needed:
            raise NoTime

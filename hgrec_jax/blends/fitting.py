"""Fitting a blend: quick members and their ranker on several periods, and then the others on the latest."""

import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hgrec_jax.blends.choosing import Choice, Goal, choose
from hgrec_jax.blends.config import BLEND_ROW, BlendSettings, is_measurable
from hgrec_jax.blends.examples import Examples
from hgrec_jax.blends.periods import Periods
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.graphs.trends import pace_of
from hgrec_jax.models import Popularity
from hgrec_jax.ranking.blend import BlendScorer
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.ranking.signals import Signals
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import VALIDATION
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import Settings
from hgrec_jax.training.loop import UNWATCHED, Fit, Training, Watch, fit
from hgrec_jax.training.stage import Stage

MOST_QUERIES = 20_000  # more would hardly change the ranker
_PERIODS_OF_A_BLEND = 4
_AS_GOOD = 0.98  # a ranker on more periods is the safer one, unless it is worse than this
_SHARE_OF_TRENDS = 0.25
_USEFUL_QUERIES, _MOST_QUERIES_OF_A_PERIOD = 1000, 4000  # useful ones have a target among their candidates
_MOST_CANDIDATES = 4_000_000  # of all periods, which then take about 2 GB
LARGE_LOG = 5_000_000  # events, of which no more copies are held than must be
_HISTORY, _HISTORY_WITH_REPEATS = 200, 5000


@dataclass(frozen=True)
class Member:
    fit: Fit
    seconds: float

    @property
    def scorer(self) -> ModelScorer:
        return self.fit.scorer.models[0]

    @property
    def training(self) -> Training:
        return self.fit.trainings[0]

    def released(self) -> "Member":
        """Its record, without the arrays that it scores with."""
        return replace(self, fit=replace(self.fit, scorer=replace(self.scorer, graphs={}, params={})))


def fit_blend(settings: BlendSettings, stage: Stage) -> Fit:
    stage.baselines()
    stage.on_start()
    blending = Blending(settings, validation_of(settings, MOST_QUERIES))
    members = {
        name: trained_member(name, own, blending.validation, stage.checkpoint)
        for name, own in settings.members.items()
    }
    untrained = {name: member for name, member in members.items() if not member.fit.best_epoch}
    if untrained and blending.periods_left:
        blending.start(untrained)
        blending.add_periods(_PERIODS_OF_A_BLEND)
        blending.choose_base(drops=True)
    if others := {name: member for name, member in members.items() if name not in blending.tried}:
        blending.join(others)
    chosen = blending.fit({})
    stage.keep_best(settings.data.train, chosen.scorer)
    return chosen


def validation_of(settings: BlendSettings, n_queries: int) -> Evaluator:
    """Under full ranking whatever the test's, since that is how a blend finds its candidates."""
    return Evaluator(replace(settings, eval_negatives=None), VALIDATION, settings.data.train, n_queries)


def trained_member(
    name: str,
    settings: Settings,
    validation: Evaluator,
    of_blend: Checkpoint | None,
    watch: Watch = UNWATCHED,
) -> Member:
    started = time.perf_counter()
    checkpoint = None
    if of_blend is not None and settings.losses:
        checkpoint = of_blend.of_member(name, settings)
        settings = checkpoint.settings
    chooses_epoch = settings.select is not None and settings.losses
    train = settings.data.train
    trained = fit(settings, train, validation if chooses_epoch else None, checkpoint=checkpoint, watch=watch)
    # A resumed training counts its earlier epochs too.
    of_epochs = float(trained.history[-1]["seconds"]) if trained.history else 0
    return Member(trained, max(time.perf_counter() - started, of_epochs))


class Blending:
    """A blend in the making. Its base has the members that are fitted anew before each earlier period.

    Attributes:
        tried: all members so far, kept or not.
        choice: the best so far.
    """

    choice: Choice

    def __init__(
        self,
        settings: BlendSettings,
        validation: Evaluator,
        may_drop: bool = True,
        always: Collection[str] = (),
    ) -> None:
        self.validation = validation
        self.tried: dict[str, Member] = {}
        self._settings = settings
        metrics = [str(metric) for metric in settings.validation_metrics if is_measurable(metric)]
        self._goal = Goal(metrics, str(settings.select), settings.seed, may_drop, always)
        self._earlier = Periods(settings.data)
        self._n_earlier_used = 0
        train, history = settings.data.train, _HISTORY if settings.exclude_seen else _HISTORY_WITH_REPEATS
        self._signals = Signals.of(train, pace_of(train), history, by_period=not self._earlier.is_in_time)
        self._periods: list[Examples] = []  # of the base, latest first
        self._base: Choice | None = None
        self._kept: list[str] = []
        self._alone: dict[str, dict[str, float]] = {}

    @property
    def n_periods(self) -> int:
        return len(self._periods)

    @property
    def periods_left(self) -> int:
        """Those that the log has, and that there is room for."""
        left, sizes = len(self._earlier) - self._n_earlier_used, [len(own.hits) for own in self._periods]
        room = (_MOST_CANDIDATES - sum(sizes)) // max(1, *sizes[1:]) if sizes[1:] else left
        return max(0, min(left, room))

    @property
    def periods_at_once(self) -> int:
        is_small = len(self._settings.data.train) <= LARGE_LOG
        return 2 if is_small and self._settings.devices.mesh is None else 1

    @property
    def queries_of_a_period(self) -> int:
        useful_share = self._periods[0].shares.sum()
        return int(min(_USEFUL_QUERIES / max(useful_share, 1e-9), _MOST_QUERIES_OF_A_PERIOD))

    def is_decided_by_trends(self) -> bool:
        """Whether recent popularity, beyond popularity, gets much of the score of a base on several periods.

        A few items then decide a period, and a ranker that is fitted on one learns only their luck.
        """
        if self._base is None:
            return False
        select, train = self._goal.select, self._settings.data.train
        rules = (ModelScorer.untrained(rule, train) for rule in (Popularity(), Popularity(recent=True)))
        overall, recent = (self.validation.evaluate(rule, [select])[select] for rule in rules)
        return recent - overall > _SHARE_OF_TRENDS * self._score(self.choice)

    def start(self, members: Mapping[str, Member]) -> None:
        """With these members in closed form as the base."""
        self.tried |= members
        self._periods = [Examples.of(self._blend_of(list(members)), self.validation.held)]

    def add_periods(self, count: int) -> None:
        numbers = self._n_earlier_used + np.arange(min(count, self.periods_left))
        self._n_earlier_used += len(numbers)
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.periods_at_once) as pool:
            self._periods += filter(None, list(pool.map(self._examples_of_period, numbers)))

    def choose_base(self, drops: bool) -> bool:
        """Fit its ranker on the periods so far, and say whether that gave better lists."""
        members, earlier = self._periods[0].members, self._base
        base = choose(self._periods, self._goal, on_trial=members if drops else ())
        before = np.zeros(0) if earlier is None or drops else earlier.by_period
        gain = base.by_period[: len(before)].sum() / before.sum() if before.sum() else np.inf
        if gain < _AS_GOOD:
            return False
        self._periods = [own.of_members(np.isin(members, base.members)) for own in self._periods]
        self._base = base if base.without_latest is not None else None
        self._take(base)
        return bool(gain > 1)

    def set_aside(self, name: str, member: Member) -> None:
        """It gets a row of the leaderboard, and is no member."""
        self._alone[name] = self.validation.evaluate(member.scorer, self._goal.metrics)
        self.tried[name] = member.released()

    def leads(self, name: str) -> bool:
        """Whether it is better alone than all others so far."""
        scores = {other: own[self._goal.select] for other, own in self._alone.items()}
        return scores.pop(name) > max(scores.values(), default=-1)

    def join(self, members: Mapping[str, Member], prices: Mapping[str, float] | None = None) -> bool:
        """Try them beside those that are kept, on the latest period. Say whether any of them helps.

        Args:
            prices: for those that must gain clearly, the share that they must gain for their time.
        """
        self._periods = []
        self.tried |= members
        base, names = self._base, [*self._kept, *members]
        spreads = () if base is None else base.ranker["spreads"]
        examples = Examples.of(self._blend_of(names), self.validation.held, spreads)
        on_trial = names if base is None else names[len(base.members) :]
        choice = choose([examples], self._goal, on_trial=on_trial, newcomers=prices, base=base)
        self._alone |= choice.alone
        has_new = any(name in members for name in (*choice.members, choice.best_alone))
        helps = not self._kept or (has_new and self._score(choice) > self._score(self.choice))
        if helps:
            self._take(choice)
        self.tried |= {
            name: own.released() for name, own in members.items() if name not in (*self._kept, *self.chosen)
        }
        return helps

    @property
    def chosen(self) -> list[str]:
        return self.choice.members if self.choice.best_alone is None else [self.choice.best_alone]

    def fit(self, skipped: Mapping[str, str]) -> Fit:
        """The members that help under their ranker, or the best alone if that will do.

        Args:
            skipped: why each model that might have been a member is none.
        """
        choice, members, best = self.choice, self.tried, self.choice.best_alone
        blend = replace(self._blend_of(choice.members), ranker=choice.ranker)
        return Fit(
            settings=replace(
                self._settings, members={name: own.training.settings for name, own in members.items()}
            ),
            scorer=blend if best is None else members[best].scorer,
            trainings=[members[name].training for name in self.chosen],
            history=[{"member": name, **row} for name in members for row in members[name].fit.history],
            best_epoch=max(member.fit.best_epoch for member in members.values()),
            validation=self._validation_scores(choice),
            leaderboard=self._leaderboard(skipped),
            weights=choice.weights if best is None else {best: 1.0},
        )

    def _score(self, choice: Choice) -> float:
        return self._validation_scores(choice)[self._goal.select]

    def _validation_scores(self, choice: Choice) -> dict[str, float]:
        return choice.together if choice.best_alone is None else self._alone[choice.best_alone]

    def _take(self, choice: Choice) -> None:
        self.choice, self._kept = choice, choice.members
        self._alone |= choice.alone

    def _blend_of(self, names: list[str]) -> BlendScorer:
        scorers = {name: self.tried[name].scorer for name in names}
        return BlendScorer.of(scorers, self._signals, {}, self._settings.exclude_seen)

    def _examples_of_period(self, number: int) -> Examples | None:
        data, latest = self._earlier.split(number), self._periods[0]
        try:
            held = holdout(data, VALIDATION, data.train).sample(self.queries_of_a_period)
            scorers = [
                ModelScorer.untrained(self.tried[name].scorer.model, data.train, self._settings.devices)
                for name in latest.members
            ]
        except HgrecError:  # nobody came back in it, or too little came before it
            return None
        blend = self._blend_of(latest.members).with_models(scorers, data.train)
        return Examples.of(blend, held, list(latest.spreads))

    def _leaderboard(self, skipped: Mapping[str, str]) -> pd.DataFrame:
        select, kept = self._goal.select, self.chosen
        rows = [
            {
                "name": name,
                "validation": self._alone[name][select],
                "seconds": member.seconds,
                "outcome": "chosen" if name in kept else "dropped: no gain on validation",
            }
            for name, member in self.tried.items()
        ]
        if self.choice.best_alone is None:
            periods = "" if self._base is None else f", with {len(self._base.by_period)} periods"
            outcome = f"of {', '.join(kept)}{periods}"
            rows.append({"name": BLEND_ROW, "validation": self.choice.together[select], "outcome": outcome})
        rows += [{"name": name, "outcome": f"skipped: {reason}"} for name, reason in skipped.items()]
        table = pd.DataFrame(rows, columns=["name", "validation", "seconds", "outcome"]).set_index("name")
        table = table.sort_values("validation", ascending=False, kind="stable")
        return table.rename(columns={"validation": f"validation {select}"})

"""Choosing a blend's members, each time by lists from a ranker that was not fitted on them."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from hgrec_jax.blends.examples import Examples
from hgrec_jax.blends.ranker_fit import Lists, Weights, fitted, scores_of
from hgrec_jax.ranking.blend import BY_INPUT, MEMBER_INPUTS, Ranker, standardized
from hgrec_jax.ranking.signals import OF_HISTORIES, OF_ITEMS

_TRIAL_STEPS, _LAST_STEPS = 200, 600
_LEAST_GAIN = 0.02  # a smaller gain over the best member may be gone in the next period
_SAMPLE = 50_000  # candidates, for their means and deviations


class Goal(NamedTuple):
    """`select` is among the `metrics`. The members that are `always` kept also keep the blend a blend."""

    metrics: Sequence[str]
    select: str
    seed: int
    may_drop: bool
    always: Collection[str] = ()


class Choice(NamedTuple):
    """What the held-out lists say.

    Attributes:
        members, ranker: those that help, and their ranker.
        without_latest: where there were several periods, a ranker that was fitted on the earlier ones alone.
        best_alone: the member to take in the blend's place, if one will do.
        alone, together: each member's scores and the blend's, in the latest period.
        by_period: the blend's `select`, latest first.
        weights: what a standard deviation more in a member's or a signal's inputs adds to the best score.
    """

    members: list[str]
    ranker: Ranker
    without_latest: Ranker | None
    best_alone: str | None
    alone: dict[str, dict[str, float]]
    together: dict[str, float]
    by_period: np.ndarray
    weights: dict[str, float]


def choose(
    periods: Sequence[Examples],
    goal: Goal,
    *,
    on_trial: Collection[str] = (),
    newcomers: Mapping[str, float] | None = None,
    base: Choice | None = None,
) -> Choice:
    """From the weakest member `on_trial` to the strongest, each goes unless the lists are worse without it.

    Args:
        periods: the latest first. Each half of them is scored by a ranker that was fitted on the other half.
            With one period, the halves are of its users.
        newcomers: those that must gain clearly, each with the share that it must gain beyond that.
        base: a choice on several periods, whose members come first. The new ranker adds to its ranker.
    """
    newcomers = newcomers or {}
    # The two halves are fitted at once, on a core each.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        judge = _Judge(periods, goal, base, pool)
        names, own = judge.examples.members, judge.own
        kept = np.ones(len(names), bool)
        if not goal.may_drop or not on_trial:
            return judge.choice(kept)
        best = judge.gains(judge.lists_of(kept))  # so that small losses cannot add up
        for member in np.argsort(own, kind="stable"):
            if names[member] not in on_trial or names[member] in goal.always or kept.sum() == 1:
                continue
            fewer = kept & (np.arange(len(names)) != member)
            without = judge.gains(judge.lists_of(fewer))
            losses = best - without
            # Any member would gain by luck half the time, so a weak or a new one must gain a standard error.
            standard_errors = int(own[member] < own.max() / 2) + (names[member] in newcomers)
            least = standard_errors * np.linalg.norm(losses) + newcomers.get(names[member], 0) * best.sum()
            if losses.sum() <= least:
                kept = fewer
                best = best if losses.sum() > 0 else without
        return judge.choice(kept)


class _Judge:
    """Fits rankers on some of the examples, and makes lists of the others.

    Attributes:
        own: each member's `select`, summed over the periods.
    """

    def __init__(
        self, periods: Sequence[Examples], goal: Goal, base: Choice | None, pool: ThreadPoolExecutor
    ) -> None:
        self.examples = examples = Examples.joined(periods)
        self._goal, self._base, self._pool = goal, base, pool
        self._n_periods = len(periods)
        self._periods = np.repeat(np.arange(len(periods)), [len(own.sizes) for own in periods])
        self._halves = (self._periods if len(periods) > 1 else examples.users) % 2 == 0
        self.own = np.array([self.gains(examples.alone[name]).sum() for name in examples.members])
        self._is_of_base = np.isin(examples.members, [] if base is None else base.members)

        self._mean, self._scale = _standards(examples.inputs)
        if base is not None:
            earlier = self._widened(base.ranker)
            self._mean = np.where(earlier["scale"] > 0, earlier["mean"], self._mean)
            self._scale = np.where(earlier["scale"] > 0, earlier["scale"], self._scale)
        x = np.empty(examples.inputs.shape, np.float32)
        for start in range(0, len(x), _SAMPLE):
            part = slice(start, start + _SAMPLE)
            x[part] = standardized(examples.inputs[part].astype(np.float32).T, self._mean, self._scale).T
        # A query with n targets counts as √n queries.
        n_hits = np.bincount(examples.rows[examples.hits], minlength=len(examples.sizes))
        wanted = (examples.hits / n_hits.clip(1)[examples.rows] ** 0.5).astype(np.float32)
        self._lists = Lists(examples.starts, x, np.zeros(len(x), np.float32), wanted)
        if base is not None and base.without_latest is not None:
            self._lists = self._lists._replace(offsets=self._scores(self._widened(base.without_latest)))

    def gains(self, lists: np.ndarray) -> np.ndarray:
        return self.examples.gains(self._goal.select, lists)

    def lists_of(self, kept: np.ndarray, steps: int = _TRIAL_STEPS) -> np.ndarray:
        """`Examples.ordered_hits`, where each half is ranked by a ranker that was fitted on the other."""

        def scores_after(half: np.ndarray) -> np.ndarray:
            return scores_of(self._fitted(kept, half, steps), self._lists)[0]

        scores = self._lists.offsets
        if not self._is_base(kept):
            first, second = self._pool.map(scores_after, (self._halves, ~self._halves))
            scores = np.where(self._halves[self.examples.rows], second, first)
        return self.examples.ordered_hits(scores, self.examples.candidates(kept))

    def choice(self, kept: np.ndarray) -> Choice:
        """Its scores are those of rankers that are fitted as long as the one that it keeps."""
        examples, base, lists = self.examples, self._base, self.lists_of(kept, _LAST_STEPS)
        alone = {name: self._latest_scores(examples.alone[name]) for name in examples.members}
        if base is not None and self._is_base(kept):
            return base._replace(alone=alone, together=self._latest_scores(lists))

        everything = np.ones(len(self._periods), bool)
        fitted_on = [everything, self._periods > 0] if self._n_periods > 1 else [everything]
        weights = self._pool.map(lambda queries: self._fitted(kept, queries, _LAST_STEPS), fitted_on)
        rankers = list(map(self._ranker, weights))
        used = examples.inputs_of(kept)
        narrow = [
            own | {name: own[name][used] for name in BY_INPUT} | {"spreads": examples.spreads[kept]}
            for own in rankers
        ]
        return Choice(
            members=np.array(examples.members)[kept].tolist(),
            ranker=narrow[0],
            without_latest=narrow[1] if len(narrow) > 1 else None,
            best_alone=self._best_alone(self.gains(lists).sum()),
            alone=alone,
            together=self._latest_scores(lists),
            by_period=np.bincount(self._periods, self.gains(lists), self._n_periods),
            weights=self._slopes(rankers[0], kept),
        )

    def _is_base(self, kept: np.ndarray) -> bool:
        return bool((kept == self._is_of_base).all())

    def _best_alone(self, together: float) -> str | None:
        names, own, margin = self.examples.members, self.own, _LEAST_GAIN
        if self._base is not None and self._base.best_alone is None:
            # Several periods have shown that the base beats its members, and that its gain lasts.
            own, margin = np.where(self._is_of_base, -1, own), 0
        may_stand_alone = len(names) == 1 or (self._goal.may_drop and not {*self._goal.always} & {*names})
        return names[own.argmax()] if may_stand_alone and together <= (1 + margin) * own.max() else None

    def _fitted(self, kept: np.ndarray, queries: np.ndarray, most_steps: int) -> Weights:
        examples = self.examples
        used = examples.inputs_of(kept) & (self._scale > 0)
        prior = np.zeros(len(used))
        if self._base is None:
            merits = self.own**2 * kept + 1e-12 * kept
            prior[: MEMBER_INPUTS * len(kept) : MEMBER_INPUTS] = merits / merits.sum()
        else:
            # Both halves are of one period, so whatever its few top items did would pass for a rule.
            used[MEMBER_INPUTS * len(kept) : -sum(OF_HISTORIES.values())] = False
        return fitted(
            self._lists,
            candidates=examples.candidates(kept),
            chances=examples.shares * queries,
            used=used,
            prior=prior,
            most_steps=most_steps,
            seed=self._goal.seed,
        )

    def _ranker(self, weights: Weights) -> Ranker:
        """With the base's ranker inside it."""
        ranker = {"mean": self._mean, "scale": self._scale} | weights
        offset = ranker.pop("offset")
        if self._base is None:
            return ranker
        base = self._widened(self._base.ranker)
        return ranker | {
            "linear": offset * base["linear"] + ranker["linear"],
            "hidden": np.hstack([base["hidden"], ranker["hidden"]]),
            "bias": np.append(base["bias"], ranker["bias"]),
            "output": np.append(offset * base["output"], ranker["output"]),
        }

    def _widened(self, ranker: Ranker) -> Ranker:
        """One of the base's, with zeros for the inputs of the other members."""
        places = [MEMBER_INPUTS * self._is_of_base.sum()] * (MEMBER_INPUTS * (~self._is_of_base).sum())
        return ranker | {name: np.insert(ranker[name], np.array(places, int), 0, axis=0) for name in BY_INPUT}

    def _scores(self, ranker: Ranker) -> np.ndarray:
        return scores_of(ranker | {"offset": np.zeros((), np.float32)}, self._lists)[0]

    def _latest_scores(self, lists: np.ndarray) -> dict[str, float]:
        is_latest = self._periods == 0
        return {name: float(self.examples.gains(name, lists)[is_latest].sum()) for name in self._goal.metrics}

    def _slopes(self, ranker: Ranker, kept: np.ndarray) -> dict[str, float]:
        """The mean gradient of each query's best score by its standardised inputs, summed by group."""
        examples = self.examples
        scores = np.where(examples.candidates(kept), self._scores(ranker), -np.inf)
        highest = np.full(len(examples.sizes), -np.inf, np.float32)
        np.maximum.at(highest, examples.rows, scores)
        is_active = self._lists.x[scores == highest[examples.rows]] @ ranker["hidden"] + ranker["bias"] > 0
        activity = is_active.sum(axis=0) / max(1, len(is_active))
        slopes = (ranker["linear"] + ranker["hidden"] @ (activity * ranker["output"]))[
            examples.inputs_of(kept)
        ]
        sizes = dict.fromkeys(np.array(examples.members)[kept].tolist(), MEMBER_INPUTS)
        sizes |= {OF_ITEMS: len(slopes) - sum(sizes.values()) - sum(OF_HISTORIES.values())} | OF_HISTORIES
        return dict(
            zip(sizes, np.add.reduceat(slopes, np.cumsum([0, *sizes.values()])[:-1]).tolist(), strict=True)
        )


def _standards(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each input's mean, and one over its deviation, or 0 if it has none."""
    sample = (
        inputs[:: 1 + len(inputs) // _SAMPLE].astype(float) if len(inputs) else np.zeros((1, inputs.shape[1]))
    )
    deviations = sample.std(axis=0)
    scale = np.divide(1, deviations, np.zeros_like(deviations), where=deviations > 1e-3)
    return sample.mean(axis=0).astype(np.float32), scale.astype(np.float32)

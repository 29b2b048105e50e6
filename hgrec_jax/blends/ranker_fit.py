"""Fitting a blend's ranker on validation lists, and choosing the members that it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.evaluation.metrics import accuracy
from hgrec_jax.graphs.trends import periods_past
from hgrec_jax.ranking.blend import (
    BY_INPUT,
    MEMBER_INPUTS,
    NOMINEES,
    SIGNALS,
    BlendScorer,
    Ranker,
    ranker_inputs,
    ranker_scores,
)
from hgrec_jax.ranking.blocks import Block, for_each_block
from hgrec_jax.splits.holdout import Holdout

_HIDDEN, _BATCH, _PASSES, _LEAST_STEPS, _MOST_STEPS = 16, 128, 50, 50, 600
_LEARNING_RATE, _PENALTY = 0.02, 5.0
# Both halves of the users are of one period, so a smaller gain over the best member may be gone in the next.
_LEAST_GAIN = 0.02

ByQuery = dict[str, np.ndarray]  # each metric's values


class Choice(NamedTuple):
    """What the validation lists say.

    Attributes:
        blend: with its ranker and the members that it keeps, or None if the best member alone will do.
        alone: each member's validation scores.
        together: the blend's, where each query is ranked by a ranker that was not fitted on its user.
        weights: what a standard deviation more in a member's or a signal's inputs adds to the best score.
    """

    blend: BlendScorer | None
    alone: dict[str, dict[str, float]]
    together: dict[str, float]
    weights: dict[str, float]


def choose(
    blend: BlendScorer, held: Holdout, metrics: Sequence[str], select: str, seed: int, may_drop: bool
) -> Choice:
    """From the weakest member to the strongest, each goes unless the lists are worse without it."""
    lists, names = _Lists.of(blend, held, metrics, seed), list(blend.members)
    alone = {name: lists.means(lists.of_member(member)) for member, name in enumerate(names)}
    if not lists.hits.any():
        return Choice(None, alone, {}, {})
    own = np.array([alone[name][select] for name in names])
    kept = np.ones(len(names), bool)
    together = lists.cross_validated(kept)
    for member in np.argsort(own, kind="stable") if may_drop else ():
        if not (fewer := kept & (np.arange(len(names)) != member)).any():
            continue
        without = lists.cross_validated(fewer)
        gains = together[select] - without[select]
        # Any member would gain by luck half the time, so a weak one must gain two standard errors.
        if gains.sum() <= 2 * np.linalg.norm(gains) * (own[member] < own.max() / 2):
            kept, together = fewer, without
    if lists.means(together)[select] <= (1 + _LEAST_GAIN) * own.max() and (may_drop or len(names) == 1):
        return Choice(None, alone, {}, {})

    ranker, used = lists.fitted(kept, np.ones(len(lists.hits), bool)), _used_inputs(kept)
    sizes = dict.fromkeys(np.array(names)[kept].tolist(), MEMBER_INPUTS) | SIGNALS
    slopes = np.add.reduceat(lists.slopes(ranker, kept)[used], np.cumsum([0, *sizes.values()])[:-1])
    by_input = {name: np.asarray(ranker[name])[used] for name in BY_INPUT}
    ranker = jax.device_get(ranker) | by_input | {"spreads": lists.spreads[kept]}
    members = {name: blend.members[name] for name in np.array(names)[kept].tolist()}
    return Choice(
        BlendScorer.of(members, blend.trends, ranker, blend.exclude_seen),
        alone,
        lists.means(together),
        dict(zip(sizes, slopes.tolist(), strict=True)),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class _Lists:
    """The candidates of the queries that have a target among them. The other queries are misses for all.

    Attributes:
        nominated: `[queries, candidates, members + 1]` whose candidate it is. The last is the trend's.
        halves: which half of the users each query belongs to.
    """

    items: np.ndarray
    hits: np.ndarray
    nominated: np.ndarray
    leads: np.ndarray
    inputs: jax.Array
    spreads: np.ndarray
    halves: np.ndarray
    n_targets: np.ndarray
    n_queries: int
    metrics: Sequence[str]
    seed: int

    @classmethod
    def of(cls, blend: BlendScorer, held: Holdout, metrics: Sequence[str], seed: int) -> "_Lists":
        parts = for_each_block(partial(_found, blend, held), blend.blocks(held.histories), blend.devices)
        best_leads, rows, items, hits, leads, ranks, signals = map(np.concatenate, zip(*parts, strict=True))
        best_leads = best_leads.mean(axis=0)
        spreads = np.where(best_leads > 0, best_leads, 1).astype(np.float32)
        is_first = np.diff(rows, prepend=NONE) != 0
        rows, sizes = rows[is_first], np.diff(np.flatnonzero(is_first), append=len(rows))
        is_real = np.arange(sizes.max(initial=1)) < sizes[:, None]

        def table(values: np.ndarray, padding: int = 0) -> np.ndarray:
            padded = np.full((*is_real.shape, *values.shape[1:]), padding, values.dtype)
            padded[is_real] = values
            return padded

        items = table(items, NONE)
        trending = blend.trends["trending"][periods_past(blend.trends["starts"], held.histories)[rows]]
        is_trending = (items[..., None] == trending[:, None]).any(axis=-1)
        return cls(
            items=items,
            hits=table(hits),
            nominated=np.dstack([table(ranks <= NOMINEES), is_trending & is_real]),
            leads=table(leads),
            inputs=jax.device_put(table(ranker_inputs(leads, ranks, signals, spreads))),
            spreads=spreads,
            halves=pd.factorize(held.facts["user"][rows])[0] % 2 == 0,
            n_targets=held.n_targets[rows],
            n_queries=len(held.histories),
            metrics=metrics,
            seed=seed,
        )

    def of_member(self, member: int) -> ByQuery:
        return self._measured(self.leads[..., member], self.nominated[..., member])

    def cross_validated(self, kept: np.ndarray) -> ByQuery:
        first, second = (
            _scores(self.fitted(kept, half), self.inputs) for half in (self.halves, ~self.halves)
        )
        return self._measured(np.where(self.halves[:, None], second, first), self._candidates(kept))

    def fitted(self, kept: np.ndarray, queries: np.ndarray) -> Ranker:
        candidates = self._candidates(kept)
        queries = queries & (self.hits & candidates).any(axis=1)
        steps = np.clip(_PASSES * queries.sum() // _BATCH, _LEAST_STEPS, _MOST_STEPS) * queries.any()
        rows = np.resize(np.flatnonzero(queries), len(queries))
        arguments = (
            self.inputs,
            self.hits & candidates,
            candidates,
            _used_inputs(kept),
            rows,
            queries.sum(),
            steps,
        )
        return _fit(jax.random.key(self.seed), *arguments, n_members=len(kept))

    def slopes(self, ranker: Ranker, kept: np.ndarray) -> np.ndarray:
        """The mean gradient of each query's best score by its standardised inputs."""
        best = np.where(self._candidates(kept), _scores(ranker, self.inputs), -np.inf).argmax(axis=1)
        inputs = np.asarray(self.inputs)[np.arange(len(best)), best]
        gradient = jax.jit(jax.grad(lambda x: _scores(ranker, x).mean()))(inputs)
        return np.asarray(gradient).sum(axis=0) / np.maximum(ranker["scale"], 1e-9)

    def _candidates(self, kept: np.ndarray) -> np.ndarray:
        return np.logical_or.reduce(self.nominated[..., np.append(kept, True)], axis=-1)

    def _measured(self, scores: np.ndarray, candidates: np.ndarray) -> ByQuery:
        order = np.argsort(np.where(candidates, -scores, np.inf), axis=1, kind="stable")
        hits = np.take_along_axis(self.hits & candidates, order, axis=1)
        return {
            name: accuracy(name, hits, self.n_targets) if len(hits) else np.zeros(0) for name in self.metrics
        }

    def means(self, values: ByQuery) -> dict[str, float]:
        return {name: float(values[name].sum() / self.n_queries) for name in values}


def _found(blend: BlendScorer, held: Holdout, block: Block) -> tuple[np.ndarray, ...]:
    """Each query's best leads, and then the candidates of those queries that have a target among them."""
    found = blend.candidates(held.histories.take(block.rows), block.length)
    rows, items = found.cells.rows_and_columns
    n_queries = len(np.unique(block.rows))  # a block ends in repeats
    owners, targets = held.answers[block.rows].nonzero()
    hits = Cells.of(owners, targets, found.cells.shape).holds(rows, items)
    kept = (np.bincount(rows, hits, len(block.rows))[rows] > 0) & (rows < n_queries)
    best_leads = np.zeros(found.floors.shape, np.float32)
    for best, leads in zip(best_leads, found.leads.T, strict=True):
        np.maximum.at(best, rows, leads)
    columns = block.rows[rows], items, hits, found.leads, found.ranks, found.signals
    return best_leads.T[:n_queries], *(column[kept] for column in columns)


def _used_inputs(kept: np.ndarray) -> np.ndarray:
    return np.append(np.repeat(kept, MEMBER_INPUTS), np.ones(sum(SIGNALS.values()), bool))


_scores = jax.jit(jax.default_matmul_precision("float32")(ranker_scores))


@partial(jax.jit, static_argnames="n_members")
def _fit(
    key: jax.Array,
    inputs: jax.Array,
    hits: jax.Array,
    candidates: jax.Array,
    used: jax.Array,
    rows: jax.Array,
    n_rows: jax.Array,
    steps: jax.Array,
    *,
    n_members: int,
) -> Ranker:
    """Softmax over each query's candidates, on the first `n_rows` of `rows`.

    The penalty pulls towards equal weights on the members' ranks, which is what remains with few queries.
    """
    n_inputs, n_hits = inputs.shape[-1], hits.sum(axis=1)[rows].sum(where=jnp.arange(len(rows)) < n_rows)
    sample, real = (x[:: max(1, len(x) // 1000)] for x in (inputs, candidates[..., None]))
    mean, deviation = sample.mean(axis=(0, 1), where=real), sample.std(axis=(0, 1), where=real)
    standard = {"mean": mean, "scale": jnp.where(used & (deviation > 1e-3), 1 / deviation, 0)}
    is_rank = (np.arange(n_inputs) % MEMBER_INPUTS == 0) & (np.arange(n_inputs) < MEMBER_INPUTS * n_members)
    prior = {
        "linear": (is_rank & used) / (is_rank & used).sum(),
        "hidden": jnp.zeros((n_inputs, _HIDDEN)),
        "bias": jnp.zeros(_HIDDEN),
        "output": jnp.zeros(_HIDDEN),
    }
    optimizer = optax.adam(lambda step: _LEARNING_RATE * (1 + jnp.cos(jnp.pi * step / steps)) / 2)

    def loss(weights: Ranker, batch: jax.Array) -> jax.Array:
        scores = jnp.where(candidates[batch], _scores(standard | weights, inputs[batch]), -1e9)
        # A query with n targets counts as √n queries.
        wanted = hits[batch] / hits[batch].sum(axis=1, keepdims=True) ** 0.5
        penalty = sum(((weights[name] - prior[name]) ** 2).sum() for name in ("linear", "hidden", "output"))
        return optax.softmax_cross_entropy(scores, wanted).sum() / wanted.sum() + _PENALTY * penalty / n_hits

    def step(number: jax.Array, state: tuple[Ranker, Any]) -> tuple[Ranker, Any]:
        batch = rows[
            jax.random.randint(jax.random.fold_in(key, number), (min(_BATCH, len(rows)),), 0, n_rows)
        ]
        updates, moments = optimizer.update(jax.grad(loss)(state[0], batch), state[1])
        return optax.apply_updates(state[0], updates), moments

    start = prior | {"hidden": jax.random.normal(key, (n_inputs, _HIDDEN)) * n_inputs**-0.5}
    return standard | jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))[0]

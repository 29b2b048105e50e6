"""A blend: its members' best items are the candidates, and a small ranker puts them in order."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.queries import padded
from hgrec_jax.compiling import jit
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import Devices
from hgrec_jax.graphs.trends import WINDOWS, Trends, periods_past, recent_popularity, trends_of
from hgrec_jax.ranking.scorers import ModelScorer, Scorer
from hgrec_jax.ranking.top_k import masked, top_k

# A member's scores are measured from its DEPTH-th best, and its first NOMINEES items are candidates.
DEPTH, NOMINEES = 100, 50
_LEAST_HISTORY = 50
# The ranker's inputs: three for each member, and then these.
MEMBER_INPUTS = 3
SIGNALS = {"recent popularity": len(WINDOWS), "repeats": 3, "history length": 1}

Ranker = dict[str, Any]
BY_INPUT = ("mean", "scale", "linear", "hidden")  # its arrays that have a row for each input


@dataclass(frozen=True, kw_only=True, eq=False)
class BlendScorer(Scorer):
    """The items that are not candidates follow those that are, by the sum of the members' scaled scores.

    Attributes:
        ranker: the arrays of `ranker_inputs` and `ranker_scores`.
        exclude_seen: whether the items of a query's history are passed over as candidates.
    """

    members: dict[str, ModelScorer]
    trends: Trends
    ranker: Ranker
    exclude_seen: bool

    name: ClassVar[str] = "Blend"
    item_vectors: ClassVar[None] = None

    @classmethod
    def of(
        cls, members: dict[str, ModelScorer], trends: Trends, ranker: Ranker, exclude_seen: bool
    ) -> "BlendScorer":
        first = next(iter(members.values()))
        return cls(
            members=members,
            trends=trends,
            ranker=ranker,
            exclude_seen=exclude_seen,
            popularity=first.popularity,
            history_length=max(_LEAST_HISTORY, *(member.history_length for member in members.values())),
            devices=first.devices,
        )

    @property
    def models(self) -> list[ModelScorer]:
        return list(self.members.values())

    @property
    def params(self) -> dict[str, Any]:
        return {name: member.params for name, member in self.members.items()}

    @property
    def graphs(self) -> dict[str, Any]:
        return {name: member.graphs for name, member in self.members.items()}

    @property
    def scratch(self) -> int:
        """All the members' scores are held at once."""
        return sum(member.n_items + member.scratch for member in self.models)

    def is_whole(self) -> bool:
        """Whether its own arrays are finite, and fit its members and its items."""
        trends, n_inputs = self.trends, MEMBER_INPUTS * len(self.members) + sum(SIGNALS.values())
        return (
            all(np.isfinite(array).all() for array in (*trends.values(), *self.ranker.values()))
            and trends["totals"].shape == (len(trends["starts"]) + 1, self.n_items)
            and len(trends["trending"]) == len(trends["totals"])
            and trends["trending"].max() < self.n_items
            and self.ranker["spreads"].shape == (len(self.members),)
            and all(len(self.ranker[name]) == n_inputs for name in BY_INPUT)
            and self.ranker["hidden"].shape[1:] == self.ranker["bias"].shape == self.ranker["output"].shape
        )

    def with_models(self, models: list[ModelScorer], train: Interactions) -> "BlendScorer":
        members = dict(zip(self.members, models, strict=True))
        return self.of(members, trends_of(train), self.ranker, self.exclude_seen)

    def on(self, devices: Devices) -> "BlendScorer":
        members = {name: member.on(devices) for name, member in self.members.items()}
        return replace(self, members=members, devices=devices)

    def for_lists(self, exclude_seen: bool) -> Scorer:
        return self if exclude_seen == self.exclude_seen else self._opposite

    @cached_property
    def _opposite(self) -> "BlendScorer":
        return replace(self, exclude_seen=not self.exclude_seen)

    @cached_property
    def _on_device(self) -> Any:
        arrays = self.trends["totals"], self.ranker, self.popularity
        return self.devices.spread_graphs(arrays)

    def scores(self, histories: Histories, length: int) -> jax.Array:
        return _scores(*self._on_device[1:], histories.cold, *self._evidence(histories, length))

    def candidates(self, histories: Histories, length: int) -> tuple[np.ndarray, ...]:
        """What `_candidates` gives, on the host, for fitting a ranker."""
        found = self.devices.to_host(_candidates(*self._evidence(histories, length))[1:])
        return tuple(map(np.asarray, found))

    def _evidence(self, histories: Histories, length: int) -> tuple[Any, ...]:
        scores = [member.scores(histories, min(length, member.history_length)) for member in self.models]
        past = periods_past(self.trends["starts"], histories)
        excluded = histories.excluded_bits(self.n_items, self.exclude_seen)
        # A call for each member, since one for all would page in several times the scratch memory.
        tops = [_top(own, excluded) for own in scores]
        history = padded(histories, length).history
        return scores, tops, excluded, history, self._on_device[0], past, self.trends["trending"][past]


TrainedScorer = ModelScorer | BlendScorer


@jit
def _top(scores: jax.Array, excluded: jax.Array) -> tuple[jax.Array, jax.Array]:
    return top_k(masked(scores, excluded), min(DEPTH, scores.shape[1]))


@jit
def _candidates(
    scores: list[jax.Array],
    tops: list[tuple[jax.Array, jax.Array]],
    excluded: jax.Array,
    history: jax.Array,
    totals: jax.Array,
    past: jax.Array,
    trending: jax.Array,
) -> tuple[jax.Array, ...]:
    """Each member's floor, which is its DEPTH-th score, and then for `[queries, candidates]`:

    the items, padded with NONE; each member's score above its floor; its rank from 1, where equal scores all
    take the last of their places; and the signals.
    """
    floors = [_lowest_finite(best) for best, _ in tops]
    nominees = [
        jnp.where(best > floor, listed, NONE)[:, :NOMINEES]
        for (best, listed), floor in zip(tops, floors, strict=True)
    ]
    items = jnp.sort(jnp.hstack([*nominees, trending]), axis=1)
    is_excluded = (jnp.take_along_axis(excluded, items >> 3, axis=1) & (128 >> (items & 7))) > 0
    items = jnp.where(is_excluded | (jnp.diff(items, prepend=NONE) == 0), NONE, items)

    leads, ranks = [], []
    for all_scores, (best, _), floor in zip(scores, tops, floors, strict=True):
        own = jnp.take_along_axis(all_scores, items, axis=1)
        own = jnp.where(jnp.isfinite(own) & (items != NONE), own, floor)
        leads.append(own - floor)
        ranks.append(jnp.where(own > floor, _places_in(best, own), DEPTH))

    steps = jnp.arange(history.shape[1], 0, -1)
    same = items[..., None] == history[:, None]
    count, latest = same.sum(axis=-1), (same / steps).max(axis=-1)
    length = jnp.broadcast_to((history != NONE).sum(axis=1, keepdims=True), items.shape)
    signals = [
        *recent_popularity(totals, past, items),
        count > 0,
        jnp.log1p(count),
        latest,
        jnp.log1p(length),
    ]
    return jnp.hstack(floors), items, jnp.dstack(leads), jnp.dstack(ranks), jnp.dstack(signals)


def _lowest_finite(best: jax.Array) -> jax.Array:
    return jnp.nan_to_num(best.min(axis=1, keepdims=True, where=best > -jnp.inf, initial=jnp.inf), posinf=0)


def _places_in(best: jax.Array, scores: jax.Array) -> jax.Array:
    """How many of a row's `best`, which fall, are at least as high as each of its `scores`."""
    return jax.vmap(partial(jnp.searchsorted, side="right"))(-best, -scores)


def ranker_inputs(leads: Any, ranks: Any, signals: Any, spreads: Any) -> jax.Array:
    """`spreads` has the usual lead of each member's best item, so that all members' leads have one scale."""
    leads = leads / spreads
    of_members = [jnp.log(DEPTH / ranks), jnp.log1p(10 * leads.clip(0)), leads.clip(-2, 0)]
    return jnp.dstack([jnp.stack(of_members, axis=-1).reshape(*leads.shape[:2], -1), signals])


@jax.default_matmul_precision("float32")
def ranker_scores(ranker: Ranker, inputs: jax.Array) -> jax.Array:
    """A weighted sum of the standardised inputs, plus one small hidden layer."""
    x = ((inputs - ranker["mean"]) * ranker["scale"]).clip(-10, 10)
    return x @ ranker["linear"] + jax.nn.relu(x @ ranker["hidden"] + ranker["bias"]) @ ranker["output"]


@jit
def _scores(
    ranker: Ranker, popularity: jax.Array, cold: jax.Array, scores: list[jax.Array], *more: Any
) -> Any:
    floors, items, leads, ranks, signals = _candidates(scores, *more)
    ranked = ranker_scores(ranker, ranker_inputs(leads, ranks, signals, ranker["spreads"]))
    # Popularity only orders the items for which no member has any evidence.
    others = 0.01 * jnp.log1p(popularity) + sum(
        ((own - floors[:, member, None]) / ranker["spreads"][member]).clip(-100, 1)
        for member, own in enumerate(scores)
    )
    lowest = ranked.min(axis=1, keepdims=True, where=items != NONE, initial=0)
    others += lowest - len(scores) - 1
    rows = jnp.arange(len(items))[:, None]
    blended = others.at[rows, items].set(ranked, mode="drop", wrap_negative_indices=False)
    return jnp.where(cold[:, None], popularity, blended)

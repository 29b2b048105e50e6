"""Repeat: which of their own items a user will take again, by a logistic regression."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse  # scipy.optimize loads on first use, which spares every other command that time

from hgrec_jax.batching.queries import Queries, padded
from hgrec_jax.data.baskets import are_carts
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.fields import Positive, Size
from hgrec_jax.graphs.trends import PAIR_HALF_LIVES, lift_of, pace_of, repeat_rates
from hgrec_jax.layers.arrays import scores_of_items, steps_back
from hgrec_jax.layers.fast_forms import latest_places
from hgrec_jax.models.contract import Graphs, recent_items
from hgrec_jax.models.on_host import HostModel, by_rows
from hgrec_jax.models.stock import Candidate, Turn, history_for

_HORIZON = 1 / 2  # in paces, which is a month for a grocer's year
_HALF_LIVES_IN_EVENTS = np.array([1, 3, 10], np.float32)
_CUTS, _MOST_EVENTS_TO_FIT, _POSITIONS_AT_ONCE = 2, 2_000_000, 2**18


class Repeat(HostModel):
    """Which of their own items a user will take again. They score from 0 to 1, and all others below 0.

    It is a logistic regression on the logs of twelve counts and ages, of the pair, the user and the item, and
    on their products. It is fitted to predict each of the log's last two periods. Queries use `history`. With
    a query for each event, its time is quadratic in the longest one.

    Attributes:
        fitted: without it, the history's items rank by their count alone, which is "own most-bought".
    """

    history: Size = 5000
    l2: Positive = 30.0
    fitted: bool = True

    reads_ages: ClassVar = True

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        obstacle = "lists leave out seen items" if exclude_seen else None
        model = cls(history=history_for(train, 5000))
        return {
            "own most-bought": Candidate(model.clone(fitted=False), Turn.FIRST, obstacle, is_needed=True),
            "repeat": Candidate(model, Turn.COUNTS, obstacle),
        }

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        return 1 + 1e-5 * min(len(train), 3_000_000)

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return {"exclude_seen": are_carts(train)}

    def graphs(self, train: Interactions) -> Graphs:
        popularity = train.popularity()
        graphs = {"popularity": popularity / (2 * popularity.max())}
        if not self.fitted:
            return graphs
        by_time = train.times is not None and not train.anonymous and bool(np.ptp(train.times))
        pace = pace_of(train) if by_time else 0
        graphs |= {
            "by_time": np.array(by_time),
            "half_lives": np.float32(pace / DAY) * np.array(PAIR_HALF_LIVES, np.float32)
            if by_time
            else _HALF_LIVES_IN_EVENTS,
        }
        examples = [self._examples(graphs, *cut) for cut in _cuts(train, pace)]
        features, labels = map(np.concatenate, zip(*examples, strict=True))
        return graphs | {"items": _item_features(train)} | _regression(features, labels, self.l2)

    def _examples(self, graphs: Graphs, train: Interactions, later: np.ndarray, cut: int) -> Any:
        """A row for each earlier item of each user who came back, and whether they took it again."""
        graphs = graphs | {"items": _item_features(train.take(~later))}
        lengths = np.bincount(train.users, ~later, train.n_users).astype(int)
        users = np.flatnonzero((lengths > 0) & (lengths < np.diff(train.offsets)))
        users = np.random.default_rng(0).permutation(users)
        users = users[np.cumsum(np.minimum(lengths[users], self.history)) <= _MOST_EVENTS_TO_FIT]
        users = users[np.argsort(lengths[users], kind="stable")]
        histories = Histories(
            users=users,
            starts=train.offsets[users],
            stops=train.offsets[users] + lengths[users],
            items=train.items,
            times=train.times,
            weights=train.weights,
            at=np.full(len(users), cut + 1),
        )
        width = min(self.history, lengths[users].max(initial=1))
        size = max(1, min(len(users), _POSITIONS_AT_ONCE // width))
        features, pairs = [np.zeros((0, _N_FEATURES), np.float32)], [np.zeros(0, int)]
        for start in range(0, len(users), size):
            block = histories.take(np.arange(start, min(start + size, len(users))))
            queries = self._padded(block)
            found, is_latest = _features(graphs, queries)
            features.append(found[is_latest])
            pairs.append((block.users[:, None] * train.n_items + queries.history)[is_latest])
        return np.concatenate(features), np.isin(np.concatenate(pairs), train.pair_numbers()[later])

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        queries = replace(queries, history=recent_items(self, queries))
        own, is_latest = self._of_events(encoded, queries)
        scores = jnp.tile(encoded["popularity"] - 1, (len(own), 1))
        places = jnp.arange(len(own))[:, None], jnp.where(is_latest, queries.history, scores.shape[1])
        return scores_of_items(scores.at[places].set(own, mode="drop"), items)

    @nn.nowrap
    def host_scores(self, graphs: Graphs, histories: Histories) -> scipy.sparse.csr_array:
        queries = self._padded(histories)
        own, is_latest = self._of_events(graphs, queries)
        shape = len(histories), len(graphs["popularity"])
        return by_rows(is_latest.nonzero()[0], queries.history[is_latest], own[is_latest], shape)

    @nn.nowrap
    def host_graphs(self, graphs: Graphs) -> Graphs:
        """In float32, a product's last digit would depend on a row's place, and equals would not tie."""
        wider = {"coefficients": np.float64(graphs["coefficients"])} if self.fitted else {}
        return graphs | wider | {"common": graphs["popularity"] - 1}

    @nn.nowrap
    def _padded(self, histories: Histories) -> Queries:
        return padded(histories, min(self.history, histories.lengths.max(initial=1)), with_ages=True)

    @nn.nowrap
    def _of_events(self, graphs: Graphs, queries: Queries) -> tuple[Any, Any]:
        """The score of each event's item, which holds at the flagged places. In NumPy or in JAX."""
        if self.fitted:
            features, is_latest = _features(graphs, queries)
            x = _standardized(features, graphs["mean"], graphs["scale"])
            logits = ((x @ graphs["coefficients"]) * x).sum(axis=-1)
            return 1 / (1 + logits.__array_namespace__().exp(-logits.clip(-80, 80))), is_latest
        is_latest, total = _by_item(queries, len(graphs["popularity"]))
        # The later item wins a tie.
        own = total(1.0) * (1 + 1e-4 / (1 + steps_back(queries.history >= 0)))
        return own / (1 + own.max(axis=1, keepdims=True)), is_latest


def _cuts(train: Interactions, pace: float) -> Iterator[tuple[Interactions, np.ndarray, int]]:
    """Logs to fit on, each with flags for its latest events, which are the labels, and the time before them.

    There are several, since the latest weeks alone may be a holiday's.
    """
    if not pace:
        yield train, np.diff(train.users, append=-1) != 0, 0
        return
    times, horizon = train.require_times("Repeat"), int(_HORIZON * pace)
    for end in times.max() - horizon * np.arange(_CUTS):
        yield train.take(times <= end), times[times <= end] > end - horizon, end - horizon


def _by_item(queries: Queries, n_items: int) -> tuple[Any, Any]:
    """Flags for each item's latest event, and a function that adds up each item's weighted values there."""
    history = queries.history
    real, steps = history >= 0, np.arange(history.shape[1])
    weights = real * (1.0 if queries.weights is None else queries.weights)
    if isinstance(history, np.ndarray):
        places: Any = _latest_places_on_host(history, n_items)
        cells = (places + len(steps) * np.arange(len(real))[:, None]).ravel()

        def total(values: Any) -> Any:
            return np.bincount(cells, (weights * values).ravel(), real.size).reshape(real.shape)
    else:
        places = latest_places(history, n_items)

        def total(values: Any) -> Any:
            return jnp.zeros(real.shape).at[jnp.arange(len(real))[:, None], places].add(weights * values)

    return real & (places == steps), total


def _latest_places_on_host(history: np.ndarray, n_items: int) -> np.ndarray:
    rows = np.repeat(np.arange(len(history)), history.shape[1])
    cells, order = Cells.ordered(rows, history.ravel() + 1, (len(history), n_items + 1))
    lasts = np.flatnonzero(np.diff(cells.positions, append=-1))
    places = np.empty_like(order)
    places[order] = np.repeat(order[lasts], np.diff(lasts, prepend=-1))
    return places.reshape(history.shape) % history.shape[1]


_N_FEATURES = 12


def _features(graphs: Graphs, queries: Queries) -> tuple[Any, Any]:
    """`[queries, length, features]`, which hold at the flagged places: each item's latest event."""
    numpy = queries.history.__array_namespace__()
    is_latest, total = _by_item(queries, len(graphs["items"]))
    real, half_lives = queries.history >= 0, graphs["half_lives"]
    ages = numpy.where(graphs["by_time"], 0.0 if queries.ages is None else queries.ages, steps_back(real))
    count = total(1.0)
    of_pair = [
        count,
        ages / half_lives[0],
        total(ages) / count.clip(1e-12) / half_lives[0],
        *(10 * total(numpy.exp2(-ages / half_life)) for half_life in half_lives),
    ]
    of_user = [real, is_latest, real * numpy.exp2(-ages / half_lives[1])]
    own = numpy.broadcast_arrays(*of_pair, *(values.sum(axis=1, keepdims=True) for values in of_user))
    of_items = numpy.asarray(graphs["items"])[queries.history]
    return numpy.dstack([numpy.log1p(numpy.dstack(own).astype(np.float32)), of_items]), is_latest


def _item_features(log: Interactions) -> np.ndarray:
    """The logs of each item's buyers, of its events a buyer, and of its recent share of its events."""
    events, buyers = log.item_counts(), log.matrix().sum(axis=0)
    columns = [np.log(1 + buyers), repeat_rates(events, buyers), lift_of(log)]
    return np.stack(columns, axis=1, dtype=np.float32)


def _standardized(features: Any, mean: Any, scale: Any) -> Any:
    """With a 1 in front, so that the products of two entries hold the linear terms too."""
    x = ((features - mean) / scale).clip(-6, 6)
    numpy = x.__array_namespace__()
    return numpy.concat([numpy.ones_like(x[..., :1]), x], axis=-1)


def _regression(features: np.ndarray, labels: np.ndarray, l2: float) -> Graphs:
    """Fit `sigmoid(xᵀ C x)`. With little to learn from, the penalty leaves a ranking by count."""
    mean, scale = np.zeros(_N_FEATURES, np.float32), np.full(_N_FEATURES, 2, np.float32)
    if len(features):
        mean, scale = features.mean(axis=0), np.maximum(features.std(axis=0), 0.5)
    x, (first, second) = _standardized(features, mean, scale), np.triu_indices(_N_FEATURES + 1)
    products = x[:, first] * x[:, second]
    prior, penalty = np.zeros(len(first)), np.full(len(first), l2)
    prior[1], penalty[0] = 0.5, 0.1

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits, apart = (products @ coefficients.astype(np.float32)).astype(float), coefficients - prior
        errors = (scipy.special.expit(logits) - labels).astype(np.float32)
        loss = (np.logaddexp(0, logits) - labels * logits).sum() + penalty @ apart**2 / 2
        return loss, errors @ products + penalty * apart

    def curvature(coefficients: np.ndarray) -> np.ndarray:
        chances = scipy.special.expit(products @ coefficients.astype(np.float32))
        return products.T @ (products * (chances * (1 - chances))[:, None]) + np.diag(penalty)

    found = scipy.optimize.minimize(
        loss_and_gradient, prior, method="trust-exact", jac=True, hess=curvature, options={"gtol": 0.05}
    )
    coefficients = np.zeros((_N_FEATURES + 1,) * 2, np.float32)
    coefficients[first, second] = found.x
    return {"mean": mean, "scale": scale, "coefficients": coefficients}

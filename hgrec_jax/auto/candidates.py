"""The models that `auto` tries on a log, cheapest first, and the settings that it tries for each."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hgrec_jax import models
from hgrec_jax.data.baskets import are_carts
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.models.contract import Model

LEAST_EVENTS_TO_TRAIN = 2000
_MOST_ITEMS_FOR_EASE = 15_000  # 2.7 GB
TWO_HOPS = (0.25, -0.5, 0.25)  # 2P² - P, where P = R̃ᵀ R̃
_DECAYS = (0.4, 0.55, 0.7, 0.85, 0.95, 0.99, 1.0)
# A model's graphs do not depend on these fields, so a new value needs no new fit.
SCORING_FIELDS = {"decay", "degree_power", "low_pass"}


class Candidate(NamedTuple):
    """`grid` has some fields' values in order, the model's own among them. `obstacle` says why to skip it."""

    model: Model
    grid: Mapping[str, Sequence[Any]] = {}
    obstacle: str | None = None


def candidates_for(train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
    has_order = (train.has_order or train.anonymous) and not are_carts(train)
    no_order = not has_order and "the log's events have no order"
    no_users = train.anonymous and "the log has sessions, not users"
    no_sessions = not train.anonymous and "the log has users, not sessions"
    no_relations = not train.relations and "the log has no friends, categories or related items"
    few_events = len(train) < LEAST_EVENTS_TO_TRAIN and "too few events to train it"
    many_items = train.n_items > _MOST_ITEMS_FOR_EASE and "too many items for its items × items matrix"

    # A long history costs nothing in the queries that lack it, but each usual length is compiled.
    longest = max(50, int(np.diff(train.offsets).max()))
    recency: dict[str, Any] = {
        "decay": 0.7 if has_order else 1.0,
        "history": min(longest, 200 if has_order else 1000),
    }
    decays = {"decay": _DECAYS} if has_order else {}
    counts = {
        "popularity": Candidate(models.Popularity()),
        "itemknn": Candidate(
            models.ItemKNN(**recency, to_power=0.3, user_power=0.5),
            decays | {"to_power": (0.0, 0.15, 0.3, 0.45, 0.6), "user_power": (0.0, 0.25, 0.5, 0.75, 1.0)},
        ),
        "transitions": Candidate(
            models.Transitions(),
            {"decay": (0.3, 0.5, 0.7, 0.9), "to_power": (0.0, 0.2, 0.4), "window": (2, 5, 10, 20)},
            no_order or None,
        ),
        "repeat": Candidate(
            models.Repeat(history=min(longest, 5000)),
            obstacle="lists leave out seen items" if exclude_seen else None,
        ),
    }
    graph_filter = models.GraphFilter(**recency, degree_power=0.3)
    algebra = {
        "graphfilter": Candidate(
            graph_filter.clone(coefficients=(0.5, -0.5), rank=int(np.clip(train.n_items // 128, 16, 256))),
            decays | {"degree_power": (0.1, 0.2, 0.3, 0.4, 0.5), "low_pass": (0.0, 0.2, 0.5, 1.0)},
        ),
        # It is poor alone, but the ranker gains from setting two hops against one.
        "two-hop filter": Candidate(graph_filter.clone(coefficients=TWO_HOPS, rank=0)),
        "ease": Candidate(
            models.EASE(**recency, l2=100.0),
            decays | {"l2": (10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)},
            many_items or None,
        ),
    }
    obstacles: dict[type[Model], Any] = {
        models.SASRec: no_order,
        models.MatrixFactorization: has_order and "it ignores the order of events",
        models.HGCL: no_users or no_relations,
        models.DHCN: no_sessions,
        models.HyperRec: no_users or no_order,
        models.GRU4Rec: no_order,
        models.LightGCN: no_users,
        models.SelfGNN: no_users or no_order,
        models.SHT: no_users,
        models.XSimGCL: no_users,
        models.MHCN: no_users or ("friends" not in train.relations and "the log has no friends"),
    }
    trained = {
        kind.__name__.lower(): Candidate(kind.tuned(), obstacle=obstacle or few_events or None)
        for kind, obstacle in obstacles.items()
    }
    if train.anonymous and not few_events:
        # A filter passes over the whole graph for each query, and sessions make a query of every event.
        counts |= {name: trained[name] for name in ("sasrec", "dhcn")}
    return counts | algebra | trained


def seconds_before_any_sign(model: Model, train: Interactions, n_queries: int) -> float:
    """A rough time on two cores for the work that cannot be timed and stopped on the way.

    That is the fit of a model in closed form and its first `n_queries`, and for the others their graphs and
    their compiling.
    """
    events = len(train)
    match model:
        case models.Popularity():
            return 0.0
        case models.ItemKNN():
            sizes = np.minimum(np.diff(train.matrix().indptr), model.items_per_user or train.n_items).astype(
                float
            )
            return min(1e-7 * sizes @ sizes, 1e-8 * sizes @ sizes + 1e-7 * train.n_items**2)
        case models.Transitions():
            return 3e-7 * model.window * events
        case models.Repeat():
            return 1 + 1e-5 * min(events, 3_000_000)
        case models.GraphFilter():
            passes = (len(model.coefficients) - 1) * n_queries
            return model.rank * (1.2e-8 * events + 3e-7 * train.n_items) + 1e-9 * passes * events
        case models.EASE():
            return 2e-11 * train.n_items**3
        case models.MHCN():
            return 8 + 5e-6 * events + 3e-8 * np.square(train.item_counts(), dtype=float).sum()
    return 8 + 5e-6 * events

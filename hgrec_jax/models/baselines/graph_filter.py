"""A filter on the spectrum of the item graph: GF-CF (Shen et al., 2021) and ChebyCF (Kim et al., 2025)."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.fields import Count, Decay, Size, Weight
from hgrec_jax.graphs.product import prepare, propagate, to_scipy
from hgrec_jax.graphs.spectrum import top_singular_vectors
from hgrec_jax.layers.arrays import lookup, scores_of_items
from hgrec_jax.layers.fast_forms import latest_places
from hgrec_jax.models.contract import Config, Graphs, recent_items, votes
from hgrec_jax.models.on_host import HostModel, by_rows, host_votes
from hgrec_jax.models.stock import Candidate, Turn, recency_fields, recency_grid

_Numbers = Annotated[
    tuple[Annotated[float, Field(allow_inf_nan=False)], ...],
    Field(min_length=2, max_length=64),
    "a tuple of 2 to 64 numbers, such as (0.5, -0.5)",
]
_SPARE_VECTORS = 64
_ROUNDING = 1e-6
ONE_HOP = (0.5, -0.5)  # P = R̃ᵀ R̃
TWO_HOPS = (0.25, -0.5, 0.25)  # 2P² - P


class GraphFilter(HostModel):
    """`score = D^β (Σ c_k T_k(L) + α V Vᵀ) D^-β r` for a query's row `r`, with Chebyshev polynomials `T_k`.

    `R̃` is the normalised users × items matrix, `L = I - 2 R̃ᵀ R̃`, and `D` holds the items' degrees. `graphs`
    is `{"normalized": R̃, "degrees": D, "basis": V}`, where `V` has the top right singular vectors of `R̃`.

    Attributes:
        coefficients: `c`. With (0.5, -0.5) the sum is `R̃ᵀ R̃`. Each further one costs two sparse products.
        rank, low_pass, degree_power: the number of singular vectors, `α` and `β`.
    """

    coefficients: _Numbers = (0.5, -0.4927, 0.0, -0.0323, 0.0, 0.0211, 0.0, -0.0011)
    rank: Count = 512
    low_pass: Weight = 0.2
    degree_power: Weight = 0.4
    decay: Decay = 1.0
    history: Size = 1000

    no_evidence: ClassVar = 0.0
    is_sparse: ClassVar = False
    tuned_fields: ClassVar = {"coefficients": ONE_HOP, "decay": 0.8, "history": 50}
    untimed_fields: ClassVar = {"decay": 1.0, "history": 1000}  # no event is more recent than another

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        fields: Config = recency_fields(train) | {"degree_power": 0.3}
        grid = {"degree_power": (0.1, 0.2, 0.3, 0.4, 0.5), "low_pass": (0.0, 0.2, 0.5, 1.0)}
        one_hop = Candidate(
            cls(**fields, coefficients=ONE_HOP, rank=int(np.clip(train.n_items // 128, 16, 256))),
            Turn.ALGEBRA,
            grid=recency_grid(train) | grid,
            scoring_fields={"decay", *grid},
        )
        # It is poor alone, but the ranker gains from setting two hops against one.
        two_hops = Candidate(cls(**fields, coefficients=TWO_HOPS, rank=0), Turn.ALGEBRA)
        return {"graphfilter": one_hop, "two-hop filter": two_hops}

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        fitting = self.rank * (1.2e-8 * len(train) + 3e-7 * train.n_items)
        hops = 4e-10 * (len(self.coefficients) - 1) * len(train)
        return fitting + n_queries * (hops + (4e-9 + 3.5e-11 * self.rank) * train.n_items)

    def graphs(self, train: Interactions) -> Graphs:
        events = train.weighted_matrix()
        by_user, by_item = (events.sum(axis=axis) for axis in (1, 0))
        normalized = (events * by_user.clip(1e-12)[:, None] ** -0.5 * by_item.clip(1e-12) ** -0.5).tocsr()
        return {
            "normalized": prepare(normalized),
            "degrees": by_item,
            "basis": top_singular_vectors(normalized, self.rank, _SPARE_VECTORS),
        }

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        graph, basis, scale = encoded["normalized"], encoded["basis"], encoded["degrees"] ** self.degree_power
        history = recent_items(self, queries)
        is_latest = latest_places(history, len(scale)) == jnp.arange(history.shape[1])  # an item counts once
        values = (
            is_latest
            * votes(queries, history, self.decay)
            * lookup(jnp.where(encoded["degrees"] > 0, 1 / scale, 0), history)
        )
        # Each query is a column, as the sparse product takes it.
        signal = (
            jnp.zeros((len(scale), len(history))).at[history, jnp.arange(len(history))[:, None]].add(values)
        )

        filtered = self._polynomial(lambda x: propagate(graph.T, propagate(graph, x)), signal)
        low = basis @ jnp.einsum("qh,qhr->rq", values, lookup(basis, history))
        low *= abs(low) > _ROUNDING  # so that items with no path to the history score exactly 0
        return scores_of_items((filtered + self.low_pass * low).T * scale, items)

    @nn.nowrap
    def _polynomial(self, hop: Callable[[Any], Any], signal: Any, first_hop: Any = None) -> Any:
        """`Σ c_k T_k(L) x`, where `hop(x)` is `R̃ᵀ R̃ x`."""
        earlier, term = signal, signal - 2 * (hop(signal) if first_hop is None else first_hop)
        filtered = self.coefficients[0] * earlier + self.coefficients[1] * term
        for coefficient in self.coefficients[2:]:
            earlier, term = term, 2 * (term - 2 * hop(term)) - earlier
            filtered += coefficient * term
        return filtered

    @nn.nowrap
    def host_graphs(self, graphs: Graphs) -> Graphs:
        by_user, degrees = to_scipy(graphs["normalized"]), np.asarray(graphs["degrees"])
        scale = degrees**self.degree_power
        return {
            "by_user": by_user,
            "by_item": by_user.T.tocsr(),
            "basis": np.ascontiguousarray(graphs["basis"]),
            "scale": scale,
            "inverse": np.divide(1, scale, np.zeros_like(scale), where=degrees > 0),
        }

    @nn.nowrap
    def host_scores(self, graphs: Graphs, histories: Histories) -> np.ndarray:
        """A history reaches few items in its first hop, so that one is sparse."""
        by_user, by_item, basis = graphs["by_user"], graphs["by_item"], graphs["basis"]
        shape = len(histories), len(basis)
        rows, items, values = host_votes(histories, self.history_length(), self.decay)
        cells, order = Cells.ordered(rows, items, shape)
        latest = order[np.diff(cells.positions, append=-1) != 0]
        signal = by_rows(rows[latest], items[latest], (values * graphs["inverse"][items])[latest], shape)

        first_hop = signal @ by_item @ by_user
        if len(self.coefficients) > 2:
            dense = (part.toarray(order="F").T for part in (signal, first_hop))
            scores = self._polynomial(lambda x: by_item @ (by_user @ x), *dense)
        else:
            scores = (-2 * self.coefficients[1] * first_hop).T.toarray(order="C")
            scores[items[latest], rows[latest]] += sum(self.coefficients) * signal.data
        if basis.shape[1] and self.low_pass:
            low = basis @ (self.low_pass * (signal @ basis)).T
            low *= abs(low) > self.low_pass * _ROUNDING
            scores += low
        scores *= graphs["scale"][:, None]
        return scores.T

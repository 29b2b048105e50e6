"""HGCL (Chen et al., WSDM 2023): interaction, social and item views, joined by personal transforms.

The step numbers are those of docs/hgcl.md.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax import losses
from hgrec_jax.data.batches import Batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.data.queries import Queries
from hgrec_jax.data.relations import relation_matrix
from hgrec_jax.data.samplers import Pairs, Sampler
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.product import prepare, propagate
from hgrec_jax.graphs.relations import ITEM_RELATIONS, USER_RELATIONS, spread
from hgrec_jax.graphs.weights import hide_edges, normalize
from hgrec_jax.layers import Gate, Linear, dot_scores, lookup, shuffled, unit_length
from hgrec_jax.models.contract import (
    Graphs,
    Model,
    Term,
    batch_vectors_term,
    ranking_term,
    user_or_history,
)
from hgrec_jax.models.fields import Count, Positive, Rate, Size
from hgrec_jax.models.recipes import softmax_recipe


class Side(NamedTuple):
    """The users or the items, each array `[nodes, d]`. A side with no relation has only `interaction`."""

    interaction: jax.Array
    auxiliary: Any = None
    neighbors: Any = None  # the sum of its neighbours' interaction views
    relations: Graphs = {}
    mean_matrices: Any = None  # two of [d · r]


class MetaNetwork(nn.Module):
    """Step 3: from a node's meta knowledge to its own two matrices, each `[..., d · r]`."""

    rank: int

    @nn.compact
    def __call__(self, side: Side, nodes: jax.Array | None) -> list[jax.Array]:
        parts = [lookup(view, nodes) for view in (side.auxiliary, side.interaction, side.neighbors)]
        dim = parts[0].shape[-1]
        knowledge = Linear(dim, name="knowledge")(jax.lax.stop_gradient(jnp.concatenate(parts, axis=-1)))
        matrices = []
        for name in ("down", "up"):
            hidden = nn.leaky_relu(Linear(dim * self.rank, name=f"{name}_hidden")(knowledge), 0.25)
            matrices.append(unit_length(Linear(dim * self.rank, name=f"{name}_output")(hidden)))
        return matrices


class HGCL(Model):
    """Top-N recommendation with a social graph and item relations.

    `graphs` has "interactions" (users × items) and any of "friends" (users × users), "related_items"
    (items × items) and "categories" (items × categories), all unnormalised and without self loops.
    Queries use `users`, and `history` where there is no user. The fields are described in docs/hgcl.md.
    """

    dim: Size = 32
    layers: Count = 2
    rank: Size = 3
    auxiliary_share: Rate = 0.2
    gelu: bool = True
    history: Size = 50
    score_scale: Positive = 1.0
    start_scale: Positive = 1.0
    # Ablations.
    meta_network: bool = True
    user_graph: bool = True
    item_graph: bool = True
    # Training only.
    sample: Size | None = None
    hide_targets: bool = False

    requires: ClassVar = frozenset({"users"})
    tuned_fields: ClassVar = {
        "sample": 512,
        "start_scale": 0.1,
        "score_scale": 10.0,
        "auxiliary_share": 0.45,
        "hide_targets": True,
    }

    def _relations(self, train: Interactions) -> Graphs:
        names = USER_RELATIONS * self.user_graph + ITEM_RELATIONS * self.item_graph
        found = {name: matrix for name in names if (matrix := relation_matrix(train, name)) is not None}
        if not found:
            raise HgrecError(
                "HGCL needs friends, categories or related items that match the log's ids; "
                "add them with --friends, --categories or hg.with_relations, or use LightGCN"
            )
        return found

    def recipe(self, train: Interactions) -> dict[str, Any]:
        contrast, names = partial(losses.info_nce, temperature=0.6), self._relations(train).keys()
        terms = {
            "user_contrast": contrast if names & set(USER_RELATIONS) else None,
            "item_contrast": contrast if names & set(ITEM_RELATIONS) else None,
            "summary": losses.bpr,
            "l2": losses.squared_norm,
        }
        weights = {"user_contrast": 0.012, "item_contrast": 0.015, "summary": 0.15, "l2": 0.0}
        return softmax_recipe(
            train,
            steps=500,
            graph_passes=48,
            weight_decay=0.7,
            learning_rate=0.04,
            losses=terms,
            loss_weights=weights,
        )

    def graphs(self, train: Interactions) -> Graphs:
        relations = {name: prepare(matrix) for name, matrix in self._relations(train).items()}
        return {"interactions": user_item_graph(train)} | relations

    def examples(self, train: Interactions) -> Sampler:
        if not self.hide_targets:
            return Pairs(train)
        # With its only edge hidden, an item would look like none that is ever ranked.
        holders = binary_matrix(train.items, train.users, (train.n_items, train.n_users)).sum(axis=1)
        shared = holders[train.items] > 1
        return Pairs(train, among=shared if shared.any() else None)

    def training_graphs(self, graphs: Graphs, batch: Batch) -> Graphs:
        if not self.hide_targets:
            return graphs
        return graphs | {"interactions": hide_edges(graphs["interactions"], batch.owners, batch.targets)}

    def setup(self) -> None:
        self.gates, self.meta = [Gate(), Gate()], [MetaNetwork(self.rank), MetaNetwork(self.rank)]

    @nn.compact
    def encode(self, graphs: Graphs) -> list[Side]:
        """Steps 1 and 2. Lists hold the users' part, then the items'."""
        graph, start = normalize(graphs["interactions"]), nn.initializers.normal(self.start_scale)
        relations = [
            {name: graphs[name] for name in names if name in graphs and wanted}
            for names, wanted in ((USER_RELATIONS, self.user_graph), (ITEM_RELATIONS, self.item_graph))
        ]
        main = [
            self.param(name, start, (graph.shape[n], self.dim)) for n, name in enumerate(("users", "items"))
        ]
        other = {n: self.gates[n](main[n]) for n in (0, 1) if relations[n]}
        main_sum, other_sum = list(main), dict(other)
        for _ in range(self.layers):
            main = [propagate(graph, main[1]), propagate(graph.T, main[0])]
            main_sum = [total + unit_length(layer) for total, layer in zip(main_sum, main, strict=True)]
            for n in other:
                layer = spread(relations[n], other[n], "symmetric")
                other_sum[n] += unit_length(layer)
                main[n] = other[n] = (main[n] + layer) / 2

        sides = [Side(total / (self.layers + 1)) for total in main_sum]
        for n in other:
            links = graphs["interactions"].T if n else graphs["interactions"]
            neighbors = propagate(links, sides[1 - n].interaction)
            sides[n] = Side(sides[n].interaction, other_sum[n] / (self.layers + 1), neighbors, relations[n])
        return self._with_means(sides, None)

    def _with_means(self, sides: list[Side], sample: int | None) -> list[Side]:
        """Add the mean of the meta network's outputs, over all nodes or a random `sample` of them."""
        for n, side in enumerate(sides := list(sides)):
            if side.relations and self.meta_network:
                nodes = None
                if sample is not None and sample < len(side.interaction):
                    nodes = jax.random.randint(self.make_rng("dropout"), (sample,), 0, len(side.interaction))
                sides[n] = side._replace(mean_matrices=[x.mean(axis=0) for x in self.meta[n](side, nodes)])
        return sides

    def _transformed(self, sides: list[Side], n: int, nodes: jax.Array | None) -> jax.Array:
        """Step 3: the auxiliary view, plus its image under the node's own matrices."""
        auxiliary = lookup(sides[n].auxiliary, nodes)
        if not self.meta_network:
            return auxiliary
        # The entries lie between -2 and 2, so a softmax needs no shift. Rank by rank, because XLA is many
        # times slower at sums over small inner axes.
        matrices = zip(self.meta[n](sides[n], nodes), sides[n].mean_matrices, strict=True)
        down, up = (jnp.split(jnp.exp(own + mean), self.rank, axis=-1) for own, mean in matrices)
        low = jnp.stack([(part * auxiliary).sum(axis=-1) / part.sum(axis=-1) for part in down])
        low = nn.gelu(low, approximate=False) if self.gelu else low
        return auxiliary + sum(part * value[..., None] for part, value in zip(up, low, strict=True)) / sum(up)

    def _final(self, sides: list[Side], n: int, nodes: jax.Array | None) -> jax.Array:
        """Step 4."""
        if nodes is not None and nodes.size > len(sides[n].interaction):  # so it repeats nodes
            return lookup(self._final(sides, n, None), nodes)
        if nodes is not None and nodes.ndim > 1:
            return self._final(sides, n, nodes.ravel()).reshape(*nodes.shape, self.dim)
        interaction, share = lookup(sides[n].interaction, nodes), self.auxiliary_share
        if not sides[n].relations:
            return interaction
        return (1 - share) * interaction + share * self._transformed(sides, n, nodes)

    def query_vectors(self, encoded: list[Side], queries: Queries) -> jax.Array:
        users, items = (partial(self._final, encoded, n) for n in (0, 1))
        return self.score_scale * user_or_history(self, queries, users, items)

    def item_vectors(self, encoded: list[Side], items: jax.Array | None = None) -> jax.Array:
        return self._final(encoded, 1, items)

    def terms(self, encoded: list[Side], batch: Batch) -> dict[str, Term]:
        sides = self._with_means(encoded, self.sample) if self.has_rng("dropout") else encoded
        users = self._final(sides, 0, batch.owners)
        vectors = self.score_scale * users
        terms = {
            "rank": ranking_term(batch, lambda items: dot_scores(vectors, self.item_vectors(sides, items))),
            "l2": batch_vectors_term(batch, users, partial(self._final, sides, 1)),
        }
        summaries = []
        for n, (name, listed) in enumerate(
            (("user_contrast", batch.owners), ("item_contrast", batch.targets))
        ):
            if sides[n].relations:  # step 5
                nodes, real = _distinct(listed, batch.valid, len(sides[n].interaction), self.sample)
                terms[name] = Term(
                    sides[n].interaction[nodes], self._transformed(sides, n, nodes), where=real
                )
                summaries.append(self._against_summary(sides[n], nodes, real))
        if summaries:
            scores, where = (jnp.concatenate(parts) for parts in zip(*summaries, strict=True))
            terms["summary"] = Term(scores, jnp.zeros_like(scores).at[:, 0].set(1), where=where)
        return terms

    def _against_summary(self, side: Side, nodes: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Step 6: the cosines of each interaction view, and of a shuffled one, with the nodes' summary."""
        # The sum of the nodes' neighbourhood means, as one weight for each neighbour.
        chosen = jnp.zeros((len(side.interaction), 1)).at[nodes, 0].add(1.0 * real)
        summary = unit_length(spread(side.relations, chosen, "column")[:, 0] @ side.auxiliary)
        views = unit_length(side.interaction[nodes])
        others, other_real = shuffled(self, views, real)
        return jnp.stack([views @ summary, others @ summary], axis=1), jnp.stack([real, other_real], axis=1)


def _distinct(
    nodes: jax.Array, valid: jax.Array, count: int, most: int | None
) -> tuple[jax.Array, jax.Array]:
    """The first `most` distinct nodes, padded, and which of them are real."""
    rows = jnp.arange(len(nodes))
    first = jnp.full(count, len(nodes)).at[nodes].min(jnp.where(valid, rows, len(nodes)))
    (kept,) = jnp.nonzero(first[nodes] == rows, size=min(len(nodes), count, most or count), fill_value=-1)
    return nodes[kept], kept >= 0

"""HGCL (Chen et al., WSDM 2023): interaction, social and item views, joined by personal transforms.

The step numbers are those of docs/hgcl.md. Its training is in presets/, and our changes are in variants/.
"""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import scipy.sparse

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Pairs, Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.relations import relation_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Positive, Rate, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.product import Matrix, prepare, propagate
from hgrec_jax.graphs.relations import ITEM_RELATIONS, USER_RELATIONS, spread
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.arrays import lookup, unit_length
from hgrec_jax.layers.fast_forms import first_distinct, on_flat_nodes, through_softmax_matrices
from hgrec_jax.layers.modules import Gate, Linear, shuffled
from hgrec_jax.models.contract import Graphs, user_or_history
from hgrec_jax.models.presets.hgcl import HGCLPresets
from hgrec_jax.models.terms import Term, batch_vectors_term, first_is_positive
from hgrec_jax.models.transforms.item_features import with_features


class Auxiliary(NamedTuple):
    """What a side gets from its relations."""

    relations: dict[str, Matrix]
    view: jax.Array  # [nodes, d]
    neighbors: jax.Array  # the sum of each node's neighbours' interaction views
    mean_matrices: list[jax.Array]  # of the meta network's two outputs, each [d · r]


class Sides(NamedTuple):
    """By "users" and "items". A side with no relation has no auxiliary part."""

    interaction: dict[str, jax.Array]  # [nodes, d]
    auxiliary: dict[str, Auxiliary]


class HGCL(HGCLPresets):
    """Top-N recommendation with a social graph and item relations.

    `graphs` has "interactions" (users × items) and any of "friends" (users × users), "related_items" (items ×
    items) and "categories" (items × categories). All are unnormalised, and the square ones are symmetric,
    with no self loops. Queries use `users`, and `history` where there is no user.

    The steps and symbols are those of docs/hgcl.md.

    Attributes:
        rank, gelu: `r`, and whether step 3 has its GELU. The authors leave it out on Epinions.
        auxiliary_share: the auxiliary view's share in step 4.
        start_scale: the standard deviation of the starting embeddings.
    """

    dim: Size = 32  # d
    layers: Count = 2  # L
    rank: Size = 3  # r
    auxiliary_share: Rate = 0.2
    gelu: bool = True
    start_scale: Positive = 1.0
    # The paper's ablations.
    meta_network: bool = True
    user_graph: bool = True
    item_graph: bool = True

    def setup(self) -> None:
        self.gates = {"users": Gate(name="gates_0"), "items": Gate(name="gates_1")}
        self.meta = {
            "users": MetaNetwork(self.rank, name="meta_0"),
            "items": MetaNetwork(self.rank, name="meta_1"),
        }

    # Step 1: three graphs. The two auxiliary views start from gate(E).

    def graphs(self, train: Interactions) -> Graphs:
        relations = {name: prepare(matrix) for name, matrix in self._relations(train).items()}
        return {"interactions": user_item_graph(train)} | relations | item_features(train)

    def _relations(self, train: Interactions) -> dict[str, scipy.sparse.csr_array]:
        names = USER_RELATIONS * self.user_graph + ITEM_RELATIONS * self.item_graph
        matrices = {name: relation_matrix(train, name) for name in names}
        found = {name: matrix for name, matrix in matrices.items() if matrix is not None}
        if not found:
            raise HgrecError(
                "HGCL needs friends, categories or related items that match the log's ids; "
                "add them with --friends, --categories or hg.with_relations, or use LightGCN"
            )
        return found

    @nn.compact
    def encode(self, graphs: Graphs) -> Sides:
        links = {"users": graphs["interactions"], "items": graphs["interactions"].T}
        relations = {
            "users": {name: graphs[name] for name in USER_RELATIONS * self.user_graph if name in graphs},
            "items": {name: graphs[name] for name in ITEM_RELATIONS * self.item_graph if name in graphs},
        }
        start = nn.initializers.normal(self.start_scale)
        main = {side: self.param(side, start, (links[side].shape[0], self.dim)) for side in links}
        main["items"] = with_features(self, graphs, main["items"])
        gated = {side: self.gates[side](main[side]) for side in links if relations[side]}

        interaction, views = self._propagated(normalize(links["users"]), relations, main, gated)
        auxiliary = {}
        for side, view in views.items():
            neighbors = propagate(links[side], interaction["items" if side == "users" else "users"])
            auxiliary[side] = Auxiliary(relations[side], view, neighbors, [])
        return self._with_means(Sides(interaction, auxiliary), None)

    # Step 2: each layer propagates on each graph, and the mean of a node's two views feeds both.

    def _propagated(
        self,
        graph: Matrix,
        relations: dict[str, dict[str, Matrix]],
        main: dict[str, jax.Array],
        auxiliary: dict[str, jax.Array],
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        main_sum = dict(main)
        auxiliary_sum = dict(auxiliary)
        for _ in range(self.layers):
            main = {"users": propagate(graph, main["items"]), "items": propagate(graph.T, main["users"])}
            main_sum = {side: main_sum[side] + unit_length(main[side]) for side in main}
            for side in auxiliary:
                layer = spread(relations[side], auxiliary[side], "symmetric")
                auxiliary_sum[side] += unit_length(layer)
                main[side] = auxiliary[side] = (main[side] + layer) / 2
        count = self.layers + 1
        return (
            {side: total / count for side, total in main_sum.items()},
            {side: total / count for side, total in auxiliary_sum.items()},
        )

    # Step 3: the auxiliary view passes through the node's own matrices, which MetaNetwork below makes.

    def _with_means(self, sides: Sides, sample: int | None) -> Sides:
        """Add the mean of the meta network's outputs, over all nodes or a random `sample` of them."""
        if not self.meta_network:
            return sides
        auxiliary = {}
        for side, own in sides.auxiliary.items():
            nodes = None
            if sample is not None and sample < len(own.view):
                nodes = jax.random.randint(self.make_rng("dropout"), (sample,), 0, len(own.view))
            matrices = self.meta[side](sides.interaction[side], own, nodes)
            auxiliary[side] = own._replace(mean_matrices=[matrix.mean(axis=0) for matrix in matrices])
        return Sides(sides.interaction, auxiliary)

    def _transformed(self, sides: Sides, side: str, nodes: jax.Array | None) -> jax.Array:
        own = sides.auxiliary[side]
        view = lookup(own.view, nodes)
        if not self.meta_network:
            return view
        down, up = map(jnp.add, self.meta[side](sides.interaction[side], own, nodes), own.mean_matrices)
        if self.is_mutable_collection("intermediates"):
            down_matrix, up_matrix = (x.reshape(len(x), self.rank, -1) for x in (down, up))
            self.sow("intermediates", f"{side}_down", nn.softmax(down_matrix.mT, axis=1))
            self.sow("intermediates", f"{side}_up", nn.softmax(up_matrix, axis=1))
        between = partial(nn.gelu, approximate=False) if self.gelu else jnp.asarray
        return view + through_softmax_matrices(view, down, up, between)

    # Step 4: the final vector mixes the two views, and the score is a dot product.

    def _final(self, sides: Sides, side: str, nodes: jax.Array | None) -> jax.Array:
        def mixed(rows: jax.Array | None) -> jax.Array:
            interaction = lookup(sides.interaction[side], rows)
            if side not in sides.auxiliary:
                return interaction
            share = self.auxiliary_share
            return (1 - share) * interaction + share * self._transformed(sides, side, rows)

        return on_flat_nodes(mixed, nodes, len(sides.interaction[side]))

    def query_vectors(self, encoded: Sides, queries: Queries) -> jax.Array:
        users, items = (partial(self._final, encoded, side) for side in ("users", "items"))
        return user_or_history(self, queries, users, items)

    def item_vectors(self, encoded: Sides, items: jax.Array | None = None) -> jax.Array:
        return self._final(encoded, "items", items)

    # Step 5: ranking, an L2 on the batch's final vectors, and InfoNCE between each side's two views.

    def examples(self, train: Interactions) -> Sampler:
        return Pairs(train)

    def terms(self, encoded: Sides, batch: Batch) -> dict[str, Term]:
        sides = self._with_means(encoded, self.nodes_a_step) if self.is_training else encoded
        users = self._final(sides, "users", batch.owners)
        terms = {
            "rank": self.rank_term(sides, batch, self.sharpness * users),
            "l2": batch_vectors_term(batch, users, partial(self.item_vectors, sides)),
        }
        summaries = []
        contrasts = ("users", "user_contrast", batch.owners), ("items", "item_contrast", batch.targets)
        for side, name, listed in contrasts:
            if side in sides.auxiliary:
                interaction = sides.interaction[side]
                nodes, real = first_distinct(listed, batch.valid, len(interaction), self.nodes_a_step)
                terms[name] = Term(interaction[nodes], self._transformed(sides, side, nodes), where=real)
                summaries.append(self._against_summary(interaction, sides.auxiliary[side], nodes, real))
        if summaries:
            scores, where = (jnp.concatenate(parts) for parts in zip(*summaries, strict=True))
            terms["summary"] = first_is_positive(scores, where=where)
        return terms

    # Step 6, from the authors' code: an interaction view is closer to the nodes' summary than a shuffled one.

    def _against_summary(
        self, interaction: jax.Array, own: Auxiliary, nodes: jax.Array, real: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        # The sum of the nodes' neighbourhood means, as one weight for each neighbour.
        chosen = jnp.zeros((len(interaction), 1)).at[nodes, 0].add(1.0 * real)
        summary = unit_length(spread(own.relations, chosen, "column")[:, 0] @ own.view)
        views = unit_length(interaction[nodes])
        others, other_real = shuffled(self, views, real)
        return jnp.stack([views @ summary, others @ summary], axis=1), jnp.stack([real, other_real], axis=1)


class MetaNetwork(nn.Module):
    """Step 3: from a node's meta knowledge to its own two matrices, each `[..., d · r]`."""

    rank: int

    @nn.compact
    def __call__(self, interaction: jax.Array, own: Auxiliary, nodes: jax.Array | None) -> list[jax.Array]:
        parts = [lookup(view, nodes) for view in (own.view, interaction, own.neighbors)]
        dim = parts[0].shape[-1]
        knowledge = Linear(dim, name="knowledge")(jax.lax.stop_gradient(jnp.concatenate(parts, axis=-1)))
        matrices = []
        for name in ("down", "up"):
            hidden = nn.leaky_relu(Linear(dim * self.rank, name=f"{name}_hidden")(knowledge), 0.25)
            matrices.append(unit_length(Linear(dim * self.rank, name=f"{name}_output")(hidden)))
        return matrices

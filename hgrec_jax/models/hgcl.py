"""HGCL (Chen et al., WSDM 2023): interaction, social and item views, joined by personal transforms.

The step numbers are those of docs/hgcl.md.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Pairs, Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.relations import relation_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Positive, Rate, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.product import prepare, propagate
from hgrec_jax.graphs.relations import ITEM_RELATIONS, USER_RELATIONS, spread
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.arrays import lookup, unit_length
from hgrec_jax.layers.fast_forms import first_distinct, on_flat_nodes, through_softmax_matrices
from hgrec_jax.layers.item_encoder import with_features, without_new_items
from hgrec_jax.layers.modules import Gate, Linear, shuffled
from hgrec_jax.models.contract import Graphs, Model, user_or_history
from hgrec_jax.models.hidden_targets import can_be_hidden, graphs_without_targets
from hgrec_jax.models.recipes import LARGE_CATALOGUE, softmax_recipe
from hgrec_jax.models.terms import Term, batch_vectors_term


class Side(NamedTuple):
    """The users or the items, each array `[nodes, d]`. A side with no relation has only `interaction`."""

    interaction: jax.Array
    auxiliary: Any = None
    neighbors: Any = None  # the sum of its neighbours' interaction views
    relations: Graphs = {}
    mean_matrices: Any = None  # two of [d · r]


Sides = dict[str, Side]  # "users" and "items"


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
    reads_features: ClassVar = True
    repeated: ClassVar = ("layers", "rank")
    tuned_fields: ClassVar = {
        "sample": 512,
        "start_scale": 0.1,
        "score_scale": 10.0,
        "auxiliary_share": 0.45,
        "hide_targets": True,
    }
    ablations: ClassVar = {
        "no contrastive loss": {"loss_weights.user_contrast": 0, "loss_weights.item_contrast": 0},
        "no meta network": {"model.meta_network": False},
        "no user graph": {"model.user_graph": False},
        "no item graph": {"model.item_graph": False},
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
        # In a large catalogue, an item is a negative too seldom unless each group of rows draws its own.
        grouped: dict[str, Any] = {"steps": 600, "batch_scale": 15, "grouped": 128}
        return softmax_recipe(
            train,
            **(grouped if train.n_items >= LARGE_CATALOGUE else {"steps": 500}),
            graph_passes=48,
            weight_decay=0.7,
            learning_rate=0.04,
            losses=terms,
            loss_weights=weights,
        )

    def graphs(self, train: Interactions) -> Graphs:
        relations = {name: prepare(matrix) for name, matrix in self._relations(train).items()}
        return {"interactions": user_item_graph(train)} | relations | item_features(train)

    def examples(self, train: Interactions) -> Sampler:
        return Pairs(train, among=can_be_hidden(train) if self.hide_targets else None)

    def training_graphs(self, graphs: Graphs, batch: Batch) -> Graphs:
        return graphs_without_targets(graphs, batch) if self.hide_targets else graphs

    def setup(self) -> None:
        # The names are those that saved models have.
        self.gates = {"users": Gate(name="gates_0"), "items": Gate(name="gates_1")}
        self.meta = {
            "users": MetaNetwork(self.rank, name="meta_0"),
            "items": MetaNetwork(self.rank, name="meta_1"),
        }

    @nn.compact
    def encode(self, graphs: Graphs) -> Sides:
        """Steps 1 and 2."""
        interactions = without_new_items(graphs, graphs["interactions"])
        links = {"users": interactions, "items": interactions.T}
        graph, start = normalize(interactions), nn.initializers.normal(self.start_scale)
        relations = {
            "users": {name: graphs[name] for name in USER_RELATIONS * self.user_graph if name in graphs},
            "items": {name: graphs[name] for name in ITEM_RELATIONS * self.item_graph if name in graphs},
        }
        main = {side: self.param(side, start, (links[side].shape[0], self.dim)) for side in links}
        main["items"] = with_features(self, graphs, main["items"])
        auxiliary = {side: self.gates[side](main[side]) for side in links if relations[side]}
        main_sum, auxiliary_sum = dict(main), dict(auxiliary)
        for _ in range(self.layers):
            main = {"users": propagate(graph, main["items"]), "items": propagate(graph.T, main["users"])}
            main_sum = {side: main_sum[side] + unit_length(main[side]) for side in main}
            for side in auxiliary:
                layer = spread(relations[side], auxiliary[side], "symmetric")
                auxiliary_sum[side] += unit_length(layer)
                main[side] = auxiliary[side] = (main[side] + layer) / 2

        sides = {side: Side(total / (self.layers + 1)) for side, total in main_sum.items()}
        for side, total in auxiliary_sum.items():
            neighbors = propagate(links[side], sides["items" if side == "users" else "users"].interaction)
            sides[side] = Side(sides[side].interaction, total / (self.layers + 1), neighbors, relations[side])
        return self._with_means(sides, None)

    def _with_means(self, sides: Sides, sample: int | None) -> Sides:
        """Add the mean of the meta network's outputs, over all nodes or a random `sample` of them."""
        for name, side in (sides := dict(sides)).items():
            if side.relations and self.meta_network:
                nodes = None
                if sample is not None and sample < len(side.interaction):
                    nodes = jax.random.randint(self.make_rng("dropout"), (sample,), 0, len(side.interaction))
                sides[name] = side._replace(
                    mean_matrices=[x.mean(axis=0) for x in self.meta[name](side, nodes)]
                )
        return sides

    def _transformed(self, sides: Sides, name: str, nodes: jax.Array | None) -> jax.Array:
        """Step 3: the auxiliary view, plus its image under the node's own matrices."""
        auxiliary = lookup(sides[name].auxiliary, nodes)
        if not self.meta_network:
            return auxiliary
        down, up = map(jnp.add, self.meta[name](sides[name], nodes), sides[name].mean_matrices)
        if self.is_mutable_collection("intermediates"):
            down_matrix, up_matrix = (x.reshape(len(x), self.rank, -1) for x in (down, up))
            self.sow("intermediates", f"{name}_down", nn.softmax(down_matrix.mT, axis=1))
            self.sow("intermediates", f"{name}_up", nn.softmax(up_matrix, axis=1))
        between = partial(nn.gelu, approximate=False) if self.gelu else jnp.asarray
        return auxiliary + through_softmax_matrices(auxiliary, down, up, between)

    def _final(self, sides: Sides, name: str, nodes: jax.Array | None) -> jax.Array:
        """Step 4."""

        def mixed(rows: jax.Array | None) -> jax.Array:
            interaction, share = lookup(sides[name].interaction, rows), self.auxiliary_share
            if not sides[name].relations:
                return interaction
            return (1 - share) * interaction + share * self._transformed(sides, name, rows)

        return on_flat_nodes(mixed, nodes, len(sides[name].interaction))

    def query_vectors(self, encoded: Sides, queries: Queries) -> jax.Array:
        users, items = (partial(self._final, encoded, name) for name in ("users", "items"))
        return self.score_scale * user_or_history(self, queries, users, items)

    def item_vectors(self, encoded: Sides, items: jax.Array | None = None) -> jax.Array:
        return self._final(encoded, "items", items)

    def terms(self, encoded: Sides, batch: Batch) -> dict[str, Term]:
        sides = self._with_means(encoded, self.sample) if self.is_training else encoded
        users = self._final(sides, "users", batch.owners)
        terms = {
            "rank": self.rank_term(sides, batch, self.score_scale * users),
            "l2": batch_vectors_term(batch, users, partial(self.item_vectors, sides)),
        }
        summaries = []
        for name, term, listed in (
            ("users", "user_contrast", batch.owners),
            ("items", "item_contrast", batch.targets),
        ):
            if (side := sides[name]).relations:  # step 5
                nodes, real = first_distinct(listed, batch.valid, len(side.interaction), self.sample)
                terms[term] = Term(side.interaction[nodes], self._transformed(sides, name, nodes), where=real)
                summaries.append(self._against_summary(side, nodes, real))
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

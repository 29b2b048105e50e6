"""LightGCN (He et al., SIGIR 2020): matrix factorisation, smoothed over the user-item graph."""

from typing import Any, ClassVar

import jax

from hgrec_jax import losses
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Count
from hgrec_jax.graphs.product import propagate
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.item_encoder import without_new_items
from hgrec_jax.models.baselines.matrix_factorization import MatrixFactorization
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.recipes import dot_product_recipe


class LightGCN(MatrixFactorization):
    """The vectors are the mean of layers `0..layers` of propagation on the normalised graph."""

    layers: Count = 3

    repeated: ClassVar = ("layers",)
    tuned_fields: ClassVar = {}

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return dot_product_recipe(
            train, learning_rate=0.1, losses={"l2": losses.squared_norm}, loss_weights={"l2": 0.008}
        )

    def encode(self, graphs: Graphs) -> tuple[jax.Array, jax.Array]:
        graph = normalize(without_new_items(graphs, graphs["interactions"]))
        user_sum, item_sum = users, items = super().encode(graphs)
        for _ in range(self.layers):
            users, items = propagate(graph, items), propagate(graph.T, users)
            user_sum, item_sum = user_sum + users, item_sum + items
        return user_sum / (self.layers + 1), item_sum / (self.layers + 1)

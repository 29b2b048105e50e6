"""XSimGCL (Yu et al., TKDE 2023): LightGCN with noise in each layer, and a contrast between two layers."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Size, Weight
from hgrec_jax.graphs.product import propagate
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.fast_forms import first_distinct
from hgrec_jax.layers.modules import perturbed
from hgrec_jax.models.baselines.lightgcn import LightGCN
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.recipes import dot_product_recipe
from hgrec_jax.models.terms import Term


class Encoded(NamedTuple):
    users: jax.Array
    items: jax.Array
    first_users: jax.Array  # layer 1
    first_items: jax.Array


class XSimGCL(LightGCN):
    """LightGCN without layer 0, trained with noise and a contrast (Yu et al., TKDE 2023).

    In training, each layer gains `noise · sign(e) ⊙ unit(U(0, 1)^d)`. "user_contrast" and "item_contrast" are
    InfoNCE between the output and layer 1, over up to `sample` of the batch's users and items. The ranking
    loss is the softmax, in place of the paper's BPR.
    """

    layers: Size = 3
    own_embedding: bool = False
    # Training only.
    noise: Weight = 0.2
    sample: Size = 2048

    tuned_fields: ClassVar = {"sample": 1024}
    ablations: ClassVar = {
        "no contrastive loss": {"loss_weights.user_contrast": 0, "loss_weights.item_contrast": 0},
        "no noise": {"model.noise": 0},
    }

    def recipe(self, train: Interactions) -> dict[str, Any]:
        contrast = partial(losses.info_nce, temperature=0.15)
        return dot_product_recipe(
            train,
            learning_rate=0.1,
            losses={"user_contrast": contrast, "item_contrast": contrast, "l2": losses.squared_norm},
            loss_weights={"user_contrast": 0.2, "item_contrast": 0.2, "l2": 0.008},
            hide_targets=self.preset == "tuned",
        )

    def encode(self, graphs: Graphs) -> Any:
        graph = normalize(graphs["interactions"])
        layers = [self.embeddings(graphs)]
        for _ in range(self.layers):
            users, items = layers[-1]
            users, items = propagate(graph, items), propagate(graph.T, users)
            layers.append((perturbed(self, users, self.noise), perturbed(self, items, self.noise)))
        return Encoded(*self.layer_means(graphs, layers), *layers[1])

    def terms(self, encoded: Any, batch: Batch) -> dict[str, Term]:
        terms = super().terms(encoded, batch)
        for name, listed, output, first in (
            ("user_contrast", batch.owners, encoded.users, encoded.first_users),
            ("item_contrast", batch.targets, encoded.items, encoded.first_items),
        ):
            nodes, real = first_distinct(listed, batch.valid, len(output), self.sample)
            terms[name] = Term(output[nodes], first[nodes], where=real)
        return terms

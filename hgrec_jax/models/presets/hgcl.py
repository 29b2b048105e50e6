"""How HGCL is trained, by its paper and by us."""

from functools import partial
from typing import ClassVar

import optax

from hgrec_jax import losses
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.graphs.relations import ITEM_RELATIONS, USER_RELATIONS
from hgrec_jax.models.contract import Config
from hgrec_jax.models.presets.paper import VISITOR_HISTORY, Paper
from hgrec_jax.models.recipes import LARGE_CATALOGUE, softmax_recipe
from hgrec_jax.optimizers import adam_step_decay

_SELF_SUPERVISION = {"user_contrast": 0.012, "item_contrast": 0.015, "summary": 0.15}


def clipped_adam(learning_rate: float, steps_per_epoch: int, epochs: int) -> optax.GradientTransformation:
    adam = adam_step_decay(learning_rate, steps_per_epoch, epochs, factor=0.97)
    return optax.chain(optax.clip_by_global_norm(20), adam)


class HGCLPresets(Paper):
    requires: ClassVar = frozenset({"users"})
    repeated: ClassVar = ("layers", "rank")
    tuned_fields: ClassVar = {"start_scale": 0.1, "auxiliary_share": 0.45}
    ablations: ClassVar = {
        "no contrastive loss": {"loss_weights.user_contrast": 0, "loss_weights.item_contrast": 0},
        "no meta network": {"model.meta_network": False},
        "no user graph": {"model.user_graph": False},
        "no item graph": {"model.item_graph": False},
    }

    def history_length(self) -> int:
        return VISITOR_HISTORY

    @property
    def nodes_a_step(self) -> int | None:
        """From how many nodes a training step estimates its means and contrasts. The paper takes all."""
        return 512 if self.preset == "tuned" else None

    @property
    def sharpness(self) -> float:
        """A factor on the scores in the ranking loss. A softmax needs one, since the layers are short."""
        return 10.0 if self.preset == "tuned" else 1.0

    def paper_recipe(self, train: Interactions) -> Config:
        """That for Ciao."""
        return {
            "losses": {"rank": losses.bpr} | self._other_losses(train),
            "loss_weights": _SELF_SUPERVISION | {"l2": 0.065},
            "negatives": 1,
            "optimizer": clipped_adam,
            "learning_rate": 0.055,
            "batch_size": 8192,
            "epochs": 100,
            "patience": 5,
        }

    def our_recipe(self, train: Interactions) -> Config:
        sizes: Config = {"steps": 500}
        if train.n_items >= LARGE_CATALOGUE:
            # An item would be a negative too seldom, unless each group of rows draws its own.
            sizes = {"steps": 600, "batch_scale": 15, "grouped": 128}
        return softmax_recipe(
            train,
            **sizes,
            graph_passes=48,
            weight_decay=0.7,
            learning_rate=0.04,
            losses=self._other_losses(train),
            loss_weights=_SELF_SUPERVISION | {"l2": 0.0},
            hide_targets=self.preset == "tuned",
        )

    def _other_losses(self, train: Interactions) -> Config:
        contrast = partial(losses.info_nce, temperature=0.6)
        names = self._relations(train).keys()
        return {
            "user_contrast": contrast if names & set(USER_RELATIONS) else None,
            "item_contrast": contrast if names & set(ITEM_RELATIONS) else None,
            "summary": losses.bpr,
            "l2": losses.squared_norm,
        }

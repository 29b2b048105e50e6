"""How HyperRec is trained, by its paper and by us."""

from typing import ClassVar

import optax

from hgrec_jax import losses
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.models.baselines.matrix_factorization import MatrixFactorization
from hgrec_jax.models.contract import Config
from hgrec_jax.models.presets.paper import Paper
from hgrec_jax.models.recipes import softmax_recipe

_PAPER_BATCH = 5120
_WARM_BATCH = 512


class HyperRecPresets(Paper):
    requires: ClassVar = frozenset({"time"})
    repeated: ClassVar = ("layers", "periods", "blocks")
    tuned_fields: ClassVar = {
        "dim": 64,
        "layers": 1,
        "periods": 4,
        "history": 10,
        "blocks": 1,
        "dropout": 0.4,
    }
    ablations: ClassVar = {
        "static embeddings only": {"model.dynamic": "off"},
        "free embeddings for each period": {"model.dynamic": "free"},
        "no residual gate": {"model.residual_gate": False},
        "no dynamic item in the fusion": {"model.fuse_dynamic": False},
        "no intent in the fusion": {"model.fuse_intent": False},
        "no dynamic item in the score": {"model.score_dynamic": False},
    }

    def paper_recipe(self, train: Interactions) -> Config:
        return {
            "losses": {"rank": losses.bpr, "l2": losses.squared_norm},
            # The middle of the paper's range, which is on a batch's sum.
            "loss_weights": {"l2": 1e-3 / _PAPER_BATCH},
            "negatives": 1,
            "optimizer": optax.adam,
            "learning_rate": 1e-3,
            "batch_size": _PAPER_BATCH,
            "epochs": 200,
        }

    def our_recipe(self, train: Interactions, steps: int = 600) -> Config:
        return softmax_recipe(
            train, steps=steps, graph_passes=96, losses={"l2": losses.squared_norm}, loss_weights={"l2": 0.0}
        )

    def warm_start(self) -> Config | None:
        """The matrix factorisation whose item vectors the authors' code starts from."""
        if not self.warm_epochs:
            return None
        return {
            "model": MatrixFactorization(dim=self.dim, parent=None),
            "losses": {"rank": losses.bpr},
            "loss_weights": {"l2": 0.0},
            "negatives": 1,
            # Their loss is a sum over the batch.
            "optimizer": optax.chain(optax.scale(_WARM_BATCH), optax.adagrad(0.05)),
            "batch_size": _WARM_BATCH,
            "epochs": self.warm_epochs,
        }

"""The tuned recipe that the models start from."""

from typing import Any

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.losses import softmax
from hgrec_jax.optimizers import adam_cosine


def softmax_recipe(
    train: Interactions, *, losses: dict[str, Any] | None = None, **settings: Any
) -> dict[str, Any]:
    """Softmax against shared negatives, with a cosine schedule.

    A step pays for the whole graph whatever its batch, so the batch grows with the log.
    """
    return {
        "losses": {"rank": softmax} | (losses or {}),
        "negatives": {"shared": 2048},
        "batch_size": int(np.clip(2 ** round(np.log2(len(train) / 48)), 256, 4096)),
        "optimizer": adam_cosine,
        "learning_rate": 5e-3,
        "epochs": 10,
    } | settings

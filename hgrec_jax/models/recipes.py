"""The tuned recipe that the models start from."""

from functools import partial
from typing import Any

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.losses import softmax
from hgrec_jax.optimizers import adam_cosine

_LARGE_LOG = 900_000  # examples
_LARGEST_BATCH = 2**20  # its scores and their gradients take about 3 GB
LARGE_CATALOGUE = 20_000  # items


def softmax_recipe(
    train: Interactions,
    *,
    steps: int,
    by_user: bool = False,
    batch_scale: float = 5.0,
    graph_passes: int = 128,
    grouped: int | None = None,
    weight_decay: float = 0.1,
    losses: dict[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Softmax against shared negatives, with a cosine schedule over about `steps` steps.

    A step pays for the whole graph whatever its batch, so the batch grows with the log.

    Args:
        by_user: an example is a user and not an event.
        batch_scale: the batch is about this many times the square root of the number of examples.
        graph_passes: the most steps in an epoch of a large log, whose time then grows only as the graph
            does. Choose it so that a step's batch costs about as much as its graph.
        grouped: draw this many negatives for every 256 rows. A large log does so anyway, with 256.
    """
    examples = train.n_users if by_user else len(train)
    batch_size = int(np.clip(2 ** round(np.log2(batch_scale * examples**0.5)), 64, 32768))
    if examples > _LARGE_LOG:
        batch_size = int(np.clip(-(-examples // graph_passes), batch_size, _LARGEST_BATCH))
    recipe: dict[str, Any] = {
        "losses": {"rank": softmax} | (losses or {}),
        "negatives": {"shared": 1024 if train.n_items < LARGE_CATALOGUE else 2048},
        "batch_size": batch_size,
        "optimizer": partial(adam_cosine, weight_decay=weight_decay),
        "learning_rate": 5e-3,
        "epochs": int(np.clip(round(steps * batch_size / examples), 3, steps // 20)),
    } | settings
    if grouped or examples > _LARGE_LOG:
        recipe["negatives"] = recipe["negatives"] | {
            "shared": grouped or 256,
            "groups": -(-batch_size // 256),
        }
    return recipe


def dot_product_recipe(train: Interactions, **settings: Any) -> dict[str, Any]:
    """For top-N models whose only regulariser is an L2 on the batch's embeddings.

    They need many passes, and each item must be a negative often, or its vector stays noisy.
    """
    return softmax_recipe(
        train, steps=1000, batch_scale=30, graph_passes=32, grouped=128, weight_decay=0.0, **settings
    )

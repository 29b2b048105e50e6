"""The tuned recipe that the models start from."""

from functools import partial
from typing import Any

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.losses import softmax
from hgrec_jax.optimizers import adam_cosine

# With a fixed number of whole-graph passes, an epoch's time grows only as the graph does.
_MOST_STEPS_AN_EPOCH = 128


def softmax_recipe(
    train: Interactions,
    *,
    steps: int,
    by_user: bool = False,
    weight_decay: float = 0.1,
    losses: dict[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Softmax against shared negatives, with a cosine schedule over about `steps` steps.

    A step pays for the whole graph whatever its batch, so the batch grows with the log.
    With `by_user`, an example is a user and not an event.
    """
    examples = train.n_users if by_user else len(train)
    batch_size = int(np.clip(2 ** round(np.log2(5 * examples**0.5)), 64, 8192))
    if examples > 8192 * _MOST_STEPS_AN_EPOCH:
        batch_size = -(-examples // _MOST_STEPS_AN_EPOCH)
    recipe: dict[str, Any] = {
        "losses": {"rank": softmax} | (losses or {}),
        "negatives": {"shared": 1024 if train.n_items < 20_000 else 2048},
        "batch_size": batch_size,
        "optimizer": partial(adam_cosine, weight_decay=weight_decay),
        "learning_rate": 5e-3,
        "epochs": int(np.clip(round(steps * batch_size / examples), 3, steps // 20)),
    } | settings
    if batch_size > 8192:
        recipe["negatives"] = recipe["negatives"] | {"shared": 256, "groups": batch_size // 256}
    return recipe

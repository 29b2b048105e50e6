"""A trained model's parameters in a larger catalogue."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.data.ids import find_ids
from hgrec_jax.ranking.scorers import ModelScorer


def widening(scorer: ModelScorer, ids: np.ndarray, trained_ids: np.ndarray) -> Callable[[Any], ModelScorer]:
    """From parameters for the items `trained_ids` to `scorer` with them. Its other `ids` get zeros."""
    if len(ids) == len(trained_ids):
        return lambda params: replace(scorer, params=params)
    shapes = jax.eval_shape(scorer.model.init, jax.random.key(0), scorer.graphs, placeholder_batch().queries)
    rows = find_ids(ids, trained_ids)

    def widened(leaf: Any, wanted: jax.ShapeDtypeStruct) -> Any:
        if leaf.shape == wanted.shape:
            return leaf
        table = np.zeros(wanted.shape, wanted.dtype)
        table[rows] = leaf
        with scorer.devices.on_host():
            return jax.device_put(table)

    return lambda params: replace(scorer, params=jax.tree.map(widened, params, shapes))

"""The line graph of a batch's sessions, in which two are linked by the items that they share."""

import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.layers.fast_forms import jaccard


def line_graph(batch: Batch, block: int) -> jax.Array:
    """`D̂⁻¹ Â` for each block of about `block` rows, where `Â` is the Jaccard overlap plus `I`.

    A session with several prefixes in a block sends nothing. A longer one holds a shorter one's answer,
    which could reach it directly or by way of a third session.
    """

    def links(history: jax.Array, owners: jax.Array) -> jax.Array:
        is_alone = (owners[:, None] == owners).sum(axis=0) == 1
        adjacency = jnp.where(jnp.eye(len(history), dtype=bool), 1, jaccard(history) * is_alone)
        return adjacency / adjacency.sum(axis=1, keepdims=True)

    count = max(1, round(len(batch.owners) / block))
    owners = jnp.where(batch.valid, batch.owners, -1)
    return jax.vmap(links)(_in_blocks(batch.queries.history, count, -1), _in_blocks(owners, count, -1))


def over_line_graph(links: jax.Array, sessions: jax.Array) -> jax.Array:
    """`D̂⁻¹ Â S`, for the blocks of `line_graph` and a vector for each row."""
    blocks = links @ _in_blocks(sessions, len(links), 0)
    return blocks.swapaxes(0, 1).reshape(-1, blocks.shape[-1])[: len(sessions)]


def _in_blocks(rows: jax.Array, count: int, padding: int) -> jax.Array:
    """Row `r` goes to block `r % count`, because neighbouring rows have histories of like length."""
    widths = [(0, -len(rows) % count)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, widths, constant_values=padding).reshape(-1, count, *rows.shape[1:]).swapaxes(0, 1)

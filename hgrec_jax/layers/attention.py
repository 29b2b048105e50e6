"""Attention: over a sequence, over a few vectors, and between nodes and hyperedges."""

from collections.abc import Callable, Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.layers.arrays import latest, lookup, masked_softmax, so_far
from hgrec_jax.layers.modules import Linear, dropout, expose


def linear_attention(queries: jax.Array, keys: jax.Array, values: jax.Array, heads: int = 1) -> jax.Array:
    """Attention with no softmax: for each head, `out_k = (Σ_i v_i k_iᵀ) q_k`.

    `queries` is `[m, d]`, and `keys` and `values` are `[n, d]`. No `m × n` matrix is formed.

    >>> nodes, hyperedges = jnp.array([[1.0, 0.0], [1.0, 2.0]]), jnp.array([[1.0, 1.0]])
    >>> print(hg.layers.linear_attention(hyperedges, keys=nodes, values=nodes))
    [[4. 6.]]
    """
    width = queries.shape[-1] // heads
    same_head = jnp.kron(jnp.eye(heads), jnp.ones((width, width)))
    return queries @ (same_head * (keys.T @ values))


class SoftAttention(nn.Module):
    """A session's readout: `Σ α_t v_t`, with `α_t = fᵀ σ(W1 anchor + W2 k_t + c)`.

    `anchor` is `[rows, d]`, `keys` and `values` are `[rows, length, d]`, and `real` flags the positions.

    >>> x, real = jnp.ones((2, 5, 8)), jnp.ones((2, 5), bool)
    >>> hg.layers.SoftAttention().init_with_output(jax.random.key(0), x[:, -1], x, x, real)[0].shape
    (2, 8)
    """

    use_bias: bool = True

    @nn.compact
    def __call__(self, anchor: jax.Array, keys: jax.Array, values: jax.Array, real: jax.Array) -> jax.Array:
        dim = keys.shape[-1]
        from_anchor = Linear(dim, use_bias=False, name="from_anchor")(anchor)
        from_keys = Linear(dim, use_bias=self.use_bias, name="from_item")(keys)
        hidden = nn.sigmoid(from_anchor[:, None] + from_keys)
        weights = Linear(1, use_bias=False, name="attention_vector")(hidden)
        return jnp.einsum("rk,rkd->rd", expose(self, "attention", weights[..., 0] * real), values)


class SelfAttention(nn.Module):
    """For each head, `softmax(X Q (X K)ᵀ / √width) X V` over `[rows, length, d]`. The heads are concatenated.

    >>> x, causal = jnp.ones((2, 5, 8)), jnp.tri(5, dtype=bool)[None]
    >>> hg.layers.SelfAttention(heads=2).init_with_output(jax.random.key(0), x, causal)[0].shape
    (2, 5, 8)
    """

    heads: int
    layer_norm: bool = False
    start: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: jax.Array, allowed: jax.Array) -> jax.Array:
        """`allowed[row, query, key]` says which positions may attend to which.

        With `allowed[row, key]`, only the last allowed position asks, and the result is `[rows, d]`.
        """
        if self.layer_norm:
            x = nn.LayerNorm(name="norm")(x)
        dim = x.shape[-1]

        def project(name: str, vectors: jax.Array) -> jax.Array:
            linear = Linear(dim, use_bias=False, kernel_init=self.start, name=name)
            return linear(vectors).reshape(*vectors.shape[:-1], self.heads, dim // self.heads)

        queries = project("query", latest(x, allowed) if allowed.ndim == 2 else x) / (dim / self.heads) ** 0.5
        if allowed.ndim == 2:
            # The key and value matrices meet one vector a row, and not one for each position.
            key, value = project("key", jnp.eye(dim)), project("value", jnp.eye(dim))
            logits = jnp.einsum("rhd,rkd->rhk", jnp.einsum("rhc,dhc->rhd", queries, key), x)
            weights = expose(self, "attention", masked_softmax(logits, allowed[:, None]))
            pooled = jnp.einsum("rhk,rkd->rhd", weights, x)
            return jnp.einsum("rhd,dhc->rhc", pooled, value).reshape(len(x), dim)
        queries, keys, values = (
            part.swapaxes(1, 2) for part in (queries, project("key", x), project("value", x))
        )
        if self.heads == 1:  # twice as fast without an axis of size 1
            weights = masked_softmax(queries[:, 0] @ keys[:, 0].mT, allowed)
            expose(self, "attention", weights[:, None])
            return weights @ values[:, 0]
        weights = expose(self, "attention", masked_softmax(queries @ keys.mT, allowed[:, None]))
        return (weights @ values).swapaxes(1, 2).reshape(x.shape)


class TransformerBlock(nn.Module):
    """`X += SelfAttention(norm(X))`, then `X += activation(norm(X) W1 + b1) W2 + b2`.

    `allowed` is that of `SelfAttention`. The hidden layer is `widening` times as wide as `X`.

    >>> x, real = jnp.ones((2, 5, 8)), jnp.ones((2, 5), bool)
    >>> hg.layers.TransformerBlock(heads=2).init_with_output(jax.random.key(0), x, real)[0].shape
    (2, 8)
    """

    heads: int
    dropout: float = 0.0
    widening: int = 1
    activation: Callable[[jax.Array], jax.Array] = nn.relu

    @nn.compact
    def __call__(self, x: jax.Array, allowed: jax.Array) -> jax.Array:
        # Small weights make the block start near the identity.
        start = nn.initializers.normal(0.02)
        linear = partial(Linear, kernel_init=start)
        dim = x.shape[-1]
        attended = SelfAttention(self.heads, layer_norm=True, start=start, name="attention")(x, allowed)
        x = (latest(x, allowed) if allowed.ndim == 2 else x) + dropout(self, attended, self.dropout)
        hidden = self.activation(linear(self.widening * dim, name="hidden")(nn.LayerNorm(name="norm")(x)))
        return x + dropout(self, linear(dim, name="output")(hidden), self.dropout)


class GatedBlock(nn.Module):
    """HSTU's block (Zhai et al., 2024): `X += (norm(A V) ⊙ U) W2`, with no softmax and no hidden layer.

    `U, V, Q, K = SiLU(norm(X) W1)`, and `A_ij = SiLU(q_i · k_j + b_(i - j)) / reach` where it is `allowed`.
    """

    reach: int
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, allowed: jax.Array) -> jax.Array:
        start, (length, dim) = nn.initializers.normal(0.02), x.shape[-2:]
        projected = Linear(4 * dim, use_bias=False, kernel_init=start, name="input")(
            nn.LayerNorm(name="norm")(x)
        )
        gates, values, queries, keys = jnp.split(nn.silu(projected), 4, axis=-1)
        distances = (jnp.arange(length)[:, None] - jnp.arange(length)).clip(0, self.reach - 1)
        biases = self.param("distances", start, (self.reach,))[distances]
        weights = nn.silu(queries @ keys.mT + biases) * allowed / self.reach
        expose(self, "attention", weights[:, None])
        attended = nn.LayerNorm(name="attended_norm")(weights @ values)
        return x + Linear(dim, name="output")(dropout(self, gates * attended, self.dropout))


def with_positions(positions: jax.Array, x: jax.Array, segments: jax.Array) -> jax.Array:
    """`[lines, length, d]` plus each event's position, counted from the start of its sequence."""
    return x + lookup(positions, so_far(segments).sum(axis=-1) - 1)


def causal_states(blocks: Sequence[nn.Module], x: jax.Array, segments: jax.Array) -> jax.Array:
    allowed = so_far(segments)
    for block in blocks:
        x = block(x, allowed)
    return x


class Mixture(nn.Module):
    """`Σ w_j x_j` over the present vectors, `w = softmax(zᵀ tanh(W x))`.

    >>> static, dynamic, has_dynamic = jnp.ones((2, 3)), jnp.zeros((2, 3)), jnp.array([True, False])
    >>> mixed, _ = hg.layers.Mixture().init_with_output(jax.random.key(0), static, (dynamic, has_dynamic))
    >>> print(mixed[1])
    [1. 1. 1.]
    """

    dropout: float = 0.0  # on the weights

    @nn.compact
    def __call__(self, always: jax.Array, *optional: tuple[jax.Array, jax.Array]) -> jax.Array:
        """Each of `optional` has vectors like `always`, and flags for those that are present."""
        hidden = Linear(always.shape[-1], use_bias=False, name="hidden")
        output = Linear(1, use_bias=False, name="output")
        parts = [(always, jnp.ones(always.shape[:-1], bool)), *optional]
        logits = jnp.stack([output(jnp.tanh(hidden(vectors)))[..., 0] for vectors, _ in parts])
        weights = masked_softmax(logits, jnp.stack([present for _, present in parts]), axis=0)
        expose(self, "attention", jnp.moveaxis(weights, 0, -1))
        weights = dropout(self, weights, self.dropout)
        return jnp.asarray(sum(weights[n, ..., None] * vectors for n, (vectors, _) in enumerate(parts)))

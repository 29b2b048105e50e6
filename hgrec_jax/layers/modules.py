"""Small Flax modules that models share, and the functions that need a module's random key."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax import noise
from hgrec_jax.layers.arrays import latest, lookup, masked_softmax, so_far, unit_length


def expose(module: nn.Module, name: str, value: jax.Array) -> jax.Array:
    """`value`, which `apply(..., mutable="intermediates")` also hands to its caller."""
    module.sow("intermediates", name, value)
    return value


def dropout(module: nn.Module, x: jax.Array, rate: float) -> jax.Array:
    """Dropout when `module` is applied with a "dropout" key, which only training passes."""
    if rate == 0 or not module.has_rng("dropout"):
        return x
    return noise.drop(module.make_rng("dropout"), rate, x, jnp.arange(x.size).reshape(x.shape))


def perturbed(module: nn.Module, x: jax.Array, length: float) -> jax.Array:
    """In training, `x + length · sign(x) ⊙ unit(U(0, 1)^d)`: noise that keeps each row in its orthant."""
    if length == 0 or not module.has_rng("dropout"):
        return x
    draws = noise.uniform(module.make_rng("dropout"), x.shape)
    return x + length * jnp.sign(x) * unit_length(draws)


def shuffled(module: nn.Module, x: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`x` with its rows and columns shuffled (reversed, without a key), and which rows are then real."""
    rows, columns = (jnp.arange(size)[::-1] for size in x.shape)
    if module.has_rng("dropout"):
        rows, columns = (jax.random.permutation(module.make_rng("dropout"), n) for n in x.shape)
    return x[rows][:, columns], real[rows]


def passing_on(key: jax.Array, shape: Sequence[int], dtype: Any = jnp.float32) -> jax.Array:
    """A kernel that passes vectors on, and adds up a concatenation. A random start would scramble them."""
    return jnp.tile(jnp.eye(shape[1], dtype=dtype), (shape[0] // shape[1], 1))


class Linear(nn.Dense):
    """`nn.Dense` on one matrix of rows. With more axes, its gradient takes over twice as long on a CPU."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return super().__call__(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], self.features)


class SelfAttention(nn.Module):
    """Multi-head dot-product attention over `[rows, length, d]`. The heads are concatenated."""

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
    """Self-attention, then a two-layer network, each after a layer norm and with a residual."""

    heads: int
    dropout: float

    @nn.compact
    def __call__(self, x: jax.Array, allowed: jax.Array) -> jax.Array:
        # Small weights make the block start near the identity.
        start = nn.initializers.normal(0.02)
        linear = partial(Linear, x.shape[-1], kernel_init=start)
        attended = SelfAttention(self.heads, layer_norm=True, start=start, name="attention")(x, allowed)
        x = (latest(x, allowed) if allowed.ndim == 2 else x) + dropout(self, attended, self.dropout)
        hidden = nn.relu(linear(name="hidden")(nn.LayerNorm(name="norm")(x)))
        return x + dropout(self, linear(name="output")(hidden), self.dropout)


def with_positions(positions: jax.Array, x: jax.Array, segments: jax.Array) -> jax.Array:
    """`[lines, length, d]` plus each event's position, counted from the start of its sequence."""
    return x + lookup(positions, so_far(segments).sum(axis=-1) - 1)


def causal_states(blocks: Sequence[TransformerBlock], x: jax.Array, segments: jax.Array) -> jax.Array:
    allowed = so_far(segments)
    for block in blocks:
        x = block(x, allowed)
    return x


class Mixture(nn.Module):
    """A sum of the vectors that are present, with the softmax of `zᵀ tanh(W ·)` as weights."""

    @nn.compact
    def __call__(self, always: jax.Array, *optional: tuple[jax.Array, jax.Array]) -> jax.Array:
        """Each of `optional` has vectors like `always`, and flags for those that are present."""
        hidden = Linear(always.shape[-1], use_bias=False, name="hidden")
        output = Linear(1, use_bias=False, name="output")
        parts = [(always, jnp.ones(always.shape[:-1], bool)), *optional]
        logits = jnp.stack([output(jnp.tanh(hidden(vectors)))[..., 0] for vectors, _ in parts])
        weights = masked_softmax(logits, jnp.stack([present for _, present in parts]), axis=0)
        expose(self, "attention", jnp.moveaxis(weights, 0, -1))
        return jnp.asarray(sum(weights[n, ..., None] * vectors for n, (vectors, _) in enumerate(parts)))


class Gate(nn.Module):
    """`X ⊙ σ(XW + b)`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x * expose(self, "gate", nn.sigmoid(Linear(x.shape[-1], name="linear")(x)))

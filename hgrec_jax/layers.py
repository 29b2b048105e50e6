"""Array functions and small Flax modules that models share."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax import noise


def unit_length(x: jax.Array) -> jax.Array:
    # Clamp the square: a norm's gradient at zero is NaN even when the norm is clamped.
    scale = jax.lax.rsqrt(jnp.maximum(jnp.einsum("...d,...d->...", x, x), 1e-12))
    return jnp.einsum("...d,...->...d", x, scale)


def lookup(table: jax.Array, numbers: jax.Array | None) -> jax.Array:
    """Rows of a table, all of them for None. A number outside it, such as the padding -1, gives zeros."""
    if numbers is None:
        return table
    return jnp.asarray(table).at[numbers].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def dot_scores(queries: jax.Array, items: jax.Array) -> jax.Array:
    """`[queries, d]` against shared items `[n, d]`, or against `[groups, n, d]` for equal runs of queries."""
    if items.ndim == 2:
        return queries @ items.T
    if len(items) == len(queries):
        return jnp.einsum("qd,qnd->qn", queries, items)
    padded = jnp.pad(queries, ((0, -len(queries) % len(items)), (0, 0)))
    scores = jnp.einsum("gqd,gnd->gqn", padded.reshape(len(items), -1, queries.shape[1]), items)
    return scores.reshape(len(padded), -1)[: len(queries)]


def for_each_row(by_group: jax.Array, rows: int) -> jax.Array:
    """From `[groups, ...]` to `[rows, ...]`, with the runs of `dot_scores`."""
    return jnp.repeat(by_group, -(-rows // len(by_group)), axis=0)[:rows]


def steps_back(real: jax.Array) -> jax.Array:
    """For each position of a history, how many real ones follow it. Padding does not move it."""
    return real.sum(axis=-1, keepdims=True) - jnp.cumsum(real, axis=-1)


def latest(x: jax.Array, real: jax.Array) -> jax.Array:
    """The last real position of `[rows, length, d]`, and zeros where there is none."""
    last = real.shape[1] - 1 - jnp.argmax(real[:, ::-1], axis=1)
    return x[jnp.arange(len(x)), last] * real.any(axis=1, keepdims=True)


def mean_over(x: jax.Array, real: jax.Array) -> jax.Array:
    """The mean of `[rows, length, d]` over the real positions, and zeros where there is none."""
    return jnp.einsum("rk,rkd->rd", real / jnp.maximum(real.sum(axis=1, keepdims=True), 1), x)


def masked_softmax(logits: jax.Array, allowed: jax.Array, axis: int = -1) -> jax.Array:
    return jax.nn.softmax(jnp.where(allowed, logits, -1e30), axis=axis)


def dropout(module: nn.Module, x: jax.Array, rate: float) -> jax.Array:
    """Dropout when `module` is applied with a "dropout" key, which only training passes."""
    if rate == 0 or not module.has_rng("dropout"):
        return x
    return noise.drop(module.make_rng("dropout"), rate, x, jnp.arange(x.size).reshape(x.shape))


def shuffled(module: nn.Module, x: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`x` with its rows and columns shuffled (reversed, without a key), and which rows are then real."""
    rows, columns = (jnp.arange(size)[::-1] for size in x.shape)
    if module.has_rng("dropout"):
        rows, columns = (jax.random.permutation(module.make_rng("dropout"), n) for n in x.shape)
    return x[rows][:, columns], real[rows]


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
            pooled = jnp.einsum("rhk,rkd->rhd", masked_softmax(logits, allowed[:, None]), x)
            return jnp.einsum("rhd,dhc->rhc", pooled, value).reshape(len(x), dim)
        keys, values = project("key", x), project("value", x)
        if self.heads == 1:  # twice as fast without an axis of size 1
            return masked_softmax(queries[:, :, 0] @ keys[:, :, 0].mT, allowed) @ values[:, :, 0]
        weights = masked_softmax(jnp.einsum("rqhd,rkhd->rhqk", queries, keys), allowed[:, None])
        return jnp.einsum("rhqk,rkhd->rqhd", weights, values).reshape(x.shape)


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


class Gate(nn.Module):
    """`X ⊙ σ(XW + b)`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x * nn.sigmoid(Linear(x.shape[-1], name="linear")(x))

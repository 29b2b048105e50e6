"""Random masks from a hash of each element's coordinates.

The same edge gets the same draw in a matrix and in its transpose, and on a CPU
the hash is many times cheaper than `jax.random.bernoulli`.
"""

import math

import jax
import jax.numpy as jnp

from hgrec_jax.errors import HgrecError


def hash_of(seed: jax.Array, *coordinates: jax.Array) -> jax.Array:
    """A well-mixed uint32 for each element (MurmurHash3's finaliser, once for each coordinate)."""
    mixed = seed
    for coordinate in coordinates:
        mixed = mixed + coordinate.astype(jnp.uint32) * jnp.uint32(0x9E3779B1)
        mixed = (mixed ^ (mixed >> 16)) * jnp.uint32(0x85EBCA6B)
        mixed = (mixed ^ (mixed >> 13)) * jnp.uint32(0xC2B2AE35)
        mixed = mixed ^ (mixed >> 16)
    return mixed


def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Draws from 0 to 1."""
    places = jnp.arange(math.prod(shape)).reshape(shape)
    return hash_of(jax.random.bits(key, dtype=jnp.uint32), places) * 2.0**-32


def drop(key: jax.Array, rate: float, values: jax.Array, *coordinates: jax.Array) -> jax.Array:
    """Zero a share `rate` of the values, and scale up the rest so that the expectation stays."""
    if not isinstance(rate, jax.core.Tracer) and not 0 <= rate < 1:
        raise HgrecError(f"a dropout rate must be a share from 0 to below 1, not {rate}")
    draws = hash_of(jax.random.bits(key, dtype=jnp.uint32), *coordinates)
    return jnp.where(draws >= jnp.asarray(rate * 2.0**32).astype(jnp.uint32), values / (1 - rate), 0)

"""Keeping compiled programs on disk, so that the next run starts sooner."""

import jax
import pooch
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 2**30


def keep_compiled_programs() -> None:
    """Turn on JAX's own cache, unless the user has set it up or turned it off."""
    if (
        jax.config.values["jax_enable_compilation_cache"]
        and jax.config.values["jax_compilation_cache_dir"] is None
    ):
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        compilation_cache.set_cache_dir(str(pooch.os_cache("hgrec_jax") / "compiled"))
        compilation_cache.reset_cache()  # JAX decides at its first compilation whether there is a cache

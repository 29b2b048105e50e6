"""Ways to wait less for the compiler."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import jax
import pooch
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 2**30
_MOST_PROGRAMS = 8
# With fewer numbers than this, optimising a program takes longer than a hundred runs of it could save.
_FEW_NUMBERS = 2**20
_NO_OPTIMISING: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version__.startswith("0.10."):  # an option that XLA no longer knows would be an error
    _NO_OPTIMISING["xla_cpu_use_fusion_emitters"] = False

# XLA keeps to 256 bits on any CPU. Where one has 512, sparse products take a fifth less time with them.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def keep_compiled_programs() -> None:
    """Turn on JAX's own cache, unless the user has set it up or turned it off."""
    if (
        jax.config.values["jax_enable_compilation_cache"]
        and jax.config.values["jax_compilation_cache_dir"] is None
    ):
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        compilation_cache.set_cache_dir(str(pooch.os_cache("hgrec_jax") / "compiled"))
        compilation_cache.reset_cache()  # JAX decides at its first compilation whether there is a cache


def options_for_few_runs(arrays: Any) -> dict[str, Any] | None:
    """Compiler options for a program that runs about once an epoch, and whose largest arrays are these."""
    numbers = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(arrays))
    return _NO_OPTIMISING if numbers < _FEW_NUMBERS and jax.default_backend() == "cpu" else None


def jit_for_few_runs(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with `options_for_few_runs`. It cannot be called inside another `jit`."""
    quickly, fully = (
        jax.jit(function, compiler_options=given, **options) for given in (_NO_OPTIMISING, None)
    )
    return wraps(function)(
        lambda *arguments: (quickly if options_for_few_runs(arguments) else fully)(*arguments)
    )


def lowered_once(
    function: jax.stages.Wrapped, *arguments: Any
) -> tuple[jax.stages.Wrapped, jax.stages.Lowered]:
    """The function and its program, or a recent function with the same program, which JAX has compiled.

    Programs are compared, since a user's loss or optimizer may change while its name stays.
    """
    lowered = function.lower(*arguments)
    text = lowered.as_text()
    # In these two cases the text does not hold the whole program.
    if "callback" in text or jax.config.values.get("jax_use_simplified_jaxpr_constants"):
        return function, lowered
    shelf = _shelf(hashlib.sha256(text.encode()).digest(), lowered.in_tree, lowered.out_tree)
    function = shelf.setdefault("function", function)
    return function, function.lower(*arguments)


@lru_cache(maxsize=_MOST_PROGRAMS)
def _shelf(*key: Any) -> dict[str, jax.stages.Wrapped]:
    return {}

"""Ways to wait less for the compiler."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial, wraps
from typing import Any, NamedTuple

import jax

_MOST_PROGRAMS = 8
# With fewer numbers than this, optimising a program takes longer than a hundred runs of it could save.
_FEW_NUMBERS = 2**20
_NO_OPTIMISING: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version__.startswith("0.10."):  # an option that XLA no longer knows would be an error
    _NO_OPTIMISING["xla_cpu_use_fusion_emitters"] = False

# XLA keeps to 256 bits on any CPU. Where one has 512, sparse products take a fifth less time with them.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


class Call(NamedTuple):
    """A function with its `statics` bound, and the `arrays` that it is called with."""

    name: str
    statics: tuple[Any, ...]
    function: Callable[..., Any]
    arrays: tuple[Any, ...]
    options: dict[str, Any] | None


class Programs:
    """Compiled programs that live as long as this object does, whatever becomes of JAX's own caches."""

    def __init__(self) -> None:
        self.compiled: dict[Hashable, Callable[..., Any]] = {}
        self.lock = threading.Lock()

    def compile(self, call: Call) -> Callable[..., Any]:
        return jax.jit(call.function, compiler_options=call.options).lower(*call.arrays).compile()

    def in_use(self) -> AbstractContextManager[None]:
        """In this thread, `jit` keeps its programs here."""
        return _using(self)


_IN_USE: ContextVar[Programs | None] = ContextVar("programs", default=None)


@contextmanager
def _using(programs: Programs | None) -> Iterator[None]:
    token = _IN_USE.set(programs)
    try:
        yield
    finally:
        _IN_USE.reset(token)


def jit(
    function: Callable[..., Any], n_static: int = 0, compiler_options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`jax.jit` for what makes lists, so that a server can free each model's `Programs` with it.

    Args:
        n_static: how many of the first arguments are no arrays.
    """
    jitted = jax.jit(function, static_argnums=range(n_static), compiler_options=compiler_options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if (programs := _IN_USE.get()) is None:
            return jitted(*arguments)
        statics, arrays = arguments[:n_static], arguments[n_static:]
        leaves, structure = jax.tree.flatten(arrays)
        key = call, statics, structure, *map(jax.typeof, leaves)
        if key not in programs.compiled:
            name = f"{function.__module__}.{function.__name__}"
            with programs.lock, _using(None):  # what it calls becomes a part of its own program
                if key not in programs.compiled:
                    wanted = Call(name, statics, partial(function, *statics), arrays, compiler_options)
                    programs.compiled[key] = programs.compile(wanted)
        return programs.compiled[key](*arrays)

    return call


def options_for_few_runs(arrays: Any) -> dict[str, Any] | None:
    """Compiler options for a program that runs about once an epoch, and whose largest arrays are these."""
    numbers = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(arrays))
    return _NO_OPTIMISING if numbers < _FEW_NUMBERS and jax.default_backend() == "cpu" else None


def jit_for_few_runs(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jit` with `options_for_few_runs`. It cannot be called inside another `jit`."""
    quickly, fully = (jit(function, compiler_options=given, **options) for given in (_NO_OPTIMISING, None))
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

"""Programs that a later process can run without tracing the model again.

JAX's own cache spares the compiler, but finds a program only by tracing it, which for a blend takes seconds.
"""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax.tree_util import PyTreeDef

from hgrec_jax.compile_cache import cache_folder
from hgrec_jax.compiling import Call, Programs
from hgrec_jax.errors import HgrecError
from hgrec_jax.files import replacing

_MOST_FILES = 500
_CONTAINERS = {"builtins dict": dict, "builtins list": list, "builtins tuple": tuple}


@contextmanager
def keeping_traces() -> Iterator[None]:
    """For the package's own models on one device, whose programs follow from its source and their fields."""
    folder = cache_folder()
    if folder is None:
        yield
        return
    setting = "jax_persistent_cache_min_compile_time_secs"
    earlier = jax.config.values[setting]
    jax.config.update(setting, 0)
    try:
        with _KeptTraces(folder / "traced").in_use():
            yield
    finally:
        jax.config.update(setting, earlier)


class _KeptTraces(Programs):
    """A file has a checksum, a line of JSON for the form of the result, and what `jax.export` made."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def compile(self, call: Call) -> Callable[..., Any]:
        leaves, structure = jax.tree.flatten(call.arrays)
        facts = _release(), call.name, call.statics, structure, [*map(jax.typeof, leaves)]
        file = self._folder / hashlib.sha256(repr(facts).encode()).hexdigest()
        form, _, exported = (_read(file) or self._written(file, _traced(call))).partition(b"\n")
        program = jax.export.deserialize(bytearray(exported))
        compiled = jax.jit(program.call, compiler_options=call.options).lower(*leaves).compile()
        result = _structure(json.loads(form))
        return lambda *arrays: result.unflatten(compiled(*jax.tree.leaves(arrays)))

    def _written(self, file: Path, content: bytes) -> bytes:
        with suppress(HgrecError, OSError):  # a trace that cannot be kept is only made again
            with replacing(file) as kept:
                kept.write(hashlib.sha256(content).digest() + content)
            for old in sorted(self._folder.iterdir(), key=lambda own: own.stat().st_mtime)[:-_MOST_FILES]:
                old.unlink()
        return content


def _read(file: Path) -> bytes | None:
    with suppress(OSError):
        whole = file.read_bytes()
        if hashlib.sha256(whole[32:]).digest() == whole[:32]:
            return whole[32:]
    return None


def _traced(call: Call) -> bytes:
    leaves, structure = jax.tree.flatten(call.arrays)
    results = []

    def flat(*leaves: Any) -> list[Any]:
        found, result = jax.tree.flatten(call.function(*jax.tree.unflatten(structure, leaves)))
        results.append(result)
        return found

    exported = jax.export.export(jax.jit(flat))(*leaves)
    return json.dumps(_form(results[0])).encode() + b"\n" + exported.serialize()


def _form(structure: PyTreeDef) -> Any:
    if (node := structure.node_data()) is None:
        return None
    kind, fixed = node
    return f"{kind.__module__} {kind.__name__}", fixed, [*map(_form, structure.children())]


def _structure(form: Any) -> PyTreeDef:
    if form is None:
        return jax.tree.structure(0)
    name, fixed, children = form
    if name == "builtins NoneType":
        return jax.tree.structure(None)
    module, _, own = name.partition(" ")
    kind = _CONTAINERS.get(name) or getattr(sys.modules[module], own)
    node = kind, tuple(fixed) if isinstance(fixed, list) and kind is not dict else fixed
    return PyTreeDef.from_node_data_and_children(
        jax.tree_util.default_registry, node, [*map(_structure, children)]
    )


@cache
def _release() -> str:
    source = hashlib.sha256()
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        source.update(file.read_bytes())
    versions = map(metadata.version, ("jax", "jaxlib", "flax"))
    return " ".join([source.hexdigest(), *versions, jax.default_backend()])

"""Compiled programs that are kept between runs."""

import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax
import pooch
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 2**30


def keep_compiled_programs() -> None:
    """Turn on JAX's own cache, unless the user has set it up or turned it off."""
    settings = jax.config.values
    if not settings["jax_enable_compilation_cache"]:
        return
    if settings["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        compilation_cache.set_cache_dir(str(pooch.os_cache("hgrec_jax") / "compiled"))
        compilation_cache.reset_cache()  # JAX decides at its first compilation whether there is a cache
    # An entry that cannot be read or written only costs its compiling.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")
    with suppress(OSError):
        _remove_cut_entries(Path(jax.config.values["jax_compilation_cache_dir"]))


def cache_folder() -> Path | None:
    """Where `keep_compiled_programs` has them kept, if that is on this machine."""
    settings = jax.config.values
    folder = settings["jax_compilation_cache_dir"]
    is_local = folder is not None and "://" not in folder
    return Path(folder) if settings["jax_enable_compilation_cache"] and is_local else None


@cache
def _remove_cut_entries(folder: Path) -> None:
    """A kill or a full disk can cut one, and JAX would never write it again. Each is checked once."""
    mark = folder / ".checked"
    since = mark.stat().st_mtime_ns if mark.exists() else 0
    mark.touch()
    is_bounded = jax.config.values["jax_compilation_cache_max_size"] != -1
    for entry in folder.glob("*-cache"):
        # A bounded cache takes no new entry while an old one lacks its time of use.
        used = entry.with_name(entry.name.removesuffix("-cache") + "-atime")
        if (is_bounded and not used.exists()) or (entry.stat().st_mtime_ns >= since and _is_cut(entry)):
            entry.unlink()
            used.unlink(missing_ok=True)


def _is_cut(entry: Path) -> bool:
    content = entry.read_bytes()
    try:
        return not decompress_executable(content)
    except Exception:  # each compression library has an error of its own
        return True

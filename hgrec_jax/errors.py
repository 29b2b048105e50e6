"""The errors that the library raises for what a user can fix."""

import difflib
import importlib
import re
from collections.abc import Collection, Iterable
from typing import Any

# With those that turn the direction of text round.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class HgrecError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the fix."""

    exit_code = 2


class FolderBusy(HgrecError):
    exit_code = 3


class CannotResume(HgrecError):
    exit_code = 4


class OutOfRoom(HgrecError):
    """The job does not fit: in memory, on the disk, or in 32-bit indices."""

    exit_code = 5


class GateRefused(HgrecError):
    exit_code = 6

    def __init__(self, folder: object, cause: str) -> None:
        super().__init__(
            f"the gate refused a new model for {folder}: {cause}; "
            "check the log, or run once with --no-gate if the change is meant"
        )
        self.cause = cause


def printable(text: str) -> str:
    """With control characters spelled out, since a terminal would obey them."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def is_out_of_memory(error: Exception) -> bool:
    """JAX has no class for it."""
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


def check_index_range(count: int, what: str, fix: str) -> None:
    """JAX indexes in 32 bits, and wraps round silently."""
    if count >= 2**31:
        raise OutOfRoom(f"{count:,} {what} are more than 32-bit indices reach ({2**31 - 1:,}); {fix}")


def unknown_name(kind: str, name: object, known: Iterable[str]) -> HgrecError:
    """The error for a mistyped name, with the nearest right one."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(names)}"
    return HgrecError(f"unknown {kind} {name!r}; {hint}")


def check_names(kind: str, names: Iterable[object], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown_name(kind, name, known)


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise HgrecError(
            f"{error.name} is not installed; install hgrec_jax with its [{extra}] extra"
        ) from error

"""The one error that the library raises for what a user can fix."""

import difflib
from collections.abc import Iterable


class HgrecError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the fix."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> HgrecError:
    """The error for a mistyped name, with the nearest right one."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(names)}"
    return HgrecError(f"unknown {kind} {name!r}; {hint}")

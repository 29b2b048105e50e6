"""Text that a spreadsheet would run as a formula."""

import re

FORMULA = r"\s*[=+\-@＝＋－＠]|[\t\r]"
PLAIN_NUMBER = r"[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?"
_NEEDS_A_MARK = re.compile(rf"(?!(?:{PLAIN_NUMBER})$)(?:{FORMULA}|')")


def escaped(text: str) -> str:
    """In a form that `unescaped` can always undo."""
    return f"'{text}" if _NEEDS_A_MARK.match(text) else text


def unescaped(text: str) -> str:
    return text.removeprefix("'")

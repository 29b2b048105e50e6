"""A table and its notes as text, Markdown, LaTeX or HTML. Every cell is shown as it is, never as markup."""

import re
from html import escape

from tabulate import tabulate

Rows = list[list[str]]  # the first is the header

# Tabulate escapes the rest. After a row's end, the last two would be read as its options.
_LATEX = str.maketrans({"|": r"\textbar{}", "±": r"$\pm$", "[": "{[}", "*": "{*}"})


def text(rows: Rows, notes: list[str]) -> str:
    return "\n".join([_table(rows, "plain"), *notes])


def markdown(rows: Rows, notes: list[str]) -> str:
    def plain(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", _one_line(cell))

    table = _table([list(map(plain, row)) for row in rows], "github")
    return "\n".join([table, "", *(f"- {plain(note)}" for note in notes), ""])


def latex(rows: Rows, notes: list[str]) -> str:
    table = _table(rows, "latex_booktabs").translate(_LATEX)
    return "\n".join([*(f"% {_one_line(note)}" for note in notes), table, ""])


def html(rows: Rows, notes: list[str]) -> str:
    # Notebooks look for formulas between dollar signs, except inside these classes.
    ignored = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{ignored}">{_table(rows, "html")}<p>{"<br>".join(map(escape, notes))}</p></div>'


def _table(rows: Rows, form: str) -> str:
    return tabulate([map(_one_line, row) for row in rows], "firstrow", form, disable_numparse=True)


def _one_line(cell: str) -> str:
    return " ".join(cell.splitlines())

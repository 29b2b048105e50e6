"""A table and its notes as text, Markdown, LaTeX or HTML. Every cell is shown as it is, never as markup."""

import re
from html import escape

Rows = list[list[str]]  # the first is the header

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After a row's end, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


def text(rows: Rows, notes: list[str]) -> str:
    widths = [max(len(_one_line(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(_one_line(x).ljust(width) for x, width in zip(row, widths, strict=True)) for row in rows
    ]
    return "\n".join([*map(str.rstrip, lines), *notes])


def markdown(rows: Rows, notes: list[str]) -> str:
    def plain(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", _one_line(cell))

    lines = [f"| {' | '.join(map(plain, row))} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]]
    return "\n".join([*lines, "", *(f"- {plain(note)}" for note in notes)]) + "\n"


def latex(rows: Rows, notes: list[str]) -> str:
    header, *body = (
        " & ".join(_one_line(x).translate(str.maketrans(_LATEX)) for x in row) + r" \\" for row in rows
    )
    table = [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\toprule", header, r"\midrule", *body]
    return (
        "\n".join([*(f"% {_one_line(note)}" for note in notes), *table, r"\bottomrule", r"\end{tabular}"])
        + "\n"
    )


def html(rows: Rows, notes: list[str]) -> str:
    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    table = line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:])
    # Notebooks look for formulas between dollar signs, except inside these classes.
    ignored = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{ignored}"><table>{table}</table><p>{"<br>".join(map(escape, notes))}</p></div>'


def _one_line(cell: str) -> str:
    return " ".join(cell.splitlines())

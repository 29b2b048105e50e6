"""A table and its notes as text, Markdown, LaTeX or HTML. Every cell is shown as it is, never as markup."""

import re
from html import escape
from itertools import accumulate, pairwise

from tabulate import LATEX_ESCAPE_RULES, tabulate

Rows = list[list[str]]  # the first is the header

# After a row's end, a bracket or a star would be read as its option.
_LATEX = str.maketrans(LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "±": r"$\pm$", "[": "{[}", "*": "{*}"})


def text(rows: Rows, notes: list[str]) -> str:
    return "\n".join([_table(rows, "plain"), *notes])


def markdown(rows: Rows, notes: list[str]) -> str:
    def plain(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", _one_line(cell))

    table = _table([list(map(plain, row)) for row in rows], "github")
    return "\n".join([table, "", *(f"- {plain(note)}" for note in notes), ""])


def latex(rows: Rows, notes: list[str]) -> str:
    header, *body = (list(map(latex_text, row)) for row in rows)
    return booktabs([[header], body], notes, {})


def latex_text(cell: str) -> str:
    return _one_line(cell).translate(_LATEX)


def booktabs(sections: list[Rows], notes: list[str], groups: dict[str, int]) -> str:
    """Rows of LaTeX, with a rule between sections, under headings that each span a number of columns."""
    lines = [rf"\begin{{tabular}}{{{'l' * len(sections[0][0])}}}", r"\toprule"]
    if groups:
        headings = (
            rf" & \multicolumn{{{width}}}{{c}}{{{latex_text(name)}}}" for name, width in groups.items()
        )
        spans = pairwise(accumulate(groups.values(), initial=2))
        lines += ["".join(headings) + r" \\", " ".join(rf"\cmidrule(lr){{{a}-{b - 1}}}" for a, b in spans)]
    blocks = ("\n".join(" & ".join(row) + r" \\" for row in rows) for rows in sections if rows)
    lines += ["\n\\midrule\n".join(blocks), r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join([*(f"% {_one_line(note)}" for note in notes), *lines])


def html(rows: Rows, notes: list[str]) -> str:
    # Notebooks look for formulas between dollar signs, except inside these classes.
    ignored = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{ignored}">{_table(rows, "html")}<p>{"<br>".join(map(escape, notes))}</p></div>'


def _table(rows: Rows, form: str) -> str:
    return tabulate([map(_one_line, row) for row in rows], "firstrow", form, disable_numparse=True)


def _one_line(cell: str) -> str:
    return " ".join(cell.splitlines())

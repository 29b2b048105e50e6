"""The table that a paper prints: one or more data sets, with the best marked and a row of gains."""

from typing import NamedTuple

import pandas as pd

from hgrec_jax.evaluation.metrics import LOWER_IS_BETTER
from hgrec_jax.studies import markup


class Columns(NamedTuple):
    """One data set's part. `scores` and `texts` have a row for each label and a column for each metric."""

    scores: pd.DataFrame
    texts: pd.DataFrame
    seconds: pd.Series
    reference: str
    notes: list[str]


class PaperTable:
    """Printing it gives the table, with each data set's protocol."""

    def __init__(self, parts: dict[str, Columns]) -> None:
        self._parts = parts
        self._notes = [
            f"{name}: {note}" if name else note for name, part in parts.items() for note in part.notes
        ]

    def to_frame(self) -> pd.DataFrame:
        """The mean test scores, with columns by data set and metric."""
        return pd.concat({name: part.scores for name, part in self._parts.items()}, axis=1)

    def to_markdown(self) -> str:
        return markup.markdown(self._cells(), self._notes)

    def __repr__(self) -> str:
        return markup.text(self._cells(), self._notes)

    def _repr_html_(self) -> str:
        return markup.html(self._cells(), self._notes)

    def to_latex(self, *, seconds: bool = False) -> str:
        """The best of each column is bold and the second underlined.

        The last row has the reference's gain over the best of the others.
        """
        groups = {name: _marked(part) for name, part in self._parts.items()}
        if seconds:
            for name, part in self._parts.items():
                groups[name]["seconds"] = part.seconds.map("{:.0f}".format)
        table = pd.concat(groups, axis=1).fillna("")
        rows = [[markup.latex_text(label), *cells] for label, *cells in table.itertuples()]
        gains = [
            _gain(self._parts[name], metric) if metric in self._parts[name].scores else ""
            for name, metric in table
        ]
        references = ", ".join(dict.fromkeys(part.reference for part in self._parts.values()))
        last = [list(map(markup.latex_text, [f"Gain of {references}", *gains]))] if any(gains) else []
        header = ["", *(markup.latex_text(metric) for _, metric in table)]
        widths = {name: len(group.columns) for name, group in groups.items() if name}
        return markup.booktabs([[header], rows, last], self._notes, widths)

    def _cells(self) -> markup.Rows:
        table = pd.concat({name: part.texts for name, part in self._parts.items()}, axis=1).fillna("")
        return [["", *(f"{name} {metric}" for name, metric in table)], *map(list, table.itertuples())]


def _marked(part: Columns) -> pd.DataFrame:
    """Scores that look the same get the same mark."""
    cells = part.texts.map(markup.latex_text)
    for metric, scores in part.scores.items():
        places = scores.round(4).rank(method="dense", ascending=str(metric).startswith(LOWER_IS_BETTER))
        for place, command in ((1, "textbf"), (2, "underline")):
            cells.loc[places == place, metric] = f"\\{command}{{" + cells[metric] + "}"
    return cells


def _gain(part: Columns, metric: str) -> str:
    scores = part.scores[metric] * (-1 if metric.startswith(LOWER_IS_BETTER) else 1)
    if part.reference not in scores or len(scores) < 2 or (best := scores.drop(part.reference).max()) == 0:
        return ""
    return f"{(scores[part.reference] - best) / abs(best):+z.1%}"

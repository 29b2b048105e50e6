"""The stored runs of `in_time.py`, as tables and as a plot of score against time."""

import json
from pathlib import Path

import numpy as np
from blind_cuts import LOGS
from pages import ROOT
from saved_runs import summary_file

PLOT = ROOT / "docs/in_time.png"
RULES = ("Popularity", "Best trend", "Own most-bought")
RELEASE, FIRST, ONE_MINUTE, TEN_MINUTES = (
    "7b70a9b, 10 min",
    "auto, first model",
    "auto, 1 min",
    "auto, 10 min",
)
OURS = (FIRST, ONE_MINUTE, TEN_MINUTES)
SIDES = (*RULES, "implicit", "RecTools SASRec", RELEASE, *OURS)


def file_of(log: str, date: str, side: str) -> Path:
    return summary_file(f"in_time/{log} {date} {side}")


def stored(log: str, side: str) -> dict[str, dict]:
    """By date."""
    files = {date: file_of(log, date, side) for date in LOGS[log].dates}
    return {date: json.loads(file.read_text()) for date, file in files.items() if file.exists()}


def scores() -> list[list[str]]:
    lines = [["Log", "Cut", *SIDES]]
    for name, log in LOGS.items():
        runs = [stored(name, side) for side in SIDES]
        for date in log.dates:
            lines.append(
                [log.title, date, *(f"{own[date]['ndcg']:.4f}" if date in own else "" for own in runs)]
            )
    return lines


def ratios() -> list[list[str]]:
    """Each is of the means on the dates that both sides have."""
    lines = [["Log", "Auto", "Most seconds", "÷ the best trivial rule", f"÷ {RELEASE}"]]
    for name, log in LOGS.items():
        rule = max((stored(name, side) for side in RULES), key=lambda runs: _mean(runs, "ndcg"))
        for side in OURS:
            if own := stored(name, side):
                seconds = [run["seconds"] for run in own.values()]
                cells = [_ratio(own, other) for other in (rule, stored(name, RELEASE))]
                label = side.removeprefix("auto, ")
                lines.append([log.title, label, f"{max(seconds):.0f}", *cells])
    return lines


def _mean(runs: dict[str, dict], key: str) -> float:
    return float(np.mean([run[key] for run in runs.values()])) if runs else 0.0


def _ratio(own: dict[str, dict], other: dict[str, dict]) -> str:
    if not (dates := own.keys() & other.keys()):
        return ""
    ratio = sum(own[date]["ndcg"] for date in dates) / sum(other[date]["ndcg"] for date in dates)
    return f"{ratio:.3f}" + ("" if len(dates) == 3 else f", on {len(dates)} of 3 dates")


def draw(file: Path) -> None:
    """Each log's last date."""
    from matplotlib.figure import Figure

    figure = Figure((11, 3.4), layout="constrained")
    markers = {"implicit": "s", "RecTools SASRec": "^", RELEASE: "D"}
    for axes, (name, log) in zip(figure.subplots(1, len(LOGS)), LOGS.items(), strict=True):
        runs = {side: own for side in SIDES if (own := stored(name, side).get(log.dates[-1]))}
        points = {side: (run["seconds"], run["ndcg"]) for side, run in runs.items()}
        ours = np.reshape(sorted(points[side] for side in OURS if side in points), (-1, 2))
        axes.plot(*ours.T, "o-", label="auto: first model, 1 min, 10 min")
        for side, marker in markers.items():
            axes.plot(*points.get(side, (np.nan, np.nan)), marker, label=side)
        rule = max((points[side][1] for side in RULES if side in points), default=np.nan)
        axes.axhline(rule, color="grey", linestyle=":", label="best trivial rule")
        highest = max((score for _, score in points.values()), default=1)
        axes.set(title=log.title, xlabel="seconds", xlim=(0.1, 1000), xscale="log", ylim=(0, 1.1 * highest))
    figure.axes[0].set_ylabel("NDCG@20")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(file, dpi=100)

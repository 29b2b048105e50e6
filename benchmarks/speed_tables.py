"""The saved timings, and the tables of docs/performance.md that show them."""

import json
from typing import Any

from measuring import hardware
from pages import ROOT, markdown_table, processor, rewrite

PAGE, SAVED = ROOT / "docs/performance.md", ROOT / "benchmarks/results/speed"
MODELS = ["SelfGNN", "DHCN", "HyperRec", "SHT", "HGCL"]

Run = dict[str, Any]
Rows = list[list[str]]


def keep(table: str, name: str, run: Run) -> None:
    """Save a row with the hardware and versions, and rewrite the page."""
    content = json.dumps(run | {"on": hardware()}, indent=1)
    print(f"{table}/{name}", content, flush=True)
    SAVED.mkdir(parents=True, exist_ok=True)
    (SAVED / f"{table}_{name.lower()}.json").write_text(content + "\n")
    rewrite(PAGE, markdown)


def markdown(table: str) -> str:
    return markdown_table(TABLES[table]())


def saved(table: str, names: list[str] = MODELS) -> dict[str, Run]:
    files = {name: SAVED / f"{table}_{name.lower()}.json" for name in names}
    return {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}


def _time(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:,.{int(seconds < 30)}f} s"


def _events(run: Run) -> str:
    return f"{run['peak_bytes'] / 1e9:.1f} GB"


def _steps() -> Rows:
    rows = [["Model", "Experiment", "Batch", "Compile", "Step", "Epoch", "Evaluation", "Memory", "On"]]
    for name, run in saved("steps").items():
        times = [_time(run[key]) for key in ("compile", "step", "epoch", "evaluation")]
        what = [name, f"`{run['experiment']}`", f"{run['batch_size']:,}"]
        rows.append([*what, *times, _events(run), processor(run["on"])])
    return rows


def _floor() -> Rows:
    rows = [["Model", "Sparse products", "Matrix products", "Update", "The rest", "Step ÷ floor"]]
    for name, run in saved("steps").items():
        least = sum(parts := run["floor"].values())
        rows.append([name, *map(_time, parts), _time(run["step"] - least), f"{run['step'] / least:.1f}"])
    return rows


def _targets() -> Rows:
    rows = [["Model", "Experiment", "Validation score", "Reached after", "On"]]
    for name, run in saved("targets").items():
        reached = "not reached" if run["epoch"] is None else f"{_time(run['seconds'])}, epoch {run['epoch']}"
        score = f"{run['metric']} {run['target']}"
        rows.append([name, f"`{run['experiment']}`", score, reached, processor(run["on"])])
    return rows


def _authors() -> Rows:
    """A ratio is given only where both steps were timed on the same processor."""
    authors = json.loads((SAVED / "authors.json").read_text())
    rows = [["Model", "Their step", "Times ours", "Where the work differs"]]
    for name, run in saved("steps").items():
        theirs = authors["models"][name]
        ratio = f"{theirs['step'] / run['step']:.1f}" if authors["processor"] in run["on"] else ""
        rows.append([name, _time(theirs["step"]), ratio, theirs["difference"]])
    return rows


def _recbole() -> Rows:
    rows = [["Model", "Part", "RecBole", "Ours", "Ratio"]]
    for name, run in saved("recbole", ["LightGCN", "SASRec"]).items():
        for part in ("step", "epoch", "evaluation"):
            theirs, ours = run["theirs"][part], run["ours"][part]
            rows.append([name, part, _time(theirs), _time(ours), f"{theirs / ours:.1f}"])
    return rows


def _scale() -> Rows:
    rows = [["Model", "1 million events", "10 million events", "Growth in time, memory", "On"]]
    for name in MODELS:
        runs = list(saved("scale", [f"{name}_1", f"{name}_10"]).values())
        if len(runs) == 2:
            costs = [f"{run['seconds'] / 60:.1f} min, {_events(run)}" for run in runs]
            growth = [f"{runs[1][key] / runs[0][key]:.1f}" for key in ("seconds", "peak_bytes")]
            rows.append([name, *costs, ", ".join(growth), processor(runs[1]["on"])])
    return rows


TABLES = {
    "steps": _steps,
    "floor": _floor,
    "targets": _targets,
    "authors": _authors,
    "recbole": _recbole,
    "scale": _scale,
}

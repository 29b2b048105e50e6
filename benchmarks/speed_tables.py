"""The saved timings, and the tables of docs/performance.md that show them."""

import json
from pathlib import Path
from typing import Any

from pages import ROOT, markdown_table, processor, rewrite

PAGE, SAVED = ROOT / "docs/performance.md", ROOT / "benchmarks/results/speed"
MODELS = ["SelfGNN", "DHCN", "HyperRec", "SHT", "HGCL"]
VARIANTS = [f"{name}Plus" for name in MODELS]
TRAINED = [*VARIANTS, "SASRec", "GRU4Rec", "LightGCN", "MatrixFactorization"]
TUNED = sorted([*(path.stem for path in ROOT.glob("experiments/*_plus.py")), "lightgcn_gowalla_tuned"])

Run = dict[str, Any]
Rows = list[list[str]]


def keep(table: str, name: str, run: Run) -> None:
    """Save a row in the folder of its kind of hardware, and rewrite the page."""
    content, folder = json.dumps(run, indent=1), SAVED / processor(run["on"]).replace(" ", "_")
    print(f"{table}/{name}", content, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{table}_{name.lower()}.json").write_text(content + "\n")
    rewrite(PAGE, markdown)


def markdown(table: str) -> str:
    """A table for each kind of hardware that has rows."""
    by_kind = {folder.name.replace("_", " "): TABLES[table](folder) for folder in sorted(SAVED.glob("*/"))}
    return "\n".join(
        markdown_table([[f"{header[0]} (on {kind})", *header[1:]], *rows])
        for kind, (header, *rows) in by_kind.items()
        if rows
    )


def saved(folder: Path, table: str, names: list[str] = MODELS) -> dict[str, Run]:
    files = {name: folder / f"{table}_{name.lower()}.json" for name in names}
    return {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}


def _time(seconds: float) -> str:
    if seconds < 0.001:
        return f"{1000 * seconds:.2f} ms"
    if seconds < 1:
        return f"{1000 * seconds:.{int(seconds < 0.01)}f} ms"
    return f"{seconds:,.{int(seconds < 30)}f} s"


def _memory(run: Run) -> str:
    on_host = f"{run['peak_bytes'] / 1e9:.1f} GB"
    return f"{on_host}; card {run['device_bytes'] / 1e9:.1f} GB" if "device_bytes" in run else on_host


def _steps(folder: Path) -> Rows:
    rows = [["Model", "Experiment", "Batch", "Compile", "Step", "Epoch", "Evaluation", "Memory"]]
    for name, run in saved(folder, "steps").items():
        times = [_time(run[key]) for key in ("compile", "step", "epoch", "evaluation")]
        what = [name, f"`{run['experiment']}`", f"{run['batch_size']:,}"]
        rows.append([*what, *times, _memory(run)])
    return rows


def _floor(folder: Path) -> Rows:
    rows = [["Model", "Operations", "At the peak rate", "Bytes", "At the peak rate", "Step ÷ floor"]]
    runs = saved(folder, "steps")
    for name, run in runs.items():
        cells, times = [name], []
        for kind, unit in (("operations", "G"), ("bytes", "GB")):
            times.append(run["work"][kind] / max(other["peak_rates"][kind] for other in runs.values()))
            cells += [f"{run['work'][kind] / 1e9:.1f} {unit}", _time(times[-1])]
        rows.append([*cells, f"{run['step'] / max(times):.1f}"])
    return rows


def _host(folder: Path) -> Rows:
    rows = [["Experiment", "Batch", "Time to draw it"]]
    for name, run in saved(folder, "host", TUNED).items():
        rows.append([f"`{name}`", f"{run['batch_size']:,}", _time(run["seconds"])])
    return rows


def _first(folder: Path) -> Rows:
    runs = saved(folder, "first", TRAINED)
    return [
        ["Model", "First run", "Another seed"],
        *([name, *map(_time, run["seconds"])] for name, run in runs.items()),
    ]


def _targets(folder: Path) -> Rows:
    rows = [["Model", "Experiment", "Validation score", "Reached after"]]
    for name, run in saved(folder, "targets", VARIANTS).items():
        reached = "not reached" if run["epoch"] is None else f"{_time(run['seconds'])}, epoch {run['epoch']}"
        score = f"{run['metric']} {run['target']}"
        rows.append([name, f"`{run['experiment']}`", score, reached])
    return rows


def _authors(folder: Path) -> Rows:
    rows, file = [["Model", "Their step", "Times ours", "Where the work differs"]], folder / "authors.json"
    for name, run in saved(folder, "steps").items() if file.exists() else ():
        theirs = json.loads(file.read_text())["models"][name]
        rows.append(
            [name, _time(theirs["step"]), f"{theirs['step'] / run['step']:.1f}", theirs["difference"]]
        )
    return rows


def _recbole(folder: Path) -> Rows:
    rows = [["Model", "Part", "RecBole", "Ours", "Ratio"]]
    for name, run in saved(folder, "recbole", ["LightGCN", "SASRec"]).items():
        for part in ("step", "epoch", "evaluation"):
            theirs, ours = run["theirs"][part], run["ours"][part]
            rows.append([name, part, _time(theirs), _time(ours), f"{theirs / ours:.1f}"])
    return rows


def _scale(folder: Path) -> Rows:
    rows = [["Model", "1 million events", "10 million events", "Growth in time, memory"]]
    for name in VARIANTS:
        runs = list(saved(folder, "scale", [f"{name}_1", f"{name}_10"]).values())
        if len(runs) == 2:
            costs = [f"{run['seconds'] / 60:.1f} min, {_memory(run)}" for run in runs]
            growth = [f"{runs[1][key] / runs[0][key]:.1f}" for key in ("seconds", "peak_bytes")]
            rows.append([name, *costs, ", ".join(growth)])
    return rows


TABLES = {
    "steps": _steps,
    "floor": _floor,
    "targets": _targets,
    "host": _host,
    "first": _first,
    "authors": _authors,
    "recbole": _recbole,
    "scale": _scale,
}

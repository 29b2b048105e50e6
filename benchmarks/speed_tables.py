"""The saved timings, and the tables of docs/performance.md that show them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pages import ROOT, markdown_table, processor, rewrite
from saved_runs import save

PAGE, SAVED = ROOT / "docs/performance.md", ROOT / "benchmarks/results/speed"
MODELS = ["SelfGNN", "DHCN", "HyperRec", "SHT", "HGCL"]
VARIANTS = [f"{name}Plus" for name in MODELS]
TRAINED = [*VARIANTS, "SASRec", "GRU4Rec", "LightGCN", "MatrixFactorization"]
TUNED = sorted([*(path.stem for path in ROOT.glob("experiments/*_plus.py")), "lightgcn_gowalla_tuned"])
LISTS = ["blend", "vectors"]
SIZES = [f"{log}{share}" for log in ("sessions", "catalogue", "events") for share in ("_tenth", "")]

Run = dict[str, Any]
Rows = list[list[str]]


def keep(table: str, name: str, run: Run) -> None:
    """Save a row in the folder of its kind of hardware, and rewrite the page."""
    print(f"{table}/{name}", json.dumps(run, indent=1), flush=True)
    save(SAVED / processor(run["on"]).replace(" ", "_") / f"{table}_{name.lower()}.json", run)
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


def _recbole(folder: Path) -> Rows:
    rows = [["Model", "Part", "RecBole", "Ours", "Ratio"]]
    for name, run in saved(folder, "recbole", ["LightGCN", "SASRec"]).items():
        for part in ("step", "epoch", "evaluation"):
            theirs, ours = run["theirs"][part], run["ours"][part]
            rows.append([name, part, _time(theirs), _time(ours), f"{theirs / ours:.1f}"])
    return rows


def _lists(folder: Path) -> Rows:
    rows = [["Users a second", "Users × items", "Ours, first", "Ours, again", "implicit", "RecTools"]]
    labels = {"blend": "The default blend, the whole command", "vectors": "One model with vectors, one call"}
    for name, run in saved(folder, "lists", LISTS).items():
        peers = [run["peers"].get(peer, {}).get("seconds") for peer in ("implicit", "RecTools")]
        rates = ["" if time is None else f"{run['users'] / time:,.0f}" for time in (*run["seconds"], *peers)]
        rows.append([labels[name], f"{run['users']:,} × {run['items']:,}", *rates])
    return rows


def _one_list(folder: Path) -> Rows:
    rows = [["The default blend", "Command, no programs kept", "Command", "A warm call"]]
    for run in saved(folder, "lists", ["blend"]).values():
        rows.append([", ".join(run["members"]), *map(_time, (*run["one_list"], run["query"]))])
    return rows


def _cost(cost: Run) -> str:
    return f"{_time(cost['seconds'])}, {_memory(cost)}"


def _tenth_and_whole(folder: Path, log: str, cells: Callable[[Run], dict[str, str]]) -> Rows:
    runs = list(saved(folder, "size", [f"{log}_tenth", log]).values())
    columns = [cells(run) for run in runs]
    return [[label, *(column[label] for column in columns)] for label in columns[0]] if len(runs) == 2 else []


def _catalogue(folder: Path) -> Rows:
    def of_item_knn(run: Run) -> dict[str, str]:
        return {
            "Item-kNN: events, and neighbours kept": f"{run['events']:,}; {run['neighbors']:,}",
            "Its training": _cost(run["train"]),
            "Its file": f"{run['file_bytes'] / 1e9:.2f} GB",
            "From the command to one list": _cost(run["load"]),
        }

    def of_default_run(run: Run) -> dict[str, str]:
        return {
            "`hgrec train` with no option: events": f"{run['events']:,}",
            "Its time and memory": _cost(run["train"]),
            "Its hit@20, and item-kNN's": ", ".join(f"{score:.3f}" for score in run["hit@20"]),
            "A live query with a `where`: first, median, longest": ", ".join(
                map(_time, run["query"].values())
            ),
        }

    return [
        ["Generated logs", "100,000 items", "A million items"],
        *_tenth_and_whole(folder, "sessions", of_item_knn),
        *_tenth_and_whole(folder, "catalogue", of_default_run),
    ]


def _events(folder: Path) -> Rows:
    def of_stages(run: Run) -> dict[str, str]:
        sizes = {"Users × items": f"{run['users']:,} × {run['items']:,}"}
        return sizes | {stage: _cost(cost) for stage, cost in run["stages"].items()}

    header = ["Time, and the peak of memory so far", "10 million events", "100 million events"]
    return [header, *_tenth_and_whole(folder, "events", of_stages)]


def _server(folder: Path) -> Rows:
    rows = [
        ["Clients", "Events in a request", "Lists a second", "Events a second", "Median", "99th percentile"]
    ]
    for run in saved(folder, "server", ["load"]).values():
        for load in run["loads"]:
            rates = [f"{load[key]:,.0f}" for key in ("clients", "size", "lists", "events")]
            rows.append([*rates, _time(load["median"]), _time(load["slow"])])
    return rows


def _server_memory(folder: Path) -> Rows:
    rows = [["The server's memory", "MB, in order"]]
    for run in saved(folder, "server", ["load", "swaps"]).values():
        step = max(1, len(run["megabytes"]) // 10)
        rows.append([run["measured"], ", ".join(map(str, run["megabytes"][step - 1 :: step]))])
    return rows


TABLES = {
    "server": _server,
    "server_memory": _server_memory,
    "steps": _steps,
    "floor": _floor,
    "targets": _targets,
    "host": _host,
    "first": _first,
    "recbole": _recbole,
    "lists": _lists,
    "one_list": _one_list,
    "catalogue": _catalogue,
    "events": _events,
}

"""Run the rows of docs/results.md, keep their summaries in benchmarks/results/, and rewrite its tables.

    python benchmarks/results.py                     # the rows that have no summary yet
    python benchmarks/results.py beauty/SASRec nyc   # these rows or tables, again

Each row runs alone in a new process, so that its time and peak memory are its own.
"""

import json
import re
import sys
from pathlib import Path

from generated import measured
from pages import ROOT, markdown_table, with_tables
from result_rows import TABLES, Row

import hgrec_jax as hg
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.result import summary

PAGE = ROOT / "docs/results.md"
PROTOCOL = ("data", "metrics", "eval_negatives", "exclude_seen", "select", "refit")


def summary_file(table: str, label: str) -> Path:
    return ROOT / "benchmarks/results" / table / (re.sub(r"\W+", "_", label.lower()).strip("_") + ".json")


def run(row: Row) -> dict:
    config = read_config(ROOT / f"experiments/{row.experiment}.py")
    if row.model is not None:
        config = {key: config[key] for key in PROTOCOL if key in config}
        config["model"] = getattr(hg.models, row.model).tuned()
    result = hg.train_and_eval(with_changes(config, row.changes.split()))
    return {"row": row._asdict()} | summary(result)


def markdown(table: str) -> str:
    metrics, rows = TABLES[table]
    saved = {
        label: json.loads(file.read_text()) for label in rows if (file := summary_file(table, label)).exists()
    }
    if not saved:
        return "Not run.\n"
    scores = {label: run["metrics"] for label, run in saved.items()}
    scores["Popularity"] = next(iter(saved.values()))["baselines"]["popularity"]
    best = {metric: max(row[metric] for row in scores.values()) for metric in metrics}
    lines = [["Model", *metrics, "Time", "Memory"]]
    for label, row in scores.items():
        cells = [
            ("**{:.4f}**" if row[metric] == best[metric] else "{:.4f}").format(row[metric])
            for metric in metrics
        ]
        cost = ["", ""]
        if label in saved:
            cost = [f"{saved[label]['seconds']:.0f} s", f"{saved[label]['peak_bytes'] / 1e9:.1f} GB"]
        lines.append([label, *cells, *cost])
    return markdown_table(lines)


def main(names: list[str]) -> None:
    rows = {f"{table}/{label}": (table, label) for table in TABLES for label in TABLES[table][1]}
    for name in set(names) - {*rows, *TABLES}:
        sys.exit(f"no row or table {name!r}; the rows are: {'; '.join(rows)}")
    for name, (table, label) in rows.items():
        file = summary_file(table, label)
        if {name, table} & set(names) if names else not file.exists():
            print(name, file=sys.stderr)
            cost = measured(run, TABLES[table][1][label])
            content = cost.value | {"peak_bytes": cost.peak_bytes}
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(content, indent=1) + "\n")
    PAGE.write_text(with_tables(PAGE.read_text("utf-8"), markdown), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Run the rows of docs/results.md, keep their summaries in benchmarks/results/, and rewrite its tables.

    python benchmarks/results.py                     # every run that has no summary yet
    python benchmarks/results.py beauty/SASRec nyc   # only those of these rows or tables

Each run is alone in a new process, so that its time and peak memory are its own.
"""

import argparse
import json
import re
import sys
from pathlib import Path

import numpy as np
from generated import hardware, measured
from pages import ROOT, markdown_table, processor, with_tables
from result_rows import TABLES, Row

import hgrec_jax as hg
from hgrec_jax.studies.significance import half_interval
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.result import summary

PAGE = ROOT / "docs/results.md"
PROTOCOL = ("data", "metrics", "eval_negatives", "exclude_seen", "select", "refit")
LONGEST_TO_REPEAT = 600  # seconds


def summary_file(table: str, label: str, seed: int | str = 0) -> Path:
    name = re.sub(r"\W+", "_", label.lower()).strip("_")
    return ROOT / "benchmarks/results" / table / f"{name}.seed_{seed}.json"


def saved(table: str, label: str) -> list[dict]:
    pattern = summary_file(table, label, "*")
    return [json.loads(file.read_text()) for file in sorted(pattern.parent.glob(pattern.name))]


def run(row: Row, seed: int) -> dict:
    config = read_config(ROOT / f"experiments/{row.experiment}.py")
    if row.model is not None:
        config = {key: config[key] for key in PROTOCOL if key in config}
        config["model"] = getattr(hg.models, row.model).tuned()
    result = hg.train_and_eval(with_changes(config, row.changes.split()) | {"seed": seed})
    return {"row": row._asdict()} | summary(result) | {"on": hardware()}


def markdown(table: str) -> str:
    metrics, labels = TABLES[table]
    rows = {label: runs for label in labels if (runs := saved(table, label))}
    if not rows:
        return "Not run.\n"
    scores = {label: [run["metrics"] for run in runs] for label, runs in rows.items()}
    scores["Popularity"] = [next(iter(rows.values()))[0]["baselines"]["popularity"]]

    def cell(label: str, metric: str) -> str:
        own = np.array([run[metric] for run in scores[label]])
        best = max(np.mean([run[metric] for run in runs]) for runs in scores.values())
        mean = ("**{:.4f}**" if own.mean() == best else "{:.4f}").format(own.mean())
        return mean if len(own) == 1 else f"{mean} ± {half_interval(own):.4f}"

    def cost(runs: list[dict]) -> list[str]:
        first = runs[0]
        time = f"{first['seconds']:.0f} s, {processor(first['on'])}"
        return [str(len(runs)), time, f"{first['peak_bytes'] / 1e9:.1f} GB"]

    lines = [
        [
            label,
            *(cell(label, metric) for metric in metrics),
            *(cost(rows[label]) if label in rows else [""] * 3),
        ]
        for label in scores
    ]
    return markdown_table([["Model", *metrics, "Seeds", "Time", "Memory"], *lines])


def main() -> None:
    rows = {f"{table}/{label}": (table, label) for table in TABLES for label in TABLES[table][1]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="TABLE[/ROW]")
    parser.add_argument("--seeds", type=int, default=3, help="for rows that train, in under ten minutes")
    parser.add_argument("--again", action="store_true", help="replace the summaries that are there")
    args = parser.parse_args()
    for name in set(args.names) - {*rows, *TABLES}:
        parser.error(f"no row or table {name!r}; the rows are: {'; '.join(rows)}")
    for name, (table, label) in rows.items():
        for seed in range(args.seeds if not args.names or {name, table} & set(args.names) else 0):
            file = summary_file(table, label, seed)
            if args.again or not file.exists():
                print(f"{name}, seed {seed}", file=sys.stderr)
                cost = measured(run, TABLES[table][1][label], seed)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(cost.value | {"peak_bytes": cost.peak_bytes}, indent=1) + "\n")
                PAGE.write_text(with_tables(PAGE.read_text("utf-8"), markdown), "utf-8")
            first = saved(table, label)[0]
            if not first["best_epoch"] or first["seconds"] > LONGEST_TO_REPEAT:
                break
    PAGE.write_text(with_tables(PAGE.read_text("utf-8"), markdown), "utf-8")


if __name__ == "__main__":
    main()

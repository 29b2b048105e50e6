"""Run the rows of docs/results.md, keep their summaries in benchmarks/results/, and rewrite its tables.

    python benchmarks/results.py                     # every run that has no summary yet
    python benchmarks/results.py tmall/SASRec nyc    # only those of these rows or tables

Each run is alone in a new process, so that its time and peak memory are its own.
"""

import argparse
import sys

import trivial_rules
from measuring import measured, stamp
from pages import ROOT
from result_rows import ROWS, USUAL_FILES, Row
from result_tables import rewrite_pages
from saved_runs import save, saved, summary_file

import hgrec_jax as hg
from hgrec_jax.splits.protocol import PROTOCOL_KEYS, Protocol
from hgrec_jax.training.experiment import read_config, with_changes

FOR_REPORTS = ("overview", "log")


def config_of(row: Row) -> dict:
    if row.experiment in USUAL_FILES:
        config = {"data": USUAL_FILES[row.experiment], "refit": True}
    else:
        config = read_config(ROOT / f"experiments/{row.experiment}.py")
    if row.model not in (None, "Auto"):
        config = {key: config[key] for key in PROTOCOL_KEYS if key in config}
        config["model"] = (vars(trivial_rules) | vars(hg.models))[row.model].tuned()
    return with_changes(config, row.changes.split())


def run(row: Row, seed: int) -> dict:
    config = config_of(row)
    if row.model == "Auto":  # it is told the split and what to report, and nothing else
        result = hg.auto(config["data"](), metrics=config.get("metrics", Protocol.metrics), seed=seed)
    else:
        result = hg.train_and_eval(config | {"seed": seed})
    summary = {key: value for key, value in result.summary().items() if key not in FOR_REPORTS}
    return {"row": row._asdict()} | summary | stamp()


def run_seeds(name: str, seeds: int, again: bool) -> None:
    for seed in range(seeds):
        file = summary_file(name, seed)
        if again or not file.exists():
            print(f"{name}, seed {seed}", file=sys.stderr)
            cost = measured(run, ROWS[name], seed)
            save(file, cost.value | {"peak_bytes": cost.peak_bytes})
            rewrite_pages()
        if not saved(name)[0]["best_epoch"]:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="TABLE[/ROW]")
    parser.add_argument("--seeds", type=int, default=1, help="for rows that train")
    parser.add_argument("--again", action="store_true", help="replace the summaries that are there")
    args = parser.parse_args()
    tables = {name: name.split("/")[0] for name in ROWS}
    for name in set(args.names) - {*ROWS, *tables.values()}:
        parser.error(f"no row or table {name!r}; the rows are: {'; '.join(ROWS)}")
    for name, table in tables.items():
        if not args.names or {name, table} & set(args.names):
            run_seeds(name, args.seeds, args.again)
    rewrite_pages()


if __name__ == "__main__":
    main()

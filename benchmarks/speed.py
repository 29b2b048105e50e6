"""Time each model, keep the figures in benchmarks/results/speed/, and rewrite docs/performance.md.

    make bench                                  # steps and targets
    python benchmarks/speed.py scale steps/SHT  # these tables or rows

Each row runs alone in a new process, with no compiled program kept from an earlier run.
"""

import json
import sys
import time
from functools import partial
from typing import Any

import generated
import jax
from floor import floor
from pages import ROOT, markdown_table, with_tables
from tqdm import tqdm

import hgrec_jax as hg
from hgrec_jax.data.splits import VALIDATION
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.evaluation.ranker import Ranker
from hgrec_jax.training import defaults, loop
from hgrec_jax.training.config import resolve
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.step import loss_terms
from hgrec_jax.training.stream import batches

PAGE, SAVED = ROOT / "docs/performance.md", ROOT / "benchmarks/results/speed"
MODELS = ["SelfGNN", "DHCN", "HyperRec", "SHT", "HGCL"]
_TIMED_STEPS = 16

# The papers' data, sizes and batches.
STEPS = {
    "SelfGNN": ("selfgnn_amazon_beauty", ""),
    "DHCN": ("dhcn_diginetica", ""),
    "HyperRec": (
        "hyperrec_amazon_beauty",
        "batch_size=4096 model.blocks=2 model.dropout=0.5 model.graph_dropout=0.6",
    ),
    "SHT": ("sht_gowalla", ""),
    "HGCL": ("hgcl_ciao", ""),
}
# Our recipes, each with a validation score near its best.
TARGETS = {
    "SelfGNN": ("selfgnn_amazon_beauty_tuned", "hit@10", 0.08),
    "DHCN": ("dhcn_diginetica_tuned", "hit@20", 0.5),
    "HyperRec": ("hyperrec_amazon_beauty_tuned", "hit@10", 0.08),
    "SHT": ("sht_gowalla_tuned", "recall@20", 0.16),
    "HGCL": ("hgcl_ciao_tuned", "hit@10", 0.7),
}


def experiment(name: str, changes: str = "") -> dict[str, Any]:
    return with_changes(read_config(ROOT / f"experiments/{name}.py"), changes.split())


def step_times(config: dict[str, Any]) -> dict[str, Any]:
    """A step includes drawing its batch. An epoch is its steps times that, and is not run."""
    settings = resolve(config)
    model, train = settings.model, settings.data.train
    ranker, sampler = Ranker.untrained(model, train), model.examples(train)
    started = time.perf_counter()
    trainer = loop._Trainer(settings, ranker, train, sampler)
    compiled = time.perf_counter()
    steps, trainer.steps_per_epoch = trainer.steps_per_epoch, _TIMED_STEPS
    step = generated.median_seconds(partial(trainer.train_epoch, 1, tqdm(disable=True)), 3) / _TIMED_STEPS

    protocol = {"negatives": settings.eval_negatives, "exclude_seen": settings.exclude_seen}
    evaluator, params = Evaluator(settings.data, VALIDATION, train, **protocol), trainer.params()
    evaluation = generated.median_seconds(
        lambda: evaluator.evaluate(Ranker(**vars(ranker) | {"params": params}), settings.metrics), 1
    )

    batch = jax.device_put(next(batches(settings, train, sampler)))

    def total(params: Any, graphs: Any) -> Any:
        losses = {name: loss for name, loss in settings.losses.items() if settings.loss_weights[name]}
        return sum(loss_terms(model, losses, params, graphs, batch, jax.random.key(0)).values())

    parts = floor(jax.grad(total), params, ranker.graphs, settings.make_optimizer(steps))
    times = {"compile": compiled - started, "step": step, "epoch": steps * step, "evaluation": evaluation}
    return times | {"floor": parts, "batch_size": settings.batch_size}


def steps(name: str) -> dict[str, Any]:
    return {"experiment": STEPS[name][0]} | step_times(experiment(*STEPS[name]))


class _Reached(Exception):
    pass


def targets(name: str) -> dict[str, Any]:
    file, metric, target = TARGETS[name]
    found, started = {"experiment": file, "metric": metric, "target": target}, time.perf_counter()

    def stop_at_target(row: dict[str, float]) -> None:
        if row[metric] >= target:
            raise _Reached(row["epoch"])

    try:
        hg.train_and_eval(experiment(file) | {"select": metric, "refit": False, "on_epoch": stop_at_target})
    except _Reached as reached:
        return found | {"epoch": reached.args[0], "seconds": time.perf_counter() - started}
    return found | {"epoch": None, "seconds": None}


def scale(name: str) -> dict[str, Any]:
    """One epoch of `hgrec train`'s recipe, and the test, with 20 events a user and 100,000 items."""
    model, millions = name.split("_")
    events = int(millions) * 1_000_000
    log, started = generated.log(events, events // 20, 100_000), time.perf_counter()
    config = {"data": defaults.default_split(log), "model": defaults.tuned_model(model), "epochs": 1}
    hg.train_and_eval(config | {"select": None})
    return {"seconds": time.perf_counter() - started}


ROWS = {"steps": MODELS, "targets": MODELS, "scale": [f"{name}_{n}" for name in MODELS for n in (1, 10)]}


def run(table: str, name: str) -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)
    return {"steps": steps, "targets": targets, "scale": scale}[table](name) | {"on": generated.hardware()}


def saved(table: str) -> dict[str, Any]:
    files = {name: SAVED / f"{table}_{name.lower()}.json" for name in ROWS[table]}
    return {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}


def markdown(table: str) -> str:
    def ms(seconds: float) -> str:
        return f"{1000 * seconds:,.0f} ms"

    def cost(run: dict[str, Any] | None) -> str:
        return "not run" if run is None else f"{run['seconds']:.0f} s, {run['peak_bytes'] / 1e9:.1f} GB"

    def steps_row(run: dict[str, Any]) -> list[str]:
        times = [
            f"{run['compile']:.0f} s",
            ms(run["step"]),
            f"{run['epoch']:,.0f} s",
            f"{run['evaluation']:.1f} s",
        ]
        return [
            f"`{run['experiment']}`",
            f"{run['batch_size']:,}",
            *times,
            f"{run['peak_bytes'] / 1e9:.1f} GB",
        ]

    def floor_row(run: dict[str, Any]) -> list[str]:
        least = sum(parts := run["floor"].values())
        return [*map(ms, parts), ms(run["step"] - least), f"{run['step'] / least:.1f}"]

    def targets_row(run: dict[str, Any]) -> list[str]:
        reached = "not reached" if run["epoch"] is None else f"{run['seconds']:.0f} s, epoch {run['epoch']}"
        return [f"`{run['experiment']}`", f"{run['metric']} {run['target']}", reached]

    if table == "scale":
        rows, runs = (
            [["Model", "1 million events", "10 million events", "Growth in time, memory"]],
            saved(table),
        )
        for name in MODELS:
            small, large = runs.get(f"{name}_1"), runs.get(f"{name}_10")
            growth = [
                f"{large[key] / small[key]:.1f}" for key in ("seconds", "peak_bytes") if small and large
            ]
            rows.append([name, cost(small), cost(large), ", ".join(growth)])
        return markdown_table(rows)
    source, cells, header = {
        "steps": ("steps", steps_row, "Experiment|Batch|Compile|Step|Epoch|Evaluation|Memory"),
        "floor": ("steps", floor_row, "Sparse products|Matrix products|Update|The rest|Step ÷ floor"),
        "targets": ("targets", targets_row, "Experiment|Validation score|Reached after"),
    }[table]
    return markdown_table(
        [["Model", *header.split("|")], *([name, *cells(run)] for name, run in saved(source).items())]
    )


def main(names: list[str]) -> None:
    rows = {f"{table}/{name}": (table, name) for table in ROWS for name in ROWS[table]}
    for name in set(names) - {*rows, *ROWS}:
        sys.exit(f"no row or table {name!r}; the rows are: {', '.join(rows)}")
    for label, (table, name) in rows.items():
        if {label, table} & set(names):
            cost = generated.measured(run, table, name)
            content = json.dumps(cost.value | {"peak_bytes": cost.peak_bytes}, indent=1)
            print(label, content, flush=True)
            SAVED.mkdir(parents=True, exist_ok=True)
            (SAVED / f"{table}_{name.lower()}.json").write_text(content + "\n")
            PAGE.write_text(with_tables(PAGE.read_text("utf-8"), markdown), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:] or ["steps", "targets"])

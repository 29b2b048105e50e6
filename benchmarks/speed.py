"""Time each model, keep the figures in benchmarks/results/speed/, and rewrite docs/performance.md.

    make bench                         # every table, in about an hour and a half on two cores
    make bench ROWS="lists steps/SHT"  # these tables or rows

Each row runs alone in a new process, with no compiled program kept from an earlier run.
"""

import argparse
import itertools
import sys
import time
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from floor import peak_rates, work
from large_logs import size
from list_speed import lists
from measuring import measured, median_seconds, stamp
from pages import ROOT
from speed_tables import LISTS, MODELS, SIZES, TRAINED, TUNED, VARIANTS, keep

import hgrec_jax as hg
from hgrec_jax.devices import sizes
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.splits.methods import VALIDATION
from hgrec_jax.training.config import resolve
from hgrec_jax.training.experiment import read_config, with_changes
from hgrec_jax.training.objective import Objective
from hgrec_jax.training.trainer import Trainer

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
# Our recipes, each with a round validation score that a usable model reaches.
TARGETS = {
    "SelfGNNPlus": ("selfgnn_amazon_beauty_plus", "hit@10", 0.08),
    "DHCNPlus": ("dhcn_diginetica_plus", "hit@20", 0.5),
    "HyperRecPlus": ("hyperrec_amazon_beauty_plus", "hit@10", 0.08),
    "SHTPlus": ("sht_gowalla_plus", "recall@20", 0.16),
    "HGCLPlus": ("hgcl_ciao_plus", "hit@10", 0.7),
}


def experiment(name: str, changes: str = "") -> dict[str, Any]:
    return with_changes(read_config(ROOT / f"experiments/{name}.py"), changes.split())


def step_times(config: dict[str, Any], with_floor: bool = True) -> dict[str, Any]:
    """A step includes drawing its batch. An epoch is its steps times that, and is not run."""
    settings = resolve(config)
    timed = sizes().steps
    steps = Objective.of(settings, settings.data.train).steps_per_epoch
    objective = Objective.of(replace(settings, steps_per_epoch=timed), settings.data.train)
    graphs = objective.graphs
    started = time.perf_counter()
    trainer = Trainer(objective)
    trainer.check_memory()
    compiled = time.perf_counter()
    step = median_seconds(partial(trainer.train_epoch, 1, on_steps=lambda _: None), 3) / timed

    evaluator = Evaluator(settings, VALIDATION, settings.data.train)
    params = trainer.params()
    evaluation = median_seconds(lambda: evaluator.evaluate(objective.scorer(params), settings.metrics), 3)

    times = {"compile": compiled - started, "step": step, "epoch": steps * step, "evaluation": evaluation}
    if memory := jax.local_devices()[0].memory_stats():
        times["device_bytes"] = memory["peak_bytes_in_use"]
    if not with_floor:
        return times

    batch = jax.device_put(next(objective.batches()))

    def total(params: Any, graphs: Any) -> Any:
        loss = objective.loss
        return loss.total(params, graphs, batch, jax.random.key(0), loss.weights_at(0))[0]

    needed = work(jax.grad(total), params, graphs, settings.make_optimizer(steps))
    return times | {"work": needed, "peak_rates": peak_rates(), "batch_size": settings.batch_size}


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


def host(name: str) -> dict[str, Any]:
    """The time to draw a batch: the mean of a pass, in the median pass."""
    objective = Objective(experiment(name) | {"steps_per_epoch": None})
    stream = objective.batches()
    count = objective.steps_per_epoch
    one_pass = median_seconds(lambda: sum(1 for _ in itertools.islice(stream, count)))
    return {"batch_size": objective.settings.batch_size, "seconds": one_pass / count}


def first(name: str) -> dict[str, Any]:
    """A run of one epoch on the demo log, and then another with a new seed."""
    config = {
        "data": hg.split(hg.datasets.load("demo")),
        "model": getattr(hg.models, name).tuned(),
        "epochs": 1,
    }
    return {"seconds": [hg.train_and_eval(config | {"seed": seed}).seconds for seed in (0, 1)]}


ROWS = {
    steps: MODELS,
    targets: VARIANTS,
    host: TUNED,
    first: TRAINED,
    lists: LISTS,
    size: SIZES,
}


def run(table: Any, name: str) -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)
    # Asked here, since a parent process that opened a GPU would hold most of its memory.
    return table(name) | stamp()


def main() -> None:
    rows = {f"{table.__name__}/{name}": (table, name) for table in ROWS for name in ROWS[table]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(rows), metavar="TABLE[/ROW]")
    args = parser.parse_args()
    for name in set(args.names) - {*rows, *(table.__name__ for table in ROWS)}:
        parser.error(f"no row or table {name!r}; the rows are: {', '.join(rows)}")
    for label, (table, name) in rows.items():
        if {label, table.__name__} & set(args.names):
            try:
                cost = measured(run, table, name)
            except hg.HgrecError as error:  # such as data that must be fetched by hand
                print(f"{label} is skipped: {error}", file=sys.stderr)
            else:
                keep(table.__name__, name, cost.value | {"peak_bytes": cost.peak_bytes})


if __name__ == "__main__":
    main()

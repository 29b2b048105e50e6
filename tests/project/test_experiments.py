"""Every experiment file holds a config that can be traced, and the results page matches the saved runs."""

import importlib
import json
import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import hgrec_jax as hg
from hgrec_jax.blends.config import resolve_run
from hgrec_jax.training.experiment import read_config
from hgrec_jax.training.loss import _apply_loss
from hgrec_jax.training.objective import Objective

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_an_experiment_takes_the_demo_log(path):
    config = read_config(path)
    settings = resolve_run(config | {"data": config["data"](hg.datasets.load("demo"))})
    assert f"runs/{path.stem}" in path.read_text("utf-8")
    if path.stem.startswith("blend_"):
        assert len(settings.members) > 1
        return
    model, train = settings.model, settings.data.train
    name, *_, form = path.stem.split("_")
    assert type(model).__name__.lower() == name + "plus" * (form == "plus")
    if hasattr(model, "paper"):
        assert model.preset == ("tuned" if form in ("tuned", "plus", "demo") else "paper")

    if model.examples(train) is None:
        assert model.graphs(train) and not settings.losses
        return

    def terms(graphs, batch):
        def values(model):
            found = model.terms(model.encode(model.training_graphs(graphs, batch)), batch)
            return {name: _apply_loss(name, loss, found[name]) for name, loss in settings.losses.items()}

        return model.init_with_output(jax.random.key(0), method=values)[0]

    objective = Objective.of(settings, train)
    values = jax.eval_shape(terms, objective.graphs, next(objective.batches()))
    assert {name: value.shape for name, value in values.items()} == dict.fromkeys(settings.loss_weights, ())


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize("name", ["result_tables", "speed_tables"])
def test_a_page_shows_the_saved_figures(name, benchmark_module):
    tables = benchmark_module(name)
    page = tables.PAGE.read_text("utf-8")
    assert benchmark_module("pages").with_tables(page, tables.markdown) == page
    assert all(f"<!-- table {table} -->" in page for table in tables.TABLES)


def test_the_readme_shows_the_saved_papers(benchmark_module):
    table = benchmark_module("result_tables").markdown("papers")
    assert table.count("\n") >= 2 + 5 and table in (ROOT / "README.md").read_text("utf-8")


def test_every_stored_run_of_ours_names_a_commit_with_no_edits(benchmark_module):
    tables = benchmark_module("result_tables")
    files = [file for file in tables.FOLDER.rglob("*.json") if not tables.is_of_a_peer(file)]
    assert files and all(
        re.fullmatch("[0-9a-f]{40}", json.loads(file.read_text())["commit"]) for file in files
    )


def test_every_row_has_a_run_of_its_own_settings(benchmark_module):
    for name, row in benchmark_module("result_rows").ROWS.items():
        runs = benchmark_module("result_tables").saved(name)
        assert runs and all(run["row"] == row._asdict() for run in runs), name


def test_the_floor_counts_a_hand_worked_step(benchmark_module):
    graph, params = (
        hg.graphs.prepare(hg.graphs.incidence([0, 0, 1], [0, 4, 2], (2, 5))),
        np.ones((5, 7), np.float32),
    )

    def gradient(params, graph):
        return jax.grad(lambda params: ((hg.graphs.propagate(graph, params) @ np.ones((7, 3))) ** 2).sum())(
            params
        )

    # Forwards and backwards: a sparse product of 3 entries and 7 columns, and a 2 × 7 × 3 matrix product.
    assert benchmark_module("floor").work(gradient, params, graph, optax.sgd(0.1)) == {
        "operations": 2 * (2 * 3 * 7 + 2 * 2 * 7 * 3),
        "bytes": 2 * 4 * (2 * 3 + 5 * 7 + 2 * 7) + 2 * 4 * 5 * 7,
    }


def test_the_device_check_sees_a_wrong_or_missing_number(benchmark_module):
    error, expected = (
        benchmark_module("check_device").largest_error,
        [np.array([3.0, 4.0]), np.array([100.0])],
    )
    assert error([np.array([3.0, 4.5]), expected[1]], expected) == pytest.approx(0.1, rel=0.01)
    assert not error([expected[0], np.array([np.nan])], expected) < 1

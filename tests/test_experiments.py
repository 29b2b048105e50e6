"""Every experiment file holds a config that can be traced, and the results page matches the saved runs."""

import importlib
from pathlib import Path

import jax
import pytest

import hgrec_jax as hg
from hgrec_jax.training.config import resolve
from hgrec_jax.training.experiment import read_config
from hgrec_jax.training.step import loss_terms
from hgrec_jax.training.stream import batches

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/*.py")), ids=lambda path: path.stem)
def test_an_experiment_takes_the_demo_log(path):
    config = read_config(path)
    settings = resolve(config | {"data": config["data"](hg.datasets.load("demo"))})
    model, train = settings.model, settings.data.train
    assert type(model).__name__.lower() == path.stem.split("_")[0]
    assert f"runs/{path.stem}" in path.read_text("utf-8")

    def terms(graphs, batch):
        params = model.init(jax.random.key(0), graphs, batch.queries)
        return loss_terms(model, settings.losses, params, graphs, batch)

    values = jax.eval_shape(terms, model.graphs(train), next(batches(settings, train, model.examples(train))))
    assert {name: value.shape for name, value in values.items()} == dict.fromkeys(settings.loss_weights, ())


def test_the_results_page_shows_the_saved_runs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    results = importlib.import_module("results")
    page = results.PAGE.read_text("utf-8")
    assert results.with_tables(page, results.markdown) == page
    for table, (_, rows) in results.TABLES.items():
        assert f"<!-- table {table} -->" in page
        assert all(results.summary_file(table, label).exists() for label in rows)


def test_the_performance_page_shows_the_saved_figures(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tables = importlib.import_module("speed_tables")
    page = tables.PAGE.read_text("utf-8")
    assert tables.with_tables(page, lambda name: tables.markdown_table(tables.TABLES[name]())) == page
    assert page.count("<!-- table ") == len(tables.TABLES)

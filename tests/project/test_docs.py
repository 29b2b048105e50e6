"""A page's Python blocks run in order, in one namespace. So do its `hgrec` lines, among them."""

import re
import runpy
import shlex
import socket
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from auto_limits import leave_time_only_for
from small_models import PAPERS, SMALL

import hgrec_jax as hg
from hgrec_jax import extend, testing
from hgrec_jax.cli import main
from hgrec_jax.training.config import KEYS
from hgrec_jax.training.objective import Objective

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def as_invoices(events):
    """With the columns and the ids that the guide takes from Online Retail."""
    events = events[["user", "item", "time"]].astype({"user": str, "item": str})
    events = events.replace({"u1": "17850", "u2": "13047", "i7": "85123A", "i12": "71053"})
    return events.set_axis(["CustomerID", "StockCode", "InvoiceDate"], axis=1)


def of_two_epochs(recipe):
    return lambda model, train: recipe(model, train) | {"epochs": 2}


@pytest.fixture
def short_epochs(monkeypatch):
    """The examples are here to run, not to learn."""
    set_up = Objective._set_up

    def with_one_step(objective, *arguments):
        set_up(objective, *arguments)
        objective.steps_per_epoch = 1

    monkeypatch.setattr(Objective, "_set_up", with_one_step)
    leave_time_only_for(hg.models.ItemKNN, monkeypatch)  # which passes the guide's gate
    for model in (SMALL | PAPERS).values():
        if hasattr(model, "dim"):
            monkeypatch.setattr(type(model), "recipe", of_two_epochs(type(model).recipe))
        monkeypatch.setattr(
            type(model),
            "tuned_fields",
            model.tuned_fields
            | {name: 1 for name in ("layers", "blocks", "attention_layers") if name in model.repeated},
        )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```python|\nhgrec ", read(page))],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch, short_epochs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HGREC_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("an example needs the network"))
    demo = hg.datasets.load("demo")
    demo.to_frame().to_csv("events.csv", index=False)
    as_invoices(demo.to_frame()).to_csv("invoices.csv", index=False)
    monkeypatch.setattr(hg.datasets, "load", lambda _: demo)

    text, namespace = read(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # Blank lines, so that a traceback points into the page.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, page, "exec"), namespace)
        elif language in ("sh", "bash"):
            for line in re.findall(r"^hgrec (.*)", code.replace("\\\n", " "), re.MULTILINE):
                assert main(shlex.split(line, comments=True)) == 0, line


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", read(page)))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


def test_every_config_key_is_documented():
    assert set(KEYS) <= set(re.findall(r"- `(\w+)`:", hg.train_and_eval.__doc__))


@pytest.mark.slow
def test_the_example_that_swaps_a_loss(capsys, short_epochs):
    runpy.run_path(str(ROOT / "examples/swap_a_loss.py"))
    assert "losses.rank=squared_hinge" in capsys.readouterr().out


@pytest.mark.slow
def test_the_example_of_a_paper(tmp_path, monkeypatch, short_epochs):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example := ROOT / "examples/a_paper.py"))
    latex = read(tmp_path / "table.tex")
    assert len(read(example).splitlines()) < 60 and r"\multicolumn{2}{c}{By time}" in latex
    assert latex.count(r"\textbf") >= 4 and "Gain of Ours" in latex


@pytest.mark.slow
def test_the_example_loop_learns_and_vmap_repeats_it():
    found = runpy.run_path(str(ROOT / "examples/own_loop.py"))
    losses, by_seed = found["losses"], found["by_seed"]
    assert losses[-1] < losses[0] - 1 and by_seed[0, -1] == pytest.approx(float(losses[-1]), rel=1e-2)


@pytest.mark.slow
def test_the_example_of_a_new_model_learns_its_edge_weights_and_keeps_them(
    tmp_path, monkeypatch, short_epochs
):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(example := ROOT / "examples/new_model.py"))
    objective, params = found["objective"], found["params"]
    assert len(read(example).splitlines()) < 80 and (tmp_path / "layers.png").stat().st_size > 0
    assert params["params"]["edge_weights"].std() > 0.1 and objective.evaluate(params)["hit@10"] > 0.4
    loaded = hg.load("weighted_hyperedges", model=found["WeightedHyperedges"]())
    assert loaded.recommend(["u1"]).equals(objective.recommender(params).recommend(["u1"]))


def test_every_public_name_is_in_the_reference():
    modules = [
        hg,
        hg.datasets,
        hg.graphs,
        hg.layers,
        hg.losses,
        hg.models,
        hg.optimizers,
        hg.plots,
        hg.studies,
        extend,
        testing,
    ]
    listed = set(re.findall(r"(\w+)`", read(ROOT / "docs/api.md")))
    assert {name for module in modules for name in module.__all__} <= listed

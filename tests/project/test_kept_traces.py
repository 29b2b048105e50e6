"""A later `hgrec recommend` runs a model's programs without tracing it."""

import json

import jax
import pytest
from fitted import Fitted, small_log
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax import kept_traces

pytestmark = pytest.mark.slow


@pytest.fixture
def traced(monkeypatch, tmp_path):
    """The names of the programs that are traced."""
    names, trace = [], kept_traces._traced
    monkeypatch.setattr(kept_traces, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(kept_traces, "_traced", lambda call: names.append(call.name) or trace(call))
    return names


def lists(folder):
    with kept_traces.keeping_traces():
        return hg.load(folder).recommend(["1"], k=5)


def test_a_trace_is_kept_until_it_is_damaged_or_the_model_differs(traced, tmp_path):
    config = {"data": hg.split(small_log()), "epochs": 1, "select": None}
    for name, dim in (("first", 4), ("wider", 6)):
        hg.train_and_eval(config | {"model": SMALL["MatrixFactorization"].clone(dim=dim)}, tmp_path / name)
    expected = hg.load(tmp_path / "first").recommend(["1"], k=5)
    assert lists(tmp_path / "first").equals(expected) and len(traced) == 3
    assert lists(tmp_path / "first").equals(expected) and len(traced) == 3

    file = next((tmp_path / "traced").iterdir())
    file.write_bytes(file.read_bytes()[:-9])
    assert lists(tmp_path / "first").equals(expected) and len(traced) == 4
    assert not lists(tmp_path / "wider").equals(expected) and len(traced) == 7


@pytest.mark.parametrize("name", SMALL)
def test_the_form_of_what_each_model_encodes_can_be_kept(name):
    run = Fitted(SMALL[name], small_log())
    encoded = jax.eval_shape(
        lambda *arrays: run.model.apply(*arrays, method="encode"), run.params, run.graphs
    )
    structure = jax.tree.structure(encoded)
    assert kept_traces._structure(json.loads(json.dumps(kept_traces._form(structure)))) == structure

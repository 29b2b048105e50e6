"""On a card of a stated size, the blocks that lists are made in fit, by the compiler's own figures."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import pytest
from fitted import small_log

import hgrec_jax as hg
from hgrec_jax import devices
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.batching.queries import padded
from hgrec_jax.data.histories import Histories
from hgrec_jax.ranking import scorers
from hgrec_jax.ranking.blend import BlendScorer
from hgrec_jax.ranking.device_scores import leaders
from hgrec_jax.ranking.signals import Signals

pytestmark = pytest.mark.slow
SHARE_FOR_JAX, QUERIES = 0.75, 20_000
# Fewer layers and periods compile sooner, and encoding is no part of a block.
CHANGES = {
    "GraphFilter": {"rank": 4, "coefficients": hg.models.GraphFilter.coefficients},
    "HyperRec": {"periods": 2},
    "HyperRecPlus": {"periods": 2},
}


@cache
def log():
    """Its sparse products are far larger than its scores."""
    return small_log(users=100_000, items=8000, events=400_000)


@cache
def planned(name):
    """A scorer whose arrays are shapes alone."""
    kind = getattr(hg.models, name)
    model = getattr(kind, "paper", kind.tuned)(**CHANGES.get(name, {}))
    if name == "EASE":
        graphs = {"weights": jax.ShapeDtypeStruct((log().n_items,) * 2, np.float32)}
        scorer = replace(planned("Popularity"), model=model, graphs=graphs, history_length=model.history)
    else:
        scorer = scorers.ModelScorer.untrained(model, log())
    params = jax.eval_shape(model.init, jax.random.key(0), scorer.graphs, placeholder_batch().queries)
    scorer = replace(scorer, params=params)
    encode = partial(scorers._encode.__wrapped__, model, scorer.devices)
    vars(scorer)["_encoded_and_vectors"] = jax.eval_shape(encode, params, scorer.graphs)
    return scorer


def long_histories():
    zeros = np.zeros(QUERIES, int)
    events = np.zeros(1000, int)
    return Histories(users=zeros, starts=zeros, stops=zeros + 1000, items=events, times=events, at=zeros)


def sizes_of(function, *arguments):
    sizes = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return sizes.temp_size_in_bytes, sizes.output_size_in_bytes


@cache
def top_k_scratch(n_queries):
    scores = jax.ShapeDtypeStruct((n_queries, log().n_items), np.float32)
    return sizes_of(partial(leaders, 128), scores, jax.ShapeDtypeStruct((n_queries, 1000), np.uint8))[0]


@cache
def scratch_and_scores(name, n_queries):
    scorer = planned(name)
    queries = padded(long_histories().take(np.arange(n_queries)), scorer.history_length, scorer.period_starts)
    score = partial(scorers._score, scorer.model, scorer.devices, True)
    scratch, scores = sizes_of(score, scorer.params, *scorer._encoded_and_vectors, None, queries, None)
    return max(scratch, top_k_scratch(n_queries)), scores


@pytest.fixture(params=[8, 16])
def memory(request, monkeypatch):
    memory = int(SHARE_FOR_JAX * request.param * 1e9)
    monkeypatch.setattr(devices, "accelerator_bytes", lambda: memory)
    return memory


@pytest.mark.parametrize("name", hg.models.__all__)
def test_two_blocks_of_a_model_leave_half_the_card(name, memory):
    scorer = planned(name)
    if scorer.compiled_length is None:
        assert scorer.is_sparse and name in ("ItemKNN", "Popularity", "Repeat", "Transitions")
        return
    (n_queries,) = {len(block.rows) for block in scorer.blocks(long_histories())}
    assert memory / 200 < 2 * sum(scratch_and_scores(name, n_queries)) < memory / 2


def test_two_blocks_of_a_large_blend_leave_half_the_card(memory):
    names = ["ItemKNN", "GraphFilter", *["SASRec"] * 6, *["LightGCN"] * 6]
    signals = Signals.of(small_log(), pace=1.0, history=50, by_period=False)
    blend = BlendScorer.of({str(at): planned(name) for at, name in enumerate(names)}, signals, {}, True)
    (n_queries,) = {len(block.rows) for block in blend.blocks(long_histories())}
    scratch, scores = zip(*(scratch_and_scores(name, n_queries) for name in names[1:]), strict=True)
    assert 2 * (max(scratch) + sum(scores)) < memory / 2

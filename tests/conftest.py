import gc
import os
import sys
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.batching.samplers import Prefixes
from hgrec_jax.cli import main
from hgrec_jax.fields import Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.layers.arrays import dot_scores, lookup
from hgrec_jax.models.contract import Model
from hgrec_jax.models.terms import Term, ranking_term
from hgrec_jax.training.trainer import Trainer


def pytest_configure(config):
    """The inputs are tiny, so compiling is most of the suite's time. Child processes inherit all this.

    Compiled programs are kept between runs, until `pytest --cache-clear`.
    """
    gc.set_threshold(100_000)  # tracing makes millions of small objects
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("compiled")))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    for name, value in {
        "persistent_cache_min_compile_time_secs": 0,
        "disable_most_optimizations": True,
        "traceback_in_locations_limit": 0,
    }.items():
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)
    # XLA's older code generator compiles in under half the time. An unknown flag would end the process.
    if jax.__version__.startswith("0.10."):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ.setdefault("XLA_FLAGS", flags)
    choose_the_device()


def choose_the_device():
    """The CPU, unless JAX_PLATFORMS names another: many tests expect two runs to give the same bits."""
    jax.config.update("jax_platforms", os.environ.setdefault("JAX_PLATFORMS", "cpu"))
    # Workers and their children share one card, and each would claim three quarters of it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # For the tests that apply a model themselves. test_accelerators.py checks that the package needs no help.
    jax.config.update("jax_default_matmul_precision", "float32")


def pytest_collection_modifyitems(items):
    """Files with slow tests start first, so that the quick ones even out the two workers at the end."""
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


class Dot(Model):
    """A third party's model that compiles quickly: the last item's vector against each item's."""

    dim: Size = 8

    def recipe(self, train):
        return {
            "losses": {"rank": hg.losses.softmax, "l2": hg.losses.squared_norm},
            "loss_weights": {"l2": 1e-4},
            "negatives": 4,
            "batch_size": 64,
            "learning_rate": 0.05,
            "epochs": 3,
            "metrics": ["hit@3", "ndcg@10"],
        }

    def graphs(self, train):
        return {"interactions": user_item_graph(train, np.ones(len(train), bool))}

    def examples(self, train):
        return Prefixes(train, history=1)

    @nn.compact
    def encode(self, graphs):
        shape = (graphs["interactions"].shape[1], self.dim)
        return [self.param(name, nn.initializers.normal(0.1), shape) for name in ("before", "after")]

    def query_vectors(self, encoded, queries):
        return lookup(encoded[0], queries.history[:, -1])

    def item_vectors(self, encoded, items=None):
        return lookup(encoded[1], items)

    def terms(self, encoded, batch):
        vectors = self.query_vectors(encoded, batch.queries)
        rank = ranking_term(batch, lambda items: dot_scores(vectors, self.item_vectors(encoded, items)))
        return {"rank": rank, "l2": Term(*encoded)}


@pytest.fixture(scope="session")
def ring_events():
    """61 users each walk 8 steps round a ring of 30 items, so the last item gives away the next."""
    users, steps = np.divmod(np.arange(61 * 8), 8)
    return pd.DataFrame(
        {
            "user": [f"u{user}" for user in users],
            "item": [f"{item:03}" for item in (7 * users + steps) % 30],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, unit="D"),
        }
    )


@pytest.fixture(scope="session")
def ring_config(ring_events):
    return {"data": hg.split(hg.read_interactions(ring_events)), "model": Dot()}


@pytest.fixture(scope="session")
def ring_result(ring_config):
    return hg.train_and_eval(ring_config)


@pytest.fixture
def interrupt(monkeypatch):
    """A run that Ctrl-C stops. It gives the best recommender so far."""

    def run(config, folder, before_epoch):
        original = Trainer.train_epoch

        def train_epoch(self, epoch, bar):
            if epoch == before_epoch:
                raise KeyboardInterrupt
            return original(self, epoch, bar)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
            patch.setattr(Trainer, "train_epoch", train_epoch)
            hg.train_and_eval(config, folder)
        return caught.value.recommender

    return run


@pytest.fixture
def hgrec(capsys):
    def call(line, *more):
        code = main([*line.split(), *more])
        output = capsys.readouterr()
        assert code == 0, output.err
        return output

    return call


@pytest.fixture
def refusal(capsys):
    """The one line that a command fails with."""

    def call(line, expected=2):
        code = main(line.split())
        output = capsys.readouterr()
        (message,) = output.err.removeprefix("reading\n").splitlines()
        assert (code, output.out) == (expected, "") and message.startswith("hgrec: error: ")
        return message

    return call


@pytest.fixture
def sentence_model(monkeypatch):
    """In the place of sentence-transformers. To it, a text means what its first letter says."""

    class Model:
        def __init__(self, name):
            if name == "absent":
                raise OSError(name)

        def encode(self, texts, **_):
            return [[float(text[:1].lower() == letter) for letter in "cmpt"] for text in texts]

    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=Model))

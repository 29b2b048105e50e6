"""What is compiled once is not compiled again, and a changed program is never taken for an earlier one."""

import jax
import pytest

import hgrec_jax as hg


@pytest.fixture
def compiled():
    """The names of the programs that JAX compiles, or fetches from its folder of them."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def test_another_seed_or_cutoff_compiles_nothing(ring_config, compiled):
    config = ring_config | {"learning_rate": 0.0123}
    first = hg.train_and_eval(config)
    assert compiled.count("jit(steps)") == 1
    compiled.clear()
    second = hg.train_and_eval(config | {"seed": 1, "metrics": ["mrr@7"]})
    assert compiled == []
    assert first.history["loss/rank"][0] != second.history["loss/rank"][0]


def test_another_k_compiles_nothing(ring_result, compiled):
    longest = ring_result.recommender.recommend(["u1", "u2"], k=20)
    compiled.clear()
    for k in (1, 7):
        lists = ring_result.recommender.recommend(["u1", "u2"], k=k)
        assert lists["item"].tolist() == longest["item"][longest["rank"] <= k].tolist()
    assert compiled == []


def test_a_loss_that_changes_under_one_name_is_compiled_again(ring_config):
    def constant(*arrays, where=None):
        return value

    value = 0.0
    for _ in range(2):
        value += 1
        history = hg.train_and_eval(ring_config | {"losses": {"l2": constant}, "epochs": 1}).history
        assert history["loss/l2"][0] == value

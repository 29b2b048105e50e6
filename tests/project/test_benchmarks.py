"""A verdict follows its rule, and the device check sees what it should."""

import importlib
from pathlib import Path

import pandas as pd
import pytest

import hgrec_jax as hg

ROOT = Path(__file__).parents[2]


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(
    ("gain", "interval", "claimed", "expected"),
    [
        (0.04, 0.02, 0.05, "helps"),
        (0.02, 0.01, 0.05, "smaller than claimed"),
        (0.02, 0.04, 0.05, "inconclusive"),
        (-0.03, 0.02, None, "smaller than claimed"),
        (-0.01, 0.02, None, "inconclusive"),
    ],
)
def test_a_verdict(benchmark_module, gain, interval, claimed, expected):
    assert benchmark_module("paper_tables").verdict(gain, interval, claimed) == expected


def lists(items, scores):
    return pd.DataFrame(
        {"query": "u", "rank": range(1, len(items) + 1), "item": list(items), "score": scores}
    )


@pytest.mark.parametrize(
    ("items", "scores", "share"),
    [
        ("abcd", [9, 7, 7, 5], 0),
        ("acbe", [9, 7, 7, 5.0001], 0),  # ties, within the list and across its end
        ("abcd", [9, 7, 7, 5.01], 1 / 4),
        ("abcd", [9, 7, 7, float("nan")], 1 / 4),
        ("abcf", [9, 7, 7, 5], 1 / 4),
        ("abcz", [9, 7, 7, 5], 1 / 4),
        ("bacd", [7, 9, 7, 5], 2 / 4),
        ("abc", [9, 7, 7], 1 / 4),
        ("abcde", [9, 7, 7, 5, 5], 1 / 5),
    ],
)
def test_the_device_check_lets_only_ties_differ(benchmark_module, monkeypatch, items, scores, share):
    check = benchmark_module("check_device")
    monkeypatch.setattr(check, "K", 4)
    on_cpu = lists("abcdef", [9, 7, 7, 5, 5, 1])
    assert check.differing_share(lists(items, scores), on_cpu) == pytest.approx(share)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MatrixFactorization", "Blend"])
def test_the_device_check_passes_on_this_device(benchmark_module, name):
    check = benchmark_module("check_device")
    with check.cpu_process() as cpu:
        assert check.check(name, hg.split(hg.datasets.load("demo")), cpu)

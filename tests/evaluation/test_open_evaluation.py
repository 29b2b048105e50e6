"""The lists that were scored, metrics of the user's own, and scoring a finished run again."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fitted import small_frame
from scipy.spatial.distance import pdist

import hgrec_jax as hg
from hgrec_jax.evaluation import variety
from hgrec_jax.evaluation.metrics import ACCURACY
from hgrec_jax.training.trainer import Trainer

EVENTS = small_frame(users=40, items=30, events=400).assign(item=lambda events: events["item"] ** 2 // 30)
LOG = hg.read_interactions(pd.concat([EVENTS, EVENTS[:1].assign(item=99, time=pd.Timestamp("2025-06-01"))]))
PROTOCOLS = {
    "one target": {"data": hg.split(LOG)},
    "many targets": {"data": hg.split(LOG, "time", test=0.3), "exclude_seen": False},
    "each event": {"data": hg.split(LOG, "time", each_event=True)},
    "sampled": {"data": hg.split(LOG), "eval_negatives": 3},
}


def rebuilt(lists, targets, train, k):
    """Every metric from its definition, with the tables alone."""
    held = pd.crosstab(train["item"], train["user"]) > 0
    holders, lists, rows = held.sum(axis=1), lists[lists["rank"] <= k], []
    head = holders.nlargest(len(holders) // 5, keep="all").index
    for query, wanted in targets.groupby("query")["item"]:
        items = lists[lists["query"] == query]["item"]
        ranks, ideal = np.flatnonzero(items.isin(wanted)) + 1, np.arange(min(k, len(wanted))) + 1
        rows.append(
            {
                "hit": len(ranks) > 0,
                "recall": len(ranks) / len(wanted),
                "precision": len(ranks) / k,
                "ndcg": sum(1 / np.log2(ranks + 1)) / sum(1 / np.log2(ideal + 1)),
                "mrr": max(1 / ranks, default=0),
                "map": sum((n + 1) / rank for n, rank in enumerate(ranks)) / len(ideal),
                "novelty": -np.log2(holders[items] / held.shape[1]).mean(),
                "long_tail": (~items.isin(head)).mean(),
                "diversity": pdist(held.loc[items], "cosine").mean(),
            }
        )
    shown = lists["item"].value_counts().reindex(held.index, fill_value=0).to_numpy()
    whole = {"coverage": (shown > 0).mean(), "gini": np.abs(shown[:, None] - shown).mean() / 2 / shown.mean()}
    return {f"{name}@{k}": value for name, value in (dict(pd.DataFrame(rows).mean()) | whole).items()}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.slow
def test_every_metric_can_be_rebuilt_from_the_lists_and_targets(protocol, monkeypatch):
    monkeypatch.setattr(variety, "_ENTRIES_AT_ONCE", 500)
    metrics = [f"{name}@{k}" for k in (2, 5) for name in (*ACCURACY, *variety.VARIETY)]
    config = PROTOCOLS[protocol] | {"model": hg.models.ItemKNN(), "metrics": metrics}
    result, data = hg.train_and_eval(config), config["data"]
    tables = result.lists, result.targets, data.train.to_frame()
    assert result.metrics == pytest.approx(rebuilt(*tables, 2) | rebuilt(*tables, 5))
    assert list(result.lists) == ["query", "rank", "item", "score", "hit"] and "99" in set(
        result.targets["item"]
    )
    assert result.lists["hit"].sum() == len(result.lists.merge(result.targets)) > 0
    asked = result.targets.merge(result.queries[["query", "user"]])
    assert set(zip(asked["user"], asked["item"], strict=True)) == set(
        data.test.to_frame()[["user", "item"]].itertuples(index=False, name=None)
    )
    counts = asked["item"].map(tables[2]["item"].value_counts()).fillna(0)
    np.testing.assert_allclose(result.queries["popularity"], counts.groupby(asked["query"]).mean())


def test_a_split_shows_its_parts(ring_config):
    data = ring_config["data"]
    days = [set(part.to_frame()["time"].dt.day) for part in (data.train, data.validation, data.test)]
    assert days == [{1, 2, 3, 4, 5, 6}, {7}, {8}]


def found_within(lists, targets, k=3):
    """Only the queries with a hit are named, and the others count as 0."""
    return lists[lists["hit"] & (lists["rank"] <= k)].groupby("query").size()


def distinct_items(lists, targets):
    return lists["item"].nunique()


@pytest.mark.slow
def test_a_metric_may_be_a_function_that_chooses_the_epoch_and_is_compared(ring_config, tmp_path):
    config = ring_config | {"metrics": ["hit@3", found_within, distinct_items], "select": "found_within"}
    result = hg.train_and_eval(config, tmp_path)
    assert result.queries["found_within"].equals(result.queries["hit@3"])
    assert result.history["found_within"].equals(result.history["hit@3"])
    assert json.loads((tmp_path / "metrics.json").read_text())["metrics"]["distinct_items"] == 30
    table = hg.compare({"Dot": result, "kNN": config | {"model": hg.models.ItemKNN()}})
    frame = table.to_frame()
    assert frame.loc["kNN", "found_within p"] == frame.loc["kNN", "hit@3 p"] and "found_within" in repr(table)
    assert table.by("popularity", [11], "found_within")["queries"].sum() == 61


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([lambda lists, targets: "high"], "must return a number"),
        ([lambda lists, targets: np.nan], "not finite"),
        ([lambda lists, targets: pd.Series({"nobody": 1})], "Series by query"),
        ([lambda lists: 1], r"take \(lists, targets\)"),
        ([lambda *_: 1, lambda *_: 2], "is taken"),
    ],
)
def test_a_bad_metric_is_named(ring_result, metrics, message):
    with pytest.raises(hg.HgrecError, match=message):
        ring_result.with_metrics(metrics)


@pytest.fixture
def epochs(monkeypatch):
    trained, original = [], Trainer.train_epoch
    monkeypatch.setattr(Trainer, "train_epoch", lambda *own: trained.append(own[1]) or original(*own))
    return trained


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.slow
def test_a_finished_run_is_scored_again_with_no_training(ring_config, tmp_path, epochs, refit):
    config, others = ring_config | {"refit": refit}, ["mrr@2", "novelty@7", partial(found_within, k=1)]
    expected, first = hg.train_and_eval(config | {"metrics": others}), hg.train_and_eval(config, tmp_path)
    epochs.clear()
    for again in (first.with_metrics(others), hg.train_and_eval(config | {"metrics": others}, tmp_path)):
        assert (again.metrics, again.baselines) == (expected.metrics, expected.baselines)
        assert again.lists.equals(expected.lists) and again.best_epoch == first.best_epoch
    assert not epochs and "found_within k=1" in json.loads((tmp_path / "metrics.json").read_text())["metrics"]
    hg.train_and_eval(config | {"metrics": others, "seed": 1}, tmp_path)
    assert epochs


def test_a_model_that_has_seen_the_test_events_is_never_scored_on_them(ring_config, tmp_path, caplog):
    config = PROTOCOLS["one target"] | {"model": hg.models.ItemKNN(), "refit": "all", "metrics": ["hit@9"]}
    first, honest = hg.train_and_eval(config, tmp_path), hg.train_and_eval(config | {"metrics": ["mrr@9"]})
    assert first.with_metrics(["mrr@9"]).metrics == honest.metrics
    assert hg.train_and_eval(config | {"metrics": ["mrr@9"]}, tmp_path).metrics == honest.metrics
    assert "has seen the test events" in caplog.text


@pytest.mark.slow
def test_a_comparison_is_scored_again_with_no_training(ring_config, tmp_path, epochs):
    def compared(*metrics):
        blend = {"members": {"dot": ring_config, "knn": ring_config | {"model": hg.models.ItemKNN()}}}
        configs = {"one": ring_config | {"refit": True}, "blend": blend}
        return hg.compare(
            {x: own | {"metrics": metrics} for x, own in configs.items()}, [0], workdir=tmp_path
        )

    first = compared("hit@3")
    epochs.clear()
    assert compared("precision@3").runs["precision@3"].tolist() == pytest.approx(first.runs["hit@3"] / 3)
    assert compared("hit@3").runs.equals(first.runs) and not epochs

"""`evaluate` agrees with scores that are worked out from the recommender's lists."""

import json

import numpy as np
import pandas as pd
import pytest
from fitted import small_frame

import hgrec_jax as hg

EVENTS = small_frame(users=30, items=40, events=400).astype({"user": str, "item": str})
EARLIER, LATER = EVENTS[EVENTS["time"] < "2024-10-01"], EVENTS[EVENTS["time"] >= "2024-10-01"]


def trained(model, events=EARLIER, method="leave_last_out", **reading):
    data = hg.split(hg.read_interactions(events, **reading), method)
    return hg.train_and_eval({"data": data, "model": model}).recommender


def ndcg(items, targets):
    gains = [1 / np.log2(rank + 2) for rank, item in enumerate(items) if item in targets]
    return sum(gains) / (1 / np.log2(np.arange(min(5, len(targets))) + 2)).sum()


def from_lists(recommender, events):
    lists = recommender.recommend(recommender.users, k=5).groupby("query")["item"].agg(list)
    return np.mean(
        [ndcg(lists[user], set(own)) for user, own in events.groupby("user")["item"] if user in lists]
    )


@pytest.fixture(scope="module")
def knn():
    return trained(hg.models.ItemKNN(neighbors=2, history=1))  # so few that popular items fill its lists


@pytest.mark.parametrize("model", [hg.models.Repeat(history=16), hg.models.ItemKNN(neighbors=2, history=1)])
@pytest.mark.slow
def test_it_scores_the_lists_that_recommend_gives(model, caplog):
    events = EARLIER.assign(rating=np.arange(len(EARLIER)) % 5, n=np.arange(len(EARLIER)) % 3 + 1)
    recommender = trained(model, events, min_rating=1, weight="n")
    later = LATER.replace({"item": {"3": "unknown"}, "user": {"3": "stranger"}})
    report = hg.evaluate(recommender, later, metrics=["ndcg@5"])
    assert report.metrics["ndcg@5"] == pytest.approx(from_lists(recommender, later))
    assert report.protocol["users_without_history"] == 1 and report.protocol["unknown_targets"] > 0
    assert ("own most-bought" in report.baselines) == isinstance(model, hg.models.Repeat)
    assert "overlap" not in caplog.text + repr(report)


@pytest.mark.slow
def test_each_event_is_asked_after_the_events_before_it(knn):
    later = LATER.drop_duplicates(["user", "time"]).sort_values("time").query("user in ['1', '2']")
    scores = []
    for user, own in later.groupby("user")["item"]:
        for place, target in enumerate(own):
            scores.append(ndcg(knn.recommend([user], histories=[own[:place]], k=5)["item"], {target}))
    report = hg.evaluate(knn, later, metrics=["ndcg@5"], each_event=True)
    assert report.queries["ndcg@5"].tolist() == pytest.approx(scores) and any(scores)


@pytest.mark.slow
def test_later_sessions_are_new_even_under_known_ids():
    earlier, later = (events.rename(columns={"user": "session"}) for events in (EARLIER, LATER))
    later = later.drop_duplicates(["session", "time"])
    report = hg.evaluate(trained(hg.models.ItemKNN(), earlier, "random"), later)
    assert report.protocol["queries"] == len(later) - later["session"].nunique()
    one = hg.evaluate(trained(hg.models.Popularity(), earlier, "random"), later[later["session"] == "1"])
    assert one.protocol["unknown_targets"] == 0 and one.metrics["recall@20"] <= 1


def test_items_with_no_events_are_no_targets():
    log = hg.read_interactions(EARLIER)
    log = hg.with_items(log, pd.DataFrame({"item": ["9", "unsold"], "name": "x"}))
    recommender = hg.train_and_eval({"data": hg.split(log), "model": hg.models.Popularity()}).recommender
    report = hg.evaluate(recommender, LATER, metrics=["ndcg@5"])
    assert report.metrics["ndcg@5"] == pytest.approx(from_lists(recommender, LATER))
    assert report.protocol["unknown_targets"] == 0


@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item"]])
def test_events_that_overlap_the_models_own_are_left_out(knn, caplog, columns):
    pairs = ["user", "item"]
    new = LATER[~pd.MultiIndex.from_frame(LATER[pairs]).isin(pd.MultiIndex.from_frame(EARLIER[pairs]))]
    report = hg.evaluate(knn, pd.concat([EARLIER[:40], new])[columns])
    assert "40 of the events overlap" in repr(report) and "events overlap" in caplog.text
    assert report.metrics == hg.evaluate(knn, new[columns]).metrics
    with pytest.raises(hg.HgrecError, match="no later than the model's own"):
        hg.evaluate(knn, EARLIER[columns])


@pytest.mark.parametrize("column", ["user", "item"])
def test_events_with_no_known_id_are_refused(knn, column):
    with pytest.raises(hg.HgrecError, match=f"knows no {column}.*--{column}"):
        hg.evaluate(knn, LATER.assign(**{column: "x" + LATER[column]}))


def test_the_command_prints_metrics_and_baselines(knn, hgrec, refusal, tmp_path):
    knn.save(tmp_path)
    LATER.rename(columns={"user": "who"}).to_csv(tmp_path / "later.csv", index=False)
    command = f"evaluate {tmp_path} {tmp_path}/later.csv --user who"
    printed = json.loads(hgrec(f"{command} --metrics ndcg@5 --json").out)
    assert printed["metrics"]["ndcg@5"] == pytest.approx(from_lists(knn, LATER))
    assert list(printed["baselines"]) == ["popularity", "recent popularity"]
    assert "ndcg" in refusal(f"{command} --metrics ndgc@5")

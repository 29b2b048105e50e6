"""Counts that fade, their time scale, and what an unknown visitor gets."""

import numpy as np
import pandas as pd
import pytest
from fitted import small_log
from news import HOURS, news

import hgrec_jax as hg
from hgrec_jax.data.timestamps import DAY, HOUR
from hgrec_jax.graphs import trends


def test_faded_counts_hold_only_the_events_before_each_moment(monkeypatch):
    monkeypatch.setattr(trends, "_EVENTS_AT_ONCE", 7)
    log = small_log()
    moments = np.append(np.sort(log.times)[[0, 30, 31, 80]], log.times.max() + 1)
    half_lives = [10 * DAY, 100 * DAY, np.inf]
    ages = moments[:, None] - log.times
    expected = [((ages > 0) * 0.5 ** (ages / own)) @ np.eye(log.n_items)[log.items] for own in half_lives]
    np.testing.assert_allclose(trends.faded_counts(log, half_lives, moments), expected, 1e-4, 1e-6)


def test_the_pace_goes_by_the_items_lives_and_not_by_the_logs_span():
    frame = news()
    whole, half = (trends.pace_of(hg.read_interactions(own)) for own in (frame, frame[: len(frame) // 2]))
    assert whole == pytest.approx(2 * HOUR, rel=0.15) and half == pytest.approx(2 * HOUR, rel=0.15)
    lasting = hg.read_interactions(frame.assign(item=np.arange(len(frame)) % 50))
    assert trends.pace_of(lasting) == pytest.approx(HOURS / 4 * HOUR, rel=0.15)


def test_a_small_log_does_not_fade():
    np.testing.assert_array_equal(trends.trending(log := small_log()), log.item_counts())


def test_an_unknown_visitor_gets_what_is_trending_and_the_table_shows_that_rule():
    frame = news()
    frame = pd.concat([frame, frame[:500].assign(item="old best seller")])
    data = hg.split(hg.read_interactions(frame), "time", validation=0.02, test=0.02)
    result = hg.train_and_eval({"data": data, "model": hg.models.ItemKNN(), "refit": "all"})
    lists = result.recommender.recommend(["stranger"], k=5)
    assert set(lists["source"]) == {"popular"} and (lists["item"].astype(int) > 2 * (HOURS - 10)).all()
    assert (
        result.baselines["recent popularity"]["hit@10"]
        > 0.3
        > 0.05
        > result.baselines["popularity"]["hit@10"]
    )
    overall = hg.train_and_eval({"data": data, "model": hg.models.Popularity()}).recommender
    assert overall.recommend(["stranger"], k=1)["item"].tolist() == ["old best seller"]

from collections import Counter
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.data.interactions import from_columns
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION


def log_of(text, **options):
    """Each word is an owner's letter, an item's letter and a day."""
    words = text.split()
    times = np.array([int(word[2:]) * DAY for word in words])
    return from_columns([word[0] for word in words], [word[1] for word in words], times, **options)[0]


def words_of(log):
    """Each owner's items as one word."""
    return ["".join(items) for items in np.split(log.item_ids[log.items], log.offsets[1:-1])]


def parts_of(data):
    return [" ".join(words_of(data.log.select(data.parts == part))) for part in (TRAIN, VALIDATION, TEST)]


@pytest.fixture(scope="module")
def demo():
    return hg.datasets.load("demo")


@pytest.mark.parametrize("gap", ["2 days", "48h", timedelta(days=2), np.timedelta64(2, "D")])
def test_only_a_longer_idle_time_than_the_gap_ends_a_session(gap):
    log = hg.sessions(log_of("Aa1 Ab3 Ac6 Ba0 Bd7 Bd7"), gap)
    assert words_of(log) == ["a", "ab", "c", "dd"] and (log.times // DAY).tolist() == [0, 1, 3, 6, 7, 7]
    assert log.anonymous and log.user_ids.tolist() == ["0", "1", "2", "3"]


def test_a_session_column_may_interleave_and_repeat_across_users():
    log = log_of("Aa1 Ab2 Ac3 Bd0 Be9", sessions=np.array([1, 2, 1, 1, 1]))
    assert words_of(hg.sessions(log)) == ["de", "ac", "b"] and hg.sessions(log).sessions is None
    assert words_of(hg.sessions(replace(log, times=None))) == ["ac", "b", "de"]
    assert words_of(hg.sessions(log, "1 day")) == ["d", "abc", "e"]


def test_anonymous_sessions_pass_through_unless_a_gap_cuts_them():
    log = log_of("Aa1 Ab5", anonymous=True)
    assert hg.sessions(log) is log and words_of(hg.sessions(log, "1 day")) == ["a", "b"]


def test_sessions_match_a_pandas_count(demo):
    frame = demo.to_frame()
    starts = ~(frame.groupby("user").time.diff() <= pd.Timedelta("30min"))
    log = hg.sessions(demo, "30min")
    assert Counter(words_of(log)) == Counter(frame.item.groupby(starts.cumsum()).sum())
    assert log.user_ids.tolist() == sorted(log.user_ids) and list(log.relations) == ["categories"]


def test_one_pass_drops_sessions_then_items_then_sessions():
    # D goes first, which leaves c too rare. That takes C, and d stays although it is now seen once.
    log = log_of("Aa1 Ab1 Ad1 Ba1 Bb1 Cc1 Cd1 Dc1", anonymous=True)
    assert words_of(hg.k_core(log, 2, one_pass=True)) == ["abd", "ab"]
    assert words_of(hg.k_core(log, 2)) == ["ab", "ab"]


# E starts first and ends last.
WEEK = log_of("Aa1 Ab1 Bb2 Bc2 Bd2 Ca3 Cc3 Dd4 Da5 Eb0 Ez6 Ea6", anonymous=True)


@pytest.mark.parametrize(
    "options",
    [
        {"test": "2 days", "validation": "1 day"},
        {"test": timedelta(days=3), "validation": 1 / 3},
        {"test": 0.4, "validation": 0.1},
        {"test": "1970-01-06", "validation": "1970-01-04T00:00"},
    ],
)
def test_whole_sessions_go_to_a_part_by_their_last_event(options):
    assert parts_of(hg.split(WEEK, "sessions", **options)) == ["ab bcd", "ac", "da bza"]


@pytest.mark.parametrize(
    ("share", "train"), [(0.4, "ac"), (0.5, "bcd ac"), (0.8, "bcd ac"), (0.9, "ab bcd ac")]
)
def test_train_share_counts_examples_and_keeps_whole_sessions(share, train):
    assert parts_of(hg.split(WEEK, "sessions", train_share=share)) == [train, "da", "bza"]


def test_each_event_is_a_query_and_an_unknown_target_stays_as_a_miss():
    data = hg.split(WEEK, "sessions")
    test = holdout(data, TEST, data.train)
    assert test.n_targets.tolist() == [1, 1] and np.diff(test.answers.indptr).tolist() == [0, 1]


def test_the_defaults_split_the_demo_log_in_time_order(demo):
    data = hg.split(hg.k_core(hg.sessions(demo), 2, items=5, one_pass=True), "sessions")
    frame = data.log.to_frame().assign(part=data.parts).groupby("session")
    assert (frame.part.nunique() == 1).all()
    train, validation, test = (ends for _, ends in frame.time.max().groupby(frame.part.max()))
    assert train.max() < validation.min() and validation.max() < test.min()
    assert len(test) == round(0.1 * data.log.n_users)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hg.sessions(log_of("Aa1")), "no session column.*gap="),
        (lambda: hg.sessions("events.csv"), "read_interactions"),
        (lambda: hg.sessions(replace(WEEK, times=None), "1h"), "needs event times"),
        (lambda: hg.split(log_of("Aa1"), "sessions"), r"hg\.sessions"),
        (lambda: hg.split(replace(WEEK, times=None), "sessions"), "needs event times"),
        (lambda: hg.split(WEEK, "sessions", test=7), '"7 days"'),
        (lambda: hg.split(WEEK, "sessions", test="7 days"), "test='7 days' leaves nothing to train on"),
        (lambda: hg.split(WEEK, "sessions", test="1971-01-01"), "no test events"),
        (lambda: hg.split(WEEK, "sessions", train_share=0.01), "validation=0.1 leaves nothing"),
        (lambda: hg.split(WEEK, "sessions", train_share=64), "between 0 and 1"),
        (lambda: hg.split(log_of("Aa1 Ba2 Ca3", anonymous=True), "sessions", train_share=0.5), "one event"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(hg.HgrecError, match=message):
        call()


@pytest.mark.parametrize("gap", [30, "1800", "0min", "-1h", "3 moons", "soon", timedelta(0)])
def test_a_gap_needs_a_unit_and_a_positive_length(gap):
    with pytest.raises(hg.HgrecError, match="30min"):
        hg.sessions(WEEK, gap)

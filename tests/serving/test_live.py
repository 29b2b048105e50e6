"""Newer events in a trained model: histories, trends, followers, and new items under rules."""

import numpy as np
import pandas as pd
import pytest
from news import news

import hgrec_jax as hg
from hgrec_jax.data.raw_events import RawEvents
from hgrec_jax.ranking.live_events import Room
from hgrec_jax.ranking.live_trend import LiveTrend
from hgrec_jax.ranking.records import records_of

EVENTS = news(4000, 200).astype({"user": str, "item": str})
CUT = pd.Timestamp("2024-01-04 12:00")
PAST, LATER = EVENTS[EVENTS["time"] < CUT], EVENTS[EVENTS["time"] >= CUT]


def trained(events=PAST, **config):
    data = hg.split(hg.read_interactions(events), "one_per_user")
    return hg.train_and_eval(
        {"data": data, "model": hg.models.ItemKNN(), "refit": "all"} | config
    ).recommender


@pytest.fixture(scope="module")
def model():
    return trained()


def events(*rows):
    """Of user and item, a second apart."""
    times = CUT + pd.to_timedelta(range(len(rows)), "s")
    return pd.DataFrame(rows, columns=["user", "item"]).assign(time=times)


def listed(table):
    return table["item"].tolist()


def test_a_new_item_trends_for_a_visitor_and_is_seen_by_those_who_took_it(model):
    live = model.with_events(events(*((f"new {n}", "scoop") for n in range(60))))
    assert listed(live.recommend(["stranger"], k=1)) == listed(live.recommend(["7"], k=1)) == ["scoop"]
    assert "scoop" not in listed(live.recommend(["new 3"], k=500))
    assert "scoop" in live.items and "new 3" in live.users and "scoop" not in model.items


def test_what_follows_a_new_item_comes_first_for_whoever_takes_it_next(model):
    stories = [
        (f"{first} reader {n}", item) for first in "ab" for n in range(4) for item in (first, first * 2)
    ]
    live = model.with_events(events(*stories, ("me", "b")))
    assert listed(live.recommend(histories=[["a"]], k=1)) == ["aa"]
    for table in (
        live.recommend(["me"], k=1, because=True),
        live.similar_items(["b"], k=1),
        live.bought_with("b", 1),
    ):
        assert table[["item", "source"]].to_numpy().tolist() == [["bb", "model"]]


@pytest.mark.parametrize("seed", range(3))
def test_lists_do_not_depend_on_how_events_are_grouped_or_on_copies(model, seed):
    cuts = np.sort(np.random.default_rng(seed).integers(len(LATER), size=6))
    stepwise = model.with_events(PAST.tail(50))
    for start, stop in zip([0, *cuts], [*cuts, len(LATER)], strict=True):
        stepwise = stepwise.with_events(LATER[max(0, start - 20) : stop + 1])
    users = [*model.users, "stranger"]
    expected = model.with_events(LATER).recommend(users)
    assert listed(stepwise.recommend(users)) == listed(expected) != listed(model.recommend(users))


def test_new_items_that_tie_rank_alike_whichever_came_first(model):
    rows = [events((f"reader of {item}", item)) for item in "abcdef"]
    lists = []
    for order in (rows, rows[::-1]):
        live = model
        for row in order:
            live = live.with_events(row)
        lists.append(listed(live.recommend(["7", "stranger"], allow=list("abcdef"))))
    assert lists[0] == lists[1] and len(lists[0]) == 12


def test_a_longer_list_starts_as_a_shorter_one_and_its_scores_fall(model):
    live = model.with_events(LATER)
    whole = live.recommend(["7"], k=1000)
    seen = set(EVENTS["item"][EVENTS["user"] == "7"])
    assert sorted(whole["item"]) == sorted(set(EVENTS["item"]) - seen)
    for k in (3, 50, 70):
        assert listed(live.recommend(["7"], k=k)) == listed(whole)[:k]
    assert whole["score"][:10].is_monotonic_decreasing and np.isfinite(whole["score"]).all()


def test_one_event_after_a_long_pause_leaves_the_others_lists_as_they_were(model):
    late = events(("someone", "scoop")).assign(time=CUT + pd.Timedelta(days=30))
    assert listed(model.with_events(late).recommend(model.users, k=5)) == listed(
        model.recommend(model.users, k=5)
    )


def test_rules_hold_for_new_items_and_fail_closed(model):
    table = pd.DataFrame({"item": [*model.items, "cheap", "dear"], "price": 5})
    table.loc[table["item"] == "dear", "price"] = 500
    rows = [(f"new {n}", item) for n in range(40) for item in ("cheap", "dear", "unlisted")]
    for live in (
        model.with_items(table).with_events(events(*rows)),
        model.with_events(events(*rows)).with_items(table),
    ):
        assert set(listed(live.recommend(["7"], k=3))) == {"cheap", "dear", "unlisted"}
        assert set(listed(live.recommend(["7"], where="price<10"))) & {"cheap", "dear", "unlisted"} == {
            "cheap"
        }
        assert "cheap" not in listed(live.recommend(["7"], deny={"7": ["cheap"]}))
        assert sorted(live.recommend(["7"], most_per={"price": 1}, columns=["price"])["price"]) == [
            "",
            "5",
            "500",
        ]


def test_a_saved_model_keeps_its_newer_events_and_dislikes(model, tmp_path):
    own = PAST[PAST["user"] == "7"].tail(1)
    returns = pd.concat([own.assign(time=CUT), events(("7", "bad"))]).assign(quantity=-1)
    live = model.with_events(LATER).with_events(returns)
    live.save(tmp_path)
    for exclude_seen in (True, False):
        expected = live.recommend(model.users, k=60, exclude_seen=exclude_seen)
        assert hg.load(tmp_path).recommend(model.users, k=60, exclude_seen=exclude_seen).equals(expected)
    history = live._live.of_users(np.array(["7"], object))
    kept = EVENTS[EVENTS["user"] == "7"].drop(own.index)
    assert live._live.item_ids[history.items].tolist() == listed(kept)
    assert not {"bad", *own["item"]} & set(listed(live.recommend(["7"], k=1000)))


def test_a_model_without_times_holds_each_pair_once():
    model = trained(PAST[["user", "item"]])
    once = model.with_events(LATER[["user", "item"]])
    assert once.with_events(EVENTS).recommend(model.users).equals(once.recommend(model.users))
    assert once._live.all()[0].size == len(LATER)


def test_the_trend_is_the_faded_sum_whatever_the_order():
    rng = np.random.default_rng(0)
    old, times, items = rng.random(5), rng.permutation(300) * 10, rng.integers(8, size=300)
    trend = LiveTrend.of(old, end=0, half_life=500)
    for part in np.array_split(records_of(times, items, 1), 40):
        trend = trend.with_records(part, 8)
    clock = np.sort(times)[-17]
    expected = np.bincount(items, 0.5 ** (np.maximum(clock - times, 0) / 500))
    expected[:5] += old * 0.5 ** (clock / 500)
    np.testing.assert_allclose(trend.counts, expected)


def test_within_its_room_it_forgets_those_who_rested_longest(model):
    live = model._live.copy()
    live.limit_to(Room(of_a_user=3, of_users=40, followers=30))
    for user in range(100):
        times = model._live.end + 10 * user + np.arange(5)
        live.take_in(RawEvents.of_likes([f"new {user}"] * 5, [f"{user + n}" for n in range(5)], times))
    kept = live.all()[0]
    assert 30 < kept.size <= 40 and 0 < live.followers.count <= 30
    assert kept.items[kept.users == "new 99"].tolist() == ["101", "102", "103"] and "new 0" not in kept.users


def test_an_event_that_comes_late_is_followed_by_those_that_came_before_it(model):
    rows = events(("b", "first"), ("b", "second"), ("c", "first"))
    late = model.with_events(rows[1:]).with_events(rows[:1])
    assert listed(late.recommend(["c"])) == listed(model.with_events(rows).recommend(["c"]))
    assert "second" in listed(late.recommend(["c"], k=3))


def test_two_spellings_of_a_new_id_are_one_and_joined_new_ids_are_refused(model):
    live = model.with_events(events(("x", "x"), ("y", "y")))
    with pytest.raises(hg.HgrecError, match="seems to hold several"):
        live.recommend(["7"], deny=["x,y"])
    live._live.take_in(
        RawEvents.of_likes(["9000", "9000.0"], ["7000.0", "7000"], model._live.end + np.arange(2))
    )
    assert (
        set(live.items) - set(model.items) == {"7000", "x", "y"} and len(live.users) == len(model.users) + 3
    )


def test_a_user_is_never_taken_for_a_session_that_has_the_same_number():
    sessions = hg.sessions(hg.read_interactions(PAST), "3h")
    config = {"data": hg.split(sessions, "time"), "model": hg.models.ItemKNN(), "refit": "all"}
    model = hg.train_and_eval(config).recommender
    name, old = model.users[123], PAST.tail(1).assign(user="early")
    live = model.with_events(pd.concat([old, events((name, "150"))]))
    expected = live.recommend(histories=[["150"], listed(old)], k=5)
    assert listed(live.recommend([name, "early"], k=5)) == listed(expected)
    assert live._live.fast.counts.sum() == pytest.approx(live._live.fast.old.sum() + 1)

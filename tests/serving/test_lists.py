"""Allow and deny lists, newer events and vectors."""

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg

USERS = ["u0", "u1", "u2", "stranger"]


@pytest.fixture
def recommender(ring_result):
    return ring_result.recommender


def by_query(table):
    return table.groupby("query", sort=False)["item"].agg(list).to_dict()


@pytest.mark.parametrize("seed", range(5))
def test_a_masked_list_is_the_full_list_without_the_masked_items(recommender, ring_events, seed):
    rng = np.random.default_rng(seed)
    allow, deny = ({user: list(rng.choice(recommender.items, n)) for user in USERS} for n in (14, 8))
    everything = by_query(recommender.recommend(USERS, k=30, exclude_seen=False))
    seen = ring_events.groupby("user")["item"].agg(set)
    expected = {}
    for user in USERS:
        left = set(allow[user]) - set(deny[user]) - seen.get(user, set())
        expected[user] = [item for item in everything[user] if item in left][:6]

    as_table = pd.Series(allow).explode().reset_index()
    for form in (allow, list(allow.values()), as_table):
        assert by_query(recommender.recommend(USERS, k=6, allow=form, deny=deny)) == expected


def test_lists_for_all_queries_and_lists_that_run_out(recommender, caplog):
    lists = by_query(
        recommender.recommend(["u0", "u1"], allow=["001", "020", "020", "021", "gone"], deny=["021"])
    )
    assert lists["u0"] == ["020"] and sorted(lists["u1"]) == ["001", "020"]  # u0 has seen 001
    assert "1 of 5 items to allow are unknown" in caplog.text
    assert recommender.recommend(["u0"], allow=["001"]).empty
    with pytest.raises(hg.HgrecError, match="lists no items"):
        recommender.recommend(["u0"], allow=[])


def test_an_unknown_user_is_an_error_on_request(recommender):
    with pytest.raises(hg.HgrecError, match="1 of 4 queries are unknown, such as 'stranger'"):
        recommender.recommend(USERS, unknown="error")


def test_a_stream_has_bounded_parts_that_add_up_to_the_table(recommender, monkeypatch):
    users = recommender.users * 3
    whole = recommender.recommend(users, k=4, deny={"u5": ["013"]})
    monkeypatch.setattr("hgrec_jax.serving.recommender._ROWS_AT_ONCE", 256)
    parts = list(recommender.stream(users, k=4, deny={"u5": ["013"]}))
    assert [len(part) for part in parts] == [256, 256, 220]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), whole)


def test_scores_are_dot_products_of_the_exported_vectors(recommender):
    table = recommender.recommend(recommender.users, k=3)
    users, items = (
        recommender.user_vectors().loc[table["query"]],
        recommender.item_vectors().loc[table["item"]],
    )
    np.testing.assert_allclose((users.to_numpy() * items.to_numpy()).sum(axis=1), table["score"], 1e-4, 1e-5)


def test_newer_events_count_as_history_and_as_seen(recommender, ring_events):
    newer = pd.DataFrame({"user": ["u0", "new"], "item": ["015", "022"], "time": pd.Timestamp("2024-02-01")})
    before = recommender.recommend(["u0"], k=30)
    expected = recommender.recommend(histories=[[f"{n:03}" for n in [*range(8), 15]], ["022"]], k=30)

    # The whole log again, as a nightly export is, adds only what is new.
    for events in (newer, pd.concat([ring_events, newer])):
        table = recommender.with_events(events).recommend(["u0", "new"], k=30)
        assert table[["item", "score", "source"]].equals(expected[["item", "score", "source"]])
    assert recommender.recommend(["u0"], histories=[["015"]], k=30)["item"].tolist() == by_query(expected)[0]
    assert recommender.recommend(["u0"], k=30).equals(before) and "015" in set(before["item"])

"""Returns, removals and low ratings, against a ledger that is kept row by row."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import hgrec_jax as hg
from hgrec_jax.data.dislikes import without_lower_part


def standing(log):
    return "".join(log.item_ids[log.items])


def by_ledger(rows):
    """For each pair: the units that stand of each purchase, and the other events that stand, by row."""
    kept = {}
    for _, own in rows.groupby(["user", "item"]):
        ledger = {}
        for row in own.itertuples():
            if row.event in ("view", "purchase"):
                ledger[row.Index] = row.quantity * (row.event == "purchase")
                continue
            owed = {"refund": row.quantity, "remove_from_cart": 0, "dislike": np.inf}[row.event]
            for earlier in reversed(ledger):
                taken = min(owed, ledger[earlier])
                ledger[earlier] -= taken
                owed -= taken
            ledger = {earlier: units for earlier, units in ledger.items() if units}
        kept |= ledger
    return rows.loc[list(kept)].assign(units=list(kept.values())).sort_values(["user", "time"])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_what_stands_is_what_a_ledger_leaves(seed):
    rng, size = np.random.default_rng(seed), 300
    kinds = ["view", "purchase", "refund", "remove_from_cart", "dislike"]
    rows = pd.DataFrame(
        {
            "user": rng.choice(list("uvwx"), size),
            "item": rng.choice(list("abcde"), size),
            "time": pd.date_range("2024-01-01", periods=size, freq="h", tz="UTC"),
            "event": rng.choice(kinds, size, p=[0.3, 0.45, 0.15, 0.07, 0.03]),
            "quantity": rng.integers(1, 5, size),
        }
    )
    log, expected = (
        hg.read_interactions(rows.sample(frac=1, random_state=seed), weight="quantity"),
        by_ledger(rows),
    )
    assert log.to_frame()["time"].tolist() == expected["time"].tolist()
    np.testing.assert_allclose(
        log.weights, expected["units"].where(expected["units"] > 0, expected["quantity"]), 1e-6
    )
    disliked = rows[rows["event"].isin(kinds[2:])]
    assert sorted(log.disliked.to_frame()[["user", "item"]].to_numpy().tolist()) == sorted(
        disliked[["user", "item"]].to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("column", "like", "dislike"),
    [
        *(
            ("event", "Purchase", kind)
            for kind in ("RETURN", "Order Refunded", "order_cancelled", "removeFromCart")
        ),
        *(("action", "play", kind) for kind in ("thumbs-down", "unlike", "not_interested", "dislike")),
        *(("Qty", "2", amount) for amount in ("-2", "(2)", "2-", "−2,0")),
        ("Financial Status", "partially_refunded", "refunded"),
        *(
            ("Order Status", "wc-completed", own)
            for own in ("wc-refunded", "Cancelled by customer", "failed")
        ),
        ("return_status", "NotReturned", "Returned"),
        ("Cancelled at", None, "2024-03-25 14:30:00 +0100"),
        ("is_returned", "False", "True"),
    ],
)
@pytest.mark.slow
def test_a_dislike_in_many_spellings(column, like, dislike):
    log = hg.read_interactions(pd.DataFrame({"user": "u", "item": ["a", "b"], column: [like, dislike]}))
    assert (standing(log), standing(log.disliked)) == ("a", "b")


def test_an_orders_status_on_its_first_line_holds_for_all_of_them():
    rows = pd.DataFrame({"user": "u", "order": [1, 1, 2, 2], "item": list("abcd"), "returned": False})
    assert (
        standing(hg.read_interactions(rows.assign(status=["refunded", None, "paid", None]), basket="order"))
        == "cd"
    )


def test_one_odd_rating_sets_no_scale():
    log = hg.read_interactions(
        pd.DataFrame({"user": "u", "item": range(51), "rating": [1, 2, 3, 4, 5] * 10 + [10]})
    )
    with pytest.raises(hg.HgrecError, match="runs from 1 to 10"):
        without_lower_part(log)


def test_a_filter_for_purchases_keeps_their_refunds_unless_they_are_named():
    rows = pd.DataFrame({"user": "u", "item": list("abbc"), "event": ["buy", "buy", "refund", "view"]})
    assert standing(hg.read_interactions(rows, keep_events=["buy"])) == "a"
    assert standing(hg.read_interactions(rows, event_weights={"buy": 5, "view": 1, "refund": 0})) == "ac"
    assert standing(hg.read_interactions(rows, keep_events=["refund"])) == "b"


@pytest.mark.parametrize(
    "kinds", [["borrow", "return"], ["play", "skip"], ["view", "return_visit"], ["click", "impression"]]
)
def test_an_event_type_in_doubt_names_the_flags(kinds):
    rows = pd.DataFrame({"user": "u", "item": ["a", "b"], "event": kinds})
    with pytest.raises(hg.HgrecError, match=f"{kinds[1]!r}.*--dislike-events.*--keep-dislikes"):
        hg.read_interactions(rows)
    assert standing(hg.read_interactions(rows, dislike_events=kinds[1])) == "a"
    assert standing(hg.read_interactions(rows, keep_dislikes=True)) == "ab"


@pytest.mark.parametrize(
    ("ratings", "likes"),
    [
        ([1, 2, 3, 4, 5], "cde"),
        ([0.5, 2.5, 3.5, None], "cd"),
        ([4, 5], "ab"),
        ([1, 1], "ab"),
        ([1, 4, 5, 10], "cd"),
        ([0, 1], "b"),
        ([-1, 0, 1], "bc"),
        ([False, True], "b"),
        (["like", "dislike"], "a"),
        (["2 stars", "4,5", "5.0 out of 5 stars", "NULL"], "bcd"),
        *(
            (doubtful, None)
            for doubtful in ([1, 2, 3], [0, 3, 5], [1, 4, 7], [-1, 3, 10], [1, 40, 900], ["R", "PG"])
        ),
    ],
)
def test_the_lower_part_of_a_scale(ratings, likes):
    log = hg.read_interactions(
        pd.DataFrame({"user": "u", "item": list("abcde"[: len(ratings)]), "rating": ratings})
    )
    if likes is None:
        with pytest.raises(hg.HgrecError, match="--min-rating.*--keep-dislikes"):
            without_lower_part(log)
    else:
        assert standing(without_lower_part(log)) == likes


def test_a_negative_cell_of_a_matrix_is_a_dislike():
    log = hg.read_interactions(scipy.sparse.csr_array([[1, -1, 0], [0, 0, 2]]))
    assert (standing(log), standing(log.disliked)) == ("02", "1")


def test_a_named_data_set_keeps_its_papers_convention(tmp_path):
    rows = "user_id:token\titem_id:token\trating:float\tquantity:float\n1\t5\t1\t-1\n1\t6\t5\t1\n"
    (tmp_path / "shop.inter").write_text(rows)
    assert standing(without_lower_part(hg.datasets.load("recbole", tmp_path))) == "56"


def test_a_few_huge_weights_are_capped():
    rows = pd.DataFrame({"user": "u", "item": list("abc"), "grams": [1, 2, 90_000]})
    assert hg.read_interactions(rows, weight="grams").weights.tolist() == [1, 2, 200]

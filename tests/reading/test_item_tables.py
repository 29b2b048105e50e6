"""Item tables, and the features that come of them."""

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.graphs.features import features_of
from hgrec_jax.reading.items import read_items

LOG = hg.read_interactions(pd.DataFrame({"user": "u", "item": ["7", "8", "9", "10"]}))
TABLE = pd.DataFrame(
    {
        "product_id": [7, 8, 9, 10, 11],
        "name": ["Green tea", "green Tea", "Tea, green", None, "tea pot"],
        "price": [1, 2, 2, 900, 3],
        "vector": [[1.0, 0.5], [3.0, 0.5], [1.0, 0.5], [3.0, 0.5], None],
    }
)
SAVED = {
    "a.csv": lambda path: TABLE.to_csv(path, index=False),
    "row_numbers.csv": lambda path: TABLE.to_csv(path),
    "semicolons.csv": lambda path: TABLE[::-1].to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "twice.tsv": lambda path: pd.concat([TABLE, TABLE]).to_csv(path, index=False, sep="\t"),
    "float_ids.csv": lambda path: TABLE.astype({"product_id": float})[:4].to_csv(path, index=False),
    "numpy.csv": lambda path: TABLE.assign(vector=TABLE["vector"].map(np.array, na_action="ignore")).to_csv(
        path
    ),
    "a.parquet": lambda path: TABLE.to_parquet(path),
    "a.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "a.xlsx": lambda path: TABLE.to_excel(path, index=False),
}


def dense(table):
    log = hg.with_items(LOG, table)
    names, tokens, numbers = features_of(log)
    return pd.DataFrame(np.hstack([tokens.toarray(), numbers]), log.item_ids, names)


def test_features_are_hand_worked():
    half = 0.5**0.5
    expected = {
        "name=green": [half, half, half, 0, 0],
        "name=tea": [half, half, half, 0, 1],
        "vector[0]": [-1, 1, -1, 1, 0],
        "vector[1]": [0, 0, 0, 0, 0],
        "price": [-0.75, 0, 0, 0.75, 0.5],
    }
    found = dense(TABLE).loc[["7", "8", "9", "10", "11"]]
    assert list(found) == list(expected)
    np.testing.assert_allclose(found / found["name=tea"].max(), pd.DataFrame(expected), atol=1e-6)


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.slow
def test_a_table_as_people_save_it_gives_the_same_features(name, tmp_path):
    SAVED[name](tmp_path / name)
    pd.testing.assert_frame_equal(dense(tmp_path / name).loc[LOG.item_ids], dense(TABLE).loc[LOG.item_ids])


def test_a_frames_named_index_is_the_id_and_new_items_change_no_others_features():
    pd.testing.assert_frame_equal(dense(TABLE[:4].set_index("product_id")), dense(TABLE).drop("11"))


@pytest.mark.parametrize(
    "text, cause",
    [
        ("7,tea\n8,pot\n", "add a header"),
        ("id,name\n", "no rows"),
        ("id\n7\n", "only one column"),
        ("id,name\nx,tea\n", "no item of the item table is in the log"),
        ("id,name\n7,tea\n7,pot\n", "item '7' has several rows"),
        ("id,name,name\n7,tea,pot\n", "a name of its own"),
        ("id,name\n7,tea\n8,tea,green\n9,pot\n", "line 3 has more than 2 columns"),
        ('id,v\n7,"[1, 2]"\n8,[1.5]\n', "line 3.*vectors of 2 numbers"),
        ('id,v\n7,"[1, 2]"\n8,[1 ... 2]\n', "line 3.*vectors of 2 numbers"),
    ],
)
def test_a_bad_table_is_refused(text, cause, tmp_path):
    (tmp_path / "items.csv").write_text(text)
    with pytest.raises(hg.HgrecError, match=cause):
        hg.with_items(LOG, tmp_path / "items.csv")


@pytest.mark.parametrize(
    "text",
    [
        ",item,name\n7,n1,tea\n8,n2,pot\n",
        ",code,name\n0,n1,tea\n1,n2,pot\n",
        "name,item\ntea,n1\npot,n2\n",
        "id,product\nn1,tea\nid,product\nn2,pot\n",
    ],
)
def test_the_id_column_is_found_among_new_items_alone(text, tmp_path):
    (tmp_path / "items.csv").write_text(text)
    assert read_items(tmp_path / "items.csv", LOG.item_ids).ids.tolist() == ["n1", "n2"]


@pytest.mark.parametrize(
    "cells",
    [
        ["9.5", "900", "1,000", "2,900.5"],
        ["9,5", "900", "1.000", "2.900,5"],
        ["$9.50", "$900", "1 000", "２９００"],
    ],
)
def test_numbers_keep_their_order_however_they_are_written(cells):
    ranks = dense(TABLE[["product_id"]][:4].assign(price=cells))["price"][["7", "8", "9", "10"]]
    assert (np.diff(ranks) > 0).all()


@pytest.mark.parametrize(
    "cells, word",
    [
        (["iphone15手", "abc手", "手"], "手"),
        (["हरी चाय", "काली चाय", "चाय"], "चाय"),
        (["Café", "Cafe\u0301 noir", "ＣＡＦÉ"], "café"),
        ([[1, 2], [2], [3, 2]], "2"),
        ([[["a"], ["b", "c"]], [["c"]], {"c"}], "c"),
    ],
)
def test_a_shared_word_is_found(cells, word):
    assert list(dense(TABLE[["product_id"]][:3].assign(name=cells))) == [f"name={word}"]


def test_vectors_may_be_arrow_lists(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet", dtype_backend="pyarrow")
    pd.testing.assert_frame_equal(dense(frame), dense(TABLE))


def test_a_row_of_totals_is_no_item():
    pd.testing.assert_frame_equal(dense(TABLE.replace({"product_id": {11: "Total"}})), dense(TABLE[:4]))


def test_items_with_no_row_are_counted(caplog):
    assert dense(TABLE[1:]).loc["7"].abs().sum() == 0
    assert "1 of the log's 4 items, such as '7'" in caplog.text


def test_a_splits_own_negatives_stay_the_same_items():
    data = hg.Split(log=LOG, parts=np.array([0, 0, 1, 2]), rule="", test_negatives=np.array([[1, 3, -1]]))
    wider = hg.with_items(data, TABLE)
    assert wider.log.item_ids[wider.test_negatives[0, :2]].tolist() == ["7", "9"]
    assert wider.test_negatives[0, 2] == -1

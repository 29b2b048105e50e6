import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.files import replacing
from hgrec_jax.splits.methods import TEST
from hgrec_jax.storage.archive import FORMAT_VERSION


@pytest.fixture
def recommender(ring_result):
    return ring_result.recommender


@pytest.fixture(scope="module")
def popularity(ring_config):
    return hg.train_and_eval(ring_config | {"model": hg.models.Popularity()}).recommender


@pytest.fixture
def saved(popularity, tmp_path):
    popularity.save(tmp_path)
    return tmp_path / "model.npz"


def rewrite(file, change):
    with np.load(file) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays["manifest"].tobytes())
    change(manifest, arrays)
    np.savez(file, **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


def test_raw_ids_in_and_a_table_out(recommender):
    table = recommender.recommend(users=["u1", "u0", "u1"], k=2)
    assert list(table) == ["query", "rank", "item", "score", "source"]
    assert table["query"].tolist() == ["u1", "u1", "u0", "u0", "u1", "u1"]
    assert table["rank"].tolist() == [1, 2] * 3 and set(table["source"]) == {"model"}
    assert (table["score"][::2].to_numpy() > table["score"][1::2].to_numpy()).all()
    # The held-out events are history too: u0 ends at 007 and u1 at 014.
    assert "015" in table["item"][:2].tolist() and "008" in table["item"][2:4].tolist()


def test_seen_items_are_left_out_and_the_list_ends_short(recommender):
    assert sorted(recommender.recommend(["u0"], k=99)["item"]) == [f"{item:03}" for item in range(8, 30)]
    assert len(recommender.recommend(["u0"], k=99, exclude_seen=False)) == 30
    assert recommender.recommend(histories=[recommender.items], k=99).empty


def test_no_queries_give_an_empty_table(recommender):
    for table in (recommender.recommend([]), recommender.recommend(histories=[])):
        assert table.empty and list(table) == ["query", "rank", "item", "score", "source"]


def test_an_unknown_user_gets_popular_items(recommender, ring_config, caplog):
    table = recommender.recommend(["nobody", "u0"], k=2)
    counts = ring_config["data"].train.to_frame()["item"].value_counts()
    assert table["source"].tolist() == ["popular", "popular", "model", "model"]
    assert counts[table["item"][:2]].tolist() == counts[:2].tolist()
    assert "1 of 2 queries are unknown" in caplog.text


def test_unknown_items_in_a_history_are_skipped_and_counted(recommender, caplog):
    table = recommender.recommend(histories=[["003", "004"], ["003", "004", "4"], ["new"], []], k=2)
    assert table["query"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert table["item"][:2].tolist() == table["item"][2:4].tolist() and "005" in table["item"][:2].tolist()
    assert table["source"].tolist() == ["model"] * 4 + ["popular"] * 4
    assert "2 of 6 history items are unknown" in caplog.text


def test_numbers_find_the_ids_that_were_read_from_numbers(ring_events):
    events = ring_events.assign(user=ring_events["user"].str[1:].astype(int))
    config = {"data": hg.split(hg.read_interactions(events)), "model": hg.models.Popularity()}
    table = hg.train_and_eval(config).recommender.recommend([7, 7.0, np.float32(7), "7"], k=2)
    assert set(table["query"]) == {"7"} and set(table["source"]) == {"model"}


def test_times_reach_a_model_that_has_periods(ring_config):
    class Clock(hg.models.Popularity):
        def period_starts(self, train):
            return np.unique(train.times)[1:]

        def score(self, encoded, queries, items=None):
            return 0 * encoded["counts"] + (10 * queries.period + queries.history_periods[:, -1])[:, None]

    recommend = hg.train_and_eval(ring_config | {"model": Clock()}).recommender.recommend
    histories = [["001", "new"]]
    assert recommend(histories=histories)["score"][0] == 55
    assert (
        recommend(histories=histories, times=[["2024-01-02", "2024-01-03"]], at="2024-01-04")["score"][0]
        == 31
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either users= or histories="),
        ({"users": "u1"}, r"users must be a list, such as \['u1'\]"),
        ({"histories": ["001", "002"]}, "each history must be a list"),
        ({"users": ["u1"], "k": 0}, "k must be a whole number from 1"),
        ({"users": ["u1"], "at": "soon"}, "cannot read"),
        ({"users": ["u1"], "times": [[]]}, "times= belongs to histories="),
        ({"histories": [["001"]], "times": [[]]}, "one time for each item"),
    ],
)
def test_a_bad_request_is_named(recommender, arguments, message):
    with pytest.raises(hg.HgrecError, match=message):
        recommender.recommend(**arguments)


def test_the_test_metric_is_that_of_the_recommenders_lists(ring_config):
    # One step of training, so that the targets fall at many ranks.
    result = hg.train_and_eval(ring_config | {"epochs": 1, "steps_per_epoch": 1})
    data = ring_config["data"]
    events = data.log.to_frame()
    histories = events[data.parts != TEST].groupby("user")["item"].agg(list)
    targets = events[data.parts == TEST].set_index("user")["item"][histories.index].to_numpy()
    table = result.recommender.recommend(histories=histories, k=10)
    ranks = table["rank"][table["item"] == targets[table["query"]]]
    assert ranks.nunique() > 3
    assert result.metrics == pytest.approx(
        {"hit@3": (ranks <= 3).sum() / 61, "ndcg@10": (1 / np.log2(ranks + 1)).sum() / 61}
    )


@pytest.mark.slow
def test_a_new_process_gives_the_same_lists_without_the_data_file(
    ring_config, ring_events, tmp_path, request
):
    ring_events.to_csv(file := tmp_path / "events.csv", index=False)
    result = hg.train_and_eval(ring_config | {"data": hg.split(hg.read_interactions(file))})
    result.recommender.save(tmp_path / "model")
    file.unlink()
    code = (
        "import sys, conftest, hgrec_jax as hg; loaded = hg.load(sys.argv[1], model=conftest.Dot());"
        "print(loaded.recommend([*loaded.users, 'nobody']).to_csv())"
    )
    child = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "model"],
        cwd=request.path.parents[1],
        capture_output=True,
        text=True,
    )
    expected = result.recommender.recommend([*result.recommender.users, "nobody"])
    assert child.stdout.strip() == expected.to_csv().strip(), child.stderr


def test_a_third_partys_model_must_be_passed_and_must_fit(recommender, ring_config, tmp_path):
    recommender.save(tmp_path)
    with pytest.raises(hg.HgrecError, match=r"hg.load\(path, model=Dot"):
        hg.load(tmp_path)
    for other, message in (
        (ring_config["model"].clone(dim=4), "trained with dim=8, not 4"),
        (hg.models.Popularity(), "holds the model Dot, not Popularity"),
    ):
        with pytest.raises(hg.HgrecError, match=message):
            hg.load(tmp_path, model=other)
    with pytest.raises(hg.HgrecError, match="must be a model object"):
        hg.load(tmp_path, model=type(ring_config["model"]))


def test_a_log_without_times_or_users_survives_saving(ring_events, tmp_path):
    log = hg.read_interactions(ring_events.drop(columns="time").rename(columns={"user": "session"}))
    result = hg.train_and_eval({"data": hg.split(log, "random"), "model": hg.models.Popularity()}, tmp_path)
    table = hg.load(tmp_path).recommend(["u0"], k=99)
    pd.testing.assert_frame_equal(table, result.recommender.recommend(["u0"], k=99))
    assert len(table) == 30  # a session may repeat its items


def test_no_pickle_is_written_or_read(saved, tmp_path):
    with np.load(saved, allow_pickle=False) as archive:
        assert all(array.dtype.kind in "iuf" for array in archive.values())

    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    rewrite(saved, lambda manifest, arrays: arrays.update(array_0=np.array([Trap()], object)))
    with pytest.raises(hg.HgrecError, match="damaged"):
        hg.load(saved)
    assert not (tmp_path / "ran").exists()


def test_a_cut_off_damaged_or_foreign_file_is_refused(saved):
    whole, foreign = saved.read_bytes(), io.BytesIO()
    np.savez(foreign, weights=np.ones(3))
    flipped = whole.replace(b"u17", b"u71")
    for content in (b"", whole[:100], whole[: len(whole) // 2], whole[:-1], flipped, foreign.getvalue()):
        saved.write_bytes(content)
        with pytest.raises(hg.HgrecError, match="cut off, damaged or not a saved model"):
            hg.load(saved.parent)


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest, _: manifest.update(format_version=FORMAT_VERSION + 1),
        lambda manifest, _: manifest["content"]["dict"].update(model={"value": "NextYearsModel"}),
        lambda manifest, _: manifest["content"]["dict"]["fields"]["dict"].update(new={"value": 1}),
    ],
    ids=["format", "model", "field"],
)
def test_a_file_from_a_newer_release_asks_for_an_upgrade(saved, change):
    rewrite(saved, change)
    with pytest.raises(hg.HgrecError, match="upgrade hgrec_jax"):
        hg.load(saved)


def test_a_failed_write_keeps_the_previous_file(saved):
    before = saved.read_bytes()
    with pytest.raises(hg.HgrecError, match="No space left"), replacing(saved) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert list(saved.parent.iterdir()) == [saved] and saved.read_bytes() == before


def changed_array(*keys, change):
    def apply(manifest, arrays):
        node = manifest["content"]
        for key in keys:
            node = node["dict"][key]
        if "text" in node:
            node["text"] = change(node["text"])
        else:
            arrays[node["array"]] = change(arrays[node["array"]])

    return apply


@pytest.mark.parametrize(
    ("keys", "change", "message"),
    [
        (("params", "params", "items"), lambda x: x * np.inf, "not finite"),
        (("memory", "item_ids"), lambda x: x[:-1], "do not match its tables"),
        (("memory", "item_ids"), lambda x: x[::-1], "do not match its tables"),
        (("memory", "user_ids"), lambda x: x[1:], "do not match its tables"),
        (("memory", "items"), lambda x: x + 1, "do not match its tables"),
        (("memory", "users"), lambda x: np.append(x[:-1], -1), "do not match its tables"),
        (("popularity",), lambda x: x[1:], "do not match its tables"),
    ],
)
def test_a_file_whose_contents_would_give_wrong_lists_is_refused(tmp_path, keys, change, message):
    file = shutil.copy(Path(__file__).parents[1] / "stored/format_1/matrixfactorization.npz", tmp_path)
    rewrite(file, changed_array(*keys, change=change))
    with pytest.raises(hg.HgrecError, match=message):
        hg.load(file)

"""What earlier releases stored still opens, and gives what it gave."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from small_models import SMALL
from stored_files import ARRIVALS, lists, unfinished_config

import hgrec_jax as hg
from hgrec_jax.storage.archive import FORMAT_VERSION, read_archive

STORED = Path(__file__).parents[1] / "stored"


def assert_same_lists(found, expected):
    pd.testing.assert_frame_equal(
        found, expected.reset_index(drop=True), check_dtype=False, rtol=1e-3, atol=1e-5
    )


def test_todays_format_has_a_stored_model_of_every_kind():
    files = (STORED / f"format_{FORMAT_VERSION}").glob("*.npz")
    assert {read_archive(file)["model"] for file in files} == set(hg.models.__all__)


@pytest.mark.parametrize(
    "file", sorted(STORED.glob("*/*.npz")), ids=lambda file: str(file.relative_to(STORED))
)
def test_a_stored_model_gives_its_lists(file):
    expected = pd.read_csv(file.with_name("lists.csv"), dtype={"query": str, "item": str})
    assert_same_lists(lists(hg.load(file)), expected[expected["file"] == file.name].drop(columns="file"))


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_a_stored_checkpoint_resumes_to_the_stored_run(folder, tmp_path, caplog):
    shutil.copytree(folder / "unfinished", tmp_path / "run")
    result = hg.train_and_eval(unfinished_config(folder / "events.csv"), tmp_path / "run")
    assert "resuming an unfinished run after epoch 1" in caplog.text
    assert_same_lists(lists(result.recommender), lists(hg.load(folder / "finished")))


def resumed(tmp_path, **changes):
    shutil.copytree(STORED / "format_1/unfinished", tmp_path / "run")
    return hg.train_and_eval(unfinished_config(STORED / "format_1/events.csv") | changes, tmp_path / "run")


class MatrixFactorization(hg.models.MatrixFactorization):
    """As a later release might have it."""

    gained: float = 0.0


def test_a_stored_checkpoint_resumes_after_its_model_gained_a_field_and_its_loss_moved(tmp_path, monkeypatch):
    monkeypatch.setattr(hg.losses.bpr, "__module__", "hgrec_jax.somewhere.deeper")
    result = resumed(tmp_path, model=MatrixFactorization(dim=4, history=5))
    assert_same_lists(lists(result.recommender), lists(hg.load(STORED / "format_1/finished")))


@pytest.mark.parametrize(
    "change",
    [
        {"model": MatrixFactorization(dim=4, history=5, gained=1.0)},
        {"model": MatrixFactorization(dim=4, history=6)},
        {"losses": {"rank": hg.losses.hinge}},
    ],
)
def test_a_stored_checkpoint_still_refuses_a_real_change(tmp_path, change):
    with pytest.raises(hg.HgrecError, match=f"with other {next(iter(change))};"):
        resumed(tmp_path, **change)


def test_a_model_opens_when_only_some_users_have_low_ratings(tmp_path):
    events = pd.read_csv(STORED / "format_1/events.csv")
    events["rating"] = 5 - 4 * ((events["user"] == 7) & (events["item"] < 7))
    config = {"data": hg.split(hg.read_interactions(events, min_rating=2)), "model": hg.models.Popularity()}
    assert_same_lists(lists(hg.train_and_eval(config, tmp_path).recommender), lists(hg.load(tmp_path)))


def test_a_stored_model_with_features_takes_new_items_as_it_did():
    recommender = hg.load(STORED / "format_1/with_items").with_items(ARRIVALS)
    expected = pd.read_csv(STORED / "format_1/with_items/lists.csv", dtype={"query": str, "item": str})
    assert_same_lists(recommender.recommend(["1"], allow=ARRIVALS["item"]), expected)


def test_a_stored_table_with_no_types_keeps_its_features_and_gets_types_for_rules():
    folder = STORED / "format_1/untyped_table"
    recommender = hg.load(folder)
    expected = pd.read_csv(folder / "lists.csv", dtype={"query": str, "item": str})
    assert_same_lists(
        recommender.with_items(folder / "arrivals.csv", decimal=".").recommend(["1"], k=30), expected
    )
    where = ["genres!=Horror", "cost<5", "in_stock=true", "since>2024-01-01"]
    found = recommender.recommend(histories=[[]], k=30, where=where)["item"]
    assert set(found) == {item for item in recommender.items if int(item) % 6 in (2, 4)}
    with pytest.raises(hg.HgrecError, match="compares numbers"):
        recommender.recommend(["1"], where="price<10")  # 1,299 fits two readings


def test_a_stored_blend_gives_its_lists():
    recommender = hg.load(STORED / "format_1/blend")
    expected = pd.read_csv(STORED / "format_1/blend/lists.csv", dtype={"query": str, "item": str})
    assert "Blend" in repr(recommender)
    assert_same_lists(lists(recommender), expected)


@pytest.mark.parametrize("name", ["SelfGNN", "DHCN aaai", "HyperRec", "SHT"])
def test_tuned_still_opens_what_it_trained_before_its_recipe_changed(name):
    file = STORED / "format_1" / f"{name.lower().replace(' ', '_')}.npz"
    saved = hg.load(file)._scorer.model
    assert saved != SMALL[name] and hg.load(file, model=SMALL[name])._scorer.model == saved


def test_a_checkpoint_of_an_earlier_release_resumes_twice(tmp_path, interrupt, monkeypatch):
    """As if `tuned()` had had another width then."""
    monkeypatch.setattr(MatrixFactorization, "tuned_fields", {"dim": 6, "history": 5})
    monkeypatch.setattr(MatrixFactorization, "earlier_tuned_fields", {"dim": 4})
    config = unfinished_config(STORED / "format_1/events.csv") | {"model": MatrixFactorization.tuned()}
    shutil.copytree(STORED / "format_1/unfinished", tmp_path / "run")
    interrupt(config, tmp_path / "run", before_epoch=3)
    result = hg.train_and_eval(config, tmp_path / "run")
    assert_same_lists(lists(result.recommender), lists(hg.load(STORED / "format_1/finished")))

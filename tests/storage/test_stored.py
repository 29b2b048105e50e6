"""What earlier releases stored still opens, and gives what it gave."""

import shutil
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from stored_files import ARRIVALS, lists, unfinished_config
from two_habits import two_habits

import hgrec_jax as hg
from hgrec_jax.fields import fields_of
from hgrec_jax.storage.archive import FORMAT_VERSION, read_archive

STORED = Path(__file__).parents[1] / "stored"
RELEASES = STORED / "format_1/releases"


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
@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_stored_blend_gives_its_lists():
    recommender = hg.load(STORED / "format_1/blend")
    expected = pd.read_csv(STORED / "format_1/blend/lists.csv", dtype={"query": str, "item": str})
    assert "Blend" in repr(recommender)
    assert_same_lists(lists(recommender), expected)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("selfgnn", "SelfGNNPlus"),
        ("selfgnn_causal", "SelfGNNPlus"),
        ("dhcn_repeats", "DHCNPlus"),
        ("hyperrec_trend", "HyperRecPlus"),
        ("sht", "SHTPlus"),
        ("hgcl", "HGCLPlus"),
        ("lightgcn", "LightGCN"),
    ],
)
@pytest.mark.slow
def test_a_model_that_used_our_changes_opens_as_its_variant_and_is_saved_in_full(file, name, tmp_path):
    hg.load(STORED / f"format_1/{file}.npz").save(tmp_path)
    saved = read_archive(tmp_path / "model.npz")
    assert saved["model"] == name and saved["fields"].keys() == fields_of(getattr(hg.models, name)()).keys()


def stored_lists(folder):
    return pd.read_csv(folder / "lists.csv", dtype={"query": str, "item": str})


def test_a_papers_model_with_none_of_our_changes_opens_as_itself():
    recommender = hg.load(folder := RELEASES / "4d29612/plain_dhcn")
    assert repr(recommender).startswith("Recommender(DHCN,")
    assert_same_lists(lists(recommender), stored_lists(folder))


def test_a_dhcn_whose_last_item_went_with_its_attention_opens_whole():
    recommender = hg.load(folder := RELEASES / "7b70a9b/dhcn_without_attention")
    assert_same_lists(lists(recommender), stored_lists(folder))


@pytest.mark.slow
def test_a_blend_opens_with_its_members_as_variants():
    recommender = hg.load(folder := RELEASES / "7b70a9b/blend")
    assert recommender._scorer.members["dhcn"].name == "DHCNPlus"
    assert_same_lists(lists(recommender), stored_lists(folder))


@pytest.mark.parametrize(("folder", "parent"), [("subclass", "SHT"), ("tuned_subclass", "SHTPlus")])
@pytest.mark.slow
def test_a_users_subclass_opens(folder, parent):
    class ProjectedSHT(getattr(hg.models, parent)):
        def setup(self):
            super().setup()
            self.projection = nn.Dense(self.dim)

        def query_vectors(self, encoded, queries):
            return self.projection(super().query_vectors(encoded, queries))

    make, folder = ProjectedSHT if parent == "SHT" else ProjectedSHT.tuned, RELEASES / "7b70a9b" / folder
    assert_same_lists(lists(hg.load(folder, model=make(dim=4, hyperedges=4, layers=1))), stored_lists(folder))
    with pytest.raises(hg.HgrecError, match="trained with layers=1, not 2"):
        hg.load(folder, model=make(dim=4, hyperedges=4))


# The programs that began these runs, word for word. The lists are those of the unbroken run, but for
# SelfGNN, whose step had changed by 7b70a9b: its lists are those that 7b70a9b reaches from the checkpoint.
UNFINISHED = {
    "4d29612/selfgnn": lambda: hg.models.SelfGNN.tuned(dim=4, weight_dim=4),
    "4d29612/hyperrec": lambda: hg.models.HyperRec.tuned(dim=4),
    "7b70a9b/dhcn": lambda: hg.models.DHCN.tuned(dim=4, layers=1),
    "7b70a9b/hgcl": lambda: hg.models.HGCL.tuned(dim=4, layers=1, rank=1),
    "7b70a9b/sht": lambda: hg.models.SHT.tuned(dim=4, hyperedges=4, layers=1),
}


def lift_of_then(train):
    """An event halved for each twentieth of the log that was later."""
    recency = 0.5 ** (20 * (train.times > train.times[:, None]).mean(axis=1))
    return np.log((np.bincount(train.items, recency) + 0.3) / (train.item_counts() * recency.mean() + 0.3))


def config_of_then(model):
    friends = pd.DataFrame({"user": [0, 1, 1, 2], "friend": [1, 2, 3, 5]})
    log = hg.with_relations(hg.read_interactions(STORED / "format_1/events.csv"), friends=friends)
    return {"data": hg.split(log, "leave_last_out"), "model": model, "epochs": 2, "select": None}


@pytest.mark.slow
@pytest.mark.parametrize("run", UNFINISHED)
def test_an_unfinished_run_of_tuned_goes_on_as_its_variant_to_its_releases_lists(
    run, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("hgrec_jax.models.transforms.priors.lift_of", lift_of_then)  # training never sees it
    shutil.copy(RELEASES / run / "checkpoint.npz", tmp_path)
    model = UNFINISHED[run]()
    with pytest.raises(hg.HgrecError, match="with other model;"):
        hg.train_and_eval(config_of_then(model.clone(dim=8)), tmp_path)
    result = hg.train_and_eval(config_of_then(model), tmp_path)
    assert "resuming an unfinished run after epoch 1" in caplog.text
    assert result.model_name == f"{type(model).__name__}Plus"
    assert_same_lists(lists(result.recommender), stored_lists(RELEASES / run))


@pytest.mark.slow
def test_an_unfinished_blend_goes_on(tmp_path, caplog):
    shutil.copytree(folder := RELEASES / "7b70a9b/unfinished_blend", tmp_path / "run")
    dhcn = {"model": hg.models.DHCN.tuned(dim=8, layers=1), "epochs": 3, "learning_rate": 0.05}
    members = {"next": {"model": hg.models.Transitions(window=1, history=1, neighbors=1)}, "dhcn": dhcn}
    data = hg.split(hg.read_interactions(two_habits(users=200)))
    result = hg.blend(members, tmp_path / "run", data=data, refit=False)
    assert "resuming an unfinished run after epoch 2" in caplog.text
    expected = pd.read_csv(folder / "expected_losses.csv")["loss/rank"]
    np.testing.assert_allclose(result.history["loss/rank"], expected, 1e-3)


@pytest.mark.slow
def test_a_checkpoint_of_an_earlier_release_resumes_twice(tmp_path, interrupt, monkeypatch):
    """As if `tuned()` had had another width then."""
    monkeypatch.setattr(MatrixFactorization, "tuned_fields", {"dim": 6, "history": 5})
    config = unfinished_config(STORED / "format_1/events.csv") | {"model": MatrixFactorization.tuned()}
    shutil.copytree(STORED / "format_1/unfinished", tmp_path / "run")
    interrupt(config, tmp_path / "run", before_epoch=3)
    result = hg.train_and_eval(config, tmp_path / "run")
    assert_same_lists(lists(result.recommender), lists(hg.load(STORED / "format_1/finished")))


def test_a_search_of_7b70a9b_goes_on(tmp_path):
    shutil.copy(RELEASES / "7b70a9b/search/search.log", tmp_path)
    config = {"data": config_of_then(None)["data"], "model": hg.models.ItemKNN.tuned()}
    with pytest.raises(hg.HgrecError, match="another config or space"):
        hg.search(config | {"seed": 1}, {"model.neighbors": [1, 2, 3]}, workdir=tmp_path)
    trials = hg.search(config, {"model.neighbors": [1, 2, 3]}, workdir=tmp_path).trials
    assert sorted(trials["model.neighbors"]) == [1, 2, 3]

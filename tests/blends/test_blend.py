"""A blend's scores against NumPy, what it learns and from which events, and its life as a saved model."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from small_models import SMALL
from two_habits import N_ITEMS, Noise, members, two_habits

import hgrec_jax as hg
from hgrec_jax.blends.config import resolve_blend
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.ranking.blend import ranker_inputs
from hgrec_jax.splits.methods import TEST
from hgrec_jax.storage.archive import read_archive, write_archive
from hgrec_jax.training.experiment import with_changes
from hgrec_jax.training.trainer import Trainer

pytestmark = pytest.mark.slow
DATA = hg.split(hg.read_interactions(two_habits()))
CONFIG = {"data": DATA, "metrics": ["hit@3", "ndcg@10"], "members": members() | {"noise": {"model": Noise()}}}
USERS = ["0", "1", "2", "3"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("blend")


@pytest.fixture(scope="module")
def result(folder):
    configs = {
        name: {"data": DATA, "metrics": CONFIG["metrics"]} | own for name, own in CONFIG["members"].items()
    }
    return hg.blend(configs, folder)


def test_it_beats_each_member_and_drops_noise(result):
    singles = {name: {"data": DATA, "refit": True} | own for name, own in members().items()}
    table = hg.compare({"blend": result} | singles).to_frame()["ndcg@10"]
    assert table["blend"] == result.metrics["ndcg@10"] > table[["next", "alike"]].max() + 0.05
    outcomes = result.leaderboard["outcome"]
    assert outcomes["noise"].startswith("dropped") and outcomes["next"] == outcomes["alike"] == "chosen"
    assert "noise" not in result.weights and "Weights: next" in repr(result)


def test_the_leaderboard_has_a_members_own_validation_score(result):
    alone = hg.train_and_eval({"data": DATA, "model": Noise()}).validation["ndcg@10"]
    assert result.leaderboard.loc["noise", "validation ndcg@10"] == pytest.approx(alone)


def test_the_test_part_changes_no_weight_and_no_choice(result):
    items = DATA.log.items.copy()
    items[DATA.parts == TEST] = np.random.default_rng(0).permutation(items[DATA.parts == TEST])
    other = hg.train_and_eval(CONFIG | {"data": replace(DATA, log=replace(DATA.log, items=items))})
    assert (other.weights, other.validation) == (result.weights, result.validation)
    # With those targets, it is pure noise: ten guesses among the items that a user has not had.
    assert other.queries["ndcg@10"].gt(0).mean() == pytest.approx(10 / N_ITEMS, abs=0.04)


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_scores_match_the_equations(result, exclude_seen):
    blend, known = result.recommender._scorer, result.recommender._events
    history = known.item_numbers(np.array(raw := ["61", "5", "6", "5"], object))
    query = Histories(users=np.array([-1]), starts=np.array([0]), stops=np.array([4]), items=history)
    asked = replace(query, times=np.full(4, known.end), at=np.array([known.end + 1]))
    allowed = ~np.isin(np.arange(N_ITEMS), history if exclude_seen else [])
    ranker = blend.ranker
    columns, nominated = [], np.isin(np.arange(N_ITEMS), blend.signals.trending[-1])
    for member, spread in zip(blend.models, ranker["spreads"], strict=True):
        scores = member.scores(query, 4).at(np.zeros(1, int), np.arange(N_ITEMS)).astype(float)
        best = np.sort(scores[allowed])[::-1][:100]
        lead = (scores - best[-1]) / spread
        rank = np.where(lead > 0, (best >= scores[:, None]).sum(1).clip(1), 100)
        nominated |= rank <= 50
        columns += [np.log(100 / rank), np.log1p(10 * lead.clip(0)), lead.clip(-2, 0)]
    columns += list(blend.signals.at(Cells(np.arange(N_ITEMS), (1, N_ITEMS)), asked))
    x = ((np.column_stack(columns) - ranker["mean"]) * ranker["scale"]).clip(-10, 10)
    expected = x @ ranker["linear"] + (x @ ranker["hidden"] + ranker["bias"]).clip(0) @ ranker["output"]

    lists = result.recommender.recommend(histories=[raw], k=N_ITEMS, exclude_seen=exclude_seen)
    items, count = known.item_numbers(lists["item"].to_numpy(object)), (nominated & allowed).sum()
    assert len(items) == allowed.sum() > count and nominated[items[:count]].all()
    np.testing.assert_allclose(lists["score"][:count], expected[items[:count]], atol=1e-3)


def test_a_seen_item_that_outscores_all_others_leaves_the_inputs_finite(result):
    blend, last = result.recommender._scorer, np.array([N_ITEMS - 1], np.int32)
    query = Histories(users=np.array([-1]), starts=np.array([0]), stops=np.array([1]), items=last)
    found = blend.candidates(query, 50)
    assert np.isfinite(ranker_inputs(found.leads, found.ranks, found.signals, blend.ranker["spreads"])).all()


def test_the_saved_file_gives_the_same_lists(result, folder):
    loaded = hg.load(folder)
    for query in ({"users": [*USERS, "stranger"]}, {"histories": [["5", "6"], ["61"] * 300]}):
        assert loaded.recommend(**query).equals(result.recommender.recommend(**query))
    assert loaded.recommend(histories=[["5", "6"]])["item"][0] == "7"
    assert set(loaded.recommend(["stranger"])["source"]) == {"popular"}
    assert set(loaded.similar_items(["61"], k=5)["item"].astype(int) // 10) == {6}
    assert json.loads((folder / "metrics.json").read_text())["weights"] == result.weights
    with pytest.raises(hg.HgrecError, match="Blend has no vectors"):
        loaded.item_vectors()
    with pytest.raises(hg.HgrecError, match="holds the model Blend, not ItemKNN"):
        hg.train_and_eval({"data": DATA, "model": hg.models.ItemKNN(), "init_from": folder})


def test_a_filter_leaves_the_order_of_the_other_items(result):
    allow = [str(item) for item in range(0, N_ITEMS, 7)]
    whole = result.recommender.recommend(USERS, k=N_ITEMS)
    found = result.recommender.recommend(USERS, k=N_ITEMS, allow=allow)
    assert found["item"].tolist() == whole["item"][whole["item"].isin(allow)].tolist()


@pytest.mark.parametrize(
    ("part", "name", "change"),
    [
        ("ranker", "linear", lambda x: x * np.nan),
        ("ranker", "hidden", lambda x: x[1:]),
        ("signals", "of_items", lambda x: x[:, 1:]),
    ],
)
def test_a_damaged_blend_is_refused(result, folder, tmp_path, part, name, change):
    saved = read_archive(folder / "model.npz")
    saved[part][name] = change(saved[part][name])
    write_archive(tmp_path / "model.npz", saved)
    with pytest.raises(hg.HgrecError, match="damaged"):
        hg.load(tmp_path)


class Mine(hg.models.MatrixFactorization):
    pass


def test_a_trained_member_resumes_ranks_new_items_and_loads_by_name(tmp_path, monkeypatch):
    table = pd.DataFrame(
        {"item": range(N_ITEMS + 2), "kind": [f"k{n // 10}" for n in [*range(N_ITEMS), 65, 115]]}
    )
    mine = {"model": Mine(dim=8, cosine=10.0), "epochs": 4, "select": None, "batch_size": 256}
    config = {
        "data": hg.with_items(DATA, table[:N_ITEMS]),
        "members": {"mine": mine, "next": members()["next"]},
    }
    epochs, train_epoch = [], Trainer.train_epoch

    def counted(self, epoch, on_steps):
        epochs.append(epoch)
        if epochs == [1, 2, 3]:
            raise SystemExit
        return train_epoch(self, epoch, on_steps)

    monkeypatch.setattr(Trainer, "train_epoch", counted)
    with pytest.raises(SystemExit):
        hg.train_and_eval(config, tmp_path)
    with pytest.raises(hg.HgrecError, match="unfinished run with other model"):
        hg.train_and_eval({"data": config["data"], "model": SMALL["ItemKNN"], "refit": True}, tmp_path)
    hg.train_and_eval(config, tmp_path)
    assert epochs == [1, 2, 3, 3, 4, 1, 2, 3, 4] and not list(tmp_path.glob("*checkpoint*"))

    with pytest.raises(hg.HgrecError, match=r"model=\{'mine': Mine\(...\)\}"):
        hg.load(tmp_path)
    wider = hg.load(tmp_path, model={"mine": mine["model"]}).with_items(table)
    lists = wider.recommend(histories=[["61", "62"], ["111", "112"]], k=1, allow=["120", "121"])
    assert lists["item"].tolist() == ["120", "121"]


def test_members_share_one_protocol():
    settings = resolve_blend(
        {
            "data": DATA,
            "seed": 3,
            "members": {"a": {"model": hg.models.Repeat()}, "b": members()["next"] | {"refit": "all"}},
        }
    )
    for own in (settings, *settings.members.values()):
        assert (own.exclude_seen, own.refit, own.seed) == (False, "all", 3)
    assert with_changes(CONFIG, ["members.next.model.window=3"])["members"]["next"]["model"].window == 3


@pytest.mark.parametrize(
    ("configs", "config", "message"),
    [
        ({}, {}, "a dict of configs by name"),
        ({"a": hg.models.Popularity()}, {}, "a dict of configs by name"),
        ({"a": {"data": DATA}}, {}, "a: the config has no 'model'"),
        ({"a": CONFIG}, {}, "itself a blend"),
        ({"repeats": members()["next"]}, {"data": DATA}, "rename that member"),
        (members(), {"data": DATA, "epochs": 3}, "epochs belongs to one model"),
        (members(), {"data": DATA, "selct": "hit@3"}, "did you mean 'select'"),
        (members(), {"data": DATA, "select": "coverage@3"}, "cannot be coverage"),
        (members(), {"data": DATA, "select": "recall@100"}, "best 50, so select cannot be recall@100"),
        ({"(blend)": members()["next"]}, {"data": DATA}, "rename that member"),
        (
            {str(n): members()["next"] | {"exclude_seen": bool(n)} for n in (0, 1)},
            {"data": DATA},
            "differ in exclude_seen",
        ),
        (
            {how: members()["next"] | {"data": hg.split(DATA.log, how)} for how in ("time", "random")},
            {},
            "differ in data",
        ),
    ],
)
def test_a_bad_blend_gets_a_message(configs, config, message):
    with pytest.raises(hg.HgrecError, match=message):
        hg.blend(configs, **config)


def test_a_result_does_not_hold_its_configs_functions():
    result = hg.train_and_eval({"data": DATA, "model": hg.models.Popularity(), "on_epoch": lambda row: None})
    assert pickle.loads(pickle.dumps(result)).metrics == result.metrics  # a lambda cannot be pickled

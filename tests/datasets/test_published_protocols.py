"""The papers' own splits are scored as their authors' code scores them."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from authors_files import negatives_of, sequences, write_hgcl, write_hyperrec, write_selfgnn

import hgrec_jax as hg
from hgrec_jax.extend import Model
from hgrec_jax.layers.arrays import scores_of_items
from hgrec_jax.splits.methods import TEST, TRAIN
from hgrec_jax.training.config import resolve
from hgrec_jax.training.objective import Objective

METRICS = ["hit@5", "ndcg@5", "mrr@40"]


def appeal(item, history):
    """No two items tie, and the history's last two items get a bonus."""
    return (item * 7 % 31) / 31 + 0.51 * (item == history[-1]) + 0.27 * (item == history[-2])


class Appeal(Model):
    first_id: int = 0

    def history_length(self):
        return 2

    def graphs(self, train):
        return {"ids": train.item_ids.astype(np.int32) - self.first_id}

    def score(self, encoded, queries, items=None):
        ids = encoded["ids"]
        return scores_of_items(appeal(ids, ids[queries.history].T[..., None]), items)


@pytest.fixture(scope="module")
def log():
    """60 users with 8 visits each to 30 places, so that many last visits are revisits."""
    rng, ids = np.random.default_rng(0), np.array([f"{n:02}" for n in range(60)])
    events = {"user": np.repeat(ids, 8), "item": ids[rng.integers(30, size=480)]}
    return hg.read_interactions(pd.DataFrame(events | {"time": 1_500_000_000 + rng.permutation(480) * 10**5}))


def by_hand(log, count, history_ends):
    """Nothing is masked, and a negative that is listed twice counts twice."""
    ranks = np.array(
        [
            1 + sum(appeal(item, own[:history_ends]) > appeal(own[-1], own[:history_ends]) for item in drawn)
            for own, drawn in zip(sequences(log), negatives_of(log, count), strict=True)
        ]
    )
    return pytest.approx(
        [np.mean(ranks <= 5), np.mean((ranks <= 5) / np.log2(ranks + 1)), np.mean(1 / ranks)]
    )


def scored(data, **fields):
    return hg.train_and_eval({"data": data, "model": Appeal(**fields), "metrics": METRICS})


@pytest.mark.parametrize("test_in_sequence", [False, True])
def test_selfgnn_counts_revisits_in_both_forms_of_its_files(log, tmp_path, test_in_sequence, capsys):
    write_selfgnn(tmp_path, log, 20, test_in_sequence)
    result = scored(hg.datasets.load("selfgnn_gowalla", tmp_path))
    assert list(result.metrics.values()) == by_hand(log, 20, -1)
    assert result.protocol["seen_targets"] == sum(own[-1] in own[:-1] for own in sequences(log)) > 5
    said = capsys.readouterr().err
    assert "20 sampled negatives (the data set's own)" in said and "0.0% of the 60 targets" in said


def test_selfgnn_finds_a_test_item_that_a_tie_in_time_moved_from_the_end(log, tmp_path):
    write_selfgnn(tmp_path, log, 20)
    expected = hg.datasets.load("selfgnn_gowalla", tmp_path)
    swapped = [[*own[:-2], own[-1], own[-2]] for own in sequences(log)]
    (tmp_path / "sequence").write_bytes(pickle.dumps(swapped))
    assert hg.datasets.load("selfgnn_gowalla", tmp_path).log.to_frame().equals(expected.log.to_frame())


def test_selfgnn_keeps_earlier_visits_where_every_target_is_a_revisit(tmp_path):
    events = pd.DataFrame({"user": np.repeat([0, 1], 4), "item": [0, 1, 2, 0, 3, 4, 2, 3], "time": range(8)})
    write_selfgnn(tmp_path, hg.read_interactions(events, time_format="%s"), 2)
    assert sequences(hg.datasets.load("selfgnn_gowalla", tmp_path).log) == [[0, 1, 2, 0], [3, 4, 2, 3]]


def test_training_negatives_avoid_seen_items_although_lists_keep_them(log, tmp_path):
    write_selfgnn(tmp_path, log, 20)
    data = hg.datasets.load("selfgnn_gowalla", tmp_path)
    seen = set(zip(data.train.users, data.train.items, strict=True))

    def seen_negatives(**changes):
        settings = resolve({"data": data, "model": hg.models.SelfGNN(), "negatives": 9} | changes)
        assert not settings.exclude_seen
        batch = next(Objective.of(settings, data.train).batches())
        rows = zip(batch.owners, batch.negatives.items, strict=True)
        return sum((user, item) in seen for user, items in rows for item in items)

    assert seen_negatives() == 0 < seen_negatives(negatives_avoid_seen=False)


def test_a_config_overrides_the_protocol_of_a_split(log, tmp_path, capsys):
    write_selfgnn(tmp_path, log, 20)
    config = {"data": hg.datasets.load("selfgnn_gowalla", tmp_path), "model": hg.models.Popularity()}
    hg.train_and_eval(config | {"eval_negatives": None, "exclude_seen": True})
    repeats, said = sum(own[-1] in own[:-1] for own in sequences(log)), capsys.readouterr().err
    assert "Ranking: full" in said and f"{repeats / 60:.1%} of the 60 targets can only be misses" in said


def test_a_label_counts_the_negatives_that_there_are(log):
    result = hg.train_and_eval(
        {"data": hg.split(log), "model": hg.models.Popularity(), "eval_negatives": 999}
    )
    left = [30 - len(set(own)) for own in sequences(log)]
    assert result.protocol["sampled_negatives"] == max(left) and "999" not in repr(result)
    assert f"{min(left)} to {max(left)} sampled negatives" in repr(result)


def test_hyperrec_uses_its_negatives_and_leaves_the_validation_event_out_of_the_history(log, tmp_path):
    write_hyperrec(tmp_path, log, negatives=20)
    for source in (tmp_path, tmp_path / "newAmazon_all.txt"):
        result = scored(hg.datasets.load("hyperrec_amazon_split", source), first_id=1)
        assert list(result.metrics.values()) == by_hand(log, 20, -2)
    assert len(hg.datasets.load("hyperrec_amazon", tmp_path)) == len(log)
    file = tmp_path / "newAmazon_test_neg.txt"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(hg.HgrecError, match="may be cut off"):
        hg.datasets.load("hyperrec_amazon_split", tmp_path)


def test_hgcl_uses_its_negatives_by_default(log, tmp_path):
    write_hgcl(tmp_path, log := hg.first_visits(log))
    data = hg.datasets.load("hgcl_ciao", tmp_path)
    assert Counter(data.parts)[TEST] == 60 and Counter(data.parts)[TRAIN] == len(log) - 120
    assert scored(data).protocol["ranking"] == "99 sampled negatives (the data set's own)"

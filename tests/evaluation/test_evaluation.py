from dataclasses import replace
from math import log2

import jax.numpy as jnp
import numpy as np
import pytest
from fitted import Fitted, small_log
from small_models import EVERY_MODEL, SMALL

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import from_columns
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator, describe
from hgrec_jax.evaluation.metrics import accuracy, parse_metric
from hgrec_jax.models.contract import Model
from hgrec_jax.ranking.rank import Ranking, rank
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION, Split
from hgrec_jax.splits.protocol import Protocol


class Fixed(Model):
    """Item `i` scores `slope * i` for everyone."""

    slope: float = -1.0

    def graphs(self, train):
        return {"scores": np.arange(train.n_items, dtype=np.float32) * self.slope}

    def score(self, encoded, queries, items=None):
        return jnp.broadcast_to(encoded["scores"], (len(queries.users), len(encoded["scores"])))


class HistorySum(Fixed):
    """Its best item is the sum of the history that it reads."""

    def history_length(self):
        return 20

    def score(self, encoded, queries, items=None):
        total = jnp.maximum(queries.history, 0).sum(axis=1, keepdims=True)
        return -jnp.abs(jnp.arange(len(encoded["scores"])) - total) * 1.0


def split_of(users, items, parts, **options):
    log, rows = from_columns(users, items, np.arange(len(users)))
    return Split(log=log, parts=np.array(parts, np.int8)[rows], rule="by hand", **options)


def written(*texts, **options):
    """The three parts. Each word is a user's letter and then their items' letters."""
    events = [(w[0], item, part) for part, text in enumerate(texts) for w in text.split() for item in w[1:]]
    return split_of(*map(list, zip(*events, strict=True)), **options)


def evaluator(data, part=TEST, negatives=None, exclude_seen=True):
    return Evaluator(
        Protocol(data=data, eval_negatives=negatives, exclude_seen=exclude_seen), part, data.train
    )


def scores_of(data, metrics, model=None, **options):
    scorer = ModelScorer.untrained(model or Fixed(), data.train)
    return list(evaluator(data, **options).evaluate(scorer, metrics).values())


def histories_of(held, known):
    at = held.histories
    return ["".join(known.item_ids[at.items[a:b]]) for a, b in zip(at.starts, at.stops, strict=True)]


def sets_of(sets, known):
    return ["".join(known.item_ids[row]) for row in sets.toarray()]


@pytest.mark.parametrize(
    ("metric", "by_query"),
    [
        ("hit@1", [0, 1, 0]),
        ("hit@4", [1, 1, 0]),
        ("recall@2", [1 / 3, 1, 0]),
        ("recall@4", [2 / 3, 1, 0]),
        ("precision@4", [2 / 4, 1 / 4, 0]),
        ("precision@10", [2 / 10, 1 / 10, 0]),
        ("mrr@4", [1 / 2, 1, 0]),
        ("ndcg@2", [(1 / log2(3)) / (1 + 1 / log2(3)), 1, 0]),
        ("ndcg@4", [(1 / log2(3) + 1 / log2(5)) / (1 + 1 / log2(3) + 1 / 2), 1, 0]),
        ("map@2", [(1 / 2) / 2, 1, 0]),
        ("map@4", [(1 / 2 + 2 / 4) / 3, 1, 0]),
    ],
)
def test_metrics_equal_worked_values(metric, by_query):
    hits = np.array([[0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]], bool)
    assert accuracy(metric, hits, np.array([3, 1, 6])) == pytest.approx(by_query)


@pytest.mark.parametrize(
    ("metric", "message"), [("ndcg", "list length"), ("hit@0", "list length"), ("ncdg@5", "mean 'ndcg'")]
)
def test_a_mistyped_metric(metric, message):
    with pytest.raises(HgrecError, match=message):
        parse_metric(metric)


@pytest.mark.parametrize("negatives", [None, 49])
@pytest.mark.parametrize("targets", ["first item", "last item", "next in the series"])
@pytest.mark.slow
def test_a_constant_scorer_scores_at_chance(targets, negatives):
    n_users, n_items, seen = 4000, 200, 20
    # Each user takes a run of neighbouring ids, as with the episodes of a series.
    items = np.random.default_rng(0).integers(1, n_items - 1 - seen, size=(n_users, 1)) + np.arange(seen + 1)
    items[:, -1] = {"first item": 0, "last item": n_items - 1}.get(targets, items[:, -1])
    data = split_of(
        [*np.repeat(np.arange(n_users), seen + 1), *[-1] * n_items],
        [f"{item:03}" for item in [*items.ravel(), *range(n_items)]],
        ([TRAIN] * (seen - 1) + [VALIDATION, TEST]) * n_users + [TRAIN] * n_items,
    )
    chance = 10 / (n_items - seen if negatives is None else negatives + 1)
    [hit] = scores_of(data, ["hit@10"], Fixed(slope=0.0), negatives=negatives)
    assert hit == pytest.approx(chance, rel=0.25)


def test_a_whole_evaluation_by_hand():
    # A gets c d e f and wants d and the unknown x. B gets a d e f and wants a. C repeats b. D has no history.
    data = written("Aa Bbc Cb Zabcdef", "Ab", "Adx Ba Cb Dc")
    found = scores_of(data, ["hit@1", "recall@2", "mrr@9", "ndcg@2", "precision@9", "coverage@1"])
    ndcg = (1 / log2(3)) / (1 + 1 / log2(3))
    assert found == pytest.approx([1 / 3, 1.5 / 3, 1.5 / 3, (ndcg + 1) / 3, 2 / 27, 2 / 6])
    assert scores_of(data, ["mrr@9"], exclude_seen=False) == pytest.approx([(1 / 4 + 1 + 1 / 2) / 3])
    protocol = evaluator(data).facts
    assert protocol == {
        "split": "by hand",
        "ranking": "full",
        "sampled_negatives": None,
        "exclude_seen": True,
        "items": 6,
        "queries": 3,
        "targets": 4,
        "unknown_targets": 1,
        "seen_targets": 1,
        "users_without_history": 1,
    }
    text = "\n".join(describe(protocol))
    assert "50.0% of the 4 targets can only be misses: 1 are unknown to training and 1 are repeats" in text
    assert "1 users" in text and "full" in text


@pytest.mark.parametrize("negatives", [None, 2])
def test_unknown_targets_are_misses(negatives):
    data = written("Aa Ba Zabcdef", "Ab", "Ax Bf")  # f has the number that NONE would index
    assert scores_of(data, ["hit@9", "recall@9"], negatives=negatives) == [0.5, 0.5]


def test_the_end_of_a_short_list_is_no_hit():
    assert scores_of(written("Af Zabcdef", "Ab", "Af"), ["hit@9"]) == [0]


def test_histories_hold_earlier_parts_only():
    # As in a random split, the parts are mixed in time.
    parts = [TEST, TRAIN, VALIDATION, TEST, TRAIN]
    data = split_of(list("AAAAAZZZZZ"), list("abcdeabcde"), parts + [TRAIN] * 5)
    for part, history, answer in ((VALIDATION, "be", "c"), (TEST, "bce", "ad")):
        held = holdout(data, part, data.train)
        assert (histories_of(held, data.train), sets_of(held.answers, data.train)) == ([history], [answer])


def test_a_query_for_each_event():
    data = written("Aa Zabcde", "Ab", "Acxd Bde", each_event=True)
    held = holdout(data, TEST, data.train)
    assert histories_of(held, data.train) == ["ab", "abc", "abc", "d"]
    assert sets_of(held.answers, data.train) == ["c", "", "d", "e"]
    assert held.histories.users.tolist() == [0, 0, 0, NONE] and held.users_without_history == 0


def test_a_part_with_no_query():
    with pytest.raises(HgrecError, match="no user in the test part has an earlier event"):
        evaluator(written("Aa", "Ab", "Ba"))


def candidate_sets(evaluator):
    rows, columns = np.nonzero(evaluator.candidates != NONE)
    return binary_matrix(rows, evaluator.candidates[rows, columns], evaluator.held.answers.shape)


def test_sampled_negatives():
    rng = np.random.default_rng(0)
    items = np.array([rng.permutation(30)[:6] for _ in range(600)])
    parts = [TRAIN] * 3 + [VALIDATION, TEST, TEST]
    data = split_of(np.repeat(np.arange(600), 6), items.ravel(), parts * 600)
    first, again = (evaluator(data, negatives=8) for _ in range(2))
    candidates, answers = candidate_sets(first).toarray(), first.held.answers.toarray()
    assert (first.candidates == again.candidates).all()
    assert candidates[answers].all() and (candidates.sum(axis=1) == 8 + 2).all()
    assert not candidates[first.held.histories.seen(30).toarray()].any()
    assert (candidates & ~answers).sum(axis=0) == pytest.approx(600 * 8 / 30, rel=0.3)
    assert "8 sampled negatives" in describe(first.facts)[1]


def test_more_negatives_than_items_takes_all_that_are_left():
    data = written("Aa Babcde Zabcdef", "Ab", "Ae Bf")
    assert sets_of(candidate_sets(evaluator(data, negatives=99)), data.train) == ["cdef", "f"]


def test_a_data_sets_own_negatives():
    data = written("Aa Zacdef", "Ac", "Afb")  # b is unknown to training, so numbers shift
    data = replace(data, test_negatives=np.array([[4, 1, NONE], [NONE] * 3]))
    own = evaluator(data, negatives=3)
    assert sets_of(candidate_sets(own), data.train) == ["ef"] and "data set's own" in own.facts["ranking"]
    assert scores_of(data, ["mrr@9"], negatives=3) == [1 / 2]
    for other in (evaluator(data, negatives=2), evaluator(data, VALIDATION, negatives=3)):
        assert "uniform" in other.facts["ranking"]


def test_blocks_of_any_history_length_keep_their_rows(monkeypatch):
    monkeypatch.setattr("hgrec_jax.ranking.blocks._LEAST_SAVED_POSITIONS", 1)
    rng = np.random.default_rng(0)
    train = from_columns([0] * 101, [f"{item:03}" for item in [*range(100), 77]])[0]
    lengths, items = rng.integers(30, size=1100), rng.integers(5, size=40_000)
    stops = np.cumsum(lengths)
    histories = Histories(
        users=np.full(1100, NONE), starts=stops - lengths, stops=stops, items=items, at=rng.random(1100)
    )
    lists = rank(Ranking(ModelScorer.untrained(HistorySum(), train), histories), 1).items
    # A query with no user and no history gets the most popular item.
    expected = [
        items[stop - min(n, 20) : stop].sum() if n else 77 for stop, n in zip(stops, lengths, strict=True)
    ]
    assert lists[:, 0].tolist() == expected


def test_ties_fall_the_same_way_alone_and_in_a_batch():
    data = written("Aa Bb Cc Zabcdef", "Ab", "Ae Bf Cd")
    scorer, histories = ModelScorer.untrained(Fixed(slope=0.0), data.train), evaluator(data).held.histories
    together = rank(Ranking(scorer, histories, exclude_seen=True), 9).items
    for row in range(3):
        assert (
            rank(Ranking(scorer, histories.take(np.array([row])), exclude_seen=True), 9).items
            == together[row]
        ).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_MODEL)
def test_scoring_only_the_candidates_gives_their_scores_among_all(name):
    run = Fitted(SMALL[name], small_log(users=40, items=150, events=600))
    scorer = replace(ModelScorer.untrained(run.model, run.train), params=run.params)
    sampled = evaluator(run.settings.data, negatives=2)
    queries, candidates = sampled.held.histories, sampled.candidates
    assert (scorer.room_for(3) < scorer.n_items) == hasattr(run.model, "dim")
    expected = scorer.scores(queries, 5).at(np.arange(len(queries))[:, None], candidates.clip(0))
    found = np.asarray(scorer.candidate_scores(queries, 5, candidates))
    np.testing.assert_allclose(found[candidates != NONE], expected[candidates != NONE], 1e-4, 1e-4)

"""Each form of a block's scores gives the lists of a plain sort."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.devices import Devices
from hgrec_jax.ranking.block_scores import CommonScores, DenseScores, SparseScores
from hgrec_jax.ranking.device_scores import DeviceScores
from hgrec_jax.ranking.excluded import Excluded
from hgrec_jax.ranking.top_k import Ties

ROWS = 12


def sparse(scores):
    """The last row's scores are the common ones, and the others hold only where they differ."""
    common = np.nan_to_num(scores[-1], nan=0, neginf=0)
    rows, items = np.nonzero(scores != common)
    starts = np.searchsorted(rows, np.arange(len(scores) + 1))
    matrix = scipy.sparse.csr_array((scores[rows, items], items, starts), scores.shape)
    return SparseScores.of(matrix, CommonScores(common))


def shuffled_table(scores):
    order = np.random.default_rng(0).permuted(np.tile(np.arange(scores.shape[1]), (len(scores), 1)), axis=1)
    return SparseScores.of_table(order, np.take_along_axis(scores, order, 1), scores.shape[1])


FORMS = {
    "dense": lambda scores: DenseScores(np.ascontiguousarray(scores.T)),
    "device": lambda scores: DeviceScores(jnp.asarray(scores), Devices()),
    "sparse": sparse,
    "table": shuffled_table,
}


def awkward_scores(rng, n_items, levels):
    scores = rng.integers(levels, size=(ROWS, n_items)) * rng.choice([-1.0, 1.0], (ROWS, n_items))
    scores[::2] = np.where(scores[::2] > 0, -scores[::2], scores[::2])  # 0.0 and -0.0 tie for the lead
    scores[6:] = np.where(rng.random((ROWS - 6, n_items)) < 0.95, scores[-1], scores[6:])
    odd = rng.random(scores.shape) < 0.1 * (np.arange(ROWS) % 3 == 0)[:, None]
    scores[odd] = rng.choice([np.nan, -np.inf], odd.sum())
    scores[5, 3] = np.inf
    return scores.astype(np.float32)


def sorted_plainly(scores, excluded, starts, k):
    shuffle = np.random.RandomState(0).permutation(scores.shape[1])
    for row, start in enumerate(starts):
        order = np.argsort((shuffle - start) % len(shuffle))
        allowed = order[~excluded[row, order] & (scores[row, order] > -np.inf)]
        yield allowed[np.argsort(-scores[row, allowed], kind="stable")][:k]


# The largest is searched by groups, on the host and on a device, and leaves some items over.
@pytest.mark.parametrize(("n_items", "k"), [(13, 13), (13, 4), (701, 200), (17_011, 5)])
@pytest.mark.parametrize("rules", ["none", "for all", "for each"])
@pytest.mark.parametrize("form", FORMS)
def test_the_best_equal_those_of_a_sort(form, rules, n_items, k):
    for levels in (2, 100, 10**6):
        rng = np.random.default_rng(levels)
        scores, starts = awkward_scores(rng, n_items, levels), rng.integers(n_items, size=ROWS)
        seen = rng.random(scores.shape) < rng.choice([0, 0.002, 0.3], (ROWS, 1))
        seen[0], seen[1, 3:], seen[2, :-3] = True, True, True
        seen[4] = scores[4] >= np.quantile(scores[4], 0.99)
        ruled_out = rng.random(({"none": 0, "for all": 1, "for each": ROWS}[rules], n_items)) < 0.9
        bits = np.packbits(ruled_out, axis=1) if len(ruled_out) else None
        excluded = Excluded(Cells.of(*seen.nonzero(), seen.shape), bits)

        block = FORMS[form](scores)
        best, any_order = (block.best(k, excluded, ties) for ties in (Ties(starts, n_items), None))
        flags = seen if bits is None else seen | ruled_out
        for row, expected in enumerate(sorted_plainly(scores, flags, starts, k)):
            assert best.items[row].tolist() == [*expected, *[NONE] * (k - len(expected))]
            assert best.scores[row].tolist() == [*scores[row, expected], *[-np.inf] * (k - len(expected))]
        np.testing.assert_array_equal(any_order.scores, best.scores)
        np.testing.assert_array_equal(block.at(np.arange(ROWS)[:, None], np.arange(n_items)), scores)


@pytest.mark.parametrize("form", FORMS)
def test_items_with_no_evidence_can_be_ranked_apart(form):
    block = FORMS[form](np.array([[0, 2, -1, 0], [0, 0, 0, 0]], np.float32))
    nothing = Excluded(Cells.of(np.zeros(0, int), np.zeros(0, int), (2, 4)))
    popularity = CommonScores(np.array([1, 9, 8, 7], np.float32))
    assert block.without(0).best(3, nothing, None).items.tolist() == [[1, 2, NONE], [NONE] * 3]
    assert block.in_place_of(0, popularity).best(3, nothing, None).items.tolist() == [[3, 0, NONE], [1, 2, 3]]

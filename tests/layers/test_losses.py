"""One battery for every loss. A new loss needs a formula in FORMULAS and its arrays in `inputs`."""

from functools import cache

import jax
import numpy as np
import optax
import pytest
import rax
from dense import sigmoid

from hgrec_jax import losses


def rows_of(scores, labels, where):
    """The positive score and the negative scores of each row that counts."""
    return [
        (row[label == 1][0], row[(label == 0) & keep])
        for row, label, keep in zip(scores, labels, where, strict=True)
        if keep[label == 1][0]
    ]


def margins(*arrays):
    return np.concatenate([positive - negatives for positive, negatives in rows_of(*arrays)])


def info_nce(first, second, where, temperature=0.2):
    first, second = (x[where] / np.linalg.norm(x[where], axis=1, keepdims=True) for x in (first, second))
    weights = np.exp(first @ second.T / temperature)
    return -np.log(np.diag(weights) / weights.sum(axis=1)).mean()


FORMULAS = {
    "bpr": lambda *arrays: -np.log(sigmoid(margins(*arrays))).mean(),
    "hinge": lambda *arrays: np.maximum(0, 1 - margins(*arrays)).mean(),
    "softmax": lambda *arrays: np.mean([np.log(1 + np.exp(n - p).sum()) for p, n in rows_of(*arrays)]),
    "binary_cross_entropy": lambda *arrays: np.mean(
        [-np.log(sigmoid(p)) - np.log(1 - sigmoid(n)).sum() for p, n in rows_of(*arrays)]
    ),
    "info_nce": info_nce,
    "agreement": lambda first, second, where: np.maximum(0, 1 - first * second)[where].sum(),
    "squared_norm": lambda first, second, where: (first**2 + second**2)[where].sum(),
}
RANKING = ("bpr", "hinge", "softmax", "binary_cross_entropy")
every_loss = pytest.mark.parametrize("name", losses.__all__)


def inputs(name):
    """Two float64 arrays and a mask."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 5, 6))
    where = rng.random((5, 6)) < 0.7
    if name in RANKING:
        labels = np.eye(6)[[2, 0, 5, 1, 1]]
        where |= labels == 1
        where[3], where[4, 1] = False, False  # a row of padding, and one whose positive is masked
        return first, labels, where
    if name == "agreement":
        return first.ravel(), second.ravel(), where.ravel()
    return first, second, np.array([1, 1, 0, 1, 0], bool) if name == "info_nce" else where


@cache
def with_gradients(name):
    loss = getattr(losses, name)
    return jax.jit(jax.value_and_grad(lambda first, second, where: loss(first, second, where=where), (0, 1)))


def finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@every_loss
def test_value_and_gradient_follow_the_formula(name):
    *arrays, where = inputs(name)
    value, gradients = with_gradients(name)(*arrays, where)
    assert value.shape == () and float(value) == pytest.approx(FORMULAS[name](*arrays, where), rel=1e-5)
    for which in range(1 if name in RANKING else 2):
        for index in np.ndindex(arrays[which].shape):
            up, down = np.array(arrays), np.array(arrays)
            up[which][index] += 1e-6
            down[which][index] -= 1e-6
            slope = (FORMULAS[name](*up, where) - FORMULAS[name](*down, where)) / 2e-6
            assert np.asarray(gradients[which])[index] == pytest.approx(slope, abs=1e-5)


@every_loss
def test_no_mask_counts_everything_under_vmap(name):
    first, second, where = inputs(name)
    found = jax.jit(jax.vmap(getattr(losses, name), (0, None)))(np.stack([first, -2 * first]), second)
    expected = [FORMULAS[name](x, second, np.ones_like(where)) for x in (first, -2 * first)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@every_loss
@pytest.mark.parametrize("junk", [1e4, -np.inf, np.inf, np.nan])
def test_what_is_masked_has_no_effect(name, junk):
    first, second, where = inputs(name)
    expected = jax.tree.leaves(with_gradients(name)(first, second, where))
    first[~where] = junk
    if name not in RANKING:
        second[~where] = junk
    found = jax.tree.leaves(with_gradients(name)(first, second, where))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


@every_loss
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_everything_masked_gives_zeros(name, dtype):
    first, second, where = inputs(name)
    found = with_gradients(name)(first.astype(dtype), second.astype(dtype), np.zeros_like(where))
    assert all((np.asarray(leaf) == 0).all() for leaf in jax.tree.leaves(found))


@every_loss
@pytest.mark.parametrize("scale", [0, 1e4])
def test_zero_and_huge_inputs_stay_finite(name, scale):
    first, second, where = inputs(name)
    assert finite(with_gradients(name)(first * scale, second, where))


@pytest.mark.parametrize("name", [name for name in losses.__all__ if name != "squared_norm"])
def test_shapes_that_would_broadcast_are_refused(name):
    first, second, _ = inputs(name)
    with pytest.raises(AssertionError, match="different shapes"):
        getattr(losses, name)(first, second[:1])


def test_temperature():
    first, second, where = inputs("info_nce")
    found = jax.jit(losses.info_nce)(first, second, where=where, temperature=0.7)
    assert float(found) == pytest.approx(info_nce(first, second, where, 0.7), rel=1e-5)


def test_masked_mean_counts_a_broadcast_mask_in_full():
    assert jax.jit(losses.masked_mean)(np.array([[1.0, 3], [9, 9]]), np.array([[True], [False]])) == 2


def optax_binary(scores, labels, where):
    return optax.sigmoid_binary_cross_entropy(scores, labels).sum(axis=1, where=where).mean()


def rax_binary(scores, labels, where):
    return rax.pointwise_sigmoid_loss(scores, labels, where=where, reduce_fn=jax.numpy.sum) / len(scores)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("bpr", rax.pairwise_logistic_loss),
        ("hinge", rax.pairwise_hinge_loss),
        ("softmax", rax.softmax_loss),
        ("softmax", optax.losses.ranking_softmax_loss),
        ("binary_cross_entropy", optax_binary),
        ("binary_cross_entropy", rax_binary),
    ],
)
def test_agreement_with_optax_and_rax(name, theirs):
    # Without the last row: they count a row whose positive alone is masked.
    rows = slice(3 if name == "binary_cross_entropy" else 4)
    scores, labels, where = (x[rows] for x in inputs(name))
    expected, slopes = jax.jit(jax.value_and_grad(theirs))(scores, labels, where=where)
    value, (gradient, _) = with_gradients(name)(scores, labels, where)
    np.testing.assert_allclose(value, expected, rtol=1e-5)
    np.testing.assert_allclose(gradient[:3], slopes[:3], atol=1e-6)

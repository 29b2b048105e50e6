import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs import drop_edges, incidence, normalize, prepare, product, propagate, to_bcoo
from hgrec_jax.graphs.product import reweight, to_scipy
from hgrec_jax.graphs.weights import hide_edges

# Unsorted. (0, 1) comes twice, (4, 5) is padding, and row 2 and column 3 have degree 0.
INDICES = np.array([[3, 4], [0, 1], [1, 0], [4, 5], [0, 1], [3, 1], [0, 2]], np.int32)
VALUES = np.array([1.5, 2, 3, 9, 0.5, 1, 4], np.float32)
A = np.array([[0, 2.5, 4, 0, 0], [3, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, 0, 0, 1.5]])


@pytest.fixture(params=[prepare, lambda matrix: matrix], ids=["prepared", "plain"])
def form(request):
    return request.param


@pytest.fixture
def matrix(form):
    return form(BCOO((VALUES, INDICES), shape=A.shape))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def dense(matrix):
    return to_scipy(matrix).toarray()


def complete(size):
    return incidence(*np.indices((size, size)).reshape(2, -1), (size, size))


@jax.jit
def product_and_gradient(matrix, x, upstream):
    product, back = jax.vjp(lambda x: propagate(matrix, x), x)
    return product, back(upstream)[0]


@pytest.mark.parametrize("trailing", [(), (3,), (2, 3)])
def test_product_and_gradient_equal_dense(matrix, trailing):
    x, upstream = normal(5, *trailing), normal(4, *trailing)
    product, gradient = product_and_gradient(matrix, x, upstream)
    close(product, np.tensordot(A, x, 1))
    close(gradient, np.tensordot(A.T, upstream, 1))


def test_transpose_outside_jit(matrix):
    close(propagate(matrix.T, normal(4, 3)), A.T @ normal(4, 3))


def test_gradient_of_edge_weights_through_both_directions(matrix):
    x, upstream = normal(5, 3), normal(5, 3) + 1

    def value(gates):
        gated = reweight(matrix, lambda values, rows, columns: values * gates[rows, columns])
        return (propagate(gated.T, propagate(gated, x)) * upstream).sum()

    close(jax.jit(jax.grad(value))(np.ones((4, 5), np.float32)), A * (A @ (x @ upstream.T + upstream @ x.T)))


@pytest.mark.slow
def test_a_step_on_a_prepared_matrixs_weights_keeps_its_edges_and_its_transpose():
    rng = np.random.default_rng(0)
    start = (rng.random((9, 7)) < np.linspace(0, 1, 9)[:, None]) * rng.uniform(1, 2, (9, 7))
    graph, x = prepare(scipy.sparse.csr_array(start)), normal(7, 3)

    def loss(graph):
        return jnp.square(propagate(graph.T, propagate(normalize(graph, "row"), x))).sum()

    def dense_loss(weights):
        sums = weights.sum(axis=1, keepdims=True)
        return jnp.square(weights.T @ (weights / jnp.where(sums > 0, sums, 1) @ x)).sum()

    def stepped(leaf, gradient):
        return leaf if leaf.dtype == np.int32 else leaf - 0.01 * gradient

    after = jax.tree.map(stepped, graph, jax.jit(jax.grad(loss, allow_int=True))(graph))
    expected = start - 0.01 / 2 * (start > 0) * jax.grad(dense_loss)(start)
    assert np.abs(expected - start).max() > 0.01
    close(dense(after), expected)
    close(dense(after.T), expected.T)


def test_an_incidence_matrix_takes_weights_that_can_be_learned():
    rows, columns, x = [0, 2, 0, 2], [1, 0, 1, 1], np.array([10.0, 100.0])
    close(incidence(rows, columns, (3, 2), values=[1, 2, 3, 4]).todense(), [[0, 4], [0, 0], [2, 4]])

    def total(values):
        return propagate(incidence(rows, columns, (3, 2), values), x).sum()

    close(jax.jit(jax.grad(total))(np.ones(4)), [100, 10, 100, 100])
    with pytest.raises(HgrecError, match="one weight for each of the 4 pairs"):
        incidence(rows, columns, (3, 2), values=[1, 2])


def test_a_matrix_comes_back_as_a_bcoo(matrix):
    close(to_bcoo(matrix).todense(), A)
    close(to_bcoo(matrix.T).todense(), A.T)


def test_gradient_of_a_gradient(matrix):
    x, direction = normal(5, 3), normal(5, 3) + 1
    first = jax.grad(lambda x: jnp.square(propagate(matrix, x)).sum() / 2)
    close(jax.jit(jax.grad(lambda x: (first(x) * direction).sum()))(x), A.T @ A @ direction)


@pytest.mark.parametrize("axes", [(None, 0), (0, None), (0, 0)], ids=["x", "matrix", "both"])
def test_vmap_inside_and_outside_grad(matrix, axes):
    gates = normal(2, 4, 5) if axes[0] == 0 else normal(4, 5)
    x, upstream = normal(2, 5, 3) if axes[1] == 0 else normal(5, 3), normal(2, 4, 3)

    def product(gates, x):
        return propagate(reweight(matrix, lambda values, rows, columns: values * gates[rows, columns]), x)

    @jax.jit
    def run(gates, x):
        found, back = jax.vjp(jax.vmap(product, axes), gates, x)
        each = jax.vmap(lambda gates, x, up: jax.vjp(product, gates, x)[1](up), (*axes, 0))
        return found, back(upstream), each(gates, x, upstream)

    found, outside, inside = run(gates, x)
    close(found, (A * gates) @ x)
    expected = A * (upstream @ x.mT), (A * gates).mT @ upstream
    for axis, summed, each, wanted in zip(axes, outside, inside, expected, strict=True):
        close(each, wanted)
        close(summed, wanted.sum(axis=0) if axis is None else wanted)


def test_nested_vmap_over_any_axis(matrix):
    x = normal(5, 2, 3, 6)
    nested = jax.vmap(jax.vmap(lambda x: propagate(matrix, x), 1, 1), 3, 3)
    close(jax.jit(nested)(x), np.tensordot(A, x, 1))


def test_vmap_over_different_graphs(form):
    graphs = [form(incidence(rows, [0, 1, 2], (2, 3))) for rows in ([0, 0, 1], [1, 0, 1])]
    stacked, x = jax.tree.map(lambda *leaves: np.stack(leaves), *graphs), normal(3, 2)
    if isinstance(stacked, BCOO):
        stacked = BCOO((stacked.data, stacked.indices), shape=(2, 2, 3))
    close(jax.jit(jax.vmap(propagate, (0, None)))(stacked, x), [[x[0] + x[1], x[2]], [x[1], x[0] + x[2]]])


@pytest.mark.parametrize(("shape", "n_edges"), [((3, 2), 0), ((1, 1), 1), ((0, 2), 0), ((0, 0), 0)])
def test_empty_and_one_node_graphs(form, shape, n_edges):
    graph, expected = form(incidence([0] * n_edges, [0] * n_edges, shape)), np.full(shape, n_edges)
    x, upstream = normal(2, shape[1], 3), normal(2, shape[0], 3)

    def run(graph, x, upstream):
        return product_and_gradient(drop_edges(jax.random.key(0), normalize(graph), 0.0), x, upstream)

    product, gradient = jax.jit(jax.vmap(run, (None, 0, 0)))(graph, x, upstream)
    close(product, expected @ x)
    close(gradient, expected.T @ upstream)


@pytest.mark.parametrize("dtype", [bool, np.int32, jnp.bfloat16])
def test_other_weight_types(form, dtype):
    graph = form(BCOO((np.ones(7, dtype), INDICES), shape=A.shape))
    counts = (A > 0) + (A == 2.5) * 1.0
    close(jax.jit(propagate)(graph, normal(5, 3)), counts @ normal(5, 3))


def test_prepare_copies_a_scipy_matrix():
    # JAX shares the memory of an array that is aligned to 64 bytes.
    buffer = np.ones(64, np.float32)
    values = buffer[-buffer.ctypes.data % 64 // 4 :][:40]
    graph = prepare(scipy.sparse.csr_array((values, np.arange(40), np.arange(41))))
    jax.block_until_ready(graph)
    values[:] = 7
    close(dense(graph), np.eye(40))
    assert prepare(graph) is graph


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_lowering(matrix, platform):
    step = jax.jit(jax.vmap(product_and_gradient, (None, 0, 0)))
    leaves, tree = jax.tree.flatten((matrix, normal(2, 5, 3), normal(2, 4, 3)))
    flat = jax.jit(lambda *leaves: step(*tree.unflatten(leaves)))
    text = jax.export.export(flat, platforms=[platform])(*leaves).mlir_module()
    assert "stablehlo.scatter" in text and "custom_call" not in text


@pytest.mark.parametrize("sizes", [[0, 300, 1, 8, 9, 0, 16, 0], [1, 0, 2, 1, 1], [0, 0, 0, 5], [9] * 6])
@pytest.mark.slow
def test_skewed_rows_with_dropout_and_vmap(sizes):
    rng = np.random.default_rng(0)
    weights = rng.permuted(np.arange(300) < np.array(sizes)[:, None], axis=1) * normal(len(sizes), 300)
    graph = drop_edges(jax.random.key(0), prepare(scipy.sparse.csr_array(weights)), 0.3)
    x, upstream, kept = normal(2, 300, 3), normal(2, len(sizes), 3), dense(graph)
    x[:, ~weights.any(axis=0)] = np.nan  # padding must not read these
    product, gradient = jax.vmap(product_and_gradient, (None, 0, 0))(graph, x, upstream)
    close(product, kept @ np.nan_to_num(x))
    close(gradient, kept.T @ upstream)


@pytest.mark.parametrize("by", ["symmetric", "row", "column"])
def test_normalisations(matrix, by):
    rows, columns = np.array([[6.5], [3], [1], [2.5]]), np.array([3, 3.5, 4, 1, 1.5])  # 1 stands for 0
    expected = A / {"symmetric": np.sqrt(rows * columns), "row": rows, "column": columns}[by]
    found = jax.jit(normalize, static_argnums=1)(matrix, by)
    close(dense(found), expected)
    close(dense(found.T), expected.T)


def test_normalising_a_row_of_zero_weights_has_a_finite_gradient(matrix):
    def total(gates):
        gated = reweight(matrix, lambda values, rows, _: values * gates[rows])
        return propagate(normalize(gated), jnp.ones(5)).sum()

    gradient = jax.jit(jax.grad(total))(np.array([1, 0, 1, 1], np.float32))
    assert np.isfinite(gradient).all() and gradient[0] != 0


def test_edge_dropout(form):
    graph, drop = form(complete(200)), jax.jit(drop_edges)
    first, again, other = (drop(jax.random.key(seed), graph, 0.25) for seed in (0, 0, 1))
    weights = dense(first)
    close(np.unique(weights), [0, 4 / 3])
    assert (dense(first.T) == weights.T).all() and (dense(again) == weights).all()
    gone = weights == 0
    assert gone.mean() == pytest.approx(0.25, abs=0.01)
    # Independent of another key, the mirrored edge and the neighbours.
    for second in (dense(other) == 0, gone.T, np.roll(gone, 1, 0), np.roll(gone, 1, 1)):
        assert (gone & second).mean() == pytest.approx(0.25**2, abs=0.006)
    assert (dense(drop(jax.random.key(0), graph, 0.0)) == 1).all()


def test_both_forms_drop_the_same_edges():
    graph, key = complete(200), jax.random.key(0)
    plain, prepared = (dense(jax.jit(drop_edges)(key, each, 0.25)) for each in (graph, prepare(graph)))
    assert (plain == prepared).all()


def test_hide_edges(form):
    rows, columns = np.random.default_rng(0).integers(200, size=(2, 100))
    hidden = jax.jit(hide_edges)(form(complete(200)), rows, columns)
    weights = dense(hidden)
    assert not weights[rows, columns].any() and (dense(hidden.T) == weights.T).all()
    assert (weights == 1).mean() > 1 - 100 / 200**2 - 1.5 / 256


def test_hiding_no_edges(matrix):
    close(dense(jax.jit(hide_edges)(matrix, np.zeros(0, int), np.zeros(0, int))), A)


def test_incidence_counts_a_pair_once():
    close(incidence([1, 0, 1], [2, 0, 2], (2, 3)).todense(), [[1, 0, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: incidence([2], [0], (2, 2)), "row 2 is outside"),
        (lambda _: incidence([0], [-1], (2, 2)), "column -1 is outside"),
        (lambda _: incidence([0.5], [0], (2, 2)), "whole numbers"),
        (lambda _: incidence(["1"], [0], (2, 2)), "whole numbers"),
        (lambda _: incidence([0, 1], [0], (2, 2)), "same length"),
        (lambda _: propagate(A, normal(5)), "not ndarray"),
        (lambda graph: propagate(graph, normal(4, 2)), r"\(4, 5\).*\(4, 2\)"),
        (lambda graph: propagate(graph, np.float32(1)), "cannot multiply"),
        (lambda graph: normalize(graph, "rows"), "did you mean 'row'"),
        (lambda graph: drop_edges(jax.random.key(0), graph, 1.0), "below 1"),
        (lambda graph: drop_edges(jax.random.key(0), graph, -0.1), "from 0"),
        (jax.jit(prepare), "outside jit"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(HgrecError, match=message):
        call(BCOO((VALUES, INDICES), shape=A.shape))


@pytest.mark.parametrize("width", [3, 70])
def test_a_large_product_is_made_in_tiles_with_the_same_numbers(monkeypatch, width):
    monkeypatch.setattr(product, "_MOST_SUMS_AT_ONCE", 0)
    monkeypatch.setattr(product, "_SUMS_A_TILE", 7 * width)
    rng = np.random.default_rng(0)
    dense = (rng.random((41, 29)) * (rng.random((41, 29)) < 0.3)).astype(np.float32)
    matrix, x = prepare(scipy.sparse.csr_array(dense)), rng.random((29, width), np.float32)
    assert "scan" in str(jax.make_jaxpr(propagate)(matrix, x))
    np.testing.assert_allclose(propagate(matrix, x), dense @ x, 1e-5)
    gradient = jax.grad(lambda x: (propagate(matrix, x) ** 2).sum())(x)
    np.testing.assert_allclose(gradient, 2 * dense.T @ dense @ x, 1e-5)
    np.testing.assert_allclose(jax.vmap(propagate, (None, 0))(matrix, np.stack([x, -x]))[1], -dense @ x, 1e-5)

"""The leading singular vectors of a graph."""

import numpy as np
import scipy.linalg
import scipy.sparse

_POWER_STEPS = 4


def top_singular_vectors(matrix: scipy.sparse.csr_array, count: int, spare: int) -> np.ndarray:
    """`[columns, count]`, by subspace iteration with `spare` more vectors. A small matrix may have fewer.

    A graph has the singular value 1 once for each of its components, which Lanczos methods are slow to find.
    """
    if count == 0:
        return np.zeros((matrix.shape[1], 0), np.float32)
    # A product is several times faster if it goes through the longer side in order.
    matrix = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.tocsc()

    def hop(vectors: np.ndarray) -> np.ndarray:
        return matrix.T @ (matrix @ vectors)

    shape = matrix.shape[1], min(count + spare, matrix.shape[1])
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_POWER_STEPS):
        basis = scipy.linalg.qr(hop(hop(basis)), mode="economic", check_finite=False)[0]
    squares, rotation = np.linalg.eigh(basis.T @ hop(basis))
    return basis @ rotation[:, squares > 1e-5][:, ::-1][:, :count]

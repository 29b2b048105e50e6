import os
import pickle

import numpy as np
import pytest
from real_data import real
from scipy import sparse

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.pickles import load_pickle

DENSE = np.array([[0, 2, 0], [3, 0, 4]])


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "data.pkl").write_bytes(content)
        return load_pickle(tmp_path / "data.pkl")

    return load


@pytest.mark.parametrize("protocol", range(6))
def test_containers_and_arrays(load, protocol):
    plain = {np.int64(1): [None, 2.5, "a", (1, 2)], "set": {3}}
    arrays = [DENSE, DENSE.T, np.array([1, None]), np.empty(0)]
    loaded_plain, loaded_arrays = load(pickle.dumps([plain, arrays], protocol))
    assert loaded_plain == plain
    assert [array.tolist() for array in loaded_arrays] == [array.tolist() for array in arrays]


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix, sparse.csr_array])
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_sparse_matrices(load, kind, protocol):
    assert (load(pickle.dumps([kind(DENSE)], protocol))[0].tocsr().toarray() == DENSE).all()


@pytest.mark.parametrize("scipy_module", [b"sparse.csr", b"sparse._arrays", b"sparse"])
@pytest.mark.parametrize(
    "numpy_module", [b"core.multiarray", b"core._multiarray_umath", b"_core._multiarray_umath"]
)
def test_module_paths_of_older_versions(load, scipy_module, numpy_module):
    content = pickle.dumps([sparse.csr_array(DENSE), np.int32(7)], 3)
    assert b"sparse._csr" in content and b"_core.multiarray" in content
    old = content.replace(b"sparse._csr", scipy_module).replace(b"_core.multiarray", numpy_module)
    matrix, number = load(old)
    assert (matrix.toarray() == DENSE).all() and number == 7


def test_only_a_matrix_can_be_started_in_the_old_way(load):
    with pytest.raises(HgrecError, match="damaged"):
        load(b"ccopy_reg\n_reconstructor\n(c__builtin__\nset\nc__builtin__\nobject\nNtR.")


def test_a_call_is_refused_and_not_made(load, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(HgrecError, match="refused.*mkdir"):
        load(pickle.dumps(np.array([MakesFolder()])))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [("csr", "indices", 3), ("csr", "indices", -1), ("csc", "indptr", 9), ("coo", "row", 2)],
)
def test_indices_out_of_range_are_refused(load, kind, field, value):
    matrix = sparse.csr_matrix(DENSE).asformat(kind)
    getattr(matrix, field)[1] = value
    with pytest.raises(HgrecError, match="damaged sparse matrix"):
        load(pickle.dumps(matrix))


def test_a_file_cut_anywhere_gets_one_line(load):
    content = pickle.dumps(sparse.csr_matrix(DENSE))
    for length in range(0, len(content), 13):
        with pytest.raises(HgrecError, match=r"^[^\n]*data.pkl: cut off[^\n]*$"):
            load(content[:length])


def test_a_missing_file(tmp_path):
    with pytest.raises(HgrecError, match="No such file"):
        load_pickle(tmp_path / "none")


def test_real_samples():
    assert load_pickle(real("samples/coo_matrix.pkl")).tocsr().shape == (25_557, 19_747)
    assert sum(item is not None for item in load_pickle(real("samples/selfgnn_tst_int"))) == 10_000

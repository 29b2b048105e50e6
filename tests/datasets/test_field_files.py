import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from jax.experimental.sparse import BCOO
from real_data import real
from scipy import sparse

import hgrec_jax as hg
from hgrec_jax.data.relations import relation_matrix
from hgrec_jax.reading.pickles import load_pickle
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION

TRAINING = np.array([[1, 1, 1, 0], [1, 1, 0, 1], [0, 1, 1, 1]])
TRAINING_PAIRS = ["0:0", "0:1", "0:2", "1:0", "1:1", "1:3", "2:1", "2:2", "2:3"]
HEADER = "item_id:token\tuser_id:token\trating:float\ttimestamp:float\n"


def pairs(log, keep=slice(None)):
    return sorted((log.user_ids[log.users] + ":" + log.item_ids[log.items])[keep])


def cell(row, column):
    return sparse.coo_matrix(([1.0], ([row], [column])), shape=TRAINING.shape)


def dump(path, contents):
    path.write_bytes(pickle.dumps(contents))


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.dok_array, BCOO.fromdense])
def test_a_matrix_is_a_log(kind):
    assert pairs(hg.read_interactions(kind(np.array([[0, 5, 0], [0, 0, 0], [1, 0, 0]])))) == ["0:1", "2:0"]


def test_zeros_repeats_and_padding_are_not_events():
    values, indices = np.array([1, 1, 0, 1]), np.array([[0, 1], [0, 1], [1, 0], [2, 2]])
    assert pairs(hg.read_interactions(BCOO((values, indices), shape=(2, 2)))) == ["0:1"]
    assert pairs(hg.read_interactions(sparse.coo_array((values[:3], indices[:3].T)))) == ["0:1"]


def test_bad_matrices():
    for matrix, columns, message in [
        (cell(0, 0), {"user": 0}, "no columns to name"),
        (cell(0, 0) * np.nan, {}, "NaN"),
        (sparse.csr_array((2, 2)), {}, "no events"),
        (BCOO((np.ones((2, 1)), np.zeros((2, 1, 1), int)), shape=(2, 2)), {}, "sparse on both axes"),
    ]:
        with pytest.raises(hg.HgrecError, match=message):
            hg.read_interactions(matrix, **columns)


def test_sht_keeps_its_test_part(tmp_path):
    dump(tmp_path / "trnMat.pkl", sparse.csr_matrix(TRAINING))
    dump(tmp_path / "tstMat.pkl", cell(0, 3))
    for name, source in [("sht_yelp", tmp_path), ("matrices", tmp_path / "tstMat.pkl")]:
        data = hg.datasets.load(name, source)
        assert pairs(data.log, data.parts == TEST) == ["0:3"]
        assert pairs(data.log, data.parts != TEST) == TRAINING_PAIRS
        assert (data.parts == VALIDATION).sum() == 1


def test_sslrec_keeps_all_three_parts(tmp_path):
    for name, matrix in {
        "train": sparse.coo_matrix(TRAINING),
        "valid": cell(1, 2),
        "test": cell(0, 3),
    }.items():
        dump(tmp_path / f"{name}_mat.pkl", matrix)
    data = hg.datasets.load("matrices", tmp_path)
    assert [pairs(data.log, data.parts == part) for part in range(3)] == [TRAINING_PAIRS, ["1:2"], ["0:3"]]


@pytest.mark.parametrize(
    ("test", "message"), [(cell(0, 3).T, "same shape"), ([1], "holds a list"), (Path("a"), "refused")]
)
def test_bad_pickles(tmp_path, test, message):
    dump(tmp_path / "trnMat.pkl", sparse.csr_matrix(TRAINING))
    dump(tmp_path / "tstMat.pkl", test)
    with pytest.raises(hg.HgrecError, match=message):
        hg.datasets.load("matrices", tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sht_tmall", "put trnMat.pkl and tstMat.pkl.*sht_tmall"),
        ("hgcl_yelp", "put data.pkl in .*hgcl_yelp"),
        ("recbole", "is a format"),
        ("recbol", "did you mean 'recbole'"),
    ],
)
def test_what_is_missing_is_named(tmp_path, monkeypatch, name, message):
    monkeypatch.setenv("HGREC_DATA", str(tmp_path))
    with pytest.raises(hg.HgrecError, match=message):
        hg.datasets.load(name)


def test_a_recbole_log(tmp_path):
    path = tmp_path / "shop.inter"
    path.write_text(HEADER + "x\ta\t5\t881250950.0\ny\ta\t1\t881250949.0\n")
    for log in (hg.datasets.load("recbole", tmp_path), hg.read_interactions(path, user="user_id:token")):
        assert log.item_ids[log.items].tolist() == ["y", "x"] and log.times[0] == 881250949_000000
    path.write_text("session_id:token\tartist:token\ns\tx\n")
    log = hg.read_interactions(path, item="artist")
    assert log.anonymous and pairs(log) == ["s:x"]
    for text, message in [("a\tx\n", "typed header"), ("item_id_list:token_seq\t" + HEADER, "prefixes")]:
        path.write_text(text)
        with pytest.raises(hg.HgrecError, match=message):
            hg.read_interactions(path)


def test_a_recbole_split(tmp_path):
    for name, item in {"train": "x", "valid": "y", "test": "z"}.items():
        (tmp_path / f"shop.v2.{name}.inter").write_text(f"{HEADER}{item}\ta\t5\t881250949\n")
    data = hg.datasets.load("recbole", tmp_path)
    assert [pairs(data.log, data.parts == part) for part in range(3)] == [["a:x"], ["a:y"], ["a:z"]]
    (tmp_path / "shop.v2.test.inter").unlink()
    with pytest.raises(hg.HgrecError, match=r"lacks shop\.v2\.test\.inter"):
        hg.datasets.load("recbole", tmp_path)


def test_ratings_and_trust(tmp_path):
    path = tmp_path / "rating.mat"
    scipy.io.savemat(path, {"rating": np.array([[1, 7, 3, 5], [2, 7, 3, 1], [2, 8, 4, 2]], float)})
    assert "friends" not in hg.datasets.load("rating_mat", path).relations
    scipy.io.savemat(tmp_path / "trustnetwork.mat", {"trustnetwork": [[2, 1]]})
    log = hg.datasets.load("epinions", tmp_path)
    assert pairs(log) == ["1:7", "2:7", "2:8"]
    assert log.relations["categories"].tolist() == [["7", "3"], ["8", "4"]]
    assert log.relations["friends"].tolist() == [["2", "1"]]
    for contents in ({"other": [[1, 2, 3]]}, {"rating": [[1, 2]]}, {"rating": [[1, 2.5, 3]]}):
        scipy.io.savemat(path, contents)
        with pytest.raises(hg.HgrecError, match="variable 'rating'"):
            hg.datasets.load("rating_mat", path)
    path.write_text("user,item\n")
    with pytest.raises(hg.HgrecError, match="not a MATLAB file"):
        hg.datasets.load("rating_mat", path)


@pytest.mark.parametrize("categories", [[[0], [5], [5], [0]], [[1, 0], [0, 1], [0, 1], [1, 0]]])
def test_hgcl_keeps_its_test_items_and_negatives(tmp_path, categories):
    candidates = [[np.int32(2), np.int32(0)]] + [[2, 1]] * 99 + [[0, 3]] + [[0, 2]] * 99
    trust = sparse.csr_matrix([[0, 0, 1], [0, 0, 0], [0, 0, 0]])
    contents = [sparse.csr_matrix(TRAINING), candidates, trust, sparse.csr_matrix(categories), {}]
    dump(tmp_path / "data.pkl", contents)
    data = hg.datasets.load("hgcl_yelp", tmp_path)
    assert pairs(data.log, data.parts == TEST) == ["0:3", "2:0"]
    assert pairs(data.log, data.parts != TEST) == TRAINING_PAIRS and (data.parts == TRAIN).sum() == 6
    assert data.test_negatives.tolist() == [[2] * 99, [-1] * 99, [1] * 99]
    assert relation_matrix(data.train, "categories").indices.tolist() == [0, 1, 1, 0]
    assert data.log.relations["friends"].tolist() == [["0", "2"]]
    for wrong in (candidates[1:], candidates[1:] + candidates[:1], [[0, 4]] * 100):
        dump(tmp_path / "data.pkl", [contents[0], wrong, *contents[2:]])
        with pytest.raises(hg.HgrecError, match="not in the format"):
            hg.datasets.load("hgcl", tmp_path)


def test_a_real_pickled_matrix():
    path = real("samples/coo_matrix.pkl")
    matrix = load_pickle(path)
    expected = sorted({f"{row}:{column}" for row, column in zip(matrix.row, matrix.col, strict=True)})
    assert pairs(hg.datasets.load("matrices", path)) == expected


def test_real_ciao_has_the_size_of_the_paper():
    folder = real("ciao")
    log = hg.datasets.load("ciao", folder)
    assert (len(log), len(log.relations["friends"])) == (284_086, 111_781)
    trust = scipy.io.loadmat(folder / "trust.mat")["trustnetwork"].tolist()
    assert relation_matrix(log, "friends").nnz == 2 * len({frozenset(pair) for pair in trust})
    data = hg.split(log, "one_per_user", prune=True)
    assert data.train.n_users == data.log.n_users == 6_776
    assert data.train.n_items == data.log.n_items == pytest.approx(101_400, abs=200)


def test_real_gowalla_friends():
    log = hg.datasets.load("gowalla_nyc", real("gowalla_nyc"))
    assert relation_matrix(log, "friends").nnz == 2 * 15_021

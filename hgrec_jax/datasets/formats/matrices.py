"""The pickled SciPy matrices, users x items, in which SHT and SSLRec publish a split."""

from pathlib import Path

from scipy import sparse

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import published_split, read_published
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.opening import naming
from hgrec_jax.reading.pickles import load_matrix
from hgrec_jax.splits.methods import Split

# Training, test and, where there is one, validation.
SHT_FILES = ("trnMat.pkl", "tstMat.pkl")
SSLREC_FILES = ("train_mat.pkl", "test_mat.pkl", "valid_mat.pkl")


def read_matrices(source: Path) -> Interactions | Split:
    """The split in a folder, or in the folder of one of its files. A file of another name is a log."""
    if source.is_file():
        if source.name not in SHT_FILES + SSLREC_FILES:
            return _to_log(source, load_matrix(source))
        folder, names = source.parent, SHT_FILES if source.name in SHT_FILES else SSLREC_FILES
    else:
        folder, names = (
            source,
            SSLREC_FILES if any((source / name).is_file() for name in SSLREC_FILES) else SHT_FILES,
        )
    if missing := [name for name in names[:2] if not (folder / name).is_file()]:
        raise HgrecError(f"put {' and '.join(missing)}, pickled SciPy matrices, in {folder}")
    matrices = {folder / name: load_matrix(folder / name) for name in names if (folder / name).is_file()}
    if len({matrix.shape for matrix in matrices.values()}) > 1:
        shapes = ", ".join(f"{path.name} is {matrix.shape}" for path, matrix in matrices.items())
        raise HgrecError(f"{folder}: {shapes}; the parts of one split must have the same shape")
    return published_split(*(_to_log(path, matrix) for path, matrix in matrices.items()))


def _to_log(path: Path, matrix: sparse.sparray) -> Interactions:
    with naming(path):
        return read_published(matrix)

"""Open the field's pickled data files without running code that they name."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hgrec_jax.errors import HgrecError


def load_pickle(path: Path) -> Any:
    """The plain containers, NumPy arrays and SciPy CSR, CSC or COO matrices in a file. Nothing else loads."""
    try:
        with path.open("rb") as file:
            return _DataUnpickler(file, encoding="latin1").load()  # Python 2 wrote arrays as text
    except HgrecError as error:
        raise HgrecError(f"{path}: {error}") from None
    except OSError as error:
        raise HgrecError(f"{path}: cannot be read: {error.strerror}") from error
    except Exception as error:  # damaged bytes can raise any kind
        raise HgrecError(f"{path}: cut off, damaged or not a pickle; get the file again") from error


def load_matrix(path: Path) -> sparse.sparray:
    matrix = load_pickle(path)
    if not sparse.issparse(matrix):
        raise HgrecError(f"{path} holds a {type(matrix).__name__}; it must hold one SciPy sparse matrix")
    return matrix


class _Rebuilt:
    """A matrix built anew from its stored arrays, and checked: SciPy's kernels trust their indices."""

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        shape = state.get("_shape", state.get("shape"))
        try:
            if self.format == "coo":
                self.__init__(
                    (state["data"], state.get("coords") or (state["row"], state["col"])), shape=shape
                )
            else:
                self.__init__((state["data"], state["indices"], state["indptr"]), shape=shape)
                self.check_format(full_check=True)
                if (np.diff(self.indptr) < 0).any():  # SciPy skips this on a matrix with no entries
                    raise ValueError("the index pointer decreases")
        except ValueError as error:
            raise HgrecError(f"holds a damaged sparse matrix ({error}); get the file again") from error


def _empty_array(*_: object) -> np.ndarray:
    """What a pickle then fills. The real constructor could be made to read raw bytes as objects."""
    return np.empty(0)


def _empty_matrix(kind: Any, *_: object) -> Any:
    """How protocols 0 and 1, the default of Python 2, start an object."""
    if not issubclass(kind, _Rebuilt):
        raise TypeError(f"{kind} is not a sparse matrix")
    return kind.__new__(kind)


def _scalar(dtype: np.dtype, data: bytes | str) -> np.generic:
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)[0]


def _from_buffer(data: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    """Protocol 2 stores bytes as a call on text."""
    return text.encode("latin1")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): _empty_array,
    ("_codecs", "encode"): _bytes,
}
for _copyreg in ("copyreg", "copy_reg"):
    _ALLOWED[_copyreg, "_reconstructor"] = _empty_matrix
for _builtins in ("builtins", "__builtin__"):
    _ALLOWED |= {(_builtins, "set"): set, (_builtins, "frozenset"): frozenset, (_builtins, "bytes"): _bytes}
    _ALLOWED[_builtins, "object"] = None  # only ever an argument of `_empty_matrix`
for _core in ("numpy.core", "numpy._core"):
    for _module in (f"{_core}.multiarray", f"{_core}._multiarray_umath"):
        _ALLOWED |= {(_module, "_reconstruct"): _empty_array, (_module, "scalar"): _scalar}
        _ALLOWED |= {(_module, "ndarray"): _empty_array, (_module, "dtype"): np.dtype}
    _ALLOWED[f"{_core}.numeric", "_frombuffer"] = _from_buffer
for _format in ("csr", "csc", "coo"):
    for _name in (f"{_format}_matrix", f"{_format}_array"):
        _checked = type(_name, (_Rebuilt, getattr(sparse, _name)), {})
        for _module in (
            "scipy.sparse",
            f"scipy.sparse.{_format}",
            f"scipy.sparse._{_format}",
            "scipy.sparse._arrays",
        ):
            _ALLOWED[_module, _name] = _checked


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise HgrecError(
                f"refused, as it asks for {f'{module}.{name}'!r}; "
                "a data file may hold only plain containers, NumPy arrays and SciPy sparse matrices"
            )
        return _ALLOWED[module, name]

"""Scores as whole numbers, so that one fast sort can go by a score and by something else."""

import numpy as np


def falling(scores: np.ndarray) -> np.ndarray:
    """An int32 for each float32, which rises as the score falls."""
    return _flipped((np.float32(0) - scores.astype(np.float32, copy=False)).view(np.int32))  # -0.0 is 0.0


def scores_of(keys: np.ndarray) -> np.ndarray:
    """The reverse of `falling`."""
    return np.float32(0) - _flipped(keys).view(np.float32)


def falling_in_rows(rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """An int64 that rises with the row, and within a row as the score falls."""
    return (rows.astype(np.int64, copy=False) << 32) + falling(scores)


def _flipped(bits: np.ndarray) -> np.ndarray:
    """A negative float's bits rise as it falls."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)

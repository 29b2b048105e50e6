"""Anonymous sessions: a log whose "users" are sessions."""

import numpy as np


def session_ids(count: int) -> np.ndarray:
    """Ids from 0, zero-padded so that their order as text is their order as numbers."""
    return np.char.zfill(np.arange(count).astype(str), len(str(count - 1))).astype(object)

"""Jiliang Tang's Ciao and Epinions, as MATLAB files. Every rating counts as an event, whatever its stars.

rating.mat                     `rating`: user, item, category, then columns that are not used
trust.mat or trustnetwork.mat  `trustnetwork`: truster, trustee
"""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io

from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.datasets.formats.files import find_file, first_match, pairs_as_text
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.relations import attach


def read_trust(source: Path) -> Interactions:
    path = find_file(source, "rating.mat")
    ratings = _table(path, "rating", 3)
    log, _ = from_columns(ratings[:, 0], ratings[:, 1])
    # Every rating repeats its item's category, which is no duplicate to report.
    relations = {"categories": pairs_as_text(*pd.DataFrame(ratings[:, 1:]).drop_duplicates().to_numpy().T)}
    if (trust := first_match(path.parent, "trust.mat", "trustnetwork.mat")) is not None:
        relations["friends"] = pairs_as_text(*_table(trust, "trustnetwork", 2).T)
    return attach(log, relations)


def _table(path: Path, key: str, width: int) -> np.ndarray:
    """The first columns of a variable, as whole numbers."""
    try:
        table = np.asarray(scipy.io.loadmat(path, variable_names=[key]).get(key))
    except Exception as error:  # damaged bytes can raise any kind
        raise HgrecError(
            f"{path}: cut off, damaged or not a MATLAB file up to version 7; get the file again, "
            "or for another kind of log, name its columns with --user, --item and --time"
        ) from error
    if table.ndim == 2 and table.dtype.kind in "iuf" and len(table) and table.shape[1] >= width:
        ids = table[:, :width]
        if np.isfinite(ids).all() and (ids % 1 == 0).all():
            return ids.astype(np.int64)
    raise HgrecError(f"{path} must hold a variable {key!r} that starts with {width} columns of whole numbers")

"""Starting from an earlier model's parameters, when users and items have come and gone."""

import re
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_in_either_spelling
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.features import features_of
from hgrec_jax.models.contract import Model
from hgrec_jax.splits.methods import TEST, Split
from hgrec_jax.storage.archive import damaged, read_archive
from hgrec_jax.storage.saved_model import model_file
from hgrec_jax.storage.stored_events import restored_events


class EarlierModel:
    """The saved model that `init_from` names."""

    def __init__(self, path: str | PathLike[str], model: Model) -> None:
        self._file = model_file(path)
        saved = read_archive(self._file)
        name = saved.get("model", type(model).__name__)
        if name != type(model).__name__:
            raise HgrecError(
                f"init_from: {self._file} holds the model {name}, not {type(model).__name__}; "
                "train that model, or leave init_from out"
            )
        try:
            self._ours = saved["fields"] is not None
            self.events = restored_events(saved["memory"])
            self._params = dict(jax.tree.leaves_with_path(saved["params"]))
        except (KeyError, TypeError) as error:
            raise damaged(self._file) from error

    def carry_over(self, params: Any, train: Interactions) -> Any:
        """`params`, with the earlier values. Rows go by raw id or by feature, and new ones stay."""
        ids = {
            "items": (self.events.item_ids, train.item_ids),
            "users": (self.events.model_user_ids, train.user_ids),
        }
        if self.events.trained_on is not None and train.catalogue.table is not None:
            old_names, new_names = (features_of(log).names for log in (self.events.trained_on, train))
            feature_rows = pd.Index(old_names).get_indexer(new_names)

        def carried(path: Any, new: jax.Array) -> jax.Array:
            if (old := self._params.get(path)) is None:
                return new
            name = jax.tree_util.keystr(path[1:], simple=True, separator="/")
            named = re.fullmatch(r"(users|items)(_\d+)?", name)
            if old.shape[1:] == new.shape[1:]:
                if re.fullmatch(r"features(_\d+)?", name) and self.events.trained_on is not None:
                    return _with_rows(new, old, feature_rows)
                # Another author's tables may have any name, and are known by their number of rows.
                for kind in [named[1]] if named else [] if self._ours else ids:
                    old_ids, new_ids = ids[kind]
                    if (old.shape[:1], new.shape[:1]) == (old_ids.shape, new_ids.shape):
                        return _with_rows(new, old, find_in_either_spelling(old_ids, new_ids))
                if named:  # its rows are not one for each id
                    return new
            if old.shape != new.shape:
                raise HgrecError(
                    f"init_from: {name} has shape {old.shape} in {self._file} and {new.shape} here; "
                    "use the same model fields, or leave init_from out"
                )
            return jnp.array(old)

        return jax.tree.map_with_path(carried, params)

    def known_targets(self, data: Split) -> int:
        """How many test events are old enough that it may have been trained on them."""
        tested = data.parts == TEST
        if data.log.times is not None and self.events.end is not None:
            tested &= data.log.times <= self.events.end
        return int(tested.sum()) if self._params else 0


def _with_rows(new: jax.Array, old: np.ndarray, rows: np.ndarray) -> jax.Array:
    return new.at[np.flatnonzero(rows != NONE)].set(old[rows[rows != NONE]])

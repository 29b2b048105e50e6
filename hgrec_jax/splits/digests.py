"""Digests, which tell whether two splits or two runs are the same."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.splits.methods import Split


def data_digest(data: Split) -> str:
    log = data.log
    arrays = [log.users, log.items, log.times, log.sessions, log.user_ids, log.item_ids, data.parts]
    relations = [part for name in sorted(log.relations) for part in (name, log.relations[name])]
    # What format 1 lacks counts only where it is there, so that stored checkpoints still match.
    newer = [
        column
        for column in replace(log.as_modelled(), order=None).columns.values()
        if not any(column is array for array in arrays)
    ]
    newer += [] if data.validation_in_history else ["no validation in history"]
    newer += ["whole baskets"] if data.whole_baskets else []
    if (table := log.catalogue.table) is not None:
        newer += [table.ids, list(table.columns), *(column.cells for column in table.columns.values())]
    return digest(*arrays, data.test_negatives, *relations, log.anonymous, data.each_event, *newer)


def dislikes_digest(log: Interactions) -> str | None:
    """They train nothing, but lists leave them out."""
    own = log.disliked
    return None if own is None else digest(own.users, own.items, own.times, own.user_ids, own.item_ids)


def digest(*parts: Any) -> str:
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(json.dumps(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return state.hexdigest()

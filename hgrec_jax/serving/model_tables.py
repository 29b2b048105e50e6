"""The tables that only some models can give, in raw ids. Each needs the model's method of its name."""

import numpy as np
import pandas as pd

from hgrec_jax import models
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.product import to_scipy
from hgrec_jax.ranking.blend import TrainedScorer
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.scorers import ModelScorer

_EDGES_AT_ONCE = 2**16


def drift_table(scorer: TrainedScorer, events: KnownEvents, ids: np.ndarray) -> pd.DataFrame:
    model = _with_method(scorer, "item_drift", "has no embeddings by period")
    items = events.item_numbers(ids)
    if (items < 0).any():
        raise HgrecError(f"item {ids[items < 0][0]!r} is unknown; recommender.items lists the known ones")
    vectors, active = model.apply("item_drift", model.encoded, items)
    rows, periods = np.nonzero(np.asarray(active).T)
    ends = pd.to_datetime(np.asarray(model.period_starts)[periods], unit="us", utc=True)
    index = pd.MultiIndex.from_arrays([events.item_ids[items[rows]], ends], names=["item", "until"])
    return pd.DataFrame(np.asarray(vectors)[periods, rows], index)


def solidity_table(scorer: TrainedScorer, events: KnownEvents) -> pd.DataFrame:
    model = _with_method(scorer, "solidity", "does not rate edges")
    users, items = to_scipy(model.graphs["interactions"]).nonzero()
    blocks = [slice(start, start + _EDGES_AT_ONCE) for start in range(0, len(users), _EDGES_AT_ONCE)]
    solidity, scores = np.hstack(
        [model.apply("solidity", model.encoded, users[at], items[at]) for at in blocks]
    )
    ids = {"user": events.model_user_ids[users], "item": events.item_ids[items]}
    return pd.DataFrame(ids | {"solidity": solidity, "score": scores})


def _with_method(scorer: TrainedScorer, name: str, lack: str) -> ModelScorer:
    for own in scorer.models:
        if hasattr(own.model, name):
            return own
    others = [kind for kind in models.__all__ if name in vars(getattr(models, kind))]
    raise HgrecError(f"{scorer.name} {lack}; train {' or '.join(others)}")

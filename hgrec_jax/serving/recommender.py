"""Raw ids in, a table of recommendations out."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from hgrec_jax import models
from hgrec_jax.data.batches import placeholder_batch
from hgrec_jax.data.interactions import Interactions, find_ids
from hgrec_jax.data.queries import NONE, Histories
from hgrec_jax.data.splits import microseconds
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.ranker import Ranker
from hgrec_jax.graphs.product import to_scipy
from hgrec_jax.models.contract import Model
from hgrec_jax.models.fields import Size, check_value, fields_of
from hgrec_jax.serving.archive import damaged, read_archive, write_archive

MODEL_FILE = "model.npz"
logger = logging.getLogger("hgrec_jax")


@dataclass(frozen=True, kw_only=True, eq=False)
class Memory:
    """Everyone's events. The owner `user_ids[u]` has the model's number `users[u]`, or NONE."""

    user_ids: np.ndarray
    item_ids: np.ndarray
    users: np.ndarray
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray | None
    end: int | None

    @classmethod
    def of(cls, log: Interactions, train: Interactions) -> "Memory":
        items = find_ids(train.item_ids, log.item_ids)[log.items]
        known = items != NONE
        return cls(
            user_ids=log.user_ids,
            item_ids=train.item_ids,
            users=np.full(log.n_users, NONE) if log.anonymous else find_ids(train.user_ids, log.user_ids),
            offsets=np.concatenate([[0], np.cumsum(known)])[log.offsets],
            items=items[known],
            times=None if log.times is None else log.times[known],
            end=None if log.times is None else int(log.times.max()),
        )


class Recommender:
    """A trained model with its ids and everyone's history. Get one from a result, or from `hg.load`."""

    def __init__(self, ranker: Ranker, memory: Memory, exclude_seen: bool) -> None:
        self._ranker, self._memory, self._exclude_seen = ranker, memory, exclude_seen

    def __repr__(self) -> str:
        name = type(self._ranker.model).__name__
        return f"Recommender({name}, {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def users(self) -> list[str]:
        """The users, or sessions, whose history it holds."""
        return self._memory.user_ids.tolist()

    @property
    def items(self) -> list[str]:
        """The items that it can recommend: those in its training events."""
        return self._memory.item_ids.tolist()

    def recommend(
        self,
        users: Iterable[Any] | None = None,
        *,
        histories: Iterable[Iterable[Any]] | None = None,
        k: int = 10,
        times: Iterable[Iterable[Any]] | None = None,
        at: Any = None,
        exclude_seen: bool | None = None,
    ) -> pd.DataFrame:
        """The best `k` items for each query, as rows of query, rank, item, score and source.

        Args:
            users: raw user ids. An unknown one gets popular items, with the source "popular".
            histories: instead of users, lists of raw item ids, oldest first. `query` is then the list's
                position. Unknown items are skipped and counted in a warning.
            times: when each event of `histories` happened. The default is the end of the data.
            at: when the lists are for. The default is the end of the data.
            exclude_seen: leave out the items of a query's history. The default is the training run's.
        """
        check_value("k", k, Size)
        if (users is None) == (histories is None):
            raise HgrecError("recommend takes either users= or histories=")
        if times is not None and histories is None:
            raise HgrecError("times= belongs to histories=; to ask for users at another time, use at=")
        moment = self._memory.end if at is None else int(microseconds([at])[0])
        if users is not None:
            labels = _as_ids(users, "users")
            queries = self._of_users(labels, moment)
        else:
            queries = self._of_histories(histories, times, moment)
            labels = np.arange(len(queries))
        if queries.cold.any():
            logger.warning(
                "%d of %d queries are unknown and get popular items", queries.cold.sum(), len(queries)
            )

        exclude_seen = self._exclude_seen if exclude_seen is None else exclude_seen
        items, scores = self._ranker.top_k(queries, k, exclude_seen=exclude_seen)
        rows, ranks = np.nonzero(items != NONE)
        return pd.DataFrame(
            {
                "query": labels[rows],
                "rank": ranks + 1,
                "item": self._memory.item_ids[items[rows, ranks]],
                "score": scores[rows, ranks],
                "source": np.array(["model", "popular"], object)[queries.cold[rows].astype(int)],
            }
        )

    def item_drift(self, items: Iterable[Any]) -> pd.DataFrame:
        """HyperRec's vector for each item in each period that has it, by item and the period's end."""
        ranker, ids = self._ranker, _as_ids(items, "items")
        if not hasattr(ranker.model, "item_drift") or ranker.period_starts is None:
            raise HgrecError(f"{type(ranker.model).__name__} has no embeddings by period; train a HyperRec")
        numbers = find_ids(self._memory.item_ids, ids)
        if (numbers == NONE).any():
            raise HgrecError(
                f"item {ids[numbers == NONE][0]!r} is unknown; recommender.items lists the known ones"
            )
        vectors, active = ranker.model.apply(ranker.params, ranker.encoded, numbers, method="item_drift")
        rows, periods = np.nonzero(np.asarray(active).T)
        ends = pd.to_datetime(ranker.period_starts[periods], unit="us", utc=True)
        index = pd.MultiIndex.from_arrays([ids[rows], ends], names=["item", "until"])
        return pd.DataFrame(np.asarray(vectors)[periods, rows], index)

    def solidity(self) -> pd.DataFrame:
        """SHT's view of each training edge, as rows of user, item, solidity and raw score."""
        ranker, memory = self._ranker, self._memory
        if not hasattr(ranker.model, "solidity"):
            raise HgrecError(f"{type(ranker.model).__name__} does not rate edges; train an SHT")
        users, items = to_scipy(ranker.graphs["interactions"]).nonzero()
        rate = jax.jit(partial(ranker.model.apply, method="solidity"))
        blocks = [slice(start, start + 2**16) for start in range(0, len(users), 2**16)]
        solidity, scores = np.hstack(
            [rate(ranker.params, ranker.encoded, users[b], items[b]) for b in blocks]
        )
        ids = {"user": memory.user_ids[memory.users != NONE][users], "item": memory.item_ids[items]}
        return pd.DataFrame(ids | {"solidity": solidity, "score": scores})

    def _of_users(self, ids: np.ndarray, at: int | None) -> Histories:
        memory = self._memory
        owners = find_ids(memory.user_ids, ids)
        return Histories(
            users=np.where(owners == NONE, NONE, memory.users[owners]),
            starts=np.where(owners == NONE, 0, memory.offsets[owners]),
            stops=memory.offsets[owners + 1],
            items=memory.items,
            times=memory.times,
            at=None if at is None else np.full(len(ids), at),
        )

    def _of_histories(self, histories: Any, times: Any, at: int | None) -> Histories:
        lists = [_as_ids(history, "each history") for history in _as_list(histories, "histories")]
        lengths = np.array([len(history) for history in lists], np.int64)
        items = find_ids(self._memory.item_ids, np.concatenate([np.empty(0, object), *lists]))
        if (items == NONE).any():
            logger.warning(
                "%d of %d history items are unknown and were skipped", (items == NONE).sum(), len(items)
            )
        moments = None if self._memory.end is None else np.full(len(items), self._memory.end)
        if times is not None:
            times = [_as_list(row, "each list of times") for row in _as_list(times, "times")]
            if [len(row) for row in times] != lengths.tolist():
                raise HgrecError("times= needs one time for each item of histories=")
            moments = microseconds([time for row in times for time in row])
        return Histories(
            users=np.full(len(lists), NONE),
            starts=np.cumsum(lengths) - lengths,
            stops=np.cumsum(lengths),
            items=items,
            times=moments,
            at=None if at is None else np.full(len(lists), at),
        ).without_unknown_items()

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `folder/model.npz`, which is all that `hg.load` needs."""
        ranker = self._ranker
        kind = type(ranker.model)
        ours = getattr(models, kind.__name__, None) is kind
        content = {
            "model": kind.__name__,
            "fields": fields_of(ranker.model) if ours else None,
            "params": ranker.params,
            "graphs": ranker.graphs,
            "period_starts": ranker.period_starts,
            "popularity": ranker.popularity,
            "memory": vars(self._memory),
            "exclude_seen": self._exclude_seen,
        }
        write_archive(Path(folder).expanduser() / MODEL_FILE, content)


def load(path: str | PathLike[str], *, model: Model | None = None) -> Recommender:
    """Open a saved model or a run folder. A model from outside this package is passed as `model`."""
    if not isinstance(model, Model | None):
        raise HgrecError(f"model must be a model object such as YourModel(...), not {model!r}")
    path = Path(path).expanduser()
    file = path if path.is_file() else path / MODEL_FILE
    if not file.is_file():
        raise HgrecError(
            f"no saved model at {path}: {MODEL_FILE} is missing; give the folder that a run wrote"
        )
    saved = read_archive(file)
    try:
        ranker = Ranker(
            model=model or _own_model(file, saved["model"], saved["fields"]),
            params=jax.device_put(saved["params"]),
            graphs=jax.device_put(saved["graphs"]),
            period_starts=saved["period_starts"],
            popularity=saved["popularity"],
        )
        recommender = Recommender(ranker, Memory(**saved["memory"]), saved["exclude_seen"])
    except (KeyError, TypeError) as error:
        raise damaged(file) from error
    misfit = HgrecError(
        f"the {saved['model']} in {file} does not fit this model; pass the one that it was trained as"
    )
    try:
        key, queries = jax.random.key(0), placeholder_batch().queries
        expected = jax.eval_shape(ranker.model.init, key, ranker.graphs, queries)
    except (LookupError, TypeError, ValueError) as error:
        raise misfit from error
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, ranker.params):
        raise misfit
    return recommender


def _own_model(file: Path, name: str, fields: dict[str, Any] | None) -> Model:
    if fields is None:
        raise HgrecError(
            f"{file} holds a {name}, which is not part of hgrec_jax; "
            f"open it with hg.load(path, model={name}(...))"
        )
    if name not in models.__all__ or fields.keys() - fields_of(getattr(models, name)()).keys():
        raise HgrecError(f"{file} holds a {name} from a newer release; upgrade hgrec_jax")
    return getattr(models, name)(**fields)


def _as_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise HgrecError(f"{name} must be a list, such as [{values!r}]")
    return list(values)


def _as_ids(values: Any, name: str) -> np.ndarray:
    """Ids as text, the way that a DataFrame's are read: 7 and 7.0 are "7"."""
    whole = (
        int(x) if isinstance(x, float | np.floating) and x.is_integer() else x for x in _as_list(values, name)
    )
    return np.array([str(value) for value in whole], object)

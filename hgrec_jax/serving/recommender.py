"""Raw ids in, a table of recommendations out."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from hgrec_jax.data.clock import microseconds
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.queries import NONE, Histories, Queries
from hgrec_jax.data.reading import read_interactions
from hgrec_jax.data.tables import Table
from hgrec_jax.devices import Devices
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.ranker import Ranker
from hgrec_jax.graphs.product import to_scipy
from hgrec_jax.layers import lookup, unit_length
from hgrec_jax.models import Popularity
from hgrec_jax.models.contract import Graphs, Model
from hgrec_jax.models.fields import Size, check_value
from hgrec_jax.serving.item_lists import ItemLists, ItemMask
from hgrec_jax.serving.memory import Memory, as_ids, as_list, continued, is_list
from hgrec_jax.serving.saved_model import MODEL_FILE, model_file, read_model, write_model

logger = logging.getLogger("hgrec_jax")

Unknown = Literal["popular", "error"]
_ROWS_AT_ONCE = 2**18


class Recommender:
    """A trained model with its ids and everyone's history. Get one from a result, or from `hg.load`."""

    def __init__(self, ranker: Ranker, memory: Memory, exclude_seen: bool) -> None:
        self._ranker, self._memory, self._exclude_seen = ranker, memory, exclude_seen

    def __repr__(self) -> str:
        return f"Recommender({self._name}, {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def _name(self) -> str:
        return type(self._ranker.model).__name__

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
        **options: Any,
    ) -> pd.DataFrame:
        """The best `k` items for each query, as rows of query, rank, item, score and source.

        It takes the arguments of `stream`, and gives one table.
        """
        return _joined(self.stream(users, histories=histories, k=k, **options))

    def stream(
        self,
        users: Iterable[Any] | None = None,
        *,
        histories: Iterable[Iterable[Any]] | None = None,
        k: int = 10,
        times: Iterable[Iterable[Any]] | None = None,
        at: Any = None,
        exclude_seen: bool | None = None,
        allow: ItemLists | None = None,
        deny: ItemLists | None = None,
        unknown: Unknown = "popular",
    ) -> Iterator[pd.DataFrame]:
        """The table of `recommend` in parts of bounded size, each made when it is asked for.

        Args:
            users: raw user ids.
            histories: lists of raw item ids, oldest first. Alone they are visitors with no id, and `query`
                is the list's position. Beside `users` they are each user's events since the training run.
            times: when each event of `histories` happened. The default is the end of the data.
            at: when the lists are for: one time, or one for each query. The default is the end of the data.
            exclude_seen: leave out the items of a query's history. The default is the training run's.
            allow, deny: item ids for all queries, a list of them for each, or a dict or table by query.
            unknown: whether a query that the model knows nothing about gets popular items, or is an error.
        """
        if users is None and histories is None:
            raise HgrecError("recommend takes either users= or histories=, or both")
        if times is not None and histories is None:
            raise HgrecError("times= belongs to histories=; to ask for users at another time, use at=")
        if users is None:
            queries = self._memory.of_histories(histories, times)
            labels = np.arange(len(queries))
        else:
            queries = self._memory.of_users(labels := as_ids(users, "users"))
            if histories is not None:
                queries = continued(queries, self._memory.of_histories(histories, times))
        exclude_seen = self._exclude_seen if exclude_seen is None else exclude_seen
        return self._lists(self._ranker, labels, self._at(queries, at), k, exclude_seen, allow, deny, unknown)

    def similar_items(
        self,
        items: Iterable[Any],
        *,
        k: int = 10,
        allow: ItemLists | None = None,
        deny: ItemLists | None = None,
        unknown: Unknown = "popular",
    ) -> pd.DataFrame:
        """The `k` items most like each of `items`, in the table of `recommend`."""
        labels = as_ids(items, "items")
        queries = self._at(self._memory.of_histories(labels[:, None]), None)
        return _joined(self._lists(self._similarity, labels, queries, k, True, allow, deny, unknown))

    def with_events(self, events: Interactions | Table) -> "Recommender":
        """A copy that also knows these events, as history and as seen. Nothing is trained."""
        memory = self._memory.with_events(read_interactions(events))
        return Recommender(self._ranker, memory, self._exclude_seen)

    def item_vectors(self) -> pd.DataFrame:
        """A row for each item, by id. A score is the dot product of a user's row and an item's."""
        self._require_vectors()
        return _vector_table(self._ranker.item_vectors, self._memory.item_ids, "item")

    def user_vectors(self) -> pd.DataFrame:
        """A row for each user that the model knows anything about, by id, as of the end of the data."""
        self._require_vectors()
        queries = self._at(self._memory.of_users(self._memory.user_ids), None)
        known = np.flatnonzero(~queries.cold)
        return _vector_table(
            self._ranker.query_vectors(queries.take(known)), self._memory.user_ids[known], "user"
        )

    def item_drift(self, items: Iterable[Any]) -> pd.DataFrame:
        """HyperRec's vector for each item in each period that has it, by item and the period's end."""
        ranker, ids = self._ranker, as_ids(items, "items")
        if not hasattr(ranker.model, "item_drift") or ranker.period_starts is None:
            raise HgrecError(f"{self._name} has no embeddings by period; train a HyperRec")
        numbers = self._memory.item_numbers(ids)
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
            raise HgrecError(f"{self._name} does not rate edges; train an SHT")
        users, items = to_scipy(ranker.graphs["interactions"]).nonzero()
        rate = jax.jit(partial(ranker.model.apply, method="solidity"))
        blocks = [slice(start, start + 2**16) for start in range(0, len(users), 2**16)]
        solidity, scores = np.hstack(
            [rate(ranker.params, ranker.encoded, users[b], items[b]) for b in blocks]
        )
        ids = {"user": memory.model_user_ids[users], "item": memory.item_ids[items]}
        return pd.DataFrame(ids | {"solidity": solidity, "score": scores})

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `folder/model.npz`, which is all that `hg.load` needs."""
        write_model(Path(folder).expanduser() / MODEL_FILE, self._ranker, self._memory, self._exclude_seen)

    def _at(self, queries: Histories, at: Any) -> Histories:
        if at is None:
            end = self._memory.end
            # Just after the last event, so that the last period counts as past.
            return replace(queries, at=None if end is None else np.full(len(queries), end + 1))
        moments = microseconds(as_list(at, "at") if is_list(at) else [at])
        if len(moments) not in (1, len(queries)):
            raise HgrecError(
                f"at= has {len(moments)} times for {len(queries)} queries; give one, or one each"
            )
        return replace(queries, at=np.broadcast_to(moments, len(queries)))

    def _lists(
        self,
        ranker: Ranker,
        labels: np.ndarray,
        queries: Histories,
        k: int,
        exclude_seen: bool,
        allow: ItemLists | None,
        deny: ItemLists | None,
        unknown: Unknown,
    ) -> Iterator[pd.DataFrame]:
        """Everything is checked before the first part is made."""
        check_value("k", k, Size)
        check_value("unknown", unknown, Unknown)
        if (cold := queries.cold).any():
            counted = f"{cold.sum()} of {len(queries)} queries are unknown"
            if unknown == "error":
                first = labels[cold].tolist()[0]
                raise HgrecError(f"{counted}, such as {first!r}; remove them, or let them have popular items")
            logger.warning("%s and get popular items", counted)
        given = {"allow": allow, "deny": deny}
        masks = [
            ItemMask(kind, lists, labels, self._memory) for kind, lists in given.items() if lists is not None
        ]

        def table(part: np.ndarray) -> pd.DataFrame:
            items, scores = ranker.top_k(queries, k, exclude_seen=exclude_seen, masks=masks, rows=part)
            rows, ranks = np.nonzero(items != NONE)
            return pd.DataFrame(
                {
                    "query": labels[part[rows]],
                    "rank": ranks + 1,
                    "item": self._memory.item_ids[items[rows, ranks]],
                    "score": scores[rows, ranks],
                    "source": np.array(["model", "popular"], object)[cold[part[rows]].astype(int)],
                }
            )

        size = max(64, _ROWS_AT_ONCE // k)
        return map(table, np.split(np.arange(len(queries)), range(size, len(queries), size)))

    @cached_property
    def _similarity(self) -> Ranker:
        """A model with no vectors scores the items that would follow a history of one."""
        if isinstance(self._ranker.model, Popularity):
            raise HgrecError("Popularity knows nothing of which items are alike; train an ItemKNN")
        if self._ranker.item_vectors is None:
            return self._ranker
        graphs = {"vectors": unit_length(self._ranker.item_vectors)}
        ranker = replace(self._ranker, model=_Cosine(), params={}, graphs=graphs, period_starts=None)
        return ranker.on(ranker.devices)

    def _require_vectors(self) -> None:
        if self._ranker.item_vectors is None:
            raise HgrecError(f"{self._name} has no vectors; train a model that learns them, such as LightGCN")


class _Cosine(Model):
    def query_vectors(self, encoded: Graphs, queries: Queries) -> jax.Array:
        return lookup(encoded["vectors"], queries.history[:, -1])

    def item_vectors(self, encoded: Graphs, items: jax.Array | None = None) -> jax.Array:
        return lookup(encoded["vectors"], items)


def load(path: str | PathLike[str], *, model: Model | None = None, mesh: Any = None) -> Recommender:
    """Open a saved model or a run folder.

    Args:
        model: for a model from outside this package, the one that it was trained as.
        mesh: devices to share the queries, as in a config. It need not be the one that trained.
    """
    if not isinstance(model, Model | None):
        raise HgrecError(f"model must be a model object such as YourModel(...), not {model!r}")
    with (devices := Devices.of(mesh)).on_host():
        ranker, memory, exclude_seen = read_model(model_file(path), model)
    return Recommender(ranker.on(devices), memory, exclude_seen)


def _joined(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    tables = list(parts)
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)


def _vector_table(vectors: Any, ids: np.ndarray, name: str) -> pd.DataFrame:
    columns = [f"v{number}" for number in range(vectors.shape[1])]
    return pd.DataFrame(np.asarray(vectors), pd.Index(ids, name=name), columns)

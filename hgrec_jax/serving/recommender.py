"""Raw ids in, a table of recommendations out."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from hgrec_jax import models
from hgrec_jax.data.histories import Histories, continued
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.timestamps import microseconds
from hgrec_jax.devices import Devices
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Size, check_value
from hgrec_jax.files import as_path
from hgrec_jax.layers.arrays import unit_length
from hgrec_jax.models import Popularity
from hgrec_jax.models.contract import Model, Trained
from hgrec_jax.reading.items import read_items
from hgrec_jax.reading.logs import read_interactions
from hgrec_jax.reading.opening import Table
from hgrec_jax.scoring.blend import TrainedScorer
from hgrec_jax.scoring.lists import Mask, Ranking
from hgrec_jax.scoring.scorers import ItemCosine, ModelScorer, Scorer
from hgrec_jax.serving.item_filters import ItemLists, ItemMask
from hgrec_jax.serving.item_tables import column_adder, with_table
from hgrec_jax.serving.requests import as_ids, as_list, is_list, visitor_queries
from hgrec_jax.storage.known_events import KnownEvents
from hgrec_jax.storage.saved_model import MODEL_FILE, model_file, read_model, write_model

logger = logging.getLogger("hgrec_jax")

Unknown = Literal["popular", "error"]
_ROWS_AT_ONCE = 2**18


class Recommender:
    """A trained model with its ids and everyone's history. Get one from a result, or from `hg.load`."""

    def __init__(self, scorer: TrainedScorer, events: KnownEvents, exclude_seen: bool) -> None:
        self._scorer, self._events, self._exclude_seen = scorer, events, exclude_seen

    def __repr__(self) -> str:
        return f"Recommender({self._scorer.name}, {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def users(self) -> list[str]:
        """The users, or sessions, whose history it holds."""
        return self._events.user_ids.tolist()

    @property
    def items(self) -> list[str]:
        """The items that it can recommend: those in its training events and its item table."""
        return self._events.item_ids.tolist()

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
        columns: Iterable[str] = (),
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
            columns: columns of the item table to add to each row, such as the name.
        """
        if users is None and histories is None:
            raise HgrecError("recommend takes either users= or histories=, or both")
        if times is not None and histories is None:
            raise HgrecError("times= belongs to histories=; to ask for users at another time, use at=")
        if users is None:
            queries = visitor_queries(self._events, histories, times)
            labels = np.arange(len(queries))
        else:
            queries = self._events.of_users(labels := as_ids(users, "users"))
            if histories is not None:
                queries = continued(queries, visitor_queries(self._events, histories, times))
        exclude_seen = self._exclude_seen if exclude_seen is None else exclude_seen
        masks = self._masks(labels, None if users is None else self._events.user_ids, allow, deny)
        if exclude_seen and users is not None:
            masks += self._events.low_rated_masks(labels)
        lists = self._lists(self._scorer, labels, self._at(queries, at), k, exclude_seen, masks, unknown)
        return map(column_adder(self._events.table, columns), lists)

    def similar_items(
        self,
        items: Iterable[Any],
        *,
        k: int = 10,
        allow: ItemLists | None = None,
        deny: ItemLists | None = None,
        unknown: Unknown = "popular",
        columns: Iterable[str] = (),
    ) -> pd.DataFrame:
        """The `k` items most like each of `items`, in the table of `recommend`."""
        labels = as_ids(items, "items")
        queries = self._at(visitor_queries(self._events, labels[:, None]), None)
        masks = self._masks(labels, self._events.item_ids, allow, deny)
        lists = self._lists(self._similarity, labels, queries, k, True, masks, unknown)
        return _joined(map(column_adder(self._events.table, columns), lists))

    def with_events(self, events: Interactions | Table) -> "Recommender":
        """A copy that also knows these events, as history and as seen. Nothing is trained."""
        events = self._events.with_events(read_interactions(events))
        return Recommender(self._scorer, events, self._exclude_seen)

    def with_items(self, table: Table, *, encoding: str | None = None) -> "Recommender":
        """A copy that can also recommend the new items of `table`, by their features. Nothing is trained.

        The model must have been trained with an item table. Any other takes only the columns for its lists.
        """
        items = read_items(table, self._events.item_ids, encoding)
        return Recommender(*with_table(self._scorer, self._events, items), self._exclude_seen)

    def item_vectors(self) -> pd.DataFrame:
        """A row for each item, by id. A score is the dot product of a user's row and an item's."""
        return _vector_table(self._with_vectors().item_vectors, self._events.item_ids, "item")

    def user_vectors(self) -> pd.DataFrame:
        """A row for each user that the model knows anything about, by id, as of the end of the data."""
        scorer = self._with_vectors()
        queries = self._at(self._events.of_users(self._events.user_ids), None)
        known = np.flatnonzero(~queries.cold)
        return _vector_table(scorer.query_vectors(queries.take(known)), self._events.user_ids[known], "user")

    def item_drift(self, items: Iterable[Any]) -> pd.DataFrame:
        """Each item's vector in each period that has it, by item and the period's end."""
        table = self._models_table("item_drift", "has no embeddings by period")
        numbers = self._events.item_numbers(ids := as_ids(items, "items"))
        if (numbers == NONE).any():
            raise HgrecError(
                f"item {ids[numbers == NONE][0]!r} is unknown; recommender.items lists the known ones"
            )
        return table(numbers)

    def solidity(self) -> pd.DataFrame:
        """The model's view of each training edge, as rows of user, item, solidity and raw score."""
        return self._models_table("solidity", "does not rate edges")()

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `folder/model.npz`, which is all that `hg.load` needs."""
        self._save(as_path(folder))

    def _save(self, folder: Path, outdated: Sequence[Path] = ()) -> None:
        write_model(folder / MODEL_FILE, self._scorer, self._events, self._exclude_seen, outdated)

    def _models_table(self, name: str, lack: str) -> Callable[..., pd.DataFrame]:
        scorer, events = (
            next((own for own in self._scorer.models if name in own.model.serves), None),
            self._events,
        )
        if scorer is None:
            others = [kind for kind in models.__all__ if name in getattr(models, kind).serves]
            raise HgrecError(f"{self._scorer.name} {lack}; train {' or '.join(others)}")

        def apply(method: str, *arguments: Any) -> Any:
            return scorer.apply(method, scorer.encoded, *arguments)

        trained = Trained(apply, scorer.graphs, scorer.period_starts, events.model_user_ids, events.item_ids)
        return partial(scorer.model.serves[name], trained)

    def _at(self, queries: Histories, at: Any) -> Histories:
        if at is None:
            end = self._events.end
            # Just after the last event, so that the last period counts as past.
            return replace(queries, at=None if end is None else np.full(len(queries), end + 1))
        moments = microseconds(as_list(at, "at") if is_list(at) else [at])
        if len(moments) not in (1, len(queries)):
            raise HgrecError(
                f"at= has {len(moments)} times for {len(queries)} queries; give one, or one each"
            )
        return replace(queries, at=np.broadcast_to(moments, len(queries)))

    def _masks(self, labels: np.ndarray, possible: Any, allow: Any, deny: Any) -> list[Mask]:
        given = {kind: lists for kind, lists in (("allow", allow), ("deny", deny)) if lists is not None}
        return [ItemMask(kind, lists, labels, possible, self._events) for kind, lists in given.items()]

    def _lists(
        self,
        scorer: Scorer,
        labels: np.ndarray,
        queries: Histories,
        k: int,
        exclude_seen: bool,
        masks: list[Mask],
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

        def table(part: np.ndarray) -> pd.DataFrame:
            items, scores, popular = Ranking(scorer, queries, exclude_seen, masks).take(part).served_items(k)
            rows, ranks = np.nonzero(items != NONE)
            return pd.DataFrame(
                {
                    "query": labels[part[rows]],
                    "rank": ranks + 1,
                    "item": self._events.item_ids[items[rows, ranks]],
                    "score": scores[rows, ranks],
                    "source": np.array(["model", "popular"], object)[popular[rows, ranks].astype(int)],
                }
            )

        size = max(64, _ROWS_AT_ONCE // k)
        return map(table, np.split(np.arange(len(queries)), range(size, len(queries), size)))

    @cached_property
    def _similarity(self) -> Scorer:
        """A model with no vectors scores the items that would follow a history of one."""
        scorer = self._scorer
        if all(isinstance(own.model, Popularity) for own in scorer.models):
            raise HgrecError("Popularity knows nothing of which items are alike; train any other model")
        if scorer.item_vectors is None:
            return scorer
        return ItemCosine(
            vectors=unit_length(scorer.item_vectors), popularity=scorer.popularity, devices=scorer.devices
        )

    def _with_vectors(self) -> ModelScorer:
        if not isinstance(self._scorer, ModelScorer) or self._scorer.item_vectors is None:
            raise HgrecError(f"{self._scorer.name} has no vectors; train a model that learns them (--model)")
        return self._scorer


def load(
    path: str | PathLike[str], *, model: Model | Mapping[str, Model] | None = None, mesh: Any = None
) -> Recommender:
    """Open a saved model or a run folder.

    Args:
        model: for a model from outside this package, the one that it was trained as. For such members of a
            blend, a dict of them by name.
        mesh: devices to share the queries, as in a config. It need not be the one that trained.
    """
    if not all(
        isinstance(own, Model | None) for own in (model.values() if isinstance(model, Mapping) else [model])
    ):
        raise HgrecError(f"model must be a model object such as YourModel(...), not {model!r}")
    with (devices := Devices.of(mesh)).on_host():
        scorer, events, exclude_seen = read_model(model_file(path), model)
    return Recommender(scorer.on(devices), events, exclude_seen)


def _joined(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    tables = list(parts)
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)


def _vector_table(vectors: Any, ids: np.ndarray, name: str) -> pd.DataFrame:
    columns = [f"v{number}" for number in range(vectors.shape[1])]
    return pd.DataFrame(np.asarray(vectors), pd.Index(ids, name=name), columns)

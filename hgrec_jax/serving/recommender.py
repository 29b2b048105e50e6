"""Raw ids in, a table of recommendations out."""

import copy
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from hgrec_jax.data.histories import Histories, continued
from hgrec_jax.data.ids import NONE, are_guests
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.raw_events import RawEvents
from hgrec_jax.data.timestamps import microseconds
from hgrec_jax.devices import Devices
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Size, check_value
from hgrec_jax.files import as_path
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.models.contract import Model
from hgrec_jax.ranking.answers import Request
from hgrec_jax.ranking.blend import TrainedScorer
from hgrec_jax.ranking.blocks import SMALL_REQUEST
from hgrec_jax.ranking.conditions import ItemValues
from hgrec_jax.ranking.item_lists import ItemLists
from hgrec_jax.ranking.item_pages import ItemPages
from hgrec_jax.ranking.item_tables import column_adder, with_table
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.live_events import LiveEvents, narrowed
from hgrec_jax.ranking.live_scorer import live_scorer
from hgrec_jax.ranking.rank import Ranking, compile_small_requests
from hgrec_jax.ranking.requests import as_carts, as_ids, as_list, is_list, visitor_queries
from hgrec_jax.ranking.rules import BoundRules, Groups, Rules
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.reading.item_columns import Decimal
from hgrec_jax.reading.items import read_items
from hgrec_jax.reading.logs import read_later
from hgrec_jax.reading.opening import Table
from hgrec_jax.serving.model_tables import drift_table, solidity_table
from hgrec_jax.storage.saved_model import MODEL_FILE, model_file, read_model, write_model

logger = logging.getLogger("hgrec_jax")

Unknown = Literal["popular", "error"]
_ROWS_AT_ONCE = 2**18


class Recommender:
    """A trained model with its ids and everyone's history. Get one from a result, or from `hg.load`."""

    def __init__(
        self, scorer: TrainedScorer, events: KnownEvents, exclude_seen: bool, later: Iterable[RawEvents] = ()
    ) -> None:
        _check_not_forked()
        self._scorer, self._events, self._exclude_seen = scorer, events, exclude_seen
        self._live = LiveEvents(events, scorer.popularity)
        self._values = ItemValues(self._live)
        self._pages = ItemPages(events, scorer.popularity)
        for part in later:
            self._live.take_in(part)

    @classmethod
    def of(cls, scorer: TrainedScorer, log: Interactions, train: Interactions, exclude_seen: bool) -> Self:
        """For a scorer that was trained on `train`, with all of `log` as its users' histories."""
        reads_features = any(FEATURES in own.graphs for own in scorer.models)
        return cls(scorer, KnownEvents.of(log, train, reads_features), exclude_seen)

    def __repr__(self) -> str:
        return f"Recommender({self._scorer.name}, {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def users(self) -> list[str]:
        """The users, or sessions, whose history it holds. Guests are not among them."""
        ids = self._live.user_ids
        return ids[~are_guests(ids)].tolist()

    @property
    def items(self) -> list[str]:
        """The items that it can recommend: those in its training events, its item table and newer events."""
        return self._live.sorted_item_ids().tolist()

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
        groups: Groups | None = None,
        where: str | Iterable[str] = (),
        most_per: Mapping[str, int] | None = None,
        because: bool = False,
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
                A query with no allow list, where others have one, gets no items.
            unknown: whether a query that the model knows nothing about gets popular items, or is an error.
            columns: columns of the item table to add to each row, such as the name.
            groups: each query's group, such as its store. The lists of `allow` and `deny` are then by group.
            where: conditions on columns of the item table, such as "brand=Acme" or "price<=20".
            most_per: by column of the item table, the most items of a list that may share a value.
            because: add a column with the item of the history that adds most to each score.
        """
        request = self._for_queries(users, histories, times, at, exclude_seen)
        possible = None if users is None or (allow is None and deny is None) else self._live.user_ids
        rules = Rules(allow=allow, deny=deny, groups=groups, where=where, most_per=most_per)
        request = self._under(rules, replace(request, k=k, because=bool(because)), possible)
        return self._tables(request, unknown, columns)

    def similar_items(
        self,
        items: Iterable[Any],
        *,
        k: int = 10,
        allow: ItemLists | None = None,
        deny: ItemLists | None = None,
        unknown: Unknown = "popular",
        columns: Iterable[str] = (),
        groups: Groups | None = None,
        where: str | Iterable[str] = (),
        most_per: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """The `k` best alternatives to each of `items`, in the table of `recommend`."""
        rules = Rules(allow=allow, deny=deny, groups=groups, where=where, most_per=most_per)
        request = self._under(rules, replace(self._for_items(items), k=k), self._events.item_ids)
        return _joined(self._tables(request, unknown, columns))

    def bought_with(
        self,
        items: Any,
        k: int = 10,
        *,
        allow: ItemLists | None = None,
        deny: ItemLists | None = None,
        unknown: Unknown = "popular",
        columns: Iterable[str] = (),
        groups: Groups | None = None,
        where: str | Iterable[str] = (),
        most_per: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """The `k` best complements, in the table of `recommend`. A `query` is a cart's ids between commas.

        Args:
            items: one item's id, the ids of one cart, or a list of carts.
        """
        rules = Rules(allow=allow, deny=deny, groups=groups, where=where, most_per=most_per)
        request = self._under(rules, replace(self._for_carts(as_carts(items)), k=k), self._events.item_ids)
        return _joined(self._tables(request, unknown, columns))

    def warm_up(self) -> None:
        """Compile and index now all that a call with up to 64 queries and a `k` of up to 100 could need."""
        self._values.warm_up()
        query = self._for_queries(None, [self._events.item_ids[:1]]).ranking.histories
        compile_small_requests(self._scorer, query)
        _ = self._events.has_lost_its_ids, self._pages.groups, self._pages.descriptions

    def with_events(self, events: Interactions | Table) -> "Recommender":
        """A copy that also knows these events: as history, as seen, as trends and as what follows what.

        Nothing is trained. A file or a frame is read as the model's own log was.
        """
        later = read_later(events, self._events.read_as)
        if self._events.end is not None and len(later):
            later.require_times("a model that was trained with times")
        other = copy.copy(self)
        other._live = self._live.copy()
        other._values = ItemValues(other._live)
        other._live.take_in(RawEvents.of(later))
        return other

    def with_items(
        self,
        table: Table,
        *,
        id: str | None = None,
        decimal: Decimal | None = None,
        encoding: str | None = None,
    ) -> "Recommender":
        """A copy whose rules and lists go by `table`, in place of the one that it had. Nothing is trained.

        A model that was trained with an item table can also recommend its new items, by their features.
        The arguments are those of `hg.with_items`, and `id` and `decimal` default to the earlier table's.
        """
        known = self._events
        items = read_items(
            table, known.item_ids, id=id, decimal=decimal, encoding=encoding, earlier=known.table
        )
        return Recommender(*with_table(self._scorer, known, items), self._exclude_seen, self._live.all())

    def item_vectors(self) -> pd.DataFrame:
        """A row for each item, by id. A score is the dot product of a user's row and an item's."""
        return _vector_table(self._with_vectors().item_vectors, self._events.item_ids, "item")

    def user_vectors(self) -> pd.DataFrame:
        """A row for each user that the model knows anything about, by id, as of the end of the data."""
        scorer = self._with_vectors()
        ids = self._live.user_ids
        queries = self._at(narrowed(self._live.of_users(ids), scorer.n_items), None)
        known = np.flatnonzero(~queries.cold & ~are_guests(ids))
        return _vector_table(scorer.query_vectors(queries.take(known)), ids[known], "user")

    def item_drift(self, items: Iterable[Any]) -> pd.DataFrame:
        """Each item's vector in each period that has it, by item and the period's end."""
        return drift_table(self._scorer, self._events, as_ids(items, "items"))

    def solidity(self) -> pd.DataFrame:
        """The model's view of each training edge, as rows of user, item, solidity and raw score."""
        return solidity_table(self._scorer, self._events)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `folder/model.npz`, which is all that `hg.load` needs."""
        self._save(as_path(folder) / MODEL_FILE)

    def _save(self, file: Path, just_before: Callable[[], None] | None = None) -> None:
        write_model(file, self._scorer, self._events, self._live.all(), self._exclude_seen, just_before)

    def _at(self, queries: Histories, at: Any) -> Histories:
        if at is None:
            return self._live.at_end(queries)
        moments = microseconds(as_list(at, "at") if is_list(at) else [at])
        if len(moments) not in (1, len(queries)):
            raise HgrecError(
                f"at= has {len(moments)} times for {len(queries)} queries; give one, or one each"
            )
        return replace(queries, at=np.broadcast_to(moments, len(queries)))

    def _for_queries(
        self, users: Any, histories: Any, times: Any = None, at: Any = None, exclude_seen: bool | None = None
    ) -> Request:
        if users is None and histories is None:
            raise HgrecError("recommend takes either users= or histories=, or both")
        if times is not None and histories is None:
            raise HgrecError("times= belongs to histories=; to ask for users at another time, use at=")
        if users is None:
            queries = visitor_queries(self._live, histories, times)
            labels = np.arange(len(queries))
        else:
            queries = self._live.of_users(labels := as_ids(users, "users"))
            if histories is not None:
                queries = continued(queries, visitor_queries(self._live, histories, times))
        exclude_seen = self._exclude_seen if exclude_seen is None else exclude_seen
        masks = self._live.disliked_masks(labels) if exclude_seen and users is not None else []
        _check_not_forked()
        scorer = live_scorer(self._scorer, self._live, follows_trends=True)
        return Request(Ranking(scorer, self._at(queries, at), exclude_seen, masks), labels)

    def _for_items(self, items: Iterable[Any]) -> Request:
        labels = as_ids(items, "items")
        scorer = live_scorer(self._pages.alternatives, self._live, follows_trends=False)
        return Request(Ranking(scorer, visitor_queries(self._live, labels[:, None]), True), labels)

    def _for_carts(self, carts: list[np.ndarray]) -> Request:
        labels = np.array([",".join(cart) for cart in carts], object)
        scorer = live_scorer(self._pages.complements, self._live, follows_trends=False)
        return Request(Ranking(scorer, visitor_queries(self._live, carts), True), labels)

    def _bound(self, rules: Rules) -> BoundRules:
        return BoundRules(rules, self._live, self._values)

    def _under(self, rules: Rules, request: Request, possible_queries: np.ndarray | None) -> Request:
        check_value("k", request.k, Size)
        bound = self._bound(rules)
        bound.check_keys(request.labels, possible_queries)
        return bound.applied(request, request.labels)

    def _tables(self, request: Request, unknown: Unknown, columns: Iterable[str]) -> Iterator[pd.DataFrame]:
        """Everything is checked before the first part is made."""
        check_value("unknown", unknown, Unknown)
        count, ids = len(request.labels), self._live.item_ids
        if (cold := request.ranking.histories.cold).any():
            counted = f"{cold.sum()} of {count} queries are unknown"
            if unknown == "error":
                first = request.labels[cold].tolist()[0]
                raise HgrecError(f"{counted}, such as {first!r}; remove them, or let them have popular items")
            logger.warning("%s and get popular items", counted)

        def table(part: np.ndarray) -> pd.DataFrame:
            answer = request.take(part).answer()
            rows, ranks = np.nonzero(answer.items != NONE)
            queries = {"query": request.labels[part[rows]], "rank": ranks + 1}
            return pd.DataFrame(queries | answer.columns(ids))

        size = max(SMALL_REQUEST, _ROWS_AT_ONCE // request.depth)
        with_columns = column_adder(self._events.table, columns, ["because"] * request.because)
        return map(with_columns, map(table, np.split(np.arange(count), range(size, count, size))))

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
    _check_not_forked()
    with (devices := Devices.of(mesh)).on_host():
        saved = read_model(model_file(path), model)
    return Recommender(saved.scorer.on(devices), saved.events, saved.exclude_seen, saved.later)


@cache
def _first_process() -> int:
    return os.getpid()


def _check_not_forked() -> None:
    """A fork does not copy JAX's threads, so its first call would wait for ever."""
    if _first_process() != os.getpid():
        raise HgrecError(
            "this process was forked from one that had a recommender, and JAX would hang in it; "
            "call hg.load only after the fork, or start workers with multiprocessing's 'spawn'"
        )


def _joined(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    tables = list(parts)
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)


def _vector_table(vectors: Any, ids: np.ndarray, name: str) -> pd.DataFrame:
    columns = [f"v{number}" for number in range(vectors.shape[1])]
    return pd.DataFrame(np.asarray(vectors), pd.Index(ids, name=name), columns)

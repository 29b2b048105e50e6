"""An item table in a trained model: new items to recommend, and columns for its lists."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.item_table import ItemColumn, ItemTable
from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.ranking.blend import TrainedScorer
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.new_items import widening
from hgrec_jax.ranking.requests import as_list
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.reading.items import check_matches
from hgrec_jax.reading.meanings import with_meanings

logger = logging.getLogger("hgrec_jax")

_LIST_COLUMNS = ("query", "rank", "item", "score", "source")


def with_table(
    scorer: TrainedScorer, events: KnownEvents, table: ItemTable
) -> tuple[TrainedScorer, KnownEvents]:
    """Rules and lists go by the new table alone.

    An item with training events keeps its features, since its id's vector was trained beside them.
    """
    events, train = replace(events, table=table.without_vectors()), events.trained_on
    numbers = find_ids(events.item_ids, table.ids)
    if train is None or train.catalogue.table is None:
        check_matches(table, events.item_ids)
        if (numbers == NONE).any():
            logger.warning(
                "%d items of the table are new, and this %s cannot rank them; "
                "train auto, or a model that has vectors, with the item table (--items)",
                *((numbers == NONE).sum(), scorer.name),
            )
        return scorer, events

    features, untrained = train.catalogue.table, table.ids[np.append(train.item_counts(), 0)[numbers] == 0]
    missing = [name for name in features.columns if name not in (*table.columns, features.column_of_meanings)]
    if missing and (numbers == NONE).any():
        raise HgrecError(
            f"the item table has new items and no column {missing[0]!r}; the model was trained with the "
            f"columns {', '.join(map(repr, features.columns))}. If they are not new, check id= or --item-id"
        )
    if len(untrained) == 0:
        return scorer, events
    arrivals = table.rows_of(untrained)
    if features.embed in arrivals.columns:
        arrivals = with_meanings(arrivals, features.embed, features.embedder)
    catalogue = replace(train.catalogue.with_listed(untrained), table=features.with_rows(arrivals))
    train = train.with_catalogue(catalogue)
    wider = [
        widening(ModelScorer.untrained(own.model, train, own.devices), train.item_ids, events.item_ids)(
            own.params
        )
        for own in scorer.models
    ]
    scorer = scorer.with_wider_models(wider, find_ids(train.item_ids, events.item_ids))
    return scorer, replace(events.in_catalogue(train.item_ids), trained_on=train)


def check_columns(table: ItemTable | None, names: Iterable[str]) -> ItemTable:
    if table is None:
        raise HgrecError(
            "the model has no item table to take columns from; give one with with_items or --items"
        )
    for name in names:
        if name not in table.columns:
            raise unknown_name("column of the item table:", name, table.columns)
    return table


def labelled_columns(
    table: ItemTable, names: Iterable[str], taken: Iterable[str] = ()
) -> dict[str, ItemColumn]:
    """A name that a list uses itself gets "item_" in front."""
    return {"item_" * (name in (*_LIST_COLUMNS, *taken)) + name: table.columns[name] for name in names}


def column_adder(
    table: ItemTable | None, names: Iterable[str], taken: Iterable[str] = ()
) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """A function that adds these columns to a table of lists."""
    if not (names := as_list(names, "columns")):
        return lambda lists: lists
    labelled = labelled_columns(table := check_columns(table, names), names, taken)
    cells = {name: column.cells for name, column in labelled.items()}
    columns = pd.DataFrame(cells, pd.Index(table.ids, dtype=object))
    return lambda lists: lists.join(columns.reindex(lists["item"], fill_value="").set_axis(lists.index))

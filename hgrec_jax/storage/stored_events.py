"""A saved model's `memory`: its known events as plain data."""

from dataclasses import replace
from typing import Any

from hgrec_jax.data.catalogue import Catalogue
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_table import ItemColumn, ItemTable
from hgrec_jax.ranking.known_events import KnownEvents


def stored_events(events: KnownEvents) -> dict[str, Any]:
    return {name: getattr(events, name) for name in KnownEvents.__dataclass_fields__} | {
        "disliked": None if events.disliked is None else stored_events(events.disliked),
        "table": None if events.table is None else _stored_table(events.table),
        "trained_on": None if events.trained_on is None else _stored_log(events.trained_on),
    }


def restored_events(stored: dict[str, Any]) -> KnownEvents:
    nested: dict[str, Any] = {
        "disliked": None if stored["disliked"] is None else restored_events(stored["disliked"]),
        "table": None if stored["table"] is None else _restored_table(stored["table"]),
        "trained_on": None if stored["trained_on"] is None else _restored_log(stored["trained_on"]),
    }
    return KnownEvents(**stored | nested)


def _stored_table(table: ItemTable) -> dict[str, Any]:
    """Text is its own plain spelling, and neither it nor a vector has numbers."""

    def stored(column: ItemColumn) -> dict[str, Any]:
        is_parsed = column.kind not in ("text", "vectors")
        return vars(column) if is_parsed else {"kind": column.kind, "cells": column.cells}

    return vars(table) | {"columns": {name: stored(column) for name, column in table.columns.items()}}


def _restored_table(stored: dict[str, Any]) -> ItemTable:
    columns = {name: ItemColumn.of(**column) for name, column in stored["columns"].items()}
    return replace(ItemTable(**stored), columns=columns)


def _stored_log(log: Interactions) -> dict[str, Any]:
    assert log.catalogue.table is not None
    others = {"user_ids": log.user_ids, "anonymous": log.anonymous, "relations": log.relations}
    catalogue = {"item_ids": log.item_ids, "table": _stored_table(log.catalogue.table)}
    return log.as_modelled().columns | others | catalogue


def _restored_log(stored: dict[str, Any]) -> Interactions:
    stored = dict(stored)
    catalogue = Catalogue(stored.pop("item_ids"), table=_restored_table(stored.pop("table")))
    return Interactions(**stored, catalogue=catalogue)

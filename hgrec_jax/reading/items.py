"""Reading a table of items into a log."""

import logging
import re
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_ids, respelled
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_table import ItemTable
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import Asked, position_of
from hgrec_jax.reading.doubts import warn_about_odd_ids
from hgrec_jax.reading.opening import Table, opened
from hgrec_jax.reading.relations import Data, log_of
from hgrec_jax.reading.side_tables import skip_blank_rows
from hgrec_jax.reading.text_table import TextTable

logger = logging.getLogger("hgrec_jax")

_ROW_NUMBERS = re.compile(r"(Unnamed: \d+)?")  # the name of the column that a data frame writes its index to
_VECTOR = r"\[\s*[-+]?\.?\d[-+\d.eE\s,]*\]"


def with_items(data: Data, /, table: Table, *, encoding: str | None = None) -> Data:
    """A copy of a log or a split whose catalogue also has the items of `table`, even those with no events.

    Args:
        table: a file or frame with a header and a row for each item: its id, and then any categories,
            numbers, short text or vectors. It takes the place of an earlier table.
        encoding: that of a text file. The default is UTF-8.
    """
    log = log_of(data, "with_items")
    items = read_items(table, log.item_ids, encoding)
    without_row = find_ids(items.ids, log.item_ids) == NONE
    if without_row.all():
        raise HgrecError(
            f"no item of the item table is in the log: its first id is {items.ids[0]!r}, and the log's look "
            f"like {log.item_ids[0]!r}; put the ids of the log in its first column"
        )
    if without_row.any():
        logger.warning(
            "%d of the log's %d items, such as %r, have no row in the item table, and so no features",
            *(without_row.sum(), log.n_items, log.item_ids[without_row][0]),
        )
    wider = log.with_catalogue(replace(log.catalogue.with_listed(items.ids), table=items))
    if isinstance(data, Interactions):
        return cast(Data, wider)
    split, numbers = cast(Any, data), np.append(find_ids(wider.item_ids, log.item_ids), NONE)
    negatives = None if split.test_negatives is None else numbers[split.test_negatives]
    return replace(split, log=wider, test_negatives=negatives)


def read_items(source: Table, known_ids: np.ndarray, encoding: str | None = None) -> ItemTable:
    if isinstance(source, pd.DataFrame) and source.index.name not in (None, *source.columns):
        source = source.reset_index()
    with opened(source, Asked(encoding=encoding, known_ids=known_ids, every_column=True)) as table:
        if table.unparsed:
            raise HgrecError(f"{table.first_unparsed}; mend or remove it")
        names = {role: str(name) for role, name in table.columns.items()}
        id_role = _id_role(table, known_ids)
        id_name = names.pop(id_role)
        if id_name in known_ids or re.fullmatch(r"[\d.]+", id_name):
            raise HgrecError(f"the item table starts with the id {id_name!r}; add a header above it")
        names = {role: name for role, name in names.items() if not _ROW_NUMBERS.fullmatch(name)}
        if not names or len(set(names.values())) < len(names):
            raise HgrecError("an item table needs columns after the id, each with a name of its own")
        skip_blank_rows(table, [id_role], ["item id"])
        table.delete(f'"{id_role}" = ?', id_name)  # the header again, as where two exports are joined
        if table.count() == 0:
            raise HgrecError("the item table has no rows; fill it, or leave it out")
        table.delete(f"rowid NOT IN (SELECT min(rowid) FROM events GROUP BY {', '.join(table.columns)})")
        ids = respelled(_texts(table, id_role), known_ids)
        if (repeated := pd.Series(ids).duplicated()).any():
            raise HgrecError(
                f"item {ids[repeated][0]!r} has several rows that differ; give each item one row, "
                "with several categories in one cell, as in Comedy|Drama"
            )
        order = np.argsort(ids)
        warn_about_odd_ids("new item", np.sort(ids[find_ids(known_ids, ids) == NONE]))
        return ItemTable(ids[order], {name: _column(table, role)[order] for role, name in names.items()})


def _id_role(table: TextTable, known_ids: np.ndarray) -> str:
    """The first column or one with an item's usual name. More known ids win, then a name ending in "id"."""
    roles, header, known = list(table.columns), [str(name) for name in table.columns.values()], set(known_ids)
    usual = position_of("item", header)
    first = int(bool(_ROW_NUMBERS.fullmatch(header[0])) and usual is None and len(header) > 1)
    candidates = [at for at in (usual, first) if at is not None and not _ROW_NUMBERS.fullmatch(header[at])]

    def fit(at: int) -> tuple[int, bool]:
        ids = respelled(_texts(table, roles[at]), known_ids)
        return len(known.intersection(ids)), header[at].lower().endswith("id")

    best = max(candidates, key=fit, default=0)
    # An index with no name may hold the ids, and is not mere row numbers if its ids fit better.
    is_index = first == 1 and fit(0)[0] > fit(best)[0] and not fit(best)[1]
    return roles[0 if is_index else best]


def _texts(table: TextTable, role: str) -> np.ndarray:
    return np.asarray(table.column(f"coalesce(\"{role}\", '')"), object)


def _column(table: TextTable, role: str) -> np.ndarray:
    """Vectors where the cells are lists of numbers, and otherwise text."""
    cell = f'"{role}"'
    if table.count(f"{cell} IS NOT NULL") == 0 or table.first(f"NOT starts_with({cell}, '[')") is not None:
        return _texts(table, role)
    # NumPy writes a vector with no commas.
    numbers = f"TRY_CAST(regexp_split_to_array(trim({cell}, '[] '), '[\\s,]+') AS FLOAT[])"
    if table.first(f"regexp_full_match({cell}, ?)", _VECTOR) is None:
        return _texts(table, role)
    lists = table.column(numbers)
    vectors = [np.ma.filled(vector, np.nan) for vector in np.ma.compressed(lists)]
    rows = table.column("rowid")[~np.ma.getmaskarray(lists)]
    lengths = np.array([len(vector) * np.isfinite(vector).all() for vector in vectors])
    if table.first(f"NOT regexp_full_match({cell}, ?)", r"\[[\d\s,]*\]") is None and (
        len({*map(len, vectors)}) > 1 or lengths.max() == 1
    ):
        return _texts(table, role)  # lists of category numbers
    for row in rows[(lengths != lengths.max()) | (lengths == 0)]:
        raise HgrecError(
            f"{table.place_of(row)}: column {table.columns[role]!r} holds vectors of {lengths.max()} "
            f"numbers, and this one is {str(table.cell(role, int(row)))[:40]!r}; mend it, or leave it blank"
        )
    column = np.full((len(lists), lengths[0]), np.nan, np.float32)
    column[~np.ma.getmaskarray(lists)] = vectors
    return column

"""Reading a table of items into a log."""

import logging
import re
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_ids, other_spelling, respelled
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_table import ItemColumn, ItemTable
from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.fields import check_value
from hgrec_jax.reading.columns import Asked, plain_name, position_of
from hgrec_jax.reading.ids import PLACEHOLDERS, TOTALS, refuse_rounded_ids
from hgrec_jax.reading.item_columns import Decimal, typed
from hgrec_jax.reading.meanings import with_meanings
from hgrec_jax.reading.opening import Table, opened
from hgrec_jax.reading.relations import Data, log_of
from hgrec_jax.reading.side_tables import skip_blank_rows
from hgrec_jax.reading.text_table import TextTable

logger = logging.getLogger("hgrec_jax")

_ID_FLAG = "id= or --item-id"
_ROW_NUMBERS = re.compile(r"(Unnamed: \d+)?")  # the name of the column that a data frame writes its index to
_MOST_CATEGORY_NUMBERS = 8
_VECTOR = r"\[\s*[-+]?\.?\d[-+\d.eE\s,]*\]"


def with_items(
    data: Data,
    /,
    table: Table,
    *,
    id: str | None = None,
    decimal: Decimal | None = None,
    encoding: str | None = None,
    embed: str | None = None,
    embedder: str | None = None,
) -> Data:
    """A copy of a log or a split whose catalogue also has the items of `table`, even those with no events.

    Each column gets one type, which features and rules both use: true or false, dates, numbers such as
    `1.299,50 €`, several values such as `a|b`, vectors, or text. A number counts by its rank, and as a
    category. Text counts as a whole and word by word. A word or category needs three items with events. Two
    rows of one item that differ are an error, and so is a table with no known id.

    Args:
        table: a file or frame with a header and a row for each item. It replaces any table that `data` has.
        id: the column with the log's item ids. The default is the first, or one with a usual name.
        decimal: "." or ",", for numbers such as 1.299 where no other cell shows which marks decimals.
        encoding: that of a text file. The default is UTF-8.
        embed: a column of text, such as the product's name, that is also read by a sentence-embedding model.
            It needs the `text` extra.
        embedder: that model's name on Hugging Face, or its folder. The default is all-MiniLM-L6-v2.
    """
    log = log_of(data, "with_items")
    items = read_items(table, log.item_ids, id=id, decimal=decimal, encoding=encoding)
    check_matches(items, log.item_ids)
    return with_table(data, with_meanings(items, embed, embedder))


def with_table(data: Data, table: ItemTable) -> Data:
    log = log_of(data, "with_items")
    if (without_row := find_ids(table.ids, log.item_ids) == NONE).any():
        logger.warning(
            "%d of the log's %d items, such as %r, have no row in the item table, and so no features",
            *(without_row.sum(), log.n_items, log.item_ids[without_row][0]),
        )
    wider = log.with_catalogue(replace(log.catalogue.with_listed(table.ids), table=table))
    if isinstance(data, Interactions):
        return cast(Data, wider)
    split, numbers = cast(Any, data), np.append(find_ids(wider.item_ids, log.item_ids), NONE)
    negatives = None if split.test_negatives is None else numbers[split.test_negatives]
    return replace(split, log=wider, test_negatives=negatives)


def check_matches(table: ItemTable, known_ids: np.ndarray) -> None:
    if (find_ids(known_ids, table.ids) == NONE).all():
        raise HgrecError(
            f"no item of the item table is in the log: its column {table.id_column!r} has ids like "
            f"{table.ids[0]!r}, and the log's look like {known_ids[0]!r}; name the right one with {_ID_FLAG}"
        )


def read_items(
    source: Table,
    known_ids: np.ndarray,
    *,
    id: str | None = None,
    decimal: Decimal | None = None,
    encoding: str | None = None,
    earlier: ItemTable | None = None,
) -> ItemTable:
    """What is not given is as for the `earlier` table."""
    check_value("decimal", decimal, Decimal | None)
    if earlier is not None:
        decimal = decimal or cast(Decimal | None, earlier.decimal)
    if isinstance(source, pd.DataFrame) and source.index.name not in (None, *source.columns):
        source = source.reset_index()
    with opened(source, Asked(encoding=encoding, known_ids=known_ids, every_column=True)) as table:
        if table.unparsed:
            raise HgrecError(f"{table.first_unparsed}; mend or remove it")
        names = {role: str(name) for role, name in table.columns.items()}
        if id is None and earlier is not None and earlier.id_column in names.values():
            id = earlier.id_column or None
        id_role = _guessed_id_role(table, known_ids) if id is None else _named_role(names, id)
        id_name = names.pop(id_role)
        if id_name in known_ids or re.fullmatch(r"[\d.]+", id_name):
            raise HgrecError(f"the item table starts with the id {id_name!r}; add a header above it")
        names = {role: name for role, name in names.items() if not _ROW_NUMBERS.fullmatch(name)}
        if not names or len(set(names.values())) < len(names):
            raise HgrecError("an item table needs columns after the id, each with a name of its own")
        ids = _ids_of_rows(table, id_role, known_ids)
        order = np.argsort(ids)
        columns = {name: _column(table, role, decimal).take(order) for role, name in names.items()}
        return ItemTable(ids[order], columns, id_name, decimal)


def _ids_of_rows(table: TextTable, role: str, known_ids: np.ndarray) -> np.ndarray:
    """Take out the rows that are no items, and give the others' ids."""
    is_placeholder = f'"{role}" IN (SELECT unnest(?))'
    table.db.execute(f'UPDATE events SET "{role}" = NULL WHERE {is_placeholder}', [list(PLACEHOLDERS)])
    skip_blank_rows(table, [role], ["item id"])
    table.delete(f'"{role}" = ?', table.columns[role])  # the header again, as where two exports are joined
    totals = [text for text in table.distinct(role) if re.fullmatch(TOTALS, str(text), re.IGNORECASE)]
    for text in set(totals) - set(known_ids if totals else ()):
        table.delete(f'"{role}" = ?', text)
    if table.count() == 0:
        raise HgrecError("the item table has no rows; fill it, or leave it out")
    refuse_rounded_ids(table, [role])
    table.delete(f"rowid NOT IN (SELECT min(rowid) FROM events GROUP BY {', '.join(table.columns)})")
    ids = respelled(_texts(table, role), known_ids)
    if (repeated := pd.Series(ids).duplicated()).any():
        raise HgrecError(
            f"item {ids[repeated][0]!r} has several rows that differ; give each item one row, with several "
            f"categories in one cell, as in Comedy|Drama, or name another id column with {_ID_FLAG}"
        )
    return ids


def _named_role(names: dict[str, str], wanted: object) -> str:
    for spelling in (str, plain_name):
        for role, name in names.items():
            if spelling(name) == spelling(str(wanted)):
                return role
    raise unknown_name(f"column of the item table for {_ID_FLAG}:", wanted, names.values())


def _guessed_id_role(table: TextTable, known_ids: np.ndarray) -> str:
    """The first column or one with an item's usual name. More known ids win, then a name ending in "id"."""
    roles, header, known = list(table.columns), [str(name) for name in table.columns.values()], set(known_ids)
    usual = position_of("item", header)
    first = int(bool(_ROW_NUMBERS.fullmatch(header[0])) and usual is None and len(header) > 1)
    candidates = [at for at in (usual, first) if at is not None and not _ROW_NUMBERS.fullmatch(header[at])]
    cells = [set(_texts(table, role)) - {""} for role in roles]
    matches = [len(known.intersection(own | {*map(other_spelling, own)})) for own in cells]

    best = max(candidates, key=lambda at: (matches[at], header[at].lower().endswith("id")), default=0)
    # An index with no name may hold the ids, and is not mere row numbers if its ids fit better.
    if first == 1 and matches[0] > matches[best] and not header[best].lower().endswith("id"):
        return roles[0]
    for at in range(first, len(header)):
        names_most_rows = matches[at] > max(matches[best], len(cells[best]) / 2, 2)
        if names_most_rows and best != usual and not _ROW_NUMBERS.fullmatch(header[at]):
            raise HgrecError(
                f"the item ids could be in column {header[best]!r} or in {header[at]!r}, which has more of "
                f"the log's; choose with {_ID_FLAG}"
            )
    return roles[best]


def _texts(table: TextTable, role: str) -> np.ndarray:
    return np.asarray(table.column(f"coalesce(\"{role}\", '')"), object)


def _column(table: TextTable, role: str, decimal: Decimal | None) -> ItemColumn:
    if (vectors := _vectors(table, role)) is not None:
        return ItemColumn.of("vectors", vectors)
    return typed(
        str(table.columns[role]), _texts(table, role), "." if role in table.typed_numbers else decimal
    )


def _vectors(table: TextTable, role: str) -> np.ndarray | None:
    """None unless the cells are lists of numbers."""
    cell = f'"{role}"'
    if table.count(f"{cell} IS NOT NULL") == 0 or table.first(f"{cell} NOT LIKE '[%]'") is not None:
        return None
    # NumPy writes a vector with no commas.
    numbers = f"TRY_CAST(regexp_split_to_array(trim({cell}, '[] '), '[\\s,]+') AS FLOAT[])"
    if table.first(f"regexp_full_match({cell}, ?)", _VECTOR) is None:
        return None
    lists = table.column(numbers)
    vectors = [np.ma.filled(vector, np.nan) for vector in np.ma.compressed(lists)]
    rows = table.column("rowid")[~np.ma.getmaskarray(lists)]
    lengths = np.array([len(vector) * np.isfinite(vector).all() for vector in vectors])
    if table.first(f"NOT regexp_full_match({cell}, ?)", r"\[[\d\s,]*\]") is None and (
        len({*map(len, vectors)}) > 1 or lengths.max() <= _MOST_CATEGORY_NUMBERS
    ):
        return None  # lists of category numbers
    for row in rows[(lengths != lengths.max()) | (lengths == 0)]:
        raise HgrecError(
            f"{table.place_of(row)}: column {table.columns[role]!r} holds vectors of {lengths.max()} "
            f"numbers, and this one is {str(table.cell(role, int(row)))[:40]!r}; mend it, or leave it blank"
        )
    column = np.full((len(lists), lengths[0]), np.nan, np.float32)
    column[~np.ma.getmaskarray(lists)] = vectors
    return column

"""Tables beside the log: pairs of ids, and lists of them. They go through the same reader as a log."""

import logging
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_in_either_spelling
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import Asked, position_of
from hgrec_jax.reading.opening import Table, opened, paths_of
from hgrec_jax.reading.text_table import TextTable

logger = logging.getLogger("hgrec_jax")


def read_pairs(
    source: Table, names: tuple[str, str], first_ids: np.ndarray, encoding: str | None = None
) -> np.ndarray:
    """`[rows, 2]` raw ids from the columns with these names, or else from the first two."""
    if isinstance(source, str | os.PathLike | list | tuple) and len(paths := paths_of(source)) > 1:
        return np.concatenate([read_pairs(path, names, first_ids, encoding) for path in paths])
    if isinstance(source, pd.DataFrame) and (source.empty or source.shape[1] < 2):
        raise HgrecError(
            f"the DataFrame's shape is {source.shape}; it needs two columns, {' and '.join(names)}"
        )
    with _opened(source, encoding, first_ids, user=0, item=1) as table:
        header = table.header or []
        positions = [position_of(name, header) for name in names]
        is_wide = any([*header[2:], *table.first_cells[2:]])
        if is_wide and None in positions:
            logger.warning("a table has more than two columns; the first two are read as %s and %s", *names)
        # Two columns of users go by position, since their order is the direction of each pair.
        if None in positions or positions == [0, 1] or (names[0] == "user" and not is_wide):
            return _rows(table, names, first_ids)
    with _opened(source, encoding, first_ids, user=positions[0], item=positions[1]) as table:
        return _rows(table, names, first_ids)


def read_ids(source: Table, known_ids: np.ndarray, encoding: str | None = None) -> np.ndarray:
    """Raw item ids from a table's one column, or in a wider one from the column with an item's usual name."""
    with _opened(source, encoding, known_ids, item=0) as table:
        if table.width == 1:
            return np.array([text.strip("\t") for text in _rows(table, ("item",), known_ids)[:, 0]], object)
        position = position_of("item", table.header or [])
        if position is None or position_of("user", table.header or []) is not None:
            raise HgrecError("it has several columns; give one id a line, or use --allow-each or --deny-each")
    with _opened(source, encoding, known_ids, item=position) as table:
        ids = _rows(table, ("item",), known_ids)[:, 0]
        if (find_in_either_spelling(known_ids, ids) == NONE).all():
            _refuse_another_column(table, known_ids)
        return ids


def _refuse_another_column(table: TextTable, known_ids: np.ndarray) -> None:
    for name, cells in zip(table.header or [], table.first_cells, strict=False):
        if cells and (find_in_either_spelling(known_ids, np.array(cells, object)) != NONE).mean() > 0.5:
            raise HgrecError(
                f"its column {table.columns['item']!r} has no known item, and {name!r} has; give only that"
            )


def skip_blank_rows(table: TextTable, roles: Sequence[str], names: Sequence[str]) -> None:
    """Drop the rows that lack any of these columns, with a warning that calls them `names`."""
    if (row := table.first(blank := " OR ".join(f'"{role}" IS NULL' for role in roles))) is not None:
        place = table.place_of(row)
        logger.warning(
            "skipped %d rows with no %s, first at %s", table.delete(blank), " or no ".join(names), place
        )


def _rows(table: TextTable, names: Sequence[str], first_ids: np.ndarray) -> np.ndarray:
    if table.unparsed:
        raise HgrecError(f"{table.first_unparsed}; mend or remove it")
    skip_blank_rows(table, list(table.columns), names)
    rows = np.stack([np.asarray(table.column(f'"{role}"'), object) for role in table.columns], axis=1)
    # A category such as "book" looks like a column's name, so a row that starts with a known id is data.
    first = np.array([list(map(str, table.columns.values()))], object)
    is_data = table.header_is_guessed and table.header is not None and first[0, 0] in first_ids
    return np.concatenate([first, rows]) if is_data else rows


def _opened(
    source: Table, encoding: str | None, known_ids: np.ndarray, **columns: int | None
) -> AbstractContextManager[TextTable]:
    return opened(source, Asked(columns, encoding, known_ids=known_ids))

"""The file in which a server keeps the events that it takes in: CSV, with one event a line."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from hgrec_jax.data.baskets import VISIT_GAP
from hgrec_jax.data.ids import NONE, find_in_either_spelling, in_one_spelling, respelled
from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.data.raw_events import RawEvents, are_first
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.formulas import escaped, unescaped

HEADER = b"user,item,time,received_by_hgrec\n"
_BYTES_AT_ONCE = 2**22
_TYPES = {"user": pa.string(), "item": pa.string(), "time": pa.timestamp("us", "UTC")}
_NO_EVENTS = from_columns([""], [""], [0])[0].take(slice(0))


def is_live_log(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(HEADER)) == HEADER
    return False


def lines_of(events: RawEvents, received: int) -> bytes:
    """No id holds a line break."""
    *times, now = np.datetime_as_string(np.append(events.times, received).astype("M8[us]"), timezone="UTC")
    rows = zip(events.users, events.items, times, strict=True)
    return "".join(f"{_cell(user)},{_cell(item)},{time},{now}\n" for user, item, time in rows).encode()


def _cell(id_: str) -> str:
    text = escaped(id_)
    return '"' + text.replace('"', '""') + '"' if set(text) & set('",;') else text


def read_from(path: Path, start: int = 0, stop: int | None = None) -> Iterator[RawEvents]:
    """In parts, its events between two bytes. A line that is not whole yet is left."""
    with path.open("rb") as file:
        position = file.seek(max(start, len(HEADER)))
        while block := file.read(_BYTES_AT_ONCE if stop is None else min(_BYTES_AT_ONCE, stop - position)):
            size = len(block) if ends_whole(block) else block.rfind(b"\n") + 1
            if not size:
                return
            position = file.seek(position + size)
            yield _parsed(path, block[:size])


def ends_whole(lines: bytes) -> bool:
    """Whether the last event lacks only its line break, as after an editor has saved the file."""
    return re.search(rb"Z,\d{4}-\d\d-\d\dT[\d:.]+Z\Z", lines[-64:]) is not None


def _parsed(path: Path, lines: bytes) -> RawEvents:
    options = pyarrow.csv.ConvertOptions(column_types=_TYPES, include_columns=[*_TYPES], null_values=[])
    try:
        table = pyarrow.csv.read_csv(io.BytesIO(HEADER + lines.replace(HEADER, b"")), convert_options=options)
    except pa.ArrowInvalid as error:
        raise HgrecError(f"{path} has a broken line ({error}); mend or remove it") from error
    users, items = ([*map(unescaped, table[name].to_pylist())] for name in ("user", "item"))
    return RawEvents.of_likes(users, items, table["time"].cast(pa.int64()).to_numpy())


def with_live_events(log: Interactions | None, paths: list[Path]) -> Interactions:
    """A log with those events of the servers' logs that it lacks, each once, as likes of weight 1."""
    events = RawEvents.joined(part for path in paths for part in read_from(path))
    events = events._replace(users=in_one_spelling(events.users), items=in_one_spelling(events.items))
    events = events.take(np.argsort(events.times, kind="stable"))
    events = events.take(
        are_first(pd.factorize(events.users)[0], pd.factorize(events.items)[0], events.times)
    )
    if log is not None and log.disliked is not None:
        events = events.take(~_are_taken_back(events, log.disliked))
    if events.size == 0:
        return _NO_EVENTS if log is None else log
    if log is None:
        return from_columns(events.users, events.items, events.times)[0]
    later = from_columns(
        respelled(events.users, log.user_ids), respelled(events.items, log.item_ids), events.times
    )[0]
    own = log.columns | {"users": log.user_ids[log.users], "items": log.item_ids[log.items]}
    added = _columns_beside(log, later)
    columns = {name: np.append(column, added[name].astype(column.dtype)) for name, column in own.items()}
    whole, rows = from_columns(**columns, anonymous=log.anonymous)
    if whole.times is not None:
        whole = whole.take((rows < len(log)) | are_first(whole.pair_numbers(), whole.times))
    return replace(whole, relations=log.relations, disliked=log.disliked, read_as=log.read_as)


def _are_taken_back(events: RawEvents, disliked: Interactions) -> np.ndarray:
    """A flag for each that came before a dislike of its pair. The export's own copy is gone already."""
    times = np.full(len(disliked), np.inf) if disliked.times is None else disliked.times
    latest = pd.Series(times).groupby(disliked.pair_numbers()).max()
    users = find_in_either_spelling(disliked.user_ids, events.users)
    items = find_in_either_spelling(disliked.item_ids, events.items)
    pairs = np.where(
        (users == NONE) | (items == NONE), NONE, users.astype(np.int64) * disliked.n_items + items
    )
    return events.times <= latest.reindex(pairs).to_numpy()


def _columns_beside(log: Interactions, later: Interactions) -> dict[str, np.ndarray]:
    """What the later events have in each column that a log may have."""
    times = later.require_times("a server's log")
    is_first, pauses = np.diff(later.users, prepend=-1) != 0, np.diff(times, prepend=0)
    counted_on = {
        "sessions": np.cumsum(is_first | (pauses > VISIT_GAP)),
        "baskets": np.cumsum(is_first | (pauses != 0)),
        "order": 1 + np.arange(len(later)),
        "kinds": np.ones(len(later), int),
    }
    return {
        "users": later.user_ids[later.users],
        "items": later.item_ids[later.items],
        "times": times,
        "weights": np.ones(len(later)),
        "ratings": np.full(len(later), np.nan),
    } | {name: log.columns[name].max() + own for name, own in counted_on.items() if name in log.columns}

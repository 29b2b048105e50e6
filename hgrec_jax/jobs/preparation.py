"""From a user's files to the log that `hgrec train` and `auto` make lists of."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from hgrec_jax.data.dislikes import without_lower_part
from hgrec_jax.data.filters import first_visits, k_core
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_table import ItemTable
from hgrec_jax.data.relations import COLUMNS
from hgrec_jax.errors import HgrecError
from hgrec_jax.files import as_path
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.reading.item_columns import Decimal
from hgrec_jax.reading.items import check_matches, read_items, with_table
from hgrec_jax.reading.logs import read_log
from hgrec_jax.reading.meanings import with_meanings
from hgrec_jax.reading.options import Remembered
from hgrec_jax.reading.relations import with_relations
from hgrec_jax.reading.rows import Reading

logger = logging.getLogger("hgrec_jax")

SIDE_FILES = (*COLUMNS, "items")


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What is done to a log once it is read. Each field is a flag, and None is one that was left out.

    Attributes:
        files, encodings: by name of SIDE_FILES.
    """

    first_visits: bool | None = None
    min_user_events: int | None = None
    min_item_events: int | None = None
    max_user_events: int | None = None
    session_gap: str | None = None
    item_id: str | None = None
    items_decimal: Decimal | None = None
    items_embed: str | None = None
    items_embedder: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    encodings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, read_as: Mapping[str, Any] | None) -> "Preparation":
        return cls(**(read_as or {}).get("preparation", {}))

    def over(self, earlier: "Preparation") -> "Preparation":
        given = {own.name: value for own in fields(self) if (value := getattr(self, own.name)) is not None}
        given["files"] = {**earlier.files, **self.files}
        given["encodings"] = {**earlier.encodings, **self.encodings}
        return replace(earlier, **given)


def prepared(
    source: Any, told: Mapping[str, Any], preparation: Preparation, earlier: KnownEvents | None = None
) -> Reading:
    """What neither `told`, which has options of `read_log`, nor `preparation` says is as for `earlier`."""
    read_as = None if earlier is None else earlier.read_as
    remembered, preparation = Remembered.of(read_as), preparation.over(Preparation.of(read_as))
    reading = read_log(source, remembered, **told)
    reading = reading.filtered("rating", without_lower_part(reading.log, remembered.rating_bar))
    reading.likes()
    reading = _filtered(reading, preparation)
    log = _with_side_files(reading.log, preparation, earlier)
    files = {name: str(as_path(file).absolute()) for name, file in preparation.files.items()}
    kept = vars(replace(preparation, files=files))
    return replace(
        reading, log=replace(log, read_as={**log.read_as, "preparation": kept, "dropped": reading.dropped})
    )


def _filtered(reading: Reading, preparation: Preparation) -> Reading:
    if preparation.max_user_events is not None:
        is_kept = np.diff(reading.log.offsets)[reading.log.users] <= preparation.max_user_events
        if not is_kept.any():
            raise HgrecError(
                f"every user has over {preparation.max_user_events} events; raise --max-user-events"
            )
        reading = reading.filtered("too many events", reading.log.select(is_kept))
    if preparation.first_visits:
        reading = reading.filtered("repeats", first_visits(reading.log))
    per_user, per_item = preparation.min_user_events or 1, preparation.min_item_events or 1
    if max(per_user, per_item) > 1:
        reading = reading.filtered("too few events", k_core(reading.log, per_user, items=per_item))
    return reading


def _with_side_files(
    log: Interactions, preparation: Preparation, earlier: KnownEvents | None
) -> Interactions:
    encoding = Remembered.of(log.read_as).options.encoding
    for name in COLUMNS:
        if name in preparation.files:
            table = {name: preparation.files[name]}
            log = with_relations(log, **table, encoding=preparation.encodings.get(name, encoding))
    if "items" in preparation.files:
        items = read_items(
            preparation.files["items"],
            log.item_ids,
            id=preparation.item_id,
            decimal=preparation.items_decimal,
            encoding=preparation.encodings.get("items", encoding),
            earlier=None if earlier is None else earlier.table,
        )
        check_matches(items, log.item_ids)
        return with_table(log, with_meanings(items, preparation.items_embed, preparation.items_embedder))
    if log.catalogue.table is None and earlier is not None and (kept := _table_of(earlier)) is not None:
        check_matches(kept, log.item_ids)
        logger.warning("the item table is the one that the reused model holds; --items gives a newer one")
        return with_table(log, kept)
    if preparation.items_embed is not None:
        raise HgrecError("--items-embed names a column of an item table; give that with --items FILE")
    return log


def _table_of(events: KnownEvents) -> ItemTable | None:
    """With its vectors, if the model read them."""
    return events.table if events.trained_on is None else events.trained_on.catalogue.table

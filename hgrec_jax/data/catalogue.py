"""The items that a model can score."""

from dataclasses import dataclass, field, replace

import numpy as np

from hgrec_jax.data.ids import find_ids, renumbered
from hgrec_jax.data.item_table import ItemTable


@dataclass(frozen=True, eq=False)
class Catalogue:
    """An item's number is its position in `ids`.

    Attributes:
        ids: the raw ids, as sorted text.
        listed: the raw ids of the items that stay in the catalogue even with no events.
        table: what is known of the items beside their events.
    """

    ids: np.ndarray
    listed: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    table: ItemTable | None = None

    def with_listed(self, ids: np.ndarray) -> "Catalogue":
        return replace(self, ids=np.union1d(self.ids, ids), listed=np.union1d(self.listed, ids))

    def reduced_to(self, items: np.ndarray) -> tuple["Catalogue", np.ndarray]:
        """The catalogue of these item numbers and the listed items, and the new numbers of `items`."""
        numbers, ids = renumbered(np.append(items, find_ids(self.ids, self.listed)), self.ids)
        return replace(self, ids=ids), numbers[: len(items)]

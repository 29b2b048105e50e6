"""Drawing the negatives of a training batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from hgrec_jax.batching.batches import Batch, Negatives
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import Complement, to_bits


class NegativeSampler:
    """Follows the `negatives` config value: `n`, `{"shared": n}` or `"all"`.

    A row's target is never its negative. With `avoid_seen`, none of its user's training items is.
    """

    def __init__(self, train: Interactions, setting: int | str | Mapping[str, Any], avoid_seen: bool) -> None:
        self.n_items, self.avoid_seen = train.n_items, avoid_seen
        self.setting = (
            "all" if isinstance(setting, Mapping) and setting["shared"] >= train.n_items else setting
        )
        # The items to avoid, looked up by a row's owner or else by its target.
        self.avoided = (
            train.matrix() if avoid_seen else sparse.eye_array(train.n_items, dtype=bool, format="csr")
        )
        self.outside = Complement(self.avoided)
        power = setting.get("popularity", 0) if isinstance(setting, Mapping) else 0
        weights = np.maximum(train.item_counts(), 1) ** float(power)
        self.rates = weights / weights.sum() if power else None

    def draw(self, rng: np.random.Generator, batch: Batch) -> Negatives:
        rows = batch.owners if self.avoid_seen else batch.targets
        if isinstance(self.setting, int | np.integer):
            return self._for_each_row(rng, rows, int(self.setting))
        if isinstance(self.setting, str):
            return Negatives(excluded=to_bits(self.avoided[rows]))
        groups = min(self.setting.get("groups", 1), len(rows))
        size = -(-len(rows) // groups)
        # With replacement, an item's expected count is exactly proportional to its rate.
        count, weighted = self.setting["shared"], self.rates is not None
        items = np.array(
            [rng.choice(self.n_items, count, weighted, self.rates) for _ in range(groups)], np.int32
        )
        avoided = self.avoided[rows]
        excluded = [to_bits(avoided[g * size : (g + 1) * size][:, own]) for g, own in enumerate(items)]
        return Negatives(
            items=items[0] if groups == 1 else items,
            excluded=np.vstack(excluded),
            log_rates=None if self.rates is None else np.log(self.rates * self.n_items).astype(np.float32),
        )

    def _for_each_row(self, rng: np.random.Generator, rows: np.ndarray, count: int) -> Negatives:
        left = self.outside.counts[rows, None]
        items = self.outside.nth(rows[:, None], rng.integers(np.maximum(left, 1), size=(len(rows), count)))
        none_left = np.broadcast_to(left == 0, items.shape)
        return Negatives(items=np.where(none_left, 0, items), excluded=np.packbits(none_left, axis=1))

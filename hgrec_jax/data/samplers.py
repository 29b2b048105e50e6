"""The stock ways to turn training events into batches. Every batch of a sampler has the same shapes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from hgrec_jax.data.batches import Batch, EdgePairs
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.data.queries import NONE, Histories
from hgrec_jax.errors import HgrecError


class Sampler(Protocol):
    def __len__(self) -> int:
        """The number of examples in one pass."""

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        """One shuffled pass over the examples, in `steps` batches."""


class Prefixes:
    """An example is an event, with the events before it as its history.

    Args:
        history: the most events that a query holds.
        last: instead of every event, take one a user in each pass, drawn from their `last` latest.
    """

    def __init__(self, train: Interactions, *, history: int, last: int | None = None) -> None:
        self.train, self.history = train, history
        position = np.arange(len(train)) - train.offsets[train.users]
        self.events = np.flatnonzero(position > 0) if last is None else train.offsets[1:] - 1
        self.events = self.events[position[self.events] > 0]
        if len(self.events) == 0:
            raise HgrecError("no user or session has two training events, so there is no next item to learn")
        self.lengths = np.minimum(position[self.events], history)
        self.choices = np.minimum(position[self.events], last or 1)

    def __len__(self) -> int:
        return len(self.events)

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        # Each batch takes its share of every length bucket: little padding, one shape, and no bias.
        events = self.events - rng.integers(self.choices)
        lengths = _bucket_lengths(self.lengths, least=_LEAST_BUCKET_ROWS * steps)
        bucket = np.searchsorted(lengths, self.lengths)
        tables = [deal(rng, events[bucket == number], steps) for number in range(len(lengths))]
        buckets = tuple((table.shape[1], length) for table, length in zip(tables, lengths, strict=True))
        for rows in np.hstack(tables):
            yield replace(prefix_batch(self.train, rows, lengths[-1]), buckets=buckets)


class WithEdgePairs:
    """Adds to each batch pairs of its users' edges: up to `2 * pairs` edges a user and period."""

    def __init__(self, sampler: Sampler, train: Interactions, *, periods: np.ndarray, pairs: int) -> None:
        self.sampler, self.pairs, self.n_items = sampler, pairs, train.n_items
        self.n_periods = int(periods.max()) + 1
        self.items = binary_matrix(
            train.users * self.n_periods + periods,
            train.items,
            (train.n_users * self.n_periods, train.n_items),
        )
        self.room = 0

    def __len__(self) -> int:
        return len(self.sampler)

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        for batch in self.sampler.batches(rng, steps):
            yield replace(batch, edge_pairs=self._draw(rng, batch))

    def _draw(self, rng: np.random.Generator, batch: Batch) -> EdgePairs:
        real = np.flatnonzero(batch.valid)
        users, first = np.unique(batch.owners[real], return_index=True)
        edges = self.items[(users[:, None] * self.n_periods + np.arange(self.n_periods)).ravel()]
        group = np.repeat(np.arange(edges.shape[0]), np.diff(edges.indptr))
        shuffled = np.argsort(group + rng.random(len(group)))
        chosen = shuffled[np.arange(len(group)) - edges.indptr[group] < 2 * self.pairs]

        period = group % self.n_periods
        chosen = chosen[np.argsort(period[chosen] + rng.random(len(chosen)))]
        pairs = chosen[: len(chosen) // 2 * 2].reshape(-1, 2)
        pairs = rng.permutation(pairs[period[pairs[:, 0]] == period[pairs[:, 1]]])
        # The first batch fixes the shape, with a margin. A later one that overflows it loses random pairs.
        self.room = self.room or len(pairs) * 5 // 4 + 8
        pairs = pairs[: self.room]

        def pad(values: np.ndarray) -> np.ndarray:
            return np.pad(
                values.astype(np.int32), [(0, self.room - len(pairs))] + [(0, 0)] * (values.ndim - 1)
            )

        return EdgePairs(
            rows=pad(real[first][group[pairs] // self.n_periods]),
            items=pad(edges.indices[pairs]),
            periods=pad(period[pairs[:, 0]]),
            valid=np.arange(self.room) < len(pairs),
        )


def deal(rng: np.random.Generator, examples: np.ndarray, steps: int) -> np.ndarray:
    """Shuffle the examples into `steps` rows, as evenly as they go, padded with NONE."""
    padded = np.pad(rng.permutation(examples), (0, -len(examples) % steps), constant_values=NONE)
    return padded.reshape(-1, steps).T


def prefix_batch(
    train: Interactions, events: np.ndarray, length: int, period_starts: np.ndarray | None = None
) -> Batch:
    """The batch whose targets are `events`, where NONE is a row of padding."""
    owners = train.users[events]
    starts = train.offsets[owners]
    histories = Histories(
        users=np.full(len(events), NONE) if train.anonymous else owners,
        starts=starts,
        stops=np.where(events == NONE, starts, events),
        items=train.items,
        times=train.times,
        at=None if train.times is None else train.times[events],
    )
    queries = histories.padded(length, period_starts)
    return Batch(queries=queries, targets=train.items[events], owners=owners, valid=events != NONE)


# A smaller bucket costs more to compile than its shorter histories save.
_LEAST_BUCKET_ROWS = 64


def _bucket_lengths(lengths: np.ndarray, least: int) -> list[int]:
    """Upper ends of length buckets, in steps of three times. A bucket under `least` joins the next."""
    longest, ends, covered = int(lengths.max()), [], 0
    for end in (3, 9, 27, 81):
        within = int((lengths <= end).sum())
        if 1.5 * end < longest and within - covered >= least:
            ends.append(end)
            covered = within
    return [*ends, longest]

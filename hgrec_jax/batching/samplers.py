"""The stock ways to turn training events into batches. Every batch of a sampler has the same shapes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries, padded
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import spans
from hgrec_jax.data.periods import period_of
from hgrec_jax.errors import HgrecError


class Sampler(Protocol):
    def __len__(self) -> int:
        """The number of examples in one pass."""

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        """One shuffled pass over the examples, in `steps` batches."""


class Pairs:
    """An example is a user and one of their items, with no history.

    Args:
        per_user: instead of every pair once, each pass takes up to this many of each user's, in one batch.
        among: a flag for each event that may be an example. The default is all.
    """

    def __init__(
        self, train: Interactions, *, per_user: int | None = None, among: np.ndarray | None = None
    ) -> None:
        sets = (train if among is None else train.take(among)).weighted_matrix()
        self.per_user, self.offsets = per_user, sets.indptr
        self.weights = None if train.weights is None else sets.data
        self.pairs = np.column_stack(sets.tocoo().coords)  # side by side, for one read of memory

    def __len__(self) -> int:
        return len(self.pairs) if self.per_user is None else len(self.offsets) - 1

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        for pairs in (
            shuffle_into_steps(rng, np.arange(len(self), dtype=np.int32), steps)
            if self.per_user is None
            else self._by_user(rng, steps)
        ):
            users, items = self.pairs.take(pairs, axis=0).T.copy()
            yield Batch(
                queries=Queries(users=users),
                targets=items,
                owners=users,
                valid=pairs != NONE,
                weights=weights_of(self.weights, pairs),
            )

    def _by_user(self, rng: np.random.Generator, steps: int) -> Iterator[np.ndarray]:
        shuffled = np.argsort(self.pairs[:, 0] + rng.random(len(self.pairs)))
        starts, counts = self.offsets[:-1], np.minimum(np.diff(self.offsets), self.per_user or 1)
        # Users of like activity go to different steps, so that every batch fits the same few rows.
        order = np.argsort(rng.random(len(counts)) - counts)
        table = np.pad(order, (0, -len(order) % steps), constant_values=NONE).reshape(-1, steps)
        room = counts[table[:, 0]].sum()
        for users in rng.permuted(table, axis=1).T:
            users = users[users != NONE]
            pairs = shuffled[spans(starts[users], starts[users] + counts[users])[1]]
            yield np.pad(pairs, (0, room - len(pairs)), constant_values=NONE)


class Prefixes:
    """An example is an event, with the events before it as its history.

    Args:
        history: the most events that a query holds.
        last: instead of every event, take one a user in each pass, drawn from their `last` latest.
        period_starts: give the queries periods, and lay the rows out in blocks that share one.
    """

    def __init__(
        self,
        train: Interactions,
        *,
        history: int,
        last: int | None = None,
        period_starts: np.ndarray | None = None,
    ) -> None:
        self.train, self.history, self.period_starts = train, history, period_starts
        position = np.arange(len(train)) - train.offsets[train.users]
        self.events = _targets(train)
        if last is not None:
            self.events = np.intersect1d(self.events, train.offsets[1:] - 1)
        self.lengths = np.minimum(position[self.events], history)
        self.choices = np.minimum(position[self.events], last or 1)

    def __len__(self) -> int:
        return len(self.events)

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        # Each batch takes its share of every length bucket: little padding, one shape, and no bias.
        events = self.events - rng.integers(self.choices)
        lengths = _bucket_lengths(self.lengths, steps)
        bucket = np.searchsorted(lengths, self.lengths)
        block = 1 if self.period_starts is None else max(1, len(self) // steps // _BLOCKS)
        tables = [
            self._steps_of(rng, events[bucket == number], steps, block) for number in range(len(lengths))
        ]
        buckets = tuple((table.shape[1], length) for table, length in zip(tables, lengths, strict=True))
        for rows in np.hstack(tables):
            batch = prefix_batch(self.train, rows, lengths[-1], self.period_starts)
            yield replace(batch, buckets=buckets, block=block)

    def _steps_of(self, rng: np.random.Generator, events: np.ndarray, steps: int, block: int) -> np.ndarray:
        if self.period_starts is None:
            return shuffle_into_steps(rng, events, steps)
        events = rng.permutation(events)
        periods = period_of(self.train.require_times("periods")[events], self.period_starts)
        blocks = np.vstack([_in_rows(events[periods == period], block) for period in np.unique(periods)])
        return _shuffle_rows_into_steps(rng, blocks, steps).reshape(steps, -1)


class Streams:
    """The examples of `Prefixes`, for causal models, where one pass over a history serves all its prefixes.

    The users' events are laid end to end and cut into the lines of `queries.history`. Each position is a row
    of the batch, and its target is the event after it. `owners` tells where one user ends. A history that
    crosses the end of a line starts anew there, and the cuts move each epoch.
    """

    def __init__(self, train: Interactions, *, history: int) -> None:
        self.train, self.history, self.events = train, history, _targets(train)
        self.width = min(history, int(np.diff(train.offsets).max()) - 1)

    def __len__(self) -> int:
        return len(self.events)

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        train = self.train
        for events in lines_by_step(rng, train, self.events, self.width, steps):
            yield Batch(
                queries=Queries(
                    history=np.where(events == NONE, NONE, train.items[events - 1]),
                    weights=weights_of(train.weights, events - 1),
                ),
                targets=train.items[events].ravel(),
                owners=train.users[events].ravel(),
                valid=events.ravel() != NONE,
                weights=weights_of(train.weights, events.ravel()),
            )


class WithExtras:
    """Another sampler's batches, with `batch.extras[name] = draw(rng, batch)` for each `name=draw`."""

    def __init__(self, sampler: Sampler, **draws: Callable[[np.random.Generator, Batch], Any]) -> None:
        self.sampler, self.draws, self.history = sampler, draws, getattr(sampler, "history", None)

    def __len__(self) -> int:
        return len(self.sampler)

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        for batch in self.sampler.batches(rng, steps):
            drawn = {name: draw(rng, batch) for name, draw in self.draws.items()}
            yield replace(batch, extras=batch.extras | drawn)


def shuffle_into_steps(rng: np.random.Generator, examples: np.ndarray, steps: int) -> np.ndarray:
    """Shuffle the examples into `steps` rows, as evenly as they go, padded with NONE."""
    return _in_rows(rng.permutation(examples), steps).T.copy()


def lines_by_step(
    rng: np.random.Generator, train: Interactions, events: np.ndarray, width: int, steps: int
) -> np.ndarray:
    """The events of shuffled users, end to end in lines of at most `width`: `[steps, lines, width]`."""
    place = rng.permutation(train.n_users)[train.users[events]]
    width = min(width, max(1, len(events) // steps))
    return _shuffle_rows_into_steps(rng, _in_rows(events[np.argsort(place, kind="stable")], width), steps)


def _shuffle_rows_into_steps(rng: np.random.Generator, rows: np.ndarray, steps: int) -> np.ndarray:
    """The same for whole rows of examples: `[steps, rows of a step, width]`."""
    dealt = shuffle_into_steps(rng, np.arange(len(rows)), steps)
    return np.where(dealt[..., None] == NONE, NONE, rows[dealt])


def _in_rows(examples: np.ndarray, width: int) -> np.ndarray:
    return np.pad(examples, (0, -len(examples) % width), constant_values=NONE).reshape(-1, width)


def _targets(train: Interactions) -> np.ndarray:
    """The events that have an earlier one."""
    events = np.delete(np.arange(len(train)), train.offsets[:-1])
    if len(events) == 0:
        raise HgrecError("no user or session has two training events, so there is no next item to learn")
    return events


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
        weights=train.weights,
        at=None if train.times is None else train.times[events],
    )
    return Batch(
        queries=padded(histories, length, period_starts),
        targets=train.items[events],
        owners=owners,
        valid=events != NONE,
        weights=weights_of(train.weights, events),
    )


def weights_of(weights: np.ndarray | None, examples: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[examples]


# A bucket that saves a step fewer positions of padding than this costs more to compile than it saves.
_LEAST_SAVED_POSITIONS = 1500
# Blocks in a batch: enough to mix the periods, few enough that each is a fair matrix product.
_BLOCKS = 24
_LONG_HISTORY = 64


def _cost(length: int) -> float:
    """In positions. In a long history, attention between them costs more than they do."""
    return length * max(1, length / _LONG_HISTORY)


def _bucket_lengths(lengths: np.ndarray, steps: int) -> list[int]:
    """Upper ends of length buckets, in steps of three times. A small bucket joins the next."""
    longest, ends, covered = int(lengths.max()), [], 0
    for end in (3, 9, 27, 81):
        within = int((lengths <= end).sum())
        saved = (within - covered) * (_cost(longest) - _cost(end))
        if 1.5 * end < longest and saved >= steps * _LEAST_SAVED_POSITIONS:
            ends.append(end)
            covered = within
    return [*ends, longest]

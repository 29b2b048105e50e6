"""The random draws of held-out pairs, for the splits that ignore time."""

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.relations import directed_pairs
from hgrec_jax.errors import HgrecError


def random_pairs(log: Interactions, seed: int, *shares: float) -> list[np.ndarray]:
    """For each share, the events of that share of the user-item pairs. Every user keeps a pair in none."""
    users, _, pair_of_event = _pairs(log)
    shuffled = np.random.default_rng(seed).permutation(len(users))
    _, first_of_user = np.unique(users[shuffled], return_index=True)
    spare = np.random.default_rng([seed, 1]).permutation(np.delete(shuffled, first_of_user))
    ends = np.cumsum([round(share * len(users)) for share in shares])
    return [np.isin(pair_of_event, drawn) for drawn in np.split(spare, ends)[:-1]]


def spare_items(log: Interactions, eligible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The events of one random item of each user, such that the rest of `eligible` loses no user or item."""
    users, items, pair_of_event = _pairs(log)
    left = np.bincount(pair_of_event, eligible) > 0
    waiting = np.bincount(users, left) >= 2
    while True:
        n_users = np.bincount(items, left)
        drawn = rng.permutation(_one_each(users, left & waiting[users] & (n_users[items] >= 2), rng))
        if len(drawn) == 0:
            return eligible & ~left[pair_of_event]
        # Where all of an item's users drew it, one keeps it and draws again.
        wanted, first, counts = np.unique(items[drawn], return_index=True, return_counts=True)
        drawn = np.delete(drawn, first[counts == n_users[wanted]])
        left[drawn] = waiting[users[drawn]] = False


def pruned_around_test(log: Interactions, rng: np.random.Generator) -> tuple[Interactions, np.ndarray]:
    """HGCL's protocol: draw a test item for each user and prune, twice. Gives the rest, and its test mask."""
    users, items, pair_of_event = _pairs(log)
    trusters, trusted = directed_pairs(log, "friends").T
    train, test = np.ones(len(users), bool), np.zeros(len(users), bool)
    for _ in range(2):
        # A user with one item loses it here, and is pruned.
        drawn = _one_each(users, train & (np.bincount(users, test) == 0)[users], rng)
        train[drawn], test[drawn] = False, True
        active = np.bincount(users, train) > 0
        while len(trusters):
            lonely = active & (np.bincount(trusters, active[trusted], log.n_users) == 0)
            if not lonely.any():
                break
            active &= ~lonely
        train &= active[users]
        test &= active[users] & (np.bincount(items, train) > 0)[items]
    if not train.any():
        raise HgrecError(
            "pruning leaves no user, as each needs two items and, where the log has friends, must name a "
            "friend who stays; list mutual friends in both directions, or set prune=False"
        )
    keep = (train | test)[pair_of_event]
    return log.select(keep), test[pair_of_event[keep]]


def _pairs(log: Interactions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs' users and items, and each event's pair."""
    # Repeats of a pair move together, or a held-out answer would also be a training edge.
    pairs, pair_of_event = np.unique(log.pair_numbers(), return_inverse=True)
    return pairs // log.n_items, pairs % log.n_items, pair_of_event


def _one_each(users: np.ndarray, eligible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One random position in the mask `eligible` for each of the sorted `users` that has any."""
    positions = np.flatnonzero(eligible)
    _, first, counts = np.unique(users[positions], return_index=True, return_counts=True)
    return positions[first + rng.integers(counts)]

"""A small generated log with the structure that the models look for."""

from dataclasses import replace

import numpy as np

from hgrec_jax.data.ids import number_ids
from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.data.timestamps import DAY, SECOND

N_USERS, N_CATEGORIES, CATEGORY_SIZE = 600, 16, 25
N_ITEMS = N_CATEGORIES * CATEGORY_SIZE
LONGEST_SESSION = 6
START, SPAN = 19_358 * DAY, 545 * DAY  # 18 months from 2023-01-01


def demo(seed: int = 0) -> Interactions:
    """About 15,000 events of 600 users and 400 items, with sessions, friends and categories.

    A user's taste drifts from one category to the next. A session starts at a popular item of the current
    taste, and most of its steps go on to one of the two items that follow in that category.
    """
    rng = np.random.default_rng(seed)
    tastes = rng.integers(N_CATEGORIES, size=N_USERS)
    owners = np.repeat(np.arange(N_USERS), 4 + rng.poisson(3.5, N_USERS))
    progress = rng.random(len(owners))
    # Neighbouring categories are alike. Over the span, each user moves three along, at their own moments.
    drift = np.floor(3 * progress + rng.random(N_USERS)[owners]).astype(int)
    walks = _walk(rng, (tastes[owners] + drift) % N_CATEGORIES)
    times = START + (progress * SPAN).astype(np.int64)[:, None] // SECOND * SECOND
    times = times + rng.integers(30, 600, walks.shape).cumsum(axis=1) * SECOND
    lengths = rng.integers(2, LONGEST_SESSION + 1, len(owners))
    sessions, steps = np.nonzero(np.arange(LONGEST_SESSION) < lengths[:, None])
    users, items, times = owners[sessions], walks[sessions, steps], times[sessions, steps]

    # People seldom take the same item twice.
    by_time = np.argsort(times, kind="stable")
    keep = rng.random(len(items)) < 0.1
    keep[by_time[np.unique((users * N_ITEMS + items)[by_time], return_index=True)[1]]] = True

    user_ids = np.array([f"u{user}" for user in range(N_USERS)], object)
    # Shuffled, so that an item's id tells nothing of its category.
    item_ids = np.array([f"i{item}" for item in rng.permutation(N_ITEMS)], object)
    categories = np.array([f"c{item // CATEGORY_SIZE}" for item in range(N_ITEMS)], object)
    sessions, _ = number_ids(sessions[keep])
    log, _ = from_columns(user_ids[users[keep]], item_ids[items[keep]], times[keep], sessions=sessions)
    relations = {
        "friends": user_ids[_friends(rng, tastes)],
        "categories": np.stack([item_ids, categories], 1),
    }
    return replace(log, relations=relations)


def _walk(rng: np.random.Generator, categories: np.ndarray) -> np.ndarray:
    """`[sessions, LONGEST_SESSION]` items, for sessions that start in `categories`."""
    appeal = rng.permutation(np.arange(1, CATEGORY_SIZE + 1) ** -0.9)
    category_appeal = np.arange(1, N_CATEGORIES + 1) ** -1.0
    shape = (len(categories), LONGEST_SESSION)
    fresh = rng.choice(CATEGORY_SIZE, shape, p=appeal / appeal.sum())
    follows = (rng.random(shape) < 0.8) & (np.arange(LONGEST_SESSION) > 0)
    strides = rng.choice([1, 2], shape, p=[0.75, 0.25])
    places = fresh.copy()
    for step in range(1, LONGEST_SESSION):
        following = (places[:, step - 1] + strides[:, step]) % CATEGORY_SIZE
        places[:, step] = np.where(follows[:, step], following, fresh[:, step])
    # Some sessions go to what is in fashion, whatever the user's taste.
    fashion = rng.choice(N_CATEGORIES, len(categories), p=category_appeal / category_appeal.sum())
    categories = np.where(rng.random(len(categories)) < 0.15, fashion, categories)
    return categories[:, None] * CATEGORY_SIZE + places


def _friends(rng: np.random.Generator, tastes: np.ndarray) -> np.ndarray:
    """`[pairs, 2]` users, each pair in both directions. Most friends share a taste."""
    chance = np.where(tastes[:, None] == tastes, 0.15, 0.002)
    linked = np.triu(rng.random(chance.shape) < chance, 1)
    return np.argwhere(linked | linked.T)

"""Large generated logs."""

from typing import Any

import numpy as np
import pandas as pd

import hgrec_jax as hg


def events(count: int, users: int, items: int) -> pd.DataFrame:
    """A year of random events. Every user and item occurs, and a few of each take a large share."""
    rng = np.random.default_rng(0)

    def skewed(size: int, power: float) -> np.ndarray:
        return rng.permutation(np.r_[np.arange(size), (size * rng.random(count - size) ** power).astype(int)])

    seconds = np.sort(rng.integers(365 * 86400, size=count)).astype("timedelta64[s]")
    return pd.DataFrame(
        {
            "user": skewed(users, 1.5),
            "item": skewed(items, 2.5),
            "time": np.datetime64("2024-01-01") + seconds,
        }
    )


def log(count: int, users: int, items: int) -> Any:
    """Those events, with about four friends a user and a hundred categories."""
    rng = np.random.default_rng(1)
    friends = pd.DataFrame(rng.integers(users, size=(2 * users, 2)))
    categories = pd.DataFrame({"item": np.arange(items), "category": rng.integers(100, size=items)})
    return hg.with_relations(hg.read_interactions(events(count, users, items)), friends, categories)

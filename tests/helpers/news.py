"""A generated news site: an article lives for a few hours, and each reader keeps to one of two sections."""

import numpy as np
import pandas as pd

HOURS = 100


def news(events=12_000, users=600, seed=0):
    """Articles 2h and 2h + 1 appear in hour h. Even readers take even articles."""
    rng = np.random.default_rng(seed)
    hours, readers = np.sort(rng.uniform(8, HOURS, events)), rng.integers(users, size=events)
    articles = 2 * (hours - rng.uniform(0, 8, events)).astype(int) + readers % 2
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h").round("s")
    return pd.DataFrame({"user": readers, "item": articles, "time": times}).drop_duplicates(["user", "item"])

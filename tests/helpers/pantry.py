"""A generated grocer: each meal has a main in three brands and a side, and most baskets have bananas."""

import numpy as np
import pandas as pd

MEALS = 12


def pantry(baskets=3000, users=150, seed=0):
    """A household keeps to three meals, and takes any one brand of the main each time."""
    rng, rows = np.random.default_rng(seed), []
    meals = [rng.permutation(MEALS)[:3] for _ in range(users)]
    for number, user in enumerate(rng.integers(users, size=baskets)):
        meal, time = rng.choice(meals[user]), pd.Timestamp("2024-01-01") + pd.Timedelta(hours=number)
        items = [f"main {meal} {rng.choice(list('abc'))}"]
        items += [f"side {meal}"] * (rng.random() < 0.5) + ["bananas"] * (rng.random() < 0.7)
        rows += [(f"u{user}", item, time) for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "time"])

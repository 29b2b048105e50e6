"""A log whose rows are all there twice gives the queries of the log itself."""

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import TEST, VALIDATION

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"user": np.repeat(range(40), 12), "item": np.concatenate([RNG.permutation(50)[:12] for _ in range(40)])}
)
ROWS["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
    RNG.integers(30, size=len(ROWS)) + ROWS["user"], "D"
)


def queries(data, part):
    held = holdout(data, part, data.log)
    histories = held.histories
    assert held.n_repeats.sum() == 0, "a target is in its own history"
    found = zip(histories.starts, histories.stops, held.answers.toarray(), strict=True)
    return sorted(
        (sorted(set(histories.items[start:stop])), row.nonzero()[0].tolist()) for start, stop, row in found
    )


@pytest.mark.parametrize(
    ("owner", "method", "options"),
    [
        ("user", "leave_last_out", {}),
        ("user", "last_basket", {}),
        ("user", "time", {"each_event": True}),
        ("user", "random", {}),
        ("user", "one_per_user", {}),
        ("user", "cutting_time", {"cut": 0.5, "min_item_events": 1, "min_before": 2}),
        ("session", "sessions", {}),
        ("session", "random", {}),
    ],
)
def test_copies_are_held_out_together(owner, method, options):
    once, twice = (
        hg.split(hg.read_interactions(rows.rename(columns={"user": owner})), method, **options)
        for rows in (ROWS, pd.concat([ROWS, ROWS]))
    )
    for part in (VALIDATION, TEST):
        assert queries(twice, part) == queries(once, part)

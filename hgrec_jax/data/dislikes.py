"""Dislikes: rows by which a user turns an item down. They mark it as seen, and cancel earlier events."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.errors import HgrecError

logger = logging.getLogger("hgrec_jax")

KEEP_FLAG = "--keep-dislikes (keep_dislikes=True)"
EVERY_UNIT = np.inf
_ROUNDING = 1e-9
_MORE_THAN_A_FEW = 0.1


def without_dislikes(log: Interactions, is_dislike: np.ndarray, units: np.ndarray) -> Interactions:
    """The likes that stand, with the dislikes as `disliked`.

    A dislike cancels its user's earlier events with its item: the latest purchases, as far as its units
    reach, and all that are no purchases.

    Args:
        units: how many units each event buys or, for a dislike, takes back. A view has 0.
    """
    if not is_dislike.any():
        return log
    shares = _standing_shares(log, is_dislike, units)
    if log.weights is not None:
        log = replace(log, weights=(log.weights * shares).astype(np.float32))
    users = log.user_ids[log.users[is_dislike]]
    items = log.item_ids[log.items[is_dislike]]
    times = None if log.times is None else log.times[is_dislike]
    if log.disliked is not None:
        users = np.append(users, log.disliked.user_ids[log.disliked.users])
        items = np.append(items, log.disliked.item_ids[log.disliked.items])
        times = None if times is None or log.disliked.times is None else np.append(times, log.disliked.times)
    return replace(log.select(shares > 0), disliked=from_columns(users, items, times)[0])


def _standing_shares(log: Interactions, is_dislike: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each event, the share of it that no dislike cancels."""
    pairs = log.pair_numbers()
    rows = np.flatnonzero(np.isin(pairs, pairs[is_dislike]))
    # Each pair from its latest event back. Where nothing tells which came first, the dislike came last.
    keys = [key[rows] for key in (is_dislike, log.order, log.times, pairs) if key is not None]
    rows = rows[np.lexsort([np.arange(len(rows)), *keys])[::-1]]
    pair, undoes = pairs[rows], is_dislike[rows]

    bought = pd.Series(np.where(undoes, 0, units[rows]))
    returned = np.where(undoes, np.minimum(units[rows], bought.groupby(pair).transform("sum")), 0)
    balance = (returned - bought).groupby(pair).cumsum()
    # A return that finds too few purchases is not owed by later ones, so the debt never falls below 0.
    debt = balance - balance.groupby(pair).cummin().clip(upper=0)
    left = (bought - debt.groupby(pair).shift(fill_value=0)).to_numpy()

    before_a_dislike = pd.Series(undoes).groupby(pair).cummax().to_numpy()
    standing = np.divide(left, bought.to_numpy(), out=1.0 - before_a_dislike, where=bought.to_numpy() > 0)
    shares = np.ones(len(log))
    shares[rows] = np.where(standing > _ROUNDING, standing, 0)
    return shares


def without_low_ratings(log: Interactions, bar: float) -> Interactions:
    """The log in which a rating under `bar` is a dislike."""
    if log.ratings is None:
        return log
    is_low = log.ratings < bar
    return without_dislikes(replace(log, ratings=None), is_low, np.where(is_low, EVERY_UNIT, 0))


def without_lower_part(log: Interactions, bar: float | None = None) -> Interactions:
    """`without_low_ratings` where the user set no bar, so that it is that of the ratings' own scale."""
    if log.ratings is None:
        return log
    column = log.read_as["columns"]["rating"]
    if bar is None:
        bar = _bar_of_scale(log.ratings[~np.isnan(log.ratings)], column)
    if bar is None:
        return log
    if count := (log.ratings < bar).sum():
        logger.warning(
            "%s ratings under %g in column %r are dislikes, which count as seen and not as likes; "
            "--min-rating moves that bar, and --keep-dislikes removes it",
            *(f"{count:,}", bar, column),
        )
    return replace(without_low_ratings(log, bar), read_as={**log.read_as, "rating_bar": bar})


def _bar_of_scale(ratings: np.ndarray, column: object) -> float | None:
    """The least rating that is no dislike. One value alone says nothing, and a few odd ones set no scale."""
    values = np.unique(ratings)
    if len(values) < 2 and np.isfinite(values).all():
        return None
    least, most = values[0], values[-1]
    if least == -most and (most == 1 or (ratings < 0).mean() > _MORE_THAN_A_FEW):
        return 0.0
    if values.tolist() == [0, 1]:
        return 1.0
    # A 0 may mean "not rated", and a 2 is low among five stars but not among three.
    are_stars = np.isin(values, np.arange(1, 11) / 2).all() and (most > 3 or values.tolist() == [1, 3])
    if are_stars or 3 <= least <= most <= 5:
        return 3.0
    if least > 0 and most <= 10 and (most > 7 or least >= 5) and (ratings > 5).mean() > _MORE_THAN_A_FEW:
        return 5.0
    found = f"runs from {least:g} to {most:g}" if np.isfinite(most) else "holds words that are no ratings"
    raise HgrecError(
        f"the rating column {column!r} {found}, so it is not clear which rows are dislikes; give the least "
        f"rating that is a like with --min-rating (min_rating=), or count all rows with {KEEP_FLAG}"
    )

"""Held-out queries for a product page's lists. Each is one item of a later basket."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hgrec_jax.data.baskets import shuffled_in_baskets, visit_numbers
from hgrec_jax.data.ids import NONE, find_in_either_spelling
from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.errors import HgrecError
from hgrec_jax.splits.methods import TEST, TRAIN, PartialSplit, Split

_MOST_QUERIES = 3000


def recall_by_item(lists: pd.DataFrame, targets: pd.DataFrame) -> float:
    """Recall in which each item counts the same, so that a list of best sellers gains nothing."""
    found = targets.merge(lists[["query", "item", "hit"]], how="left")
    return float(found["hit"].notna().groupby(found["item"]).mean().mean())


def page_split(past: Interactions, later: Interactions, for_complements: bool) -> Split:
    """A complement's targets are the rest of its basket.

    An alternative's are what its user takes in other baskets alone, where users have several.
    """
    later = shuffled_in_baskets(later)
    numbers = find_in_either_spelling(past.item_ids, later.item_ids)
    item_ids = np.where(numbers == NONE, later.item_ids, past.item_ids[numbers])
    events = pd.DataFrame({"user": later.users, "basket": visit_numbers(later), "item": later.items})
    events = events.drop_duplicates()
    in_other_baskets = not for_complements and events["basket"].nunique() > events["user"].nunique()
    if in_other_baskets:
        has_targets = events.groupby("user")["basket"].transform("nunique") > 1
    else:
        has_targets = events.groupby("basket")["item"].transform("size") > 1
    asked = events[has_targets & (numbers[events["item"]] != NONE)].sample(frac=1, random_state=0)
    asked = asked.drop_duplicates("basket").head(_MOST_QUERIES)

    if in_other_baskets:
        targets = asked[["user", "basket"]].merge(events[["user", "item"]].drop_duplicates())
        targets = _without(targets, events)
    else:
        targets = _without(events[events["basket"].isin(asked["basket"])], asked)
    if targets.empty:
        raise HgrecError(
            "these events hold no two items that one user took, so there is no target; give more"
        )
    both = pd.concat([asked, targets])
    log, rows = from_columns(both["basket"], item_ids[both["item"]], anonymous=True)
    catalogue = replace(log.catalogue, ids=np.union1d(log.item_ids, past.item_ids))
    wanted = "what its user takes in other baskets alone" if in_other_baskets else "the rest of its basket"
    return PartialSplit(
        log=log.with_catalogue(catalogue),
        parts=np.where(rows < len(asked), TRAIN, TEST),
        rule=f"later events; a query is one item of a basket, and its targets are {wanted}",
    )


def _without(pairs: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    marked = pairs.merge(others[["basket", "item"]], how="left", indicator=True)
    return marked[marked["_merge"] == "left_only"]

"""A test's outcome in plain terms: who finds something in a short list, beside the best trivial rule.

An overview is plain data with no id in it. `metrics.json` keeps it for `hgrec report`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.timestamps import iso
from hgrec_jax.evaluation.scored_lists import ScoredLists
from hgrec_jax.evaluation.significance import half_interval_over_users
from hgrec_jax.splits.methods import PART_NAMES, Split

RECENT_POPULARITY, OWN_MOST_BOUGHT = "recent popularity", "own most-bought"
RULES = ("popularity", RECENT_POPULARITY, OWN_MOST_BOUGHT)
LENGTH = 10
_STEPS_IN_TIME = 48


def overview_of(own: ScoredLists, baselines: Mapping[str, ScoredLists]) -> dict[str, Any]:
    """The best rule is chosen on the test part, which favours it."""
    length, facts = min(LENGTH, own.items.shape[1]), own.held.facts
    hits = own.hits[:, :length].any(axis=1).astype(float)
    of_rules = {name: baselines[name].hits[:, :length].any(axis=1) for name in RULES if name in baselines}
    rule = max(of_rules, key=lambda name: of_rules[name].sum())

    def half_interval(values: np.ndarray) -> float | None:
        half = half_interval_over_users(values[None], facts["user"])
        return None if np.isnan(half) else half

    def by(column: str) -> list[dict[str, Any]]:
        names, groups = grouped(facts[column])
        counts, own_hits, rule_hits = (np.bincount(groups, x).tolist() for x in (None, hits, of_rules[rule]))
        return [
            {"group": name, "queries": count, "hit": own / count, "rule": other / count}
            for name, count, own, other in zip(names, counts, own_hits, rule_hits, strict=False)
            if count
        ]

    def shown(lists: ScoredLists) -> float:
        items = lists.items[:, :length]
        return np.count_nonzero(np.bincount(items[items != NONE])) / lists.known.n_items

    return {
        "length": length,
        "one_query_a_user": facts["query"] is facts["user"],
        "hit": float(hits.mean()),
        "hit ±": half_interval(hits),
        "rule": rule,
        "rule_hit": float(of_rules[rule].mean()),
        "lead ±": half_interval(hits - of_rules[rule]),
        "by_history": by("history"),
        "by_popularity": by("popularity"),
        "shown": shown(own),
        "shown_by": {name: shown(lists) for name, lists in baselines.items()},
    }


def grouped(values: np.ndarray, edges: Any = None) -> tuple[list[str], np.ndarray]:
    """The groups' names, and each value's group. `edges` are their upper ends, by default the quartiles."""
    edges = np.quantile(values, [0.25, 0.5, 0.75], method="lower") if edges is None else edges
    ends = np.unique(np.asarray(edges, float))
    return [*(f"up to {end:.4g}" for end in ends), f"over {ends[-1]:.4g}"], np.searchsorted(ends, values)


def log_overview(data: Split) -> dict[str, Any]:
    """What was read, and each part's events over time."""
    log = data.log
    found = {
        "events": len(log),
        "sessions" if log.anonymous else "users": log.n_users,
        "items": log.n_items,
        "columns": log.read_as.get("columns") or {},
        "dropped": log.read_as.get("dropped", {}),
    }
    if log.times is None:
        return found
    first, last = int(log.times.min()), int(log.times.max())
    steps = (log.times - first) // ((last - first) // _STEPS_IN_TIME + 1)
    parts = {}
    for part, name in enumerate(PART_NAMES):
        is_in = data.parts == part
        counts = np.bincount(steps[is_in], minlength=_STEPS_IN_TIME)
        parts[name] = {"start": iso(log.times.min(where=is_in, initial=last)), "events": counts.tolist()}
    return found | {"start": iso(first), "end": iso(last), "parts": parts}


def sentence(overview: Mapping[str, Any], protocol: Mapping[str, Any]) -> str:
    """The one that a report and a summary start with."""
    hit, rule_hit = overview["hit"], overview["rule_hit"]
    decimals = 0 if min(hit, rule_hit) >= 0.1 and abs(hit - rule_hit) >= 0.01 else 1

    def of_100(share: float) -> str:
        return f"{100 * min(max(share, 0), 1):.{decimals}f}"

    found = of_100(hit)
    if (half := overview["hit ±"]) is not None:
        found += f" (95% interval: {of_100(hit - half)} to {of_100(hit + half)})"
    who = "customers" if overview["one_query_a_user"] else "customers' requests"
    where = f"their first {'ten' if overview['length'] == LENGTH else overview['length']} items"
    if protocol["sampled_negatives"] is not None:
        where += f" among {protocol['sampled_negatives']:,} sampled others"
    return (
        f"Of 100 {who}, {found} find something they go on to take in {where}, against {of_100(rule_hit)} "
        f"with the best trivial rule, {overview['rule']}. {_verdict(hit - rule_hit, overview['lead ±'])}"
    )


def _verdict(lead: float, half: float | None) -> str:
    if half is None or abs(lead) <= half:
        return "That does not clearly beat the rule."
    return "That beats the rule." if lead > 0 else "That does not beat the rule: it is worse."

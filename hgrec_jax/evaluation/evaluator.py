"""Scoring a scorer on a held-out part, under a stated protocol."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import Complement, ItemSets, looked_up, to_bits
from hgrec_jax.evaluation.metrics import accuracy, is_accuracy, parse_metric
from hgrec_jax.evaluation.scored_lists import ScoredLists
from hgrec_jax.ranking.rank import Lists, Ranking, rank
from hgrec_jax.ranking.scorers import Scorer
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.protocol import Metric, Protocol, metric_name

# Not the run's seed: every model and every seed must meet the same negatives.
_NEGATIVES_SEED = 0
_LENGTH_FOR_FUNCTIONS = 20  # where no metric names a length
OVERLAP = "overlap the model's own, and are left out"


class Scores(NamedTuple):
    """The metrics, a row for each query, and the metrics of repeats and new items where both can be hit."""

    metrics: dict[str, float]
    queries: pd.DataFrame
    by_target: dict[str, dict[str, float]]
    lists: ScoredLists


class Evaluator:
    """Scores scorers that were trained on `known`, on one part of a split.

    Attributes:
        candidates: with sampled negatives, `[queries, n]` the items that each query ranks, padded with NONE.
            The papers draw with replacement, and a negative that was drawn twice takes two ranks.
        facts: how the scores come about, as plain data.
    """

    def __init__(self, protocol: Protocol, part: int, known: Interactions, sample: int | None = None) -> None:
        """With `sample`, only that many queries are scored."""
        self.known = known
        held = holdout(protocol.data, part, known)
        self.held = held = held if sample is None else held.sample(sample)
        self.exclude_seen = protocol.exclude_seen
        negatives = protocol.eval_negatives
        self.candidates, ranking, most = None, "full", None
        if negatives is not None:
            seen = held.histories.seen(known.n_items)
            if held.negatives is not None and held.negatives.shape[1] == negatives:
                drawn, source = _counted(held.negatives, held.answers), "the data set's own"
            else:
                drawn = _draw(seen + held.answers, negatives, part)
                source = f"uniform, seed {_NEGATIVES_SEED}"
            listed = (held.answers + drawn).astype(np.int32)
            self.candidates = _as_table(listed - listed * seen if self.exclude_seen else listed)
            fewest, most = int(drawn.sum(axis=1).min()), int(drawn.sum(axis=1).max())
            ranking = f"{most if fewest == most else f'{fewest} to {most}'} sampled negatives ({source})"
        self.facts: dict[str, Any] = {
            "split": protocol.data.rule,
            "ranking": ranking,
            "sampled_negatives": most,
            "exclude_seen": self.exclude_seen,
            "items": known.n_items,
            "queries": len(held.histories),
            "targets": int(held.n_targets.sum()),
            "unknown_targets": int(held.n_targets.sum() - held.answers.nnz),
            "seen_targets": held.repeats.nnz,
            "users_without_history": held.users_without_history,
        }

    def evaluate(self, scorer: Scorer, metrics: Sequence[Metric]) -> dict[str, float]:
        return self.scores(scorer, metrics).metrics

    def scores(self, scorer: Scorer, metrics: Sequence[Metric]) -> Scores:
        return self.scores_of(self._lists(scorer, metrics), metrics)

    def scores_of(self, best: Lists, metrics: Sequence[Metric]) -> Scores:
        held, lists = self.held, ScoredLists(best.items, best.scores, self.held, self.known)
        hits = lists.hits
        measured = {
            metric_name(metric): accuracy(str(metric), hits, held.n_targets)
            if is_accuracy(metric)
            else lists.measure(metric)
            for metric in metrics
        }
        by_query = {metric: values for metric, values in measured.items() if values.ndim}
        by_target, of_hits = {}, [str(metric) for metric in metrics if is_accuracy(metric)]
        if not self.exclude_seen:
            is_repeat = looked_up(held.repeats, lists.items) > 0
            for kind, own, counts in (
                ("repeats", hits & is_repeat, held.n_repeats),
                ("new items", hits & ~is_repeat, held.n_targets - held.n_repeats),
            ):
                if (asked := counts > 0).any():
                    by_target[kind] = _means(
                        {name: accuracy(name, own[asked], counts[asked]) for name in of_hits}
                    )
        return Scores(_means(measured), pd.DataFrame(held.facts | by_query), by_target, lists)

    def warm_up(self, scorer: Scorer, metrics: Sequence[Metric]) -> None:
        """Compile what `evaluate` will run."""
        self._lists(scorer, metrics, warming_up=True)

    def _lists(self, scorer: Scorer, metrics: Sequence[Metric], warming_up: bool = False) -> Lists:
        held = self.held
        disliked = held.disliked if self.exclude_seen else None
        masks = [] if disliked is None else [lambda rows: to_bits(disliked[rows])]
        ranking = Ranking(scorer, held.histories, self.exclude_seen, masks, self.candidates, warming_up)
        return rank(ranking, list_length(metrics))


def list_length(metrics: Sequence[Metric]) -> int:
    lengths = [parse_metric(metric)[1] for metric in metrics if not callable(metric)]
    return max(lengths, default=_LENGTH_FOR_FUNCTIONS)


def _as_table(counts: ItemSets) -> np.ndarray:
    """Each row's items, each as often as it is counted, padded with NONE."""
    sizes = counts.sum(axis=1)
    table = np.full((len(sizes), max(1, sizes.max())), NONE, np.int32)
    table[np.arange(table.shape[1]) < sizes[:, None]] = np.repeat(counts.indices, counts.data)
    return table


def _means(measured: dict[str, np.ndarray]) -> dict[str, float]:
    return {metric: float(values.mean()) for metric, values in measured.items()}


def describe(protocol: dict[str, Any]) -> list[str]:
    """A protocol in words."""
    ranking = "full" if protocol["sampled_negatives"] is None else protocol["ranking"]
    seen = "left out" if protocol["exclude_seen"] else "kept"
    sizes = f"{protocol['items']:,} items, {protocol['queries']:,} queries"
    lines = [
        f"Split: {protocol['split']}",
        f"Ranking: {ranking}; {sizes}; seen items {seen}",
    ]
    if protocol.get("refit") == "all":
        lines.append("After the test, the model is trained again on all events")
    elif protocol.get("refit"):
        lines.append("The tested model is trained on the validation events too")
    if protocol.get("targets_known_to_init_from"):
        lines.append(
            f"init_from may have been trained on {protocol['targets_known_to_init_from']:,} test events, "
            "so the scores may be too high"
        )
    if protocol.get("overlapping_events"):
        lines.append(f"{protocol['overlapping_events']:,} of the events {OVERLAP}")
    misses = {
        "are unknown to training": protocol["unknown_targets"],
        "are repeats (see exclude_seen)": protocol["seen_targets"] * protocol["exclude_seen"],
    }
    causes = " and ".join(f"{count:,} {cause}" for cause, count in misses.items() if count)
    share = f"{sum(misses.values()) / protocol['targets']:.1%} of the {protocol['targets']:,} targets"
    lines.append(f"{share} can only be misses" + (f": {causes}" if causes else ""))
    if protocol["users_without_history"]:
        lines.append(f"{protocol['users_without_history']:,} users with no earlier event are not scored")
    return lines


def _counted(negatives: np.ndarray, answers: ItemSets) -> ItemSets:
    """How often each row of `negatives` holds each item that is known and is not its answer."""
    rows, columns = np.nonzero((negatives != NONE) & (looked_up(answers, negatives) == 0))
    return ItemSets((np.ones(len(rows), np.int32), (rows, negatives[rows, columns])), shape=answers.shape)


def _draw(avoided: ItemSets, count: int, part: int) -> ItemSets:
    """`count` distinct items for each row from outside its set, or all that there are."""
    rng, outside = np.random.default_rng([_NEGATIVES_SEED, part]), Complement(avoided.sorted_indices())
    starts = np.concatenate([[0], np.cumsum(np.minimum(outside.counts, count))])
    items = np.empty(starts[-1], np.int32)
    for row, left in enumerate(outside.counts):  # NumPy draws without replacement one row at a time
        picks = np.sort(rng.choice(left, min(count, left), replace=False))
        items[starts[row] : starts[row + 1]] = outside.nth(np.array(row), picks)
    return ItemSets((np.ones(len(items), bool), items, starts), shape=avoided.shape)

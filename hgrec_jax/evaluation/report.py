"""A model's test scores beside the baselines', under one protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import Devices
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator, Scores, describe
from hgrec_jax.evaluation.overview import OWN_MOST_BOUGHT, RECENT_POPULARITY, overview_of, sentence
from hgrec_jax.evaluation.scored_lists import ScoredLists
from hgrec_jax.models import Popularity, Repeat
from hgrec_jax.models.contract import Model
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.splits.protocol import Metric


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Report:
    """Printing it gives the outcome in a sentence, and the table of test metrics, with its protocol.

    Attributes:
        metrics: the test scores, by names such as "ndcg@10".
        queries: a row for each test query, with its user, history length, lifespan, targets' popularity,
            label and scores.
        baselines: the test scores of each baseline, under the same protocol.
        by_target: where lists may hold seen items, `metrics` and `baselines` of the same lists for "repeats"
            alone and for "new items" alone, each over the queries that have such a target.
        protocol: the "split", "ranking", "sampled_negatives", "exclude_seen" and "refit"; the counts of
            "items", "queries" and "targets"; and those of "unknown_targets", "seen_targets",
            "users_without_history" and, from `evaluate`, "overlapping_events".
        overview: the figures of that sentence and of `hgrec report`. A product page's lists have none.
    """

    model_name: str
    metrics: dict[str, float]
    queries: pd.DataFrame
    baselines: dict[str, dict[str, float]]
    by_target: dict[str, dict[str, Any]]
    protocol: dict[str, Any]
    overview: dict[str, Any] | None
    _scored: ScoredLists

    @property
    def lists(self) -> pd.DataFrame:
        """The lists that were scored, as rows of query, rank, item, score and hit."""
        return self._scored.lists

    @property
    def targets(self) -> pd.DataFrame:
        """What they were scored against, as rows of query and item."""
        return self._scored.targets

    def __repr__(self) -> str:
        opening = [] if self.overview is None else [sentence(self.overview, self.protocol), ""]
        return "\n".join([*opening, self._details()])

    def _details(self) -> str:
        return "\n".join([self._table().to_string(float_format="%.4f"), *describe(self.protocol)])

    def _table(self) -> pd.DataFrame:
        def columns(metrics: Any, baselines: Any) -> pd.DataFrame:
            itself = self.model_name.lower(), metrics
            others = {name: row for name, row in baselines.items() if (name, row) != itself}
            return pd.DataFrame({self.model_name: metrics} | others)

        table, metric = columns(self.metrics, self.baselines), headline(list(self.metrics))
        for kind, scores in self.by_target.items():
            if metric in scores["metrics"]:
                table.loc[f"{metric}, {kind}"] = columns(**scores).loc[metric]
        return table

    def summary(self) -> dict[str, Any]:
        """The part that `metrics.json` and `--json` hold."""
        keys = ("metrics", "baselines", "by_target", "protocol", "overview")
        return {"model": self.model_name} | {key: getattr(self, key) for key in keys}


def headline(metrics: Sequence[str]) -> str:
    return next((metric for metric in metrics if metric.startswith("ndcg@")), metrics[0])


def trivial_rules(test: Evaluator) -> dict[str, Model]:
    """Popularity, recent popularity if there are times, and the user's own items if lists may hold them."""
    rules: dict[str, Model] = {"popularity": Popularity()}
    if test.known.times is not None:
        rules[RECENT_POPULARITY] = Popularity(recent=True)
    if not test.exclude_seen:
        rules[OWN_MOST_BOUGHT] = Repeat(fitted=False, history=max(1, int(test.held.histories.lengths.max())))
    return rules


def baseline_scores(
    others: Mapping[str, Model | ModelScorer],
    train: Interactions,
    test: Evaluator,
    metrics: Sequence[Metric],
    devices: Devices,
) -> dict[str, Scores]:
    """Of the trivial rules and the `others`, which may be fitted already."""
    check_baselines(others, train)
    scores = {}
    for name, own in {**trivial_rules(test), **others}.items():
        scorer = own if isinstance(own, ModelScorer) else ModelScorer.untrained(own, train, devices)
        scores[name] = test.scores(scorer, metrics)
    return scores


def check_baselines(baselines: Mapping[str, Model | ModelScorer], train: Interactions) -> None:
    for name, own in baselines.items():
        if isinstance(own, Model) and own.examples(train) is not None:
            raise HgrecError(f"baseline {name!r} needs training; give it a run of its own")


def report_fields(model_name: str, own: Scores, baselines: Mapping[str, Scores]) -> dict[str, Any]:
    """All that a `Report` takes, but for its protocol."""
    return {
        "model_name": model_name,
        "metrics": own.metrics,
        "queries": own.queries,
        "_scored": own.lists,
        "overview": overview_of(own.lists, {name: scores.lists for name, scores in baselines.items()}),
        "baselines": {name: scores.metrics for name, scores in baselines.items()},
        "by_target": {
            kind: {
                "metrics": metrics,
                "baselines": {name: scores.by_target[kind] for name, scores in baselines.items()},
            }
            for kind, metrics in own.by_target.items()
        },
    }

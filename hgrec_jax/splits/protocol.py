"""All that decides how a model is scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Size
from hgrec_jax.splits.methods import TEST, Split

Metric = str | Callable[..., Any]
Metrics = Annotated[Sequence[Metric], Field(min_length=1), "a list such as ['hit@10', 'ndcg@10']"]


def metric_name(metric: Metric) -> str:
    """A function goes by its own name."""
    if isinstance(metric, partial):
        return metric_name(metric.func) + "".join(f" {key}={value}" for key, value in metric.keywords.items())
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class Protocol:
    """The config keys that every trial of a search, and every row of a results table, must share."""

    data: Split
    eval_negatives: Size | None = None
    exclude_seen: bool = True
    refit: bool | Literal["all"] = False
    metrics: Metrics = ("hit@10", "ndcg@10", "hit@20", "recall@20", "ndcg@20", "mrr@20")
    select: str | None = "ndcg@10"

    @property
    def metric_names(self) -> list[str]:
        return list(map(metric_name, self.metrics))

    @property
    def validation_metrics(self) -> list[Metric]:
        return [
            *self.metrics,
            *([] if self.select is None or self.select in self.metric_names else [self.select]),
        ]

    def test_conditions(self) -> dict[str, Any]:
        """Two test scores on the same data can be compared if these are equal."""
        return {
            "eval_negatives": self.eval_negatives,
            "exclude_seen": self.exclude_seen,
            "refit": self.refit is True,
        }

    def known_at_test(self) -> Interactions:
        """The events that the tested model is trained on."""
        return self.data.log.select(self.data.parts != TEST) if self.refit is True else self.data.train


PROTOCOL_KEYS = [field.name for field in fields(Protocol)]

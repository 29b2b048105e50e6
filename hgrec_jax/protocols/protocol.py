"""All that decides how a model is scored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import Field

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Size
from hgrec_jax.protocols.splits import TEST, Split

Metrics = Annotated[Sequence[str], Field(min_length=1), "a list such as ['hit@10', 'ndcg@10']"]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The config keys that every trial of a search, and every row of a results table, must share."""

    data: Split
    eval_negatives: Size | None = None
    exclude_seen: bool = True
    refit: bool | Literal["all"] = False
    metrics: Metrics = ("hit@10", "ndcg@10", "hit@20", "recall@20", "ndcg@20", "mrr@20")
    select: str | None = "ndcg@10"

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

"""What the package's own models declare beside the contract, so that `auto` knows none of them by name."""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import numpy as np

from hgrec_jax.data.baskets import are_carts
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import cores, is_accelerator
from hgrec_jax.errors import HgrecError
from hgrec_jax.models.contract import Model

LEAST_EVENTS_TO_TRAIN = 2000
_DECAYS = (0.4, 0.55, 0.7, 0.85, 0.95, 0.99, 1.0)

Need = Callable[[Interactions], str | None]  # it says why a log does not suit a model
Grid = Mapping[str, Sequence[float]]


class Turn(IntEnum):
    """When `auto` tries a model. Those of the first turn are quick enough to be fitted at many earlier cuts.

    A filter passes over the whole graph for each query, and sessions make a query of every event, so there
    the best trained models go before it.
    """

    FIRST = 0
    COUNTS = 1
    BEST_ON_SESSIONS = 2
    ALGEBRA = 3
    TRAINED = 4


class Candidate(NamedTuple):
    """A model for `auto` to try.

    Attributes:
        obstacle: why to skip it.
        grid: the fields to tune, each with its values in order. The model's own is among them.
        scoring_fields: those on which its graphs do not depend, so that a new value needs no new fit.
        is_needed: it is tried whatever the time, since a result's table would show that it was missed.
        ranks_new_items: it is never dropped, since validation has too few new items to show its use.
    """

    model: "StockModel"
    turn: Turn = Turn.TRAINED
    obstacle: str | None = None
    grid: Grid = {}
    scoring_fields: Collection[str] = ()
    is_needed: bool = False
    ranks_new_items: bool = False


class StockModel(Model):
    """A model that comes with the package.

    Attributes:
        untimed_fields: what `hgrec train` sets on a log whose events have no order.
        needs: what makes it worth a try by `auto`.
        leads_on_sessions: whether it is among the best models for anonymous sessions.
    """

    untimed_fields: ClassVar[dict[str, Any]] = {}
    needs: ClassVar[tuple[Need, ...]] = ()
    leads_on_sessions: ClassVar[bool] = False

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        """By the names that a leaderboard shows. The default is for a trained model."""
        obstacle = next(filter(None, (need(train) for need in (*cls.needs, _needs_enough_events))), None)
        goes_early = cls.leads_on_sessions and train.anonymous
        turn = Turn.BEST_ON_SESSIONS if goes_early else Turn.TRAINED
        return {cls.__name__.lower(): Candidate(cls.tuned(**cls.fields_for(train)), turn, obstacle)}

    @classmethod
    def fields_for(cls, train: Interactions) -> dict[str, Any]:
        """What `auto` changes in `tuned()` to suit the log."""
        return {}

    @nn.nowrap
    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        """A rough time on two cores for the work that cannot be timed and stopped on the way.

        For a trained model that is its graphs, its compiling and, on a CPU, its first epoch. For one in
        closed form it is the fit, and `n_queries`.
        """
        an_epoch = 0 if is_accelerator() else 2e-5 * len(train) / cores()
        return 8 + 5e-6 * len(train) + an_epoch

    @nn.nowrap
    def check_fields(self) -> None:
        super().check_fields()
        if hasattr(self, "heads") and self.dim % self.heads:
            raise HgrecError(
                f"{type(self).__name__}.dim ({self.dim}) must be a multiple of heads ({self.heads})"
            )

    def history_length(self) -> int:
        return self.history


def is_ordered(train: Interactions) -> bool:
    return (train.has_order or train.anonymous) and not are_carts(train)


def needs_order(train: Interactions) -> str | None:
    return None if is_ordered(train) else "the log's events have no order"


def needs_no_order(train: Interactions) -> str | None:
    return "it ignores the order of events" if is_ordered(train) else None


def needs_users(train: Interactions) -> str | None:
    return "the log has sessions, not users" if train.anonymous else None


def needs_sessions(train: Interactions) -> str | None:
    return None if train.anonymous else "the log has users, not sessions"


def needs_relations(train: Interactions) -> str | None:
    return None if train.relations else "the log has no friends, categories or related items"


def needs_friends(train: Interactions) -> str | None:
    return None if "friends" in train.relations else "the log has no friends"


def _needs_enough_events(train: Interactions) -> str | None:
    return "too few events to train it" if len(train) < LEAST_EVENTS_TO_TRAIN else None


def history_for(train: Interactions, most: int) -> int:
    """A long history costs nothing in the queries that lack it, but each usual length is compiled."""
    longest = int(np.diff(train.offsets).max())
    return min(max(50, longest), most)


def recency_fields(train: Interactions, decay: float = 0.7) -> dict[str, Any]:
    """Where a model starts whose history's items vote, each with `decay` for each later event."""
    if is_ordered(train):
        return {"decay": decay, "history": history_for(train, 200)}
    return {"decay": 1.0, "history": history_for(train, 1000)}


def recency_grid(train: Interactions) -> dict[str, Sequence[float]]:
    return {"decay": _DECAYS} if is_ordered(train) else {}

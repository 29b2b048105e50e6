"""Training a blend: its members, then its ranker on their validation lists, then its members again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.protocols.splits import VALIDATION
from hgrec_jax.scoring.blend import BlendScorer, TrainedScorer
from hgrec_jax.scoring.trends import trends_of
from hgrec_jax.training.blend_config import BLEND_ROW, BlendSettings, is_measurable
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import Settings
from hgrec_jax.training.loop import Fit, fit
from hgrec_jax.training.ranker_fit import Choice, choose

MOST_QUERIES = 20_000  # more would hardly change the ranker


@dataclass(frozen=True, kw_only=True)
class Member:
    settings: Settings
    fit: Fit
    seconds: float
    checkpoint: Checkpoint | None = None


class Blending:
    """It has the two stages of `run.OneModel`.

    Attributes:
        skipped: why each model that might have been a member is none.
        may_drop: whether members that do not help are left out.
    """

    def __init__(
        self,
        settings: BlendSettings,
        checkpoint: Checkpoint | None,
        on_best: Callable[[Interactions, TrainedScorer], None],
    ) -> None:
        self.settings, self.checkpoint, self._on_best = settings, checkpoint, on_best
        self.select = str(settings.select)
        self.members: dict[str, Member] = {}
        self.skipped: dict[str, str] = {}
        self.n_queries, self.may_drop = MOST_QUERIES, True
        self._kept: list[str] = []

    def first(self, test: Evaluator, on_start: Callable[[], None]) -> Fit:
        on_start()
        validation = self.validation(self.n_queries)
        self.train_members(validation, test)
        choice, members = self._choice(validation), self.members
        best = max(members, key=lambda name: choice.alone[name][self.select])
        self._on_best(self.settings.data.train, scorer := choice.blend or members[best].fit.scorer)
        self._kept = [best] if choice.blend is None else list(choice.blend.members)
        return Fit(
            scorer=scorer,
            history=[{"member": name} | row for name in members for row in members[name].fit.history],
            best_epoch=max(member.fit.best_epoch for member in members.values()),
            validation=choice.alone[best] if choice.blend is None else choice.together,
            leaderboard=self._leaderboard(choice),
            weights=choice.weights or {best: 1.0},
        )

    def again(self, chosen: Fit, log: Interactions) -> TrainedScorer:
        kept = [self.members[name] for name in self._kept]
        self.members = {}  # frees those that were dropped
        fits = [fit(own.settings, log, None, own.fit.best_epoch, checkpoint=own.checkpoint) for own in kept]
        return chosen.scorer.with_models([again.scorer.models[0] for again in fits], log)

    def validation(self, n_queries: int) -> Evaluator:
        """Under full ranking whatever the test's, since that is how a blend finds its candidates."""
        settings = self.settings
        return Evaluator(replace(settings, eval_negatives=None), VALIDATION, settings.data.train, n_queries)

    def train_members(self, validation: Evaluator, test: Evaluator) -> None:
        for name, settings in self.settings.members.items():
            self.members[name] = self.trained(name, settings, validation)

    def trained(self, name: str, settings: Settings, validation: Evaluator, **timing: Any) -> Member:
        started, train = time.perf_counter(), settings.data.train
        checkpoint = None
        if self.checkpoint is not None and settings.losses:
            checkpoint = self.checkpoint.of_member(name, settings)
            settings = checkpoint.settings
        chooses_epoch = settings.select is not None and settings.losses
        trained = fit(settings, train, validation if chooses_epoch else None, checkpoint=checkpoint, **timing)
        # A resumed training counts its earlier epochs too.
        seconds = max(time.perf_counter() - started, trained.history[-1]["seconds"] if trained.history else 0)
        return Member(settings=settings, fit=trained, seconds=seconds, checkpoint=checkpoint)

    def _choice(self, validation: Evaluator) -> Choice:
        settings, scorers = self.settings, {name: m.fit.scorer.models[0] for name, m in self.members.items()}
        by_query = [str(metric) for metric in settings.validation_metrics if is_measurable(metric)]
        unfitted = BlendScorer.of(scorers, trends_of(settings.data.train), {}, settings.exclude_seen)
        return choose(unfitted, validation.held, by_query, self.select, settings.seed, self.may_drop)

    def _leaderboard(self, choice: Choice) -> pd.DataFrame:
        rows: list[dict[str, Any]] = [
            {
                "name": name,
                "validation": choice.alone[name][self.select],
                "seconds": member.seconds,
                "outcome": "chosen" if name in self._kept else "dropped: no gain on validation",
            }
            for name, member in self.members.items()
        ]
        if choice.blend is not None:
            outcome = f"of {', '.join(self._kept)}"
            rows.append({"name": BLEND_ROW, "validation": choice.together[self.select], "outcome": outcome})
        rows.sort(key=lambda row: -row["validation"])
        rows += [{"name": name, "outcome": f"skipped: {reason}"} for name, reason in self.skipped.items()]
        table = pd.DataFrame(rows, columns=["name", "validation", "seconds", "outcome"]).set_index("name")
        return table.rename(columns={"validation": f"validation {self.select}"})

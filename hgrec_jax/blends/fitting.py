"""Fitting a blend: its members, and then its ranker on their validation lists."""

import time
from dataclasses import dataclass, replace

import pandas as pd

from hgrec_jax.blends.config import BLEND_ROW, BlendSettings, is_measurable
from hgrec_jax.blends.ranker_fit import Choice, choose
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.graphs.trends import trends_of
from hgrec_jax.ranking.blend import BlendScorer
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.splits.methods import VALIDATION
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import Settings
from hgrec_jax.training.loop import UNWATCHED, Fit, Training, Watch, fit
from hgrec_jax.training.run import Stage

MOST_QUERIES = 20_000  # more would hardly change the ranker


@dataclass(frozen=True)
class Member:
    fit: Fit
    seconds: float

    @property
    def scorer(self) -> ModelScorer:
        return self.fit.scorer.models[0]

    @property
    def training(self) -> Training:
        return self.fit.trainings[0]


def fit_blend(settings: BlendSettings, stage: Stage) -> Fit:
    stage.on_start()
    validation = validation_of(settings, MOST_QUERIES)
    members = {
        name: trained_member(name, own, validation, stage.checkpoint)
        for name, own in settings.members.items()
    }
    return blended(settings, stage, validation, members)


def validation_of(settings: BlendSettings, n_queries: int) -> Evaluator:
    """Under full ranking whatever the test's, since that is how a blend finds its candidates."""
    return Evaluator(replace(settings, eval_negatives=None), VALIDATION, settings.data.train, n_queries)


def trained_member(
    name: str,
    settings: Settings,
    validation: Evaluator,
    of_blend: Checkpoint | None,
    watch: Watch = UNWATCHED,
) -> Member:
    started = time.perf_counter()
    checkpoint = None
    if of_blend is not None and settings.losses:
        checkpoint = of_blend.of_member(name, settings)
        settings = checkpoint.settings
    chooses_epoch = settings.select is not None and settings.losses
    train = settings.data.train
    trained = fit(settings, train, validation if chooses_epoch else None, checkpoint=checkpoint, watch=watch)
    # A resumed training counts its earlier epochs too.
    of_epochs = float(trained.history[-1]["seconds"]) if trained.history else 0
    return Member(trained, max(time.perf_counter() - started, of_epochs))


def blended(
    settings: BlendSettings,
    stage: Stage,
    validation: Evaluator,
    members: dict[str, Member],
    skipped: dict[str, str] | None = None,
    may_drop: bool = True,
) -> Fit:
    """The members that help, under their ranker, or the best alone if that will do.

    Args:
        skipped: why each model that might have been a member is none.
    """
    select = str(settings.select)
    scorers = {name: member.scorer for name, member in members.items()}
    unfitted = BlendScorer.of(scorers, trends_of(settings.data.train), {}, settings.exclude_seen)
    by_query = [str(metric) for metric in settings.validation_metrics if is_measurable(metric)]
    choice = choose(unfitted, validation.held, by_query, select, settings.seed, may_drop)

    best = max(members, key=lambda name: choice.alone[name][select])
    kept = [best] if choice.blend is None else list(choice.blend.members)
    scorer = choice.blend or scorers[best]
    stage.keep_best(settings.data.train, scorer)
    return Fit(
        settings=replace(settings, members={name: own.training.settings for name, own in members.items()}),
        scorer=scorer,
        trainings=[members[name].training for name in kept],
        history=[{"member": name, **row} for name in members for row in members[name].fit.history],
        best_epoch=max(member.fit.best_epoch for member in members.values()),
        validation=choice.alone[best] if choice.blend is None else choice.together,
        leaderboard=_leaderboard(members, skipped or {}, kept, choice, select),
        weights=choice.weights or {best: 1.0},
    )


def _leaderboard(
    members: dict[str, Member], skipped: dict[str, str], kept: list[str], choice: Choice, select: str
) -> pd.DataFrame:
    rows = [
        {
            "name": name,
            "validation": choice.alone[name][select],
            "seconds": member.seconds,
            "outcome": "chosen" if name in kept else "dropped: no gain on validation",
        }
        for name, member in members.items()
    ]
    if choice.blend is not None:
        rows.append(
            {"name": BLEND_ROW, "validation": choice.together[select], "outcome": f"of {', '.join(kept)}"}
        )
    rows += [{"name": name, "outcome": f"skipped: {reason}"} for name, reason in skipped.items()]
    table = pd.DataFrame(rows, columns=["name", "validation", "seconds", "outcome"]).set_index("name")
    table = table.sort_values("validation", ascending=False, kind="stable")
    return table.rename(columns={"validation": f"validation {select}"})

"""A finished run in its folder, which can be scored again with other metrics."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from hgrec_jax.errors import HgrecError
from hgrec_jax.ranking.blend import BlendScorer, TrainedScorer
from hgrec_jax.storage.saved_model import MODEL_FILE, read_model
from hgrec_jax.training.config import RunSettings
from hgrec_jax.training.loop import Fit
from hgrec_jax.training.run_folder import read_record
from hgrec_jax.training.run_key import stamp_of

logger = logging.getLogger("hgrec_jax")


def has_other_metrics(folder: Path, settings: RunSettings) -> bool:
    """Than those that the folder's run was trained with. A function may always have changed."""
    trained_with = read_record(folder / "config.json").get("metrics")
    return trained_with is not None and trained_with != list(settings.metrics)


def finished_fit(folder: Path, settings: RunSettings) -> tuple[Fit, dict[str, Any]] | None:
    """The folder's tested model and its summary, if `settings` would train that very model."""
    stamp = read_record(folder / "versions.json").get("run")
    summary = read_record(folder / "metrics.json")
    if stamp is None or not summary or stamp != stamp_of(settings):
        return None
    if settings.refit == "all":
        logger.warning("the model in %s has seen the test events, so it is trained again", folder)
        return None
    try:
        scorer = _saved_scorer(folder / MODEL_FILE, settings, summary)
        history = pd.read_csv(folder / "history.csv")
    except (HgrecError, OSError, ValueError):
        logger.warning("the run in %s is damaged, so it is trained again", folder)
        return None
    leaderboard = summary.get("leaderboard")
    fit = Fit(
        settings=settings,
        scorer=scorer.on(settings.devices),
        trainings=[],
        history=history.to_dict("records"),
        best_epoch=summary["best_epoch"],
        validation=summary["validation"],
        leaderboard=leaderboard and pd.DataFrame.from_dict(leaderboard, "index").rename_axis("name"),
        weights=summary.get("weights"),
    )
    return fit, summary


def _saved_scorer(file: Path, settings: RunSettings, summary: dict[str, Any]) -> TrainedScorer:
    """The members that a blend kept have a weight. If that is one, it may be saved as that model."""
    kept = summary.get("weights", settings.trainings)
    chosen = {name: own.model for name, own in settings.trainings.items() if name in kept}
    with settings.devices.on_host():
        return read_model(file, chosen if summary["model"] == BlendScorer.name else [*chosen.values()][0])[0]

"""A finished run in its folder, which can be scored again with other metrics."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from hgrec_jax.errors import HgrecError
from hgrec_jax.scoring.blend import TrainedScorer
from hgrec_jax.storage.saved_model import MODEL_FILE, read_model
from hgrec_jax.training.blend_config import BLEND_ROW, BlendSettings, RunSettings
from hgrec_jax.training.identity import identity
from hgrec_jax.training.loop import Fit
from hgrec_jax.training.run_folder import read_record

logger = logging.getLogger("hgrec_jax")


def stamp_of(settings: RunSettings) -> str:
    """What a run folder keeps, to tell whether a config would train its model again."""
    return f"{identity(settings)}, seed {settings.seed}"


def has_other_metrics(folder: Path, settings: RunSettings) -> bool:
    """Than those that the folder's run was trained with. A function may always have changed."""
    trained_with = read_record(folder / "config.json").get("metrics")
    return trained_with is not None and trained_with != list(settings.metrics)


def finished_fit(folder: Path, settings: RunSettings) -> tuple[Fit, dict[str, Any]] | None:
    """The folder's tested model and its summary, if `settings` would train that very model."""
    stamp, summary = read_record(folder / "versions.json").get("run"), read_record(folder / "metrics.json")
    if stamp is None or not summary or stamp != stamp_of(settings):
        return None
    if settings.refit == "all":
        logger.warning("the model in %s has seen the test events, so it is trained again", folder)
        return None
    try:
        scorer, history = _saved_scorer(folder / MODEL_FILE, settings), pd.read_csv(folder / "history.csv")
    except (HgrecError, OSError, ValueError):
        logger.warning("the run in %s is damaged, so it is trained again", folder)
        return None
    leaderboard = summary.get("leaderboard")
    fit = Fit(
        scorer=scorer.on(settings.devices),
        history=history.to_dict("records"),
        best_epoch=summary["best_epoch"],
        validation=summary["validation"],
        leaderboard=leaderboard and pd.DataFrame.from_dict(leaderboard, "index").rename_axis("name"),
        weights=summary.get("weights"),
    )
    return fit, summary


def _saved_scorer(file: Path, settings: RunSettings) -> TrainedScorer:
    model: Any
    if not isinstance(settings, BlendSettings):
        model = settings.model
    else:
        rows = read_record(file.parent / "metrics.json")["leaderboard"]
        model = {
            name: own.model for name, own in settings.members.items() if rows[name]["outcome"] == "chosen"
        }
        # A blend that kept one member may be saved as that model.
        model = model if BLEND_ROW in rows else next(iter(model.values()))
    with settings.devices.on_host():
        return read_model(file, model)[0]

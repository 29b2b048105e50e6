"""What a run gives to whatever it fits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.evaluation.evaluator import Evaluator, Scores
from hgrec_jax.evaluation.report import baseline_scores
from hgrec_jax.models.contract import Model
from hgrec_jax.ranking.blend import TrainedScorer
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.training import run_folder
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import RunSettings
from hgrec_jax.training.loop import Fit, Refits


@dataclass(kw_only=True)
class Stage:
    """One run's test, folder and best model so far.

    Attributes:
        test: for its size and its known events. The fit never scores it.
        on_start: to be called once nothing is left that could refuse the job.
        folder: where this process writes, if it does.
    """

    settings: RunSettings
    test: Evaluator
    checkpoint: Checkpoint | None
    on_start: Callable[[], None]
    folder: Path | None
    is_gated: bool
    _best: tuple[TrainedScorer, Interactions] | None = None
    _baselines: dict[str, Scores] | None = None
    _refits: Refits = field(default_factory=dict)

    @property
    def served_on(self) -> Interactions:
        """The events that the saved model is trained on."""
        return self.settings.data.log if self.settings.refit == "all" else self.test.known

    def baselines(self, fitted: Mapping[str, ModelScorer] | None = None) -> dict[str, Scores]:
        """Their test scores, which are worked out once. Some may be `fitted` on the test's known events."""
        if self._baselines is None:
            settings, test = self.settings, self.test
            others: dict[str, Model | ModelScorer] = {**settings.baselines, **(fitted or {})}
            self._baselines = baseline_scores(others, test.known, test, settings.metrics, settings.devices)
        return self._baselines

    def as_served(self, chosen: Fit) -> Fit:
        """After the refit, if there is one. No member is trained for that twice."""
        return chosen.refitted(self.served_on, self._refits) if self.settings.refit else chosen

    def keep_best(self, train: Interactions, scorer: TrainedScorer) -> None:
        self._best = scorer, train

    def save_best(self) -> tuple[Recommender | None, Path | None]:
        """The best model so far, and the file that now holds it."""
        if self._best is None:
            return None, None
        scorer, train = self._best
        recommender = Recommender.of(scorer, self.settings.data.log, train, self.settings.exclude_seen)
        if self.folder is None:
            return recommender, None
        return recommender, run_folder.write_unfinished(self.folder, recommender, self.is_gated)

"""The progress of an unfinished run, kept after each epoch so that a rerun goes on from there."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hgrec_jax.errors import CannotResume, HgrecError
from hgrec_jax.models.contract import Variables
from hgrec_jax.storage import migrations
from hgrec_jax.storage.archive import read_archive, write_archive
from hgrec_jax.training.config import RunSettings, Settings
from hgrec_jax.training.run_folder import member_checkpoint
from hgrec_jax.training.run_key import RunKey, key_of
from hgrec_jax.training.step import State

logger = logging.getLogger("hgrec_jax")


@dataclass(kw_only=True)
class Progress:
    """One training, after its latest epoch. `state` holds bytes, and is empty once the training has ended."""

    state: list[np.ndarray] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    best_params: Variables = field(default_factory=dict)
    best_epoch: int = 0
    validation: dict[str, float] = field(default_factory=dict)


class Checkpoint:
    """A run is one training or, with `refit`, two. Each calls `resume` once, and `keep` after each epoch.

    A blend's has no training of its own, and a further file for each member that trains.

    Args:
        given: the user's config.
        restart: start again from a checkpoint that cannot be resumed, where that would be an error.

    Attributes:
        settings: those to run with. A run from another release keeps the defaults that it started with.
        choices: what the run has decided so far, as plain data. `save` keeps them.
    """

    def __init__(self, file: Path, settings: RunSettings, given: Mapping[str, Any], restart: bool) -> None:
        self.file = file
        self.settings: Any = settings
        self.choices: dict[str, dict[str, Any]] = {}
        self._given = given
        self._restart = restart
        self._trainings: list[Progress] = []
        self._waiting: list[Progress] = []
        # A run stays one of the release that began it, however often it is resumed.
        self._key = (self._opened() if file.exists() else None) or key_of(settings)

    def of_member(self, name: str, settings: Settings) -> "Checkpoint":
        self.save()
        given = {**self._given.get("members", {}).get(name, {}), **self._given}
        return Checkpoint(self.member_file(name), settings, given, self._restart)

    def member_file(self, name: str) -> Path:
        return member_checkpoint(
            self.file.parent, migrations.member_name(name, self._key.release, self._given)
        )

    def _opened(self) -> RunKey | None:
        """The file's key, if this run can go on from it."""
        try:
            saved = read_archive(self.file)
            key = RunKey(**saved["key"])
            waiting = [Progress(**progress) for progress in saved["trainings"]]
        except (HgrecError, KeyError, TypeError):
            self._refuse("is damaged or from a newer release")
            return None
        settings = key.as_it_began(self.settings, self._given)
        changes = key.changes_in(settings)
        if changes is not None:
            self._refuse(f"is from an unfinished run with {changes}")
            return None
        if key.release != key_of(settings).release:
            logger.warning(
                "%s is from other versions, so it goes on with the model and the defaults that it began "
                "with, and the result may differ from an unbroken run's",
                self.file,
            )
        self.settings = settings
        self.choices = saved["choices"]
        self._waiting = waiting
        return key

    def resume(self, state: State) -> tuple[Progress, State]:
        """The next training's progress and state, which are new if it had not started."""
        if self._waiting and self._waiting[0].state:
            state = self._restored(self._waiting[0].state, state)
        progress = Progress()
        if self._waiting:
            progress = self._waiting.pop(0)
            logger.warning("resuming an unfinished run after epoch %d", len(progress.history))
        self._trainings.append(progress)
        return progress, state

    def _restored(self, saved: list[np.ndarray], state: State) -> State:
        leaves, structure = jax.tree.flatten(state)
        if [part.nbytes for part in saved] != [leaf.nbytes for leaf in leaves]:
            self._refuse("does not fit this model and optimizer")
            return state
        pairs = zip(saved, leaves, strict=True)
        arrays = [jax.numpy.array(part.view(like.dtype).reshape(like.shape)) for part, like in pairs]
        return jax.tree.unflatten(structure, arrays)

    def keep(self, state: State | None) -> None:
        """Save the progress that `resume` gave, with this state. None says that the training has ended."""
        if not self.settings.devices.writes_files:
            return
        # As bytes, since NumPy's files do not know types such as bfloat16.
        self._trainings[-1].state = [
            np.asarray(leaf).reshape(-1).view(np.uint8) for leaf in jax.tree.leaves(state)
        ]
        self.save()
        self._trainings[-1].state = []  # a view would stop the next step from reusing the memory

    def save(self) -> None:
        if self.settings.devices.writes_files:
            trainings = list(map(vars, self._trainings))
            write_archive(
                self.file, {"key": self._key._asdict(), "trainings": trainings, "choices": self.choices}
            )

    def _refuse(self, cause: str) -> None:
        if not self._restart:
            raise CannotResume(
                f"{self.file} {cause}; undo the change, or start again with --restart (restart=True)"
            )
        logger.warning("%s %s, so this run starts again", self.file, cause)
        self._waiting = []

"""The progress of an unfinished run, kept after each epoch so that a rerun goes on from there."""

import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hgrec_jax.errors import CannotResume, HgrecError
from hgrec_jax.protocols.digests import digest
from hgrec_jax.storage.archive import read_archive, write_archive
from hgrec_jax.training.config import Settings
from hgrec_jax.training.identity import changed_keys, fingerprint, source_digest, with_earlier_model
from hgrec_jax.training.run_folder import MEMBER_CHECKPOINTS, installed_version

logger = logging.getLogger("hgrec_jax")

# Their saved text does not give back their value.
_NOT_RESTORED = ("data", "model", "optimizer", "losses", "baselines", "init_from", "mesh")


@dataclass(kw_only=True)
class Progress:
    """One training, after its latest epoch. `state` holds bytes, and is empty once the training has ended."""

    program: str
    state: list[np.ndarray] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    best_params: Any = None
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

    def __init__(self, file: Path, settings: Any, given: Mapping[str, Any], restart: bool) -> None:
        self.file, self._restart, self._writes = file, restart, settings.devices.writes_files
        self.settings, self._given = settings, given
        self.choices: dict[str, Any] = {}
        self._versions = {name: installed_version(name) for name in ("jax", "flax", "optax")}
        self._versions |= {"hgrec_jax": source_digest(), "platform": jax.default_backend()}
        self._trainings: list[Progress] = []
        self._waiting: list[Progress] = []
        self._same_code = True
        self._run = fingerprint(settings)
        if file.exists():
            self._open(given)

    def of_member(self, name: str, settings: Settings) -> "Checkpoint":
        self.save()
        given = {**self._given.get("members", {}).get(name, {}), **self._given}
        return Checkpoint(self.member_file(name), settings, given, self._restart)

    def member_file(self, name: str) -> Path:
        return self.file.with_name(MEMBER_CHECKPOINTS.replace("*", digest(name)[:12]))

    def _open(self, given: Collection[str]) -> None:
        try:
            saved = read_archive(self.file)
            waiting = [Progress(**progress) for progress in saved["trainings"]]
        except (HgrecError, KeyError, TypeError):
            return self._refuse("is damaged or from a newer release")
        settings = self.settings
        if saved["versions"]["hgrec_jax"] != self._versions["hgrec_jax"]:
            defaults = (saved["run"].keys() & vars(settings).keys()) - {*given, *_NOT_RESTORED}
            if any(map(callable, vars(settings).get("loss_weights", {}).values())):
                defaults.discard("loss_weights")
            settings = replace(settings, **{key: json.loads(saved["run"][key]) for key in defaults})
            settings = with_earlier_model(settings, saved["run"])
        if changed := changed_keys(saved["run"], settings):
            return self._refuse(f"is from an unfinished run with other {' and '.join(changed)}")
        self.settings, self.choices = settings, saved.get("choices", {})
        self._waiting, self._same_code = waiting, saved["versions"] == self._versions
        # It stays a run of the release that began it, however often it is resumed.
        self._run, self._versions["hgrec_jax"] = saved["run"], saved["versions"]["hgrec_jax"]
        if not self._same_code:
            logger.warning(
                "%s is from other versions, so the result may differ from an unbroken run's", self.file
            )
        return None

    def resume(self, program: str, state: Any) -> tuple[Progress, Any]:
        """The next training's progress and state, which are new if it had not started.

        Args:
            program: the text of the training step. It shows what a config hides, such as the learning rate
                inside an optax object, or the body of a loss.
        """
        # Some optimizers keep their settings in their state, beside its counters.
        scalars = [np.asarray(leaf) for leaf in jax.tree.leaves(state) if leaf.ndim == 0]
        progress = Progress(program=digest(program, *scalars))
        if self._waiting and self._same_code and self._waiting[0].program != progress.program:
            self._refuse("is from an unfinished run with another optimizer, loss or model code")
        if self._waiting and self._waiting[0].state:
            leaves, structure = jax.tree.flatten(state)
            saved = self._waiting[0].state
            if [part.nbytes for part in saved] != [leaf.nbytes for leaf in leaves]:
                self._refuse("does not fit this model and optimizer")
            else:
                pairs = zip(saved, leaves, strict=True)
                state = jax.tree.unflatten(
                    structure, [jax.numpy.array(x.view(like.dtype).reshape(like.shape)) for x, like in pairs]
                )
        if self._waiting:
            self._waiting[0].program = progress.program
            progress = self._waiting.pop(0)
            logger.warning("resuming an unfinished run after epoch %d", len(progress.history))
        self._trainings.append(progress)
        return progress, state

    def keep(self, state: Any) -> None:
        """Save the progress that `resume` gave, with this state. None says that the training has ended."""
        if not self._writes:
            return
        # As bytes, since NumPy's files do not know types such as bfloat16.
        self._trainings[-1].state = [
            np.asarray(leaf).reshape(-1).view(np.uint8) for leaf in jax.tree.leaves(state)
        ]
        self.save()
        self._trainings[-1].state = []  # a view would stop the next step from reusing the memory

    def save(self) -> None:
        content = {
            "run": self._run,
            "versions": self._versions,
            "trainings": list(map(vars, self._trainings)),
        }
        if self._writes:
            write_archive(self.file, content | ({"choices": self.choices} if self.choices else {}))

    def _refuse(self, cause: str) -> None:
        if not self._restart:
            raise CannotResume(
                f"{self.file} {cause}; undo the change, or start again with --restart (restart=True)"
            )
        logger.warning("%s %s, so this run starts again", self.file, cause)
        self._waiting = []

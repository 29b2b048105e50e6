"""The one key that says whether two runs are the same. Checkpoints, searches and kept scores all go by it."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import MISSING, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import jax
import numpy as np

from hgrec_jax import models
from hgrec_jax.batching.batches import Batch, placeholder_batch
from hgrec_jax.fields import declared_fields, fields_of
from hgrec_jax.models.contract import Graphs, Model, Variables
from hgrec_jax.splits.digests import data_digest, digest, dislikes_digest
from hgrec_jax.storage.saved_model import model_file
from hgrec_jax.training.config import RunSettings, Settings
from hgrec_jax.training.objective import Objective
from hgrec_jax.training.origin import installed_version, plain
from hgrec_jax.training.step import State, Step

_PACKAGE = Path(__file__).parents[1]
# What any model is built from, trained by and scored by. A model's own files are added to these.
_SHARED_SOURCE = (
    "batching/*.py",
    "evaluation/*.py",
    "graphs/*.py",
    "layers/*.py",
    "losses.py",
    "models/contract.py",
    "models/recipes.py",
    "models/terms.py",
    "models/transforms/*.py",
    "noise.py",
    "optimizers.py",
    "ranking/block_scores.py",
    "ranking/rank.py",
    "ranking/scorers.py",
    "ranking/top_k.py",
    "training/loop.py",
    "training/loss.py",
    "training/objective.py",
    "training/step.py",
    "training/trainer.py",
)
_ONLY_WATCH = ("on_epoch", "gradient_shares")
# Their plain form does not give back their value.
_NOT_RESTORED = ("data", "model", "optimizer", "losses", "baselines", "init_from", "mesh")

_Settings = TypeVar("_Settings", bound=RunSettings)


class RunKey(NamedTuple):
    """It is plain data, and is stored as it is. A blend's leaves out its members, which have their own.

    Attributes:
        settings: by config key, with digests for the data and for `init_from`.
        program: a digest of what the user's own model, functions and optax objects compute, if there are any.
        release: the versions of the libraries, and a digest of the source that this run uses. It is empty in
            a key from format 1.
    """

    settings: dict[str, Any]
    program: str | None
    release: dict[str, str]

    def changes_in(self, settings: RunSettings) -> str | None:
        """What makes `settings` another run than this key's. Two releases' programs cannot be compared."""
        now = key_of(settings)
        then = dict(self.settings)
        if "model" in then:
            then["model"] = _with_gained_fields(then["model"], settings)
        changed = [name for name in then if then[name] != now.settings.get(name)]
        if changed:
            return f"other {' and '.join(changed)}"
        if self.release == now.release and self.program != now.program:
            return "another optimizer, loss or model code"
        return None

    def as_it_began(self, settings: _Settings, given: Collection[str]) -> _Settings:
        """`settings`, with the defaults of the release that made this key for all that the user left open."""
        if self.release.get("hgrec_jax") == _source_digest(settings):
            return settings
        left_open = (self.settings.keys() & vars(settings).keys()) - {*given, *_NOT_RESTORED}
        if any(map(callable, vars(settings).get("loss_weights", {}).values())):
            left_open.discard("loss_weights")
        values = {name: self.settings[name] for name in left_open}
        if isinstance(settings, Settings) and "model" in self.settings:
            values["model"] = self._model_as_it_began(settings.model)
        return replace(settings, **values)

    def _model_as_it_began(self, model: Model) -> Model:
        """The fields that `tuned()` or `paper()` filled in are left open. That may have made an `XPlus`."""
        stated = dict(self.settings["model"])
        name = stated.pop("name")
        kind = type(model)
        if name != kind.__name__:
            if self.release or model.preset is None or name not in models.__all__:
                return model
            kind = getattr(models, name)
        names = {own.name for own in declared_fields(kind)}
        if not issubclass(kind, type(model)) or not stated.keys() <= names:
            return model
        fields = fields_of(model)
        filled_in = {} if model.preset is None else fields_of(getattr(type(model), model.preset)())
        for field, value in stated.items():
            is_open = field not in fields or filled_in.get(field, MISSING) == fields[field]
            if is_open and value != plain(fields.get(field, MISSING)):
                fields[field] = value
        return kind(**fields, preset=self.settings["preset"])


_KEYS: WeakKeyDictionary[RunSettings, RunKey] = WeakKeyDictionary()


def key_of(settings: RunSettings) -> RunKey:
    if settings not in _KEYS:
        release = {name: installed_version(name) for name in ("jax", "flax", "optax")}
        release |= {"hgrec_jax": _source_digest(settings), "platform": jax.default_backend()}
        _KEYS[settings] = RunKey(_plain_settings(settings), _program(settings), release)
    return _KEYS[settings]


def stamp_of(settings: RunSettings) -> str:
    """One text for the keys of a run and of its members. Other metrics leave it as it is."""
    keys = {name: key_of(own) for name, own in {"": settings, **settings.trainings}.items()}
    parts = {name: key._replace(settings=key.settings | {"metrics": None}) for name, key in keys.items()}
    return digest(json.dumps(parts, sort_keys=True))


def as_in_a_key(value: object) -> Any:
    """A function goes by its own name alone, since the module that defines it may move."""
    return json.loads(json.dumps(plain(value, in_full=False)))


def _plain_settings(settings: RunSettings) -> dict[str, Any]:
    values = {name: value for name, value in vars(settings).items() if name not in (*_ONLY_WATCH, "members")}
    values |= {"data": data_digest(settings.data), "dislikes": dislikes_digest(settings.data.log)}
    if not isinstance(settings, Settings):
        return as_in_a_key(values | {"model": {"name": "Blend"}})
    if settings.init_from is not None:
        with model_file(settings.init_from).open("rb") as file:
            values["init_from"] = hashlib.file_digest(file, "sha256").hexdigest()
    return as_in_a_key(values | {"preset": settings.model.preset})


def _with_gained_fields(stated: dict[str, Any], settings: RunSettings) -> dict[str, Any]:
    """A field that a user's class has gained since must have its default."""
    if not isinstance(settings, Settings):
        return stated
    defaults = {own.name: own.default for own in declared_fields(settings.model) if own.name != "preset"}
    return as_in_a_key(defaults) | stated


def _source_digest(settings: RunSettings) -> str:
    """It tells releases apart, since an install from git changes without a new version number."""
    if not isinstance(settings, Settings):
        return _digest_of_source(("blends/*.py", "graphs/trends.py", "ranking/blend.py"))
    modules = [kind.__module__ for kind in type(settings.model).__mro__]
    own = [name.removeprefix("hgrec_jax.") for name in modules if name.startswith("hgrec_jax.")]
    return _digest_of_source((*_SHARED_SOURCE, *(f"{name.replace('.', '/')}.py" for name in own)))


@cache
def _digest_of_source(patterns: tuple[str, ...]) -> str:
    files = sorted({file for pattern in patterns for file in _PACKAGE.glob(pattern)})
    return digest(*(file.read_text("utf-8") for file in files))


def _program(settings: RunSettings) -> str | None:
    """A config hides the rate in an optax object and the body of a user's function, so they are traced."""
    if not isinstance(settings, Settings):
        return None
    if _is_told_by_its_name([settings.model, settings.optimizer, settings.losses, settings.loss_weights]):
        return None
    return program_digest(settings)


def program_digest(settings: Settings) -> str:
    """Of what a run computes to start, to take a step and to score, and of its graphs and its first batch."""
    model, queries = settings.model, placeholder_batch().queries
    objective = (
        Objective.of(replace(settings, seed=0, mesh=None), settings.data.train) if settings.losses else None
    )
    graphs = model.graphs(settings.data.train) if objective is None else objective.host_graphs
    batch = None if objective is None else next(objective.batches())

    def programs(key: jax.Array, graphs: Graphs, batch: Batch) -> list[Any]:
        params: Variables = dict(model.init(key, graphs, queries))
        results = [params, model.apply(params, graphs, queries)]
        if objective is not None:
            optimizer = settings.make_optimizer(objective.steps_per_epoch)
            state = State.first(settings, optimizer, params, jax.random.key_data(key))
            results.append(Step(objective.settings, objective.loss, optimizer, params)(state, graphs, batch))
        return results

    text = jax.jit(programs).lower(jax.random.key(0), graphs, batch).as_text()
    return digest(text, *map(np.asarray, jax.tree.leaves([graphs, batch])))


def _is_told_by_its_name(value: object) -> bool:
    """Whether names, plain values and the release say all that there is to say about it."""
    if isinstance(value, partial):
        return _is_told_by_its_name([value.func, value.args, value.keywords])
    if isinstance(value, Mapping):
        return _is_told_by_its_name(list(value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_told_by_its_name, value))
    if isinstance(value, bool | int | float | str | None):
        return True
    is_closure = "<locals>" in getattr(value, "__qualname__", "")
    return getattr(value, "__module__", "").startswith(("hgrec_jax.", "optax.")) and not is_closure

"""`search`: settings chosen on validation scores, with Optuna."""

import math
import sys
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from hgrec_jax.errors import CannotResume, HgrecError, OutOfRoom, import_extra
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.fields import Size, check_value
from hgrec_jax.files import as_path
from hgrec_jax.splits.methods import VALIDATION
from hgrec_jax.splits.protocol import PROTOCOL_KEYS
from hgrec_jax.storage import migrations
from hgrec_jax.training import run_folder
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.experiment import with_values
from hgrec_jax.training.loop import fit
from hgrec_jax.training.origin import plain
from hgrec_jax.training.run_key import RunKey, as_in_a_key, key_of
from hgrec_jax.training.trainer import Diverged


@dataclass(frozen=True, kw_only=True, eq=False)
class Search:
    """The best `values`, their validation `score`, the `config` with them, and a table of the `trials`."""

    values: dict[str, Any]
    score: float
    config: dict[str, Any]
    trials: pd.DataFrame


def search(
    config: Mapping[str, Any],
    space: Mapping[str, Any],
    trials: int = 20,
    *,
    workdir: str | PathLike[str] | None = None,
) -> Search:
    """Maximise the config's `select` metric on validation. It never scores the test part.

    It needs the `search` extra. The result has the best `values`, their `score` and `config`, and all
    `trials`. Once five trials have ended, it stops a trial that is below their median after half of its
    epochs.

    Args:
        space: by config key, such as "model.dim": a list of choices, `(low, high)` or `(low, high, "log")`.
            Two integers give whole numbers. The keys of the protocol cannot be searched.
        trials: how many in all, with those that `workdir` already holds. No values are tried twice, so a
            small grid ends sooner.
        workdir: where a later call goes on. It refuses a changed config or space.
    """
    optuna, base = import_extra("optuna", "search"), resolve(config)
    check_value("trials", trials, Size)
    if (select := base.select) is None:
        raise HgrecError("a search needs a validation metric; set select, as in 'ndcg@10'")
    config, data = {**config, "data": base.data}, base.data
    _check_space(config, space)
    validation = Evaluator(base, VALIDATION, data.train)

    def score(trial: Any) -> float:
        def prune(row: dict[str, float]) -> None:
            if base.on_epoch is not None:
                base.on_epoch(row)
            trial.report(row[select], int(row["epoch"]))
            # A high learning rate or strong dropout lags at first, and may still end ahead.
            if 2 * row["epoch"] >= settings.epochs and trial.should_prune():
                raise optuna.TrialPruned

        settings = resolve(with_values(config, _suggest(trial, space)) | {"on_epoch": prune})
        return fit(settings, data.train, validation).validation[select]

    folder = None if workdir is None else as_path(workdir)
    with nullcontext() if folder is None else run_folder.held(folder):
        journal = optuna.storages.journal
        storage = folder and journal.JournalStorage(journal.JournalFileBackend(str(folder / "search.log")))
        study = optuna.create_study(
            study_name="search", storage=storage, direction="maximize", load_if_exists=True
        )
        if folder is not None:
            config["model"] = _same_search(study, base, config, space, folder).model
        while sum(map(_has_ended, study.trials)) < min(trials, _size(space)):
            _run_trial(optuna, study, _new_trial(optuna, study, space, base.seed), space, score)

    ended = list(filter(_has_ended, study.trials))
    if not any(trial.state.name == "COMPLETE" for trial in ended):
        raise HgrecError(f"no trial came to an end; the first failed as {ended[0].user_attrs['error']}")
    rows = [
        _suggest(optuna.trial.FixedTrial(t.params), space) | {select: t.value, "state": t.state.name.lower()}
        for t in ended
    ]
    values = _suggest(optuna.trial.FixedTrial(study.best_params), space)
    return Search(
        values=values, score=study.best_value, config=with_values(config, values), trials=pd.DataFrame(rows)
    )


def _same_search(
    study: Any, base: Settings, given: Collection[str], space: Mapping[str, Any], folder: Path
) -> Settings:
    """The settings that the folder's search began with, or `base` if it begins now."""
    saved = migrations.search_record(study.user_attrs)
    if saved is None:
        study.set_user_attr("space", as_in_a_key(space))
        study.set_user_attr("key", key_of(base)._asdict())
        return base
    key = RunKey(**saved["key"])
    began = key.as_it_began(base, given)
    if key.changes_in(began) is not None or saved["space"] != as_in_a_key(space):
        raise CannotResume(f"{folder} holds a search with another config or space; choose another folder")
    return began


def _has_ended(trial: Any) -> bool:
    """One that was interrupted has not."""
    return trial.state.name in ("COMPLETE", "PRUNED") or "error" in trial.user_attrs


def _size(space: Mapping[str, Any]) -> float:
    def choices(options: Any) -> float:
        if isinstance(options, list):
            return len(options)
        low, high, *_ = options
        return high - low + 1 if low == high or (isinstance(low, int) and isinstance(high, int)) else math.inf

    return math.prod(map(choices, space.values()))


def _new_trial(optuna: Any, study: Any, space: Mapping[str, Any], seed: int) -> Any:
    """TPE's choice or, if that has been tried, a random one that has not."""
    tried = [trial.params for trial in study.trials if _has_ended(trial)]
    # Seeded by its number, so that a resumed search does not draw its first trials again.
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(tried)) % 2**32)
    while True:
        _suggest(trial := study.ask(), space)
        if trial.params not in tried:
            return trial
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        study.sampler = optuna.samplers.RandomSampler(seed=(seed + trial.number + 1) % 2**32)


def _run_trial(optuna: Any, study: Any, trial: Any, space: Mapping[str, Any], score: Any) -> None:
    print(f"Trying {plain(_suggest(trial, space))}", file=sys.stderr)
    try:
        study.tell(trial, score(trial))
    except optuna.TrialPruned:
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    except (Diverged, OutOfRoom) as error:
        trial.set_user_attr("error", str(error))
        study.tell(trial, state=optuna.trial.TrialState.FAIL)


def _suggest(trial: Any, space: Mapping[str, Any]) -> dict[str, Any]:
    def one(key: str, options: Any) -> Any:
        if isinstance(options, list):  # by position, since a choice may be a function
            return options[trial.suggest_categorical(key, list(range(len(options))))]
        low, high, *scale = options
        suggest = trial.suggest_int if isinstance(low, int) and isinstance(high, int) else trial.suggest_float
        return suggest(key, low, high, log=bool(scale))

    return {key: one(key, options) for key, options in space.items()}


def _check_space(config: Mapping[str, Any], space: Mapping[str, Any]) -> None:
    if not isinstance(space, Mapping) or not space:
        raise HgrecError("space must be a dict by config key, such as {'model.dim': [32, 64]}")
    for key, options in space.items():
        match options:
            case _ if key in PROTOCOL_KEYS:
                raise HgrecError(
                    f"{key} is part of the protocol, which every trial must share; remove it from space"
                )
            case list([_, *_]):
                ends = options
            case tuple((Real() as low, Real() as high, *scale)) if (
                low <= high and scale in ([], ["log"]) and not (scale and low <= 0)
            ):
                ends = [low, high]
            case _:
                raise HgrecError(
                    f"space[{key!r}] must be a list of choices, (low, high), "
                    f"or (low, high, 'log') with low above 0, not {options!r}"
                )
        for value in ends:
            resolve(with_values(config, {key: value}))

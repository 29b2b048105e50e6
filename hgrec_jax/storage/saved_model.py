"""What a saved model holds, and the checks on opening one."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hgrec_jax import models
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import fields_of
from hgrec_jax.files import as_path
from hgrec_jax.models.contract import Model
from hgrec_jax.scoring.scorers import ModelScorer
from hgrec_jax.storage.archive import damaged, read_archive, write_archive
from hgrec_jax.storage.known_events import KnownEvents

MODEL_FILE = "model.npz"


def write_model(
    file: Path, scorer: ModelScorer, events: KnownEvents, exclude_seen: bool, outdated: Sequence[Path] = ()
) -> None:
    kind = type(scorer.model)
    ours = getattr(models, kind.__name__, None) is kind
    content = {
        "model": kind.__name__,
        "fields": fields_of(scorer.model) if ours else None,
        "params": scorer.params,
        "graphs": scorer.graphs,
        "period_starts": scorer.period_starts,
        "popularity": scorer.popularity,
        "history_length": scorer.history_length,
        "memory": events.stored(),
        "exclude_seen": exclude_seen,
    }
    write_archive(file, content, outdated)


def model_file(path: str | PathLike[str]) -> Path:
    """The file itself, or the one in a folder."""
    path = as_path(path)
    file = path if path.is_file() else path / MODEL_FILE
    if not file.is_file():
        raise HgrecError(
            f"no saved model at {path}: {MODEL_FILE} is missing; give the folder that a run wrote"
        )
    return file


def read_model(file: Path, model: Model | None) -> tuple[ModelScorer, KnownEvents, bool]:
    saved = read_archive(file)
    try:
        model = model or _own_model(file, saved["model"], saved["fields"])
        scorer = ModelScorer(
            model=model,
            history_length=model.history_length() or saved.get("history_length", 1),
            params=saved["params"],
            graphs=saved["graphs"],
            period_starts=saved["period_starts"],
            popularity=saved["popularity"],
        )
        events, exclude_seen = KnownEvents.restored(saved["memory"]), saved["exclude_seen"]
    except (KeyError, TypeError) as error:
        raise damaged(file) from error
    misfit = HgrecError(
        f"the {saved['model']} in {file} does not fit this model; pass the one that it was trained as"
    )
    try:
        key, queries = jax.random.key(0), placeholder_batch().queries
        scores, expected = jax.eval_shape(scorer.model.init_with_output, key, scorer.graphs, queries)
    except (LookupError, TypeError, ValueError) as error:
        raise misfit from error
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, scorer.params):
        raise misfit
    _check_contents(file, scorer, events, n_scores=scores.shape[-1])
    return scorer, events, exclude_seen


def _check_contents(file: Path, scorer: ModelScorer, events: KnownEvents, n_scores: int) -> None:
    """Either fault would give wrong lists and no error."""
    bad_params = not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(scorer.params))
    if bad_params or any(np.isnan(leaf).any() for leaf in jax.tree.leaves(scorer.graphs)):
        raise HgrecError(f"{file} holds parameters that are not finite; copy it again or train again")
    fits = events.is_whole() and len(events.item_ids) == scorer.n_items == n_scores
    # Another author's table may have spare rows, and no query comes back under a session's id.
    if fits and type(scorer.model).__name__ in models.__all__ and (n_users := len(events.model_user_ids)):
        tables = scorer.params.get("params", {})
        fits = all(len(tables[name]) == n_users for name in tables if re.fullmatch(r"users(_\d+)?", name))
    if not fits:
        raise HgrecError(f"the ids in {file} do not match its tables; copy it again or train again")


def _own_model(file: Path, name: str, fields: dict[str, Any] | None) -> Model:
    if fields is None:
        raise HgrecError(
            f"{file} holds the model {name}, which is not part of hgrec_jax; "
            f"open it with hg.load(path, model={name}(...))"
        )
    if name not in models.__all__ or fields.keys() - fields_of(getattr(models, name)()).keys():
        raise HgrecError(f"{file} holds the model {name} from a newer release; upgrade hgrec_jax")
    return getattr(models, name)(**fields)

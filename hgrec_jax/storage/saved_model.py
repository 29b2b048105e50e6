"""What a saved model holds, and the checks on opening one."""

import re
from collections.abc import Callable, Mapping, Set
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from hgrec_jax import models
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.fields import declared_fields, fields_of
from hgrec_jax.files import as_path
from hgrec_jax.models.contract import Model
from hgrec_jax.protocols.digests import digest
from hgrec_jax.scoring.blend import BlendScorer, TrainedScorer
from hgrec_jax.scoring.scorers import ModelScorer
from hgrec_jax.storage.archive import damaged, read_archive, write_archive
from hgrec_jax.storage.known_events import KnownEvents

MODEL_FILE = "model.npz"


def write_model(
    file: Path,
    scorer: TrainedScorer,
    events: KnownEvents,
    exclude_seen: bool,
    just_before: Callable[[], None] | None = None,
) -> None:
    write_archive(
        file, _stored(scorer) | {"memory": events.stored(), "exclude_seen": exclude_seen}, just_before
    )


def _stored(scorer: TrainedScorer) -> dict[str, Any]:
    if isinstance(scorer, BlendScorer):
        members = {name: _stored(member) for name, member in scorer.members.items()}
        # With "fields", a release that has no blends says that the file is from a newer one.
        return {
            "model": scorer.name,
            "fields": {},
            "members": members,
            "trends": scorer.trends,
            "ranker": scorer.ranker,
        }
    return {
        "model": scorer.name,
        "fields": fields_of(scorer.model)
        if getattr(models, scorer.name, None) is type(scorer.model)
        else None,
        "trained_as": _described(scorer.model),
        "params": scorer.params,
        "graphs": scorer.graphs,
        "period_starts": scorer.period_starts,
        "popularity": scorer.popularity,
        "history_length": scorer.history_length,
    }


def _described(value: Any) -> str | dict[str, Any]:
    """A model's fields as text, which is enough to compare them and can name no code to run."""
    if isinstance(value, nn.Module):
        return {name: str(_described(part)) for name, part in fields_of(value).items()}
    if isinstance(value, np.ndarray | jax.Array):
        return f"an array with the digest {digest(np.asarray(value))[:12]}"
    if isinstance(value, list | tuple):
        return f"({', '.join(str(_described(part)) for part in value)})"
    if isinstance(value, Set):
        return str(_described(sorted(value, key=repr)))
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):.12g}"
    return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _check_same_model(file: Path, saved: dict[str, Any], model: Model) -> None:
    """A file with no record is taken on trust. A field that the class has gained must have its default."""
    if "trained_as" not in saved:
        return
    given: Any = _described(model)
    if (name := type(model).__name__) != saved["model"]:
        raise HgrecError(
            f"{file} holds the model {saved['model']}, not {name}; pass the one that it was trained as"
        )
    recorded = {field.name: str(_described(field.default)) for field in declared_fields(model)} | saved[
        "trained_as"
    ]
    if changes := [
        f"{key}={text}, not {given.get(key)}" for key, text in recorded.items() if given.get(key) != text
    ]:
        raise HgrecError(f"the {name} in {file} was trained with {', and '.join(changes)}; pass those fields")


def model_file(path: str | PathLike[str]) -> Path:
    """The file itself, or the one in a folder."""
    path = as_path(path)
    file = path if path.is_file() else path / MODEL_FILE
    if not file.is_file():
        raise HgrecError(
            f"no saved model at {path}: {MODEL_FILE} is missing; give the folder that a run wrote"
        )
    return file


def read_model(
    file: Path, model: Model | Mapping[str, Model] | None
) -> tuple[TrainedScorer, KnownEvents, bool]:
    saved = read_archive(file)
    try:
        events, exclude_seen = KnownEvents.restored(saved["memory"]), saved["exclude_seen"]
        if "members" in saved:
            return _restored_blend(file, saved, model, events), events, exclude_seen
        if isinstance(model, Mapping):
            raise HgrecError(f"{file} holds one model, not a blend; give model= that model, not a dict")
        model = model or _own_model(file, saved)
        return _restored(file, saved, model, events), events, exclude_seen
    except (KeyError, TypeError) as error:
        raise damaged(file) from error


def _restored_blend(file: Path, saved: dict[str, Any], given: Any, events: KnownEvents) -> BlendScorer:
    if isinstance(given, Model):
        raise HgrecError(
            f"{file} holds a blend; give model= a dict of its members' models by name, or nothing"
        )
    for name in (given := given or {}).keys() - saved["members"].keys():
        raise unknown_name("member of the saved blend:", name, saved["members"])
    members = {
        name: _restored(file, member, given.get(name) or _own_model(file, member, name), events)
        for name, member in saved["members"].items()
    }
    if (
        not members
        or not (
            blend := BlendScorer.of(members, saved["trends"], saved["ranker"], saved["exclude_seen"])
        ).is_whole()
    ):
        raise damaged(file)
    return blend


def _restored(file: Path, saved: dict[str, Any], model: Model, events: KnownEvents) -> ModelScorer:
    model = model.as_it_was_tuned(saved["fields"])
    _check_same_model(file, saved, model)
    scorer = ModelScorer(
        model=model,
        history_length=model.history_length() or saved.get("history_length", 1),
        params=saved["params"],
        graphs=saved["graphs"],
        period_starts=saved["period_starts"],
        popularity=saved["popularity"],
    )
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
    return scorer


def _check_contents(file: Path, scorer: ModelScorer, events: KnownEvents, n_scores: int) -> None:
    """Either fault would give wrong lists and no error."""
    bad_params = not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(scorer.params))
    if bad_params or any(np.isnan(leaf).any() for leaf in jax.tree.leaves(scorer.graphs)):
        raise HgrecError(f"{file} holds parameters that are not finite; copy it again or train again")
    fits = events.is_whole() and len(events.item_ids) == scorer.n_items == n_scores
    # Another author's table may have spare rows, and no query comes back under a session's id.
    if fits and scorer.name in models.__all__ and (n_users := len(events.model_user_ids)):
        tables = scorer.params.get("params", {})
        fits = all(len(tables[name]) == n_users for name in tables if re.fullmatch(r"users(_\d+)?", name))
    if not fits:
        raise HgrecError(f"the ids in {file} do not match its tables; copy it again or train again")


def _own_model(file: Path, saved: dict[str, Any], member: str | None = None) -> Model:
    name, fields = saved["model"], saved["fields"]
    if fields is None:
        given = f"{name}(...)" if member is None else f"{{{member!r}: {name}(...)}}"
        raise HgrecError(
            f"{file} holds the model {name}, which is not part of hgrec_jax; "
            f"open it with hg.load(path, model={given})"
        )
    if name not in models.__all__ or fields.keys() - fields_of(getattr(models, name)()).keys():
        raise HgrecError(f"{file} holds the model {name} from a newer release; upgrade hgrec_jax")
    return getattr(models, name)(**fields)

"""What a saved model holds, and the checks on opening one."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jax.tree_util import PyTreeDef

from hgrec_jax import models
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.compiling import jit
from hgrec_jax.data.raw_events import RawEvents
from hgrec_jax.errors import HgrecError, check_names
from hgrec_jax.fields import declared_fields, fields_of
from hgrec_jax.files import as_path
from hgrec_jax.models.contract import Graphs, Model, Variables
from hgrec_jax.ranking.blend import BlendScorer, TrainedScorer
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.ranking.signals import Signals
from hgrec_jax.splits.digests import digest
from hgrec_jax.storage import migrations
from hgrec_jax.storage.archive import damaged, read_archive, write_archive
from hgrec_jax.storage.stored_events import restored_events, stored_events

MODEL_FILE = "model.npz"


def write_model(
    file: Path,
    scorer: TrainedScorer,
    events: KnownEvents,
    later: Sequence[RawEvents],
    exclude_seen: bool,
    just_before: Callable[[], None] | None = None,
) -> None:
    content = _stored(scorer) | {"memory": stored_events(events), "exclude_seen": exclude_seen}
    content["later"] = [part._asdict() for part in later if part.size]
    write_archive(file, content, just_before)


def _stored(scorer: TrainedScorer) -> dict[str, Any]:
    if isinstance(scorer, BlendScorer):
        members = {name: _stored(member) for name, member in scorer.members.items()}
        signals = vars(scorer.signals)
        return {"model": scorer.name, "members": members, "signals": signals, "ranker": scorer.ranker}
    is_ours = getattr(models, scorer.name, None) is type(scorer.model)
    return {
        "model": scorer.name,
        "fields": fields_of(scorer.model) if is_ours else None,
        "preset": scorer.model.preset,
        "trained_as": None if is_ours else _described_fields(fields_of(scorer.model)),
        "params": scorer.params,
        "graphs": scorer.graphs,
        "period_starts": scorer.period_starts,
        "popularity": scorer.popularity,
        "history_length": scorer.history_length,
    }


def _described_fields(fields: Mapping[str, Any]) -> dict[str, str]:
    """As text, which is enough to compare them and can name no code to run."""
    return {name: _described(value) for name, value in fields.items()}


def _described(value: Any) -> str:
    if isinstance(value, nn.Module):
        return str(_described_fields(fields_of(value)))
    if isinstance(value, np.ndarray | jax.Array):
        return f"an array with the digest {digest(np.asarray(value))[:12]}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_described, value))})"
    if isinstance(value, Set):
        return _described(sorted(value, key=repr))
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):.12g}"
    return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _check_same_model(file: Path, saved: dict[str, Any], model: Model) -> None:
    """A file with no record is taken on trust. A field that the class has gained must have its default."""
    stated = saved["trained_as"] if saved["fields"] is None else _described_fields(saved["fields"])
    if stated is None:
        return
    name = type(model).__name__
    if name != saved["model"]:
        raise HgrecError(
            f"{file} holds the model {saved['model']}, not {name}; pass the one that it was trained as"
        )
    given = _described_fields(fields_of(model))
    defaults = _described_fields(
        {own.name: own.default for own in declared_fields(model) if own.name in given}
    )
    recorded = defaults | stated
    changes = [
        f"{key}={text}, not {given.get(key)}" for key, text in recorded.items() if given.get(key) != text
    ]
    if changes:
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


class SavedModel(NamedTuple):
    """`later` has the events that were taken in since the training."""

    scorer: TrainedScorer
    events: KnownEvents
    later: list[RawEvents]
    exclude_seen: bool


def read_model(file: Path, model: Model | Mapping[str, Model] | None) -> SavedModel:
    saved = read_archive(file)
    try:
        events = restored_events(saved["memory"])
        rest = events, [RawEvents(**part) for part in saved.get("later", [])], saved["exclude_seen"]
        if "members" in saved:
            return SavedModel(_restored_blend(file, saved, model, events), *rest)
        if isinstance(model, Mapping):
            raise HgrecError(f"{file} holds one model, not a blend; give model= that model, not a dict")
        model = model or _own_model(file, saved)
        return SavedModel(_restored(file, saved, model, events), *rest)
    except (KeyError, TypeError) as error:
        raise damaged(file) from error


def _restored_blend(file: Path, saved: dict[str, Any], given: Any, events: KnownEvents) -> BlendScorer:
    if isinstance(given, Model):
        raise HgrecError(
            f"{file} holds a blend; give model= a dict of its members' models by name, or nothing"
        )
    given = given or {}
    check_names("member of the saved blend:", given, saved["members"])
    members = {
        name: _restored(file, member, given.get(name) or _own_model(file, member, name), events)
        for name, member in saved["members"].items()
    }
    if not members:
        raise damaged(file)
    blend = BlendScorer.of(members, Signals(**saved["signals"]), saved["ranker"], saved["exclude_seen"])
    if not blend.is_whole():
        raise damaged(file)
    return blend


def _restored(file: Path, saved: dict[str, Any], model: Model, events: KnownEvents) -> ModelScorer:
    _check_same_model(file, saved, model)
    scorer = ModelScorer(
        model=model,
        history_length=saved["history_length"] or migrations.history_length(model),
        params=saved["params"],
        graphs=migrations.graphs(model, saved["graphs"]),
        period_starts=saved["period_starts"],
        popularity=saved["popularity"],
    )
    try:
        n_scores = len(_zero_for_each_score(model, scorer.params, scorer.graphs))
        if scorer.is_sparse and len(scorer.host_graphs["common"]) != n_scores:
            raise ValueError("other items")
    except (LookupError, TypeError, ValueError) as error:
        raise HgrecError(
            f"the {saved['model']} in {file} does not fit this model; pass the one that it was trained as"
        ) from error
    _check_contents(file, scorer, events, n_scores)
    return scorer


def _zero_for_each_score(model: Model, params: Variables, graphs: Graphs) -> np.ndarray:
    """It raises unless the parameters have the shapes that the model would give them."""
    shapes = jax.eval_shape(lambda *arrays: arrays, params, graphs)
    leaves, structure = jax.tree.flatten(shapes)
    return _checked(model, structure, tuple(leaves))


@partial(jit, n_static=3)  # so that it is kept with the model's other programs
def _checked(model: Model, structure: PyTreeDef, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> jax.Array:
    params, graphs = structure.unflatten(shapes)
    key, queries = jax.random.key(0), placeholder_batch().queries
    scores, expected = jax.eval_shape(model.init_with_output, key, graphs, queries)
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, params):
        raise ValueError("other parameters")
    return jax.numpy.zeros(scores.shape[-1], bool)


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
    if fields.keys() != fields_of(getattr(models, name)()).keys():
        raise damaged(file)
    return getattr(models, name)(**fields, preset=saved["preset"])

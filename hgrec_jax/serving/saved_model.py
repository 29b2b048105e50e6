"""What a saved model holds, and the checks on opening one."""

from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hgrec_jax import models
from hgrec_jax.data.batches import placeholder_batch
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.ranker import Ranker
from hgrec_jax.models.contract import Model
from hgrec_jax.models.fields import fields_of
from hgrec_jax.serving.archive import damaged, read_archive, write_archive
from hgrec_jax.serving.memory import Memory

MODEL_FILE = "model.npz"


def write_model(file: Path, ranker: Ranker, memory: Memory, exclude_seen: bool) -> None:
    kind = type(ranker.model)
    ours = getattr(models, kind.__name__, None) is kind
    content = {
        "model": kind.__name__,
        "fields": fields_of(ranker.model) if ours else None,
        "params": ranker.params,
        "graphs": ranker.graphs,
        "period_starts": ranker.period_starts,
        "popularity": ranker.popularity,
        "memory": memory.stored(),
        "exclude_seen": exclude_seen,
    }
    write_archive(file, content)


def model_file(path: str | PathLike[str]) -> Path:
    """The file itself, or the one in a folder."""
    path = Path(path).expanduser()
    file = path if path.is_file() else path / MODEL_FILE
    if not file.is_file():
        raise HgrecError(
            f"no saved model at {path}: {MODEL_FILE} is missing; give the folder that a run wrote"
        )
    return file


def read_model(file: Path, model: Model | None) -> tuple[Ranker, Memory, bool]:
    saved = read_archive(file)
    try:
        ranker = Ranker(
            model=model or _own_model(file, saved["model"], saved["fields"]),
            params=saved["params"],
            graphs=saved["graphs"],
            period_starts=saved["period_starts"],
            popularity=saved["popularity"],
        )
        memory, exclude_seen = Memory(**saved["memory"]), saved["exclude_seen"]
    except (KeyError, TypeError) as error:
        raise damaged(file) from error
    misfit = HgrecError(
        f"the {saved['model']} in {file} does not fit this model; pass the one that it was trained as"
    )
    try:
        key, queries = jax.random.key(0), placeholder_batch().queries
        expected = jax.eval_shape(ranker.model.init, key, ranker.graphs, queries)
    except (LookupError, TypeError, ValueError) as error:
        raise misfit from error
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, ranker.params):
        raise misfit
    return ranker, memory, exclude_seen


def _own_model(file: Path, name: str, fields: dict[str, Any] | None) -> Model:
    if fields is None:
        raise HgrecError(
            f"{file} holds the model {name}, which is not part of hgrec_jax; "
            f"open it with hg.load(path, model={name}(...))"
        )
    if name not in models.__all__ or fields.keys() - fields_of(getattr(models, name)()).keys():
        raise HgrecError(f"{file} holds the model {name} from a newer release; upgrade hgrec_jax")
    return getattr(models, name)(**fields)

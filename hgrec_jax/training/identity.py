"""Telling whether two runs are the same run."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.fields import declared_fields, fields_of
from hgrec_jax.models.contract import Model
from hgrec_jax.protocols.digests import data_digest, digest
from hgrec_jax.storage.saved_model import model_file
from hgrec_jax.training.batch_stream import batches
from hgrec_jax.training.blend_config import BlendSettings, RunSettings
from hgrec_jax.training.objective import loss_terms
from hgrec_jax.training.run_folder import plain
from hgrec_jax.training.step import trainable, weights_at


def identity(settings: RunSettings) -> str:
    """A digest of all that decides which model a run trains, but for its seed.

    A config hides the rate inside an optax object and the body of a user's function or model. Where it has
    such a part, the digest holds the traced programs.
    """
    config = {key: text for key, text in fingerprint(settings).items() if key not in ("seed", "metrics")}
    if isinstance(settings, BlendSettings):
        return digest(
            config, source_digest(), {name: identity(own) for name, own in settings.members.items()}
        )
    if _is_all_ours([settings.model, settings.optimizer, settings.losses, settings.loss_weights]):
        return digest(config, source_digest())
    model, train = settings.model, settings.data.train
    graphs, queries = model.graphs(train), placeholder_batch().queries
    params = jax.eval_shape(model.init, jax.random.key(0), graphs, queries)

    def programs(params: Any, graphs: Any, batch: Any) -> Any:
        key = jax.random.key(0)
        results = [model.init(key, graphs, batch.queries), model.apply(params, graphs, queries)]
        if sampler is not None:
            optimizer, losses = settings.make_optimizer(100), settings.losses
            results.append(
                weights_at(settings, batch.targets[0])
            )  # any number that is traced will do as a step

            def total(trained: Any) -> Any:
                return sum(loss_terms(model, losses, params | trained, graphs, batch, key).values())

            value, gradient = jax.value_and_grad(total)(trained := trainable(params))
            extra = {"value": value, "grad": gradient, "value_fn": total}
            results.append(optimizer.update(gradient, optimizer.init(trained), trained, **extra))
        return results

    sampler = model.examples(train)
    batch = (
        placeholder_batch() if sampler is None else next(batches(replace(settings, seed=0), train, sampler))
    )
    program = jax.jit(programs).lower(params, graphs, batch).as_text()
    return digest(config, program, source_digest(), *map(np.asarray, jax.tree.leaves([graphs, batch])))


def _is_all_ours(value: Any) -> bool:
    """Whether its names and plain values say all that there is to say about it."""
    if isinstance(value, partial):
        return _is_all_ours([value.func, value.args, value.keywords])
    if isinstance(value, Mapping):
        return _is_all_ours(list(value.values()))
    if type(value) in (list, tuple):
        return all(map(_is_all_ours, value))
    is_plain = isinstance(value, bool | int | float | str | None)
    return is_plain or getattr(value, "__module__", "").startswith("hgrec_jax.")


def fingerprint(settings: RunSettings) -> dict[str, str]:
    """By config key, so that a refusal can say what changed."""
    texts = {key: json.dumps(plain(value), sort_keys=True) for key, value in vars(settings).items()}
    for key in ("on_epoch", "gradient_shares"):  # they only watch
        texts.pop(key, None)
    if isinstance(settings, BlendSettings):
        del texts["members"]  # each has a checkpoint of its own
        texts["model"] = json.dumps("a blend")
    elif settings.init_from is not None:
        with model_file(settings.init_from).open("rb") as file:
            texts["init_from"] = hashlib.file_digest(file, "sha256").hexdigest()
    return texts | {"data": data_digest(settings.data)}


def with_earlier_model(settings: Any, saved: Mapping[str, str]) -> Any:
    """`settings`, with what `Model.tuned()` gave in the release that saved this `fingerprint`."""
    fields = json.loads(saved.get("model", "null"))
    if (
        isinstance(settings, BlendSettings)
        or not isinstance(fields, dict)
        or fields["name"] != type(settings.model).__name__
    ):
        return settings
    return replace(settings, model=settings.model.as_it_was_tuned(fields))


def changed_keys(saved: Mapping[str, str], settings: RunSettings) -> list[str]:
    """The keys of a saved `fingerprint` whose values are not those of `settings`."""
    current = fingerprint(settings)
    differing = [key for key, text in saved.items() if text != current.get(key)]
    return [
        key
        for key in differing
        if key in ("data", "init_from") or not matches(json.loads(saved[key]), vars(settings).get(key))
    ]


def matches(saved: Any, value: Any) -> bool:
    """Whether `saved` is what `plain` made of `value`, in this release or in an earlier one.

    A field that a model has gained since then must have its default. A function goes by its package and its
    name, since the module that defines it is not public.
    """
    if isinstance(value, Model) and isinstance(saved, dict):
        saved = {field.name: plain(field.default) for field in declared_fields(value)} | saved
        value = {"name": type(value).__name__} | fields_of(value)
    if isinstance(value, partial):
        value = {"function": value.func} | value.keywords
    if isinstance(value, Mapping) and isinstance(saved, dict):
        return saved.keys() == value.keys() and all(matches(saved[key], value[key]) for key in saved)
    if isinstance(value, list | tuple) and isinstance(saved, list):
        return len(saved) == len(value) and all(map(matches, saved, value))
    if callable(value) and isinstance(saved, str):
        return re.sub(r"\..*\.", ".", saved) == re.sub(r"\..*\.", ".", str(plain(value)))
    return saved == plain(value)


@cache
def source_digest() -> str:
    """Tells releases apart, since an install from git changes without a new version number."""
    return digest(*(path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))))

"""`compare`: configs × seeds on one split."""

import hashlib
import json
import logging
import re
import sys
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from hgrec_jax.blends.config import resolve_each, resolve_run
from hgrec_jax.errors import FolderBusy, HgrecError, unknown_name
from hgrec_jax.fields import check_value
from hgrec_jax.files import as_path, replacing
from hgrec_jax.jobs.train import train_and_eval
from hgrec_jax.splits.digests import data_digest
from hgrec_jax.splits.protocol import Protocol
from hgrec_jax.studies.comparison import Comparison, Run
from hgrec_jax.studies.variants import NoisySplit
from hgrec_jax.training.config import RunSettings, Seed
from hgrec_jax.training.result import Result
from hgrec_jax.training.run import rescored
from hgrec_jax.training.run_key import stamp_of

logger = logging.getLogger("hgrec_jax")

COMPARISON = "hgrec_comparison.json"
_KEPT = "queries.parquet"


def compare(
    configs: Mapping[str, Mapping[str, Any] | Result],
    seeds: Iterable[int] = range(3),
    *,
    reference: str | None = None,
    workdir: str | PathLike[str] | None = None,
) -> Comparison:
    """Run each config with each seed, and test each against the reference.

    A run that fails is named in the result's `failures`, and the others go on. A model with no training steps
    runs once.

    Args:
        configs: by label. All must have the same split and protocol. A finished result stands as it is.
        reference: a label. The default is the first.
        workdir: where each run leaves its folder. Finished runs there are reused if nothing has changed, and
            are scored again if only `metrics` has.
    """
    if (
        not isinstance(configs, Mapping)
        or not configs
        or not all(isinstance(label, str) for label in configs)
    ):
        raise HgrecError("compare takes a dict of configs by label, such as {'mine': config}")
    if not isinstance(seeds, Iterable) or not (seeds := list(dict.fromkeys(seeds))):
        raise HgrecError(f"seeds must list at least one seed, such as range(3), not {seeds!r}")
    for seed in seeds:
        check_value("a seed", seed, Seed)
    if (reference := next(iter(configs)) if reference is None else reference) not in configs:
        raise unknown_name("reference", reference, configs)
    results = {label: given for label, given in configs.items() if isinstance(given, Result)}
    settings = resolve_each(
        {label: given for label, given in configs.items() if not isinstance(given, Result)}
    )
    settings = {label: results[label]._protocol if label in results else settings[label] for label in configs}
    metrics = _check_one_protocol(settings)

    runs, failures = [], {}
    for label, given in configs.items():
        own = settings[label]
        if isinstance(given, Result):
            runs.append(Run(label, given._seed, given.summary(), given.queries))
            continue
        config = {**given, "data": own.data}
        for seed in seeds:
            print(f"{label}, seed {seed}", file=sys.stderr)
            try:
                folder = None if workdir is None else as_path(workdir) / _folder_name(label, seed)
                runs.append(Run(label, int(seed), *_run(config | {"seed": seed}, folder)))
            except FolderBusy:
                raise
            except Exception as error:
                failures[label, seed] = f"{type(error).__name__}: {error}".splitlines()[0]
                logger.warning("%s failed with seed %d: %s", label, seed, failures[label, seed])
            else:
                if not runs[-1].summary["best_epoch"]:  # nothing is trained, so the seed plays no part
                    break
    if not runs:
        raise HgrecError(f"every run failed; the first with {next(iter(failures.values()))}")
    comparison = Comparison(runs, metrics, reference, failures, settings[reference].select)
    if workdir is not None:
        with replacing(as_path(workdir) / COMPARISON) as file:
            file.write(json.dumps(comparison._record()).encode())
    return comparison


def _check_one_protocol(settings: Mapping[str, Protocol]) -> list[str]:
    """Returns the metrics that all have."""

    def protocol(own: Protocol) -> dict[str, Any]:
        data = own.data.clean if isinstance(own.data, NoisySplit) else own.data
        return {"data": data_digest(data)} | own.test_conditions()

    (first, expected), *others = ((label, protocol(own)) for label, own in settings.items())
    for label, found in others:
        if keys := [key for key in expected if found[key] != expected[key]]:
            raise HgrecError(
                f"{first!r} and {label!r} differ in {' and '.join(keys)}, "
                "so their scores cannot be compared; give every config the same"
            )
    metrics = [
        name
        for name in settings[first].metric_names
        if all(name in own.metric_names for own in settings.values())
    ]
    if not metrics:
        raise HgrecError("the configs have no metric in common; give them the same metrics")
    return metrics


def _folder_name(label: str, seed: int) -> str:
    """Labels that differ only in case or punctuation still get folders of their own."""
    readable = re.sub(r"[^a-z0-9]+", "_", label.lower())[:40].strip("_")
    return f"{readable}_{hashlib.sha256(label.encode()).hexdigest()[:6]}/seed_{seed}"


def _run(config: dict[str, Any], folder: Path | None) -> tuple[dict[str, Any], pd.DataFrame]:
    if folder is None:
        result = train_and_eval(config)
        return result.summary(), result.queries
    stamp = stamp_of(settings := resolve_run(config))
    if kept := _kept(folder / _KEPT, settings, stamp):
        return kept
    result = rescored(settings, folder) or train_and_eval(config, folder, restart=True)
    queries = result.queries.copy()
    queries.attrs = {"identity": stamp, "summary": json.dumps(result.summary())}
    with replacing(folder / _KEPT) as file:
        queries.to_parquet(file)
    return result.summary(), result.queries


def _kept(file: Path, settings: RunSettings, stamp: str) -> tuple[dict[str, Any], pd.DataFrame] | None:
    """A metric that is a function is always worked out again, since its body may have changed."""
    try:
        queries = pd.read_parquet(file)
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        logger.warning("%s is damaged, so that run is scored again", file)
        return None
    kept, queries.attrs = queries.attrs, {}
    if kept.get("identity") != stamp:
        return None
    summary = json.loads(kept["summary"])
    return (
        (summary, queries) if all(metric in list(summary["metrics"]) for metric in settings.metrics) else None
    )

"""A run folder: the config, versions, history, metrics and saved model of one run."""

import json
import platform
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import jax

from hgrec_jax import files
from hgrec_jax.errors import FolderBusy, HgrecError
from hgrec_jax.files import cannot_write, replacing
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.splits.digests import digest
from hgrec_jax.storage.archive import check_replaceable, is_whole, read_archive
from hgrec_jax.storage.saved_model import MODEL_FILE
from hgrec_jax.training.config import RunSettings
from hgrec_jax.training.origin import installed_version, plain
from hgrec_jax.training.result import Result

CHECKPOINT, _INTERRUPTED = "checkpoint.npz", "interrupted.npz"
_UNFINISHED = ".unfinished"  # it has the size of the model that it means
_MEMBER_CHECKPOINTS = "member_*.checkpoint.npz"
PREVIOUS, ROLLED_BACK = "previous", "rolled_back"  # folders with a model and its records
_RECORDS = ("config.json", "history.csv", "metrics.json")  # they describe one model
_RUN_FILES = (MODEL_FILE, "versions.json", *_RECORDS)
# What each record of ours has near its start.
_MARKS = {
    "versions.json": rb'"hgrec_jax"',
    "config.json": rb'^\{\s*"data": ',
    "history.csv": rb"^(member,)?epoch\b",
    "metrics.json": rb'^\{\s*"model": ',
}
_BYTES_OF_A_MARK = 1000
_PACKAGES = ("hgrec_jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas", "duckdb")


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other runs out. The system frees the lock when the process ends, however it ends."""
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # fail before training, not after it
        _check_ours(folder)
        lock.acquire()
    except filelock.Timeout:
        raise FolderBusy(
            f"another run is using {folder}; wait for it to end, or choose another folder"
        ) from None
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        yield
    finally:
        lock.release()


def _check_ours(folder: Path) -> None:
    for own in (folder, folder / PREVIOUS, folder / ROLLED_BACK):
        if own.exists() and not own.is_dir():
            raise _not_ours(own)
        for name in (MODEL_FILE, CHECKPOINT, _INTERRUPTED):
            check_replaceable(own / name)
        for name, mark in _MARKS.items():
            if (own / name).exists() and not _starts_as_ours(own / name, mark):
                raise _not_ours(own / name)


def _starts_as_ours(record: Path, mark: bytes) -> bool:
    with record.open("rb") as file:
        start = file.read(_BYTES_OF_A_MARK)
    return not start or re.search(mark, start) is not None


def _not_ours(path: Path) -> HgrecError:
    return HgrecError(f"{path} is not from a run and would be overwritten; choose another folder")


def outputs(folder: Path) -> list[Path]:
    """The files that a run in this folder may replace."""
    kept = [own / name for own in (folder, folder / PREVIOUS) for name in _RUN_FILES]
    return [*kept, folder / CHECKPOINT, folder / _INTERRUPTED]


def holds_finished_model(folder: Path) -> bool:
    """Whether its model is more than the best so far of a run that has not ended."""
    file = folder / MODEL_FILE
    return file.exists() and read_record(folder / _UNFINISHED).get("bytes") != file.stat().st_size


def write_unfinished(folder: Path, recommender: Recommender, is_gated: bool) -> Path:
    """The best model so far never takes the place of a finished one, and never passes a gate."""
    file = folder / (_INTERRUPTED if is_gated or holds_finished_model(folder) else MODEL_FILE)
    recommender._save(file)
    if file.name == MODEL_FILE:
        with replacing(folder / _UNFINISHED) as mark:
            mark.write(json.dumps({"bytes": file.stat().st_size}).encode())
    return file


def write(folder: Path, settings: RunSettings, result: Result, stamp: str | None) -> None:
    versions = {name: installed_version(name) for name in _PACKAGES}
    versions |= {"python": platform.python_version(), "device": jax.devices()[0].device_kind}
    versions |= {} if stamp is None else {"run": stamp}
    texts = {
        "versions.json": json.dumps(versions, indent=2) + "\n",
        "config.json": json.dumps(plain(vars(settings)), indent=2) + "\n",
        "history.csv": result.history.to_csv(index=False),
    }

    def make_way() -> None:
        if holds_finished_model(folder) and is_whole(folder / MODEL_FILE):
            _copy_run(folder, folder / PREVIOUS)
        _remove_records(folder)
        (folder / _UNFINISHED).unlink(missing_ok=True)

    # The model goes first, as the write most likely to fail. The old run's records are removed just before
    # the old model, so that a kill never leaves them beside the new one.
    result.recommender._save(folder / MODEL_FILE, make_way)
    for name, text in texts.items():
        with replacing(folder / name) as file:
            file.write(text.encode())
    write_metrics(folder, result)
    remove_unfinished(folder)


def roll_back(folder: Path) -> None:
    """Bring back the model before the last. The one that it replaces is kept too."""
    previous = folder / PREVIOUS
    read_archive(previous / MODEL_FILE)
    if (folder / MODEL_FILE).exists():
        _copy_run(folder, folder / ROLLED_BACK)
    _copy_run(previous, folder)
    for name in _RUN_FILES:
        (previous / name).unlink(missing_ok=True)


def _copy_run(source: Path, target: Path) -> None:
    files.copy(source / MODEL_FILE, target / MODEL_FILE, just_before=partial(_remove_records, target))
    for name in _RUN_FILES[1:]:
        if (source / name).exists():
            files.copy(source / name, target / name)


def _remove_records(folder: Path) -> None:
    for name in _RECORDS:
        (folder / name).unlink(missing_ok=True)


def write_metrics(folder: Path, result: Result) -> None:
    with replacing(folder / "metrics.json") as file:
        file.write((json.dumps(result.summary(), indent=2) + "\n").encode())


def read_record(file: Path) -> dict[str, Any]:
    """One of a run's JSON files. It is empty if that is missing or damaged."""
    try:
        return dict(json.loads(file.read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def member_checkpoint(folder: Path, name: str) -> Path:
    return folder / _MEMBER_CHECKPOINTS.replace("*", digest(name)[:12])


def remove_unfinished(folder: Path) -> None:
    for file in (*folder.glob(_MEMBER_CHECKPOINTS), folder / CHECKPOINT, folder / _INTERRUPTED):
        file.unlink(missing_ok=True)

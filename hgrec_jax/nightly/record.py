"""`runs.jsonl`: a line for each run of a nightly job, however it ended. It quotes no cell of the log."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jax

from hgrec_jax.errors import FolderBusy, GateRefused, HgrecError
from hgrec_jax.files import cannot_write, replacing
from hgrec_jax.storage.saved_model import MODEL_FILE
from hgrec_jax.training import run_folder

RUNS = "runs.jsonl"
_RUNNING = ".running"  # the line of the run that holds the folder, in case it is killed
# A message may quote a cell, or give a date, from any of these on.
_MAYBE_A_CELL = re.compile(r"""\s*(["(;]|(?<!\w)'|\d{4}-\d\d-\d\dT|(?<=cannot be read):)""")


class Night:
    """One run of `hgrec train`. `facts` are those of its line."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self.has_folder = False
        self.facts: dict[str, Any] = {}

    def take_folder(self) -> None:
        """Keep other runs out from now on, and write the line that a killed one could not."""
        if self.has_folder or jax.process_index() != 0:
            return
        self._stack.enter_context(held_for_a_line(self._folder))
        self.has_folder = True
        self._stack.callback((self._folder / _RUNNING).unlink, missing_ok=True)
        self.note()

    def note(self, **facts: Any) -> None:
        self.facts |= facts
        if self.has_folder:
            with replacing(self._folder / _RUNNING) as file:
                file.write(json.dumps(_line("killed", self.facts)).encode())


@contextmanager
def recorded(folder: Path) -> Iterator[Night]:
    """Add a line for the run inside. One that fails before it has a folder makes none."""
    with ExitStack() as stack:
        night = Night(folder, stack)
        try:
            if (folder / RUNS).exists() or (folder / MODEL_FILE).exists() or (folder / _RUNNING).exists():
                night.take_folder()
            yield night
        except BaseException as error:
            if night.has_folder or (isinstance(error, FolderBusy) and (folder / RUNS).exists()):
                with suppress(HgrecError):  # the first error is the one to report
                    add_line(folder, _outcome(error), night.facts | _cause(error))
            raise
        if night.has_folder:
            add_line(folder, "published", night.facts)


@contextmanager
def held_for_a_line(folder: Path) -> Iterator[None]:
    """Hold a run folder whose record is up to date."""
    with run_folder.held(folder):
        if killed := run_folder.read_record(folder / _RUNNING):
            _append(folder, killed)
            (folder / _RUNNING).unlink()
        yield


def add_line(folder: Path, outcome: str, facts: dict[str, Any]) -> None:
    _append(folder, _line(outcome, facts))


def _outcome(error: BaseException) -> str:
    if isinstance(error, GateRefused):
        return "refused"
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"


def _cause(error: BaseException) -> dict[str, str]:
    if isinstance(error, GateRefused):
        return {"reason": error.cause}
    if isinstance(error, HgrecError):
        return {"reason": _MAYBE_A_CELL.split(str(error))[0]}
    return {} if isinstance(error, KeyboardInterrupt) else {"reason": type(error).__name__}


def _line(outcome: str, facts: dict[str, Any]) -> dict[str, Any]:
    return {"date": datetime.now(UTC).isoformat(timespec="seconds"), "outcome": outcome} | facts


def _append(folder: Path, line: dict[str, Any]) -> None:
    try:
        with (folder / RUNS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
    except OSError as error:
        raise cannot_write(folder / RUNS, error) from error

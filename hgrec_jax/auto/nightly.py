"""A nightly job's gate, which keeps a bad model from replacing a good one, and its record of runs."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jax

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.timestamps import iso
from hgrec_jax.errors import GateRefused, HgrecError
from hgrec_jax.evaluation.report import headline
from hgrec_jax.files import cannot_write
from hgrec_jax.storage.archive import read_archive
from hgrec_jax.storage.saved_model import MODEL_FILE
from hgrec_jax.training.result import Result
from hgrec_jax.training.run_folder import read_record

RUNS = "runs.jsonl"
# Of the last model's.
_LEAST_EVENTS, _LEAST_SCORE = 0.75, 0.8


class Night:
    """One run of `hgrec train`. `facts` are those of its line in the record."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.facts: dict[str, Any] = {}

    def note_log(self, log: Interactions) -> None:
        self.facts["events"] = len(log)

    def note_scores(self, result: Result) -> None:
        metric = headline(list(result.metrics))
        scores = {"score": result.metrics[metric], "popularity": result.baselines["popularity"][metric]}
        self.facts |= {"model": result.model_name, "metric": metric} | scores

    def gate(self, log: Interactions) -> Callable[[Result], None]:
        """Check the log now, before any training, and return the check of the result."""
        try:
            last = read_archive(self._folder / MODEL_FILE)["memory"]
        except (HgrecError, KeyError):  # there is no model to protect
            return self._check_result
        if len(log) < _LEAST_EVENTS * len(last["items"]):
            raise self._refusal(
                f"the log has {len(log):,} events, and the last model had {len(last['items']):,}"
            )
        if log.times is not None and last["end"] is not None and (end := int(log.times.max())) < last["end"]:
            raise self._refusal(
                f"the log ends at {iso(end)}, and the last model's ended at {iso(last['end'])}"
            )
        return self._check_result

    def _check_result(self, result: Result) -> None:
        self.note_scores(result)
        metric, score, popularity = (self.facts[key] for key in ("metric", "score", "popularity"))
        if score <= popularity:
            raise self._refusal(
                f"its {metric} is {score:.4f}, which does not beat popularity's {popularity:.4f}"
            )
        last = read_record(self._folder / "metrics.json")
        if metric not in last.get("metrics", {}):
            return
        # Each night has its own test events. If popularity fell as far, they were only harder.
        last_score, last_popularity = last["metrics"][metric], last["baselines"]["popularity"][metric]
        ease = min(1, popularity / last_popularity) if popularity and last_popularity else 1
        if score < _LEAST_SCORE * ease * last_score:
            raise self._refusal(f"its {metric} is {score:.4f}, and the last model's was {last_score:.4f}")

    def _refusal(self, cause: str) -> GateRefused:
        return GateRefused(
            f"the gate refused a new model for {self._folder}: {cause}; "
            "check the log, or run once without --gate to accept it"
        )


@contextmanager
def recorded(folder: Path) -> Iterator[Night]:
    """Add a line for the run inside, unless it fails before there is a record to add to."""
    night = Night(folder)
    try:
        yield night
    except HgrecError as error:
        is_refused = isinstance(error, GateRefused)
        if is_refused or (folder / RUNS).exists():
            with suppress(HgrecError):  # the first error is the one to report
                _add_line(folder, "refused" if is_refused else "failed", night.facts | {"reason": str(error)})
        raise
    _add_line(folder, "published", night.facts)


def _add_line(folder: Path, outcome: str, facts: dict[str, Any]) -> None:
    if jax.process_index() != 0:
        return
    line = {"date": datetime.now(UTC).isoformat(timespec="seconds"), "outcome": outcome} | facts
    try:
        with (folder / RUNS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
    except OSError as error:
        raise cannot_write(folder / RUNS, error) from error

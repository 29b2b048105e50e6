"""The summaries of runs in benchmarks/results/, each under a name such as "nyc/SASRec"."""

import json
import re
from pathlib import Path

from measuring import stamp
from pages import ROOT

FOLDER = ROOT / "benchmarks/results"


def summary_file(row: str, seed: int | str = 0) -> Path:
    table, label = row.split("/")
    name = re.sub(r"\W+", "_", label.lower()).strip("_")
    return FOLDER / table / f"{name}.seed_{seed}.json"


def save(file: Path, summary: dict) -> None:
    """With the commit and the hardware, unless the process that measured it has named them."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(summary if "on" in summary else summary | stamp(), indent=1) + "\n")


def saved(row: str) -> list[dict]:
    pattern = summary_file(row, "*")
    return [json.loads(file.read_text()) for file in sorted(pattern.parent.glob(pattern.name))]

"""How often the gate refuses an ordinary night: the last twenty weeks of two real logs, week by week.

    python benchmarks/nights.py [MODEL ...]

It needs grocery/transactions.parquet and online_retail/invoices.parquet in $HGREC_DATA.
"""

import io
import os
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import jax
import pandas as pd

from hgrec_jax.cli import main as hgrec

WEEKS = 20
# Each file, and its column of times.
LOGS = {
    "online_retail/invoices.parquet": "InvoiceDate",
    "grocery/transactions.parquet": "transaction_timestamp",
}


def nights(events: pd.DataFrame, time: str, model: str) -> pd.DataFrame:
    """The record of a job that gets the log as it stood at the end of each week."""
    with tempfile.TemporaryDirectory() as folder:
        for weeks_ago in range(WEEKS, -1, -1):
            end = events[time].max() - pd.Timedelta(weeks=weeks_ago)
            events[events[time] <= end].to_parquet(f"{folder}/events.parquet")
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                hgrec(["train", f"{folder}/events.parquet", "--model", model, "--out", f"{folder}/model"])
            jax.clear_caches()  # each night would be a process of its own
        return pd.read_json(f"{folder}/model/runs.jsonl", lines=True)[1:]  # the first has no gate


def main() -> None:
    for file, time in LOGS.items():
        if not (path := Path(os.environ.get("HGREC_DATA", "")) / file).exists():
            print(f"{file} is not in $HGREC_DATA, and is skipped", file=sys.stderr)
            continue
        for model in sys.argv[1:] or ["itemknn"]:
            record = nights(pd.read_parquet(path), time, model)
            print(f"{file}, {model}: {record['outcome'].value_counts().to_dict()}", flush=True)
            for week, reason in record.get("reason", pd.Series()).dropna().items():
                print(f"  week {week}: {reason}", flush=True)


if __name__ == "__main__":
    main()

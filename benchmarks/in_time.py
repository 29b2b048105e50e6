"""Cut four logs at three dates each, train blind, and score the lists on what known users did next.

    make bench-in-time                                     # all that is not stored yet: three to four hours
    python benchmarks/in_time.py yelp --sides "auto, 1 min" --dates 0 1 --again

It rewrites the table and the plot of docs/results.md. The logs are in $HGREC_DATA, as that page says.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import in_time_peers as peers
import pandas as pd
from blind_cuts import LOGS, Cut, K
from in_time_tables import FIRST, ONE_MINUTE, PLOT, RELEASE, SIDES, TEN_MINUTES, draw, file_of
from pages import ROOT
from result_tables import rewrite_pages
from saved_runs import save

from hgrec_jax.datasets.downloads import data_folder

RECTOOLS, SASREC_SECONDS = ROOT / ".venv/rectools/bin/python", 60
LISTS = (
    "import sys, hgrec_jax as hg; model, users, k, lists = sys.argv[1:]\n"
    "hg.load(model).recommend(open(users).read().split(), k=int(k)).to_csv(lists)"
)
Scores = dict[str, dict]  # by side


def best_of(side: str, make: Callable[[Cut], Iterable[pd.DataFrame]], cut: Cut, scratch: Path) -> Scores:
    """The best is chosen on the answers, which favours it. Its time is that of one choice."""
    best = {"ndcg": -1.0}
    started = time.perf_counter()
    for lists in make(cut):
        found = {"seconds": time.perf_counter() - started, "ndcg": cut.ndcg(lists)}
        best = max(best, found, key=lambda own: own["ndcg"])
        started = time.perf_counter()
    return {side: best}


def sasrec(cut: Cut, scratch: Path) -> Scores:
    given = (
        scratch / "past.parquet",
        scratch / "users.txt",
        cut.repeats,
        SASREC_SECONDS,
        scratch / "lists.parquet",
    )
    started = time.perf_counter()
    subprocess.run([RECTOOLS, peers.__file__, *map(str, given)], check=True, cwd=scratch)
    seconds = time.perf_counter() - started
    return {"RecTools SASRec": {"seconds": seconds, "ndcg": cut.ndcg(pd.read_parquet(given[-1]))}}


def auto(side: str, minutes: float, cut: Cut, scratch: Path) -> Scores:
    """`hgrec train` with no flag but its time. The first model is taken as soon as it is in the folder."""
    code, folder = release_code() if side == RELEASE else ROOT, Path(tempfile.mkdtemp(dir=scratch))
    command = ["train", scratch / "past.parquet", "--out", folder / "run", "--minutes", minutes]
    started, seconds = time.perf_counter(), {}
    with subprocess.Popen([sys.executable, "-m", "hgrec_jax", *map(str, command)], cwd=code) as process:
        while process.poll() is None:
            if side == TEN_MINUTES and not seconds and (folder / "run/model.npz").exists():
                seconds[FIRST] = time.perf_counter() - started
                shutil.copy(folder / "run/model.npz", folder)
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    seconds[side] = time.perf_counter() - started

    def ndcg(model: Path) -> float:
        given = model, scratch / "users.txt", K, folder / "lists.csv"
        subprocess.run([sys.executable, "-c", LISTS, *map(str, given)], check=True, cwd=code)
        return cut.ndcg(pd.read_csv(given[-1], dtype=str).rename(columns={"query": "user"}))

    scores: Scores = {
        own: {"seconds": took, "ndcg": ndcg(folder if own == FIRST else folder / "run")}
        for own, took in seconds.items()
    }
    board = json.loads((folder / "run/metrics.json").read_text())["leaderboard"]
    scores[side]["members"] = [name for name, row in board.items() if row["outcome"] == "chosen"]
    return scores


def release_code() -> Path:
    """From this repository's history."""
    if not (folder := ROOT / "runs" / RELEASE.split(",")[0]).exists():
        archive = subprocess.check_output(["git", "archive", folder.name, "hgrec_jax"], cwd=ROOT)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


RUNS = {
    "Popularity": partial(best_of, "Popularity", peers.popularity),
    "Best trend": partial(best_of, "Best trend", peers.trends),
    "Own most-bought": partial(best_of, "Own most-bought", peers.own_most_bought),
    "implicit": partial(best_of, "implicit", peers.of_implicit),
    "RecTools SASRec": sasrec,
    RELEASE: partial(auto, RELEASE, 10),
    ONE_MINUTE: partial(auto, ONE_MINUTE, 1),
    TEN_MINUTES: partial(auto, TEN_MINUTES, 10),
}


def run_cut(name: str, date: str, sides: list[str]) -> None:
    cut = Cut.of(LOGS[name], data_folder(name), date)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        cut.past.to_parquet(scratch / "past.parquet", index=False)
        (scratch / "users.txt").write_text("\n".join(cut.users))
        for side in sides:
            print(f"{name}, {date}: {side}", file=sys.stderr)
            for own, scores in RUNS[side](cut, scratch).items():
                save(file_of(name, date, own), scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="*", metavar="LOG", help=f"of {', '.join(LOGS)}; by default all")
    parser.add_argument("--sides", nargs="*", default=[side for side in SIDES if side in RUNS], choices=RUNS)
    parser.add_argument("--dates", nargs="+", type=int, default=[0, 1, 2], choices=[0, 1, 2])
    parser.add_argument("--again", action="store_true", help="replace the stored runs")
    args = parser.parse_args()
    for name in set(args.logs) - set(LOGS):
        parser.error(f"no log {name!r}; the logs are: {', '.join(LOGS)}")
    for number in args.dates:
        for name in args.logs or LOGS:
            date = LOGS[name].dates[number]
            sides = [side for side in args.sides if args.again or not file_of(name, date, side).exists()]
            if sides := [side for side in sides if LOGS[name].repeats or side != "Own most-bought"]:
                run_cut(name, date, sides)
    rewrite_pages()
    draw(PLOT)


if __name__ == "__main__":
    main()

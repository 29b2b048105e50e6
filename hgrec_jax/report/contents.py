"""What a report says of a run folder or a comparison, from the records that they keep."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import describe
from hgrec_jax.evaluation.overview import RULES, sentence
from hgrec_jax.nightly.record import RUNS
from hgrec_jax.report.charts import Lines, Row, bars, lines, stacked
from hgrec_jax.storage.saved_model import MODEL_FILE
from hgrec_jax.studies.compare import COMPARISON
from hgrec_jax.training.run_folder import read_record

_MOST_NIGHTS = 30
_NO_HIT_RATE = "This run kept no hit rate at ten items; train it again to get one."
_WHY_SET_ASIDE = {
    "broken": "The row could not be read",
    "cancelled": "A later return or dislike cancelled it",
    "dislikes": "It is a return or another dislike, and counts only as seen",
    "event type": "Its event type was not asked for",
    "no basket": "It names no basket",
    "no session": "It names no session",
    "no user": "It names no customer",
    "rating": "Its rating is low or missing",
    "repeats": "Only first visits were asked for",
    "too few events": "Its customer or item has fewer events than were asked for",
    "too many events": "Its customer has more events than were allowed",
    "totals": "It is a row of totals",
    "weight 0": "Its weight is 0",
}


def contents_of(folder: Path) -> dict[str, Any]:
    if summary := read_record(folder / "metrics.json"):
        return _of_a_run(summary) | {"curves": _curves(folder, summary)} | _nights(folder)
    if comparison := read_record(folder / COMPARISON):
        return _of_a_comparison(comparison)
    if (folder / MODEL_FILE).is_file():
        return {"sentence": "This model's folder has no record of a test, so it is not known how good it is."}
    raise HgrecError(
        f"{folder} holds no finished run; give the --out folder of hgrec train, run or compare, "
        "or run that command again"
    )


def _of_a_run(summary: dict[str, Any]) -> dict[str, Any]:
    scores = {summary["model"]: summary["metrics"]} | summary["baselines"]
    overview = summary.get("overview") or _from_metrics(summary)
    found = {
        "model": summary["model"],
        "sentence": _NO_HIT_RATE if overview is None else sentence(overview, summary["protocol"]),
        "protocol": describe(summary["protocol"]),
        "scores": [
            ["", *scores],
            *([metric, *(f"{own[metric]:.4f}" for own in scores.values())] for metric in summary["metrics"]),
        ],
    }
    if "overview" in summary:
        found |= _of_the_test(summary["model"], summary["overview"]) | _of_the_log(summary["log"])
    return found | (_of_members(summary) if "leaderboard" in summary else {})


def _from_metrics(summary: dict[str, Any]) -> dict[str, Any] | None:
    """For a run of 7b70a9b, which kept no overview. Its intervals take the queries as independent."""
    if "hit@10" not in summary["metrics"]:
        return None
    rules = {name: own["hit@10"] for name, own in summary["baselines"].items() if name in RULES}
    rule = max(rules, key=rules.__getitem__)
    shares = np.array([summary["metrics"]["hit@10"], rules[rule]])
    halves = 1.96 * np.sqrt(shares * (1 - shares) / summary["protocol"]["queries"])
    return {
        "length": 10,
        "one_query_a_user": "is a query" not in summary["protocol"]["split"],
        "hit": shares[0],
        "hit ±": halves[0],
        "rule": rule,
        "rule_hit": shares[1],
        "lead ±": np.hypot(*halves),
    }


def _of_the_test(model: str, overview: dict[str, Any]) -> dict[str, Any]:
    def pairs(groups: list[dict[str, Any]]) -> Any:
        rows = []
        for own in groups:
            rows.append(Row(f"{own['group'].capitalize()} ({own['queries']:,} asked)", 100 * own["hit"]))
            rows.append(Row("", 100 * own["rule"], "rule"))
        return bars(rows, "{:.1f}")

    others = (Row(name, share, "rule") for name, share in overview["shown_by"].items())
    return {
        "rule": overview["rule"],
        "length": overview["length"],
        "by_history": pairs(overview["by_history"]),
        "by_popularity": pairs(overview["by_popularity"]),
        "shown": bars([Row(model, overview["shown"]), *others], "{:.1%}"),
    }


def _of_the_log(log: dict[str, Any]) -> dict[str, Any]:
    parts = {name: part["events"] for name, part in log.get("parts", {}).items()}
    return {
        "log": log,
        "timeline": stacked(parts) if parts else None,
        "steps": len(parts.get("training", ())),
        "set_aside": [(_WHY_SET_ASIDE.get(why, why), count) for why, count in log["dropped"].items()],
    }


def _of_members(summary: dict[str, Any]) -> dict[str, Any]:
    board = summary["leaderboard"]
    metric = next(iter(next(iter(board.values()))))
    alone = [
        Row(name, row[metric], "rule" if row["outcome"].startswith("dropped") else "ours")
        for name, row in board.items()
        if row[metric] is not None
    ]
    weights = [Row(name, x, "ours" if x > 0 else "rule") for name, x in summary["weights"].items() if x]
    return {
        "members": bars(alone, "{:.4f}"),
        "members_metric": metric,
        "weights": bars(weights, "{:+.2f}"),
        "skipped": [(name, row["outcome"]) for name, row in board.items() if row[metric] is None],
    }


def _curves(folder: Path, summary: dict[str, Any]) -> list[Lines]:
    """For each model that trained in epochs, its ranking loss and its first validation score."""
    try:
        history = pd.read_csv(folder / "history.csv", dtype={"member": str})
    except (OSError, ValueError):
        return []
    found = []
    for name, own in history.groupby(
        history.get("member", np.full(len(history), summary["model"])), sort=False
    ):
        own = own.replace([np.inf, -np.inf], np.nan).dropna(axis=1, how="all")
        losses = ["loss/rank"] if "loss/rank" in own else [x for x in own if x.startswith("loss/")]
        scores = [column for column in own if column in summary["validation"]]
        ends = f"epoch {own['epoch'].iloc[0]}", f"epoch {own['epoch'].iloc[-1]}"
        found += [lines(f"{name}: training loss", {column: own[column]}, *ends) for column in losses[:1]]
        found += [lines(f"{name}: validation", {column: own[column]}, *ends) for column in scores[:1]]
    return found


def _nights(folder: Path) -> dict[str, Any]:
    """A line that a full disk cut short is passed over."""
    nights = []
    for line in (
        (folder / RUNS).read_text("utf-8", "replace").splitlines() if (folder / RUNS).exists() else ()
    ):
        with suppress(ValueError, TypeError, KeyError):
            night = json.loads(line)
            nights.append(night | {"date": re.sub(r"T(\d\d:\d\d).*", r" \1", night["date"])})
    nights = nights[-_MOST_NIGHTS:]
    scored = [night for night in nights if "score" in night]
    scored = [night for night in scored if night["metric"] == scored[-1]["metric"]]
    if len(scored) < 2:
        return {"nights": nights}
    series = {
        "the model": [night["score"] for night in scored],
        "the best trivial rule": [night.get("rule_score", night["popularity"]) for night in scored],
    }
    chart = lines(f"Test {scored[-1]['metric']}", series, scored[0]["date"], scored[-1]["date"], lowest=0)
    return {"nights": nights, "nights_chart": chart}


def _of_a_comparison(comparison: dict[str, Any]) -> dict[str, Any]:
    rows = [
        Row(label, score, "ours" if label == comparison["label"] else "rule")
        for label, score in comparison["scores"].items()
    ]
    run = _of_a_run(comparison["run"] | {"model": comparison["label"]})
    return run | {"comparison": comparison, "compared": bars(rows, "{:.4f}")}

"""The saved runs, and the tables of docs/results.md that show them."""

import json
import re
from collections import Counter
from pathlib import Path

import in_time_tables
import numpy as np
import paper_tables
from pages import ROOT, markdown_table, rewrite
from result_rows import TABLES
from saved_runs import FOLDER, saved
from speed_tables import TRAINED

from hgrec_jax.evaluation.overview import RULES
from hgrec_jax.evaluation.significance import half_interval

PAGE = ROOT / "docs/results.md"


def rewrite_pages() -> None:
    for page in (PAGE, ROOT / "README.md"):
        rewrite(page, markdown)


def markdown(table: str) -> str:
    others = {
        "commits": _commits,
        "in_time": in_time_tables.scores,
        "in_time_ratios": in_time_tables.ratios,
        "replay": _replay,
        "page_tasks": _page_tasks,
        "page_lists": _page_lists,
        "new_items": _new_items,
        "item_text": _item_text,
        "papers": paper_tables.beside_the_papers,
        "trivial_rules": paper_tables.trivial_rules,
        "parts": paper_tables.parts,
        "solidity": _solidity,
    }
    return markdown_table(others[table]() if table in others else _scores(table))


def _with_interval(form: str, by_seed: np.ndarray) -> str:
    mean = form.format(by_seed.mean())
    return mean if len(by_seed) == 1 else f"{mean} ± {half_interval(by_seed):.4f}"


def _scores(table: str) -> list[list[str]]:
    metrics, labels, published = TABLES[table]
    rows = {label: runs for label in labels if (runs := saved(f"{table}/{label}"))}
    lines = [["Model", *metrics, "Seconds", "Cores"]]
    for label, runs in rows.items():
        by_seed = np.array([[run["metrics"][metric] for metric in metrics] for run in runs])
        cores = re.search(r"(\d+) cores", runs[0]["on"])[1]
        cost = f"{runs[0]['seconds']:.0f}", cores
        lines.append([label, *(_with_interval("{:.4f}", scores) for scores in by_seed.T), *cost])
    if rows:
        baselines = list(rows.values())[-1][0]["baselines"]
        rules = {name: scores for name, scores in baselines.items() if name in RULES}
        best = max(rules, key=lambda name: rules[name][metrics[-1]])
        lines.append([f"Best trivial rule: {best}", *(f"{rules[best][x]:.4f}" for x in metrics), "", ""])
    for label, scores in published.items():
        lines.append([f"Published: {label}", *(f"{score:.4f}" for score in scores), "", ""])
    return lines


def _solidity() -> list[list[str]]:
    lines = [["A random edge's item is drawn", "Solidity", "Raw score", "Item popularity"]]
    for draw in ("uniformly", "by popularity"):
        for run in saved(f"solidity/{draw}"):
            lines.append([draw.capitalize(), *(f"{area:.3f}" for area in run["auc"].values())])
    return lines


def _replay() -> list[list[str]]:
    lines = [["Lists", "ndcg@20", "Live ÷ these"]]
    for run in saved("replay/globo"):
        live = run["ndcg"]["Live"]
        lines += [[name, f"{own:.4f}", f"{live / own:.3f}"] for name, own in run["ndcg"].items()]
    return lines


def _page_tasks() -> list[list[str]]:
    metrics = ("hit@10", "recall@10", "recall_by_item")
    lines = [["Task", "Lists", *metrics]]
    for run in saved("replay/grocery"):
        for task, sides in run["tasks"].items():
            for name, own in sides.items():
                lines.append([task.capitalize(), name.capitalize(), *(f"{own[x]:.4f}" for x in metrics)])
    return lines


def _page_lists() -> list[list[str]]:
    lines = [["Of the ten items of a list", "Item table", "Share"]]
    for run in saved("replay/grocery"):
        for name, share in run["same_category"].items():
            lines.append(["Alternatives in the product's category", name, f"{share:.0%}"])
        lines.append(["Complements among the ten best sellers", "", f"{run['best_sellers']:.0%}"])
    return lines


def _new_items() -> list[list[str]]:
    lines = [
        ["Data", "Model", "New items", "÷ chance", "÷ similarity", "Other items", "Change from the table"]
    ]
    for data in ("movielens", "grocery"):
        for model in TRAINED:
            for run in saved(f"new_items/{data} {model}"):
                ratios = [f"{run['new'] / run[rule]:.1f}" for rule in ("chance", "similarity")]
                change = f"{run['others'] / run['others_without_table'] - 1:+z.1%}"
                lines.append([data, model, f"{run['new']:.4f}", *ratios, f"{run['others']:.4f}", change])
    return lines


def _item_text() -> list[list[str]]:
    lines = [["Features", "ndcg@20 among new products"]]
    for run in saved("new_items/text"):
        lines += [[name, _with_interval("{:.4f}", np.array(draws))] for name, draws in run["ndcg"].items()]
    return lines


def _commits() -> list[list[str]]:
    """Of all the stored runs of our own code."""
    files = [file for file in FOLDER.rglob("*.json") if not is_of_a_peer(file)]
    runs = [json.loads(file.read_text()) for file in files]
    counts = Counter((run["commit"][:7], re.sub(r", \d+ cores", "", run["on"])) for run in runs)
    lines = [[commit, str(count), on] for (commit, on), count in sorted(counts.items())]
    return [["Commit", "Stored runs", "On"], *lines]


def is_of_a_peer(file: Path) -> bool:
    return any(name in file.name for name in ("authors", "rectools", "7b70a9b"))

"""The saved runs, and the tables of docs/results.md that show them."""

import json

import in_time_tables
import numpy as np
import paper_rows
import paper_tables
from pages import ROOT, markdown_table, processor
from result_rows import ABLATIONS, ADDITIONS, SEARCHES, TABLES, as_changes, search_file
from saved_runs import saved
from speed_tables import TRAINED

from hgrec_jax.evaluation.significance import half_interval

PAGE = ROOT / "docs/results.md"


def markdown(table: str) -> str:
    others = {
        "ablations": _ablations,
        "changes": _changes,
        "in_time": in_time_tables.scores,
        "in_time_ratios": in_time_tables.ratios,
        "replay": _replay,
        "page_tasks": _page_tasks,
        "page_lists": _page_lists,
        "new_items": _new_items,
        "item_text": _item_text,
        "papers": lambda: paper_tables.beside_the_papers(paper_rows.PAPERS),
        "hyperrec_steps": lambda: paper_tables.beside_the_papers(paper_rows.HYPERREC_STEPS),
        "their_baselines": lambda: paper_tables.beside_the_papers(paper_rows.BASELINES),
        "hgcl_by_epoch": paper_tables.hgcl_by_epoch,
        "trivial_rules": paper_tables.trivial_rules,
        "parts": paper_tables.parts,
        "verdicts": paper_tables.verdicts,
        "solidity": _solidity,
        "searches": _searches,
    }
    return markdown_table(others[table]() if table in others else _scores(table))


def additions_markdown(model: str) -> str:
    lines = [["Field", "On", "Metric", "Without it", "Gain from it"]]
    for row in ADDITIONS[model]:
        table = row.split("/")[0]
        for run in saved(f"additions/{model} {table}"):
            for field, gains in run["gains"].items():
                without = ", ".join(f"{x['without']:.4f}" for x in gains.values())
                gained = ", ".join(f"{x['gain']:+z.4f} ± {x['interval']:.4f}" for x in gains.values())
                lines.append([f"`{field}`", f"`{table}`", ", ".join(gains), without, gained])
    return markdown_table(lines)


def _with_interval(form: str, by_seed: np.ndarray) -> str:
    mean = form.format(by_seed.mean())
    return mean if len(by_seed) == 1 else f"{mean} ± {half_interval(by_seed):.4f}"


def _scores(table: str) -> list[list[str]]:
    metrics, labels = TABLES[table]
    rows = {label: runs for label in labels if (runs := saved(f"{table}/{label}"))}
    scores = {label: [run["metrics"] for run in runs] for label, runs in rows.items()}
    for runs in rows.values():
        for name, baseline in runs[0]["baselines"].items():
            scores.setdefault("ItemKNN" if name == "item-kNN" else name.capitalize(), [baseline])

    def cell(label: str, metric: str) -> str:
        own = np.array([run[metric] for run in scores[label]])
        best = max(np.mean([run[metric] for run in runs]) for runs in scores.values())
        return _with_interval("**{:.4f}**" if own.mean() == best else "{:.4f}", own)

    def cost(label: str) -> list[str]:
        if label not in rows:
            return [""] * 3
        first = rows[label][0]
        time = f"{first['seconds']:.0f} s, {processor(first['on'])}"
        return [str(len(rows[label])), time, f"{first['peak_bytes'] / 1e9:.1f} GB"]

    lines = [[label, *(cell(label, metric) for metric in metrics), *cost(label)] for label in scores]
    return [["Model", *metrics, "Seeds", "Time", "Memory"], *lines]


def _ablations() -> list[list[str]]:
    lines = [["Part", "On", "Metric", "Without it", "Gain from it", "Seeds"]]
    for part, (whole, ablated) in ABLATIONS.items():
        table = whole.split("/")[0]
        metric = TABLES[table][0][-1]
        if by_seed := list(zip(saved(whole), saved(ablated), strict=False)):
            having, lacking = np.array([[run["metrics"][metric] for run in pair] for pair in by_seed]).T
            scores = [f"{lacking.mean():.4f}", _with_interval("{:+z.4f}", having - lacking)]
            lines.append([part, f"`{table}`", metric, *scores, str(len(by_seed))])
    return lines


def _solidity() -> list[list[str]]:
    lines = [["A random edge's item is drawn", "Solidity", "Raw score", "Item popularity"]]
    for draw in ("uniformly", "by popularity"):
        for run in saved(f"solidity/{draw}"):
            lines.append([draw.capitalize(), *(f"{area:.3f}" for area in run["auc"].values())])
    return lines


def _searches() -> list[list[str]]:
    lines = [["Baseline", "On", "Trials", "Best on validation"]]
    for name in SEARCHES:
        (table, label), outcome = name.split("/"), ["0", "Not run"]
        if (file := search_file(name)).exists():
            found = json.loads(file.read_text())
            outcome = [str(len(found["tried"])), f"`{as_changes(found['values'])}`"]
        lines.append([label, f"`{table}`", *outcome])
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


def _changes() -> list[list[str]]:
    """Every row that does not run with its experiment's or its model's own recipe."""
    rows: dict[str, dict[str, list[str]]] = {}
    for table, (_, labelled) in TABLES.items():
        for label, row in labelled.items():
            if changes := row.changes.replace("eval_negatives=none", "").strip():
                rows.setdefault(changes, {}).setdefault(label, []).append(f"`{table}`")
    lines = [
        ["; ".join(f"{label} in {', '.join(tables)}" for label, tables in labels.items()), f"`{changes}`"]
        for changes, labels in rows.items()
    ]
    return [["Rows", "Changes, as `--set` takes them"], *lines]

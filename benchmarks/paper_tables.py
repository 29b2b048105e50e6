"""The tables of docs/results.md that set our runs beside the papers."""

import json

import numpy as np
from pages import ROOT
from paper_rows import ON_SMALL_BEAUTY, PAPERS, Row
from part_trials import TRIALS, Trial
from saved_runs import saved

AUTHORS = ROOT / "benchmarks/results/papers/authors.json"
_LEAST_SHARE = 0.01  # of the gradient, below which a term has had no trial


def beside_the_papers() -> list[list[str]]:
    lines = [_line(row, runs) for row in PAPERS if (runs := saved(f"papers/{row.run}"))]
    return [["Model", "Data", "Metrics", "Theirs", "Ours", "Gap"], *lines]


def _line(row: Row, runs: list[dict]) -> list[str]:
    """A published score is at the epoch that was best on the test part. Beside code, both take the last."""
    if row.published:
        theirs = np.array([row.published])
        their_cell = f"Paper: {_cell(theirs)}"
    else:
        by_metric = json.loads(AUTHORS.read_text("utf-8"))[row.authors_code]["by_seed"]
        theirs = np.array([by_metric[metric] for metric in row.metrics]).T
        their_cell = f"Code: {_cell(theirs)}"
    epochs = [len(run["by_epoch"][row.metrics[0]]) for run in runs]
    shown = [run["best_epoch"] for run in runs] if row.published else epochs
    ours = np.array(
        [
            [run["by_epoch"][metric][epoch - 1] for metric in row.metrics]
            for run, epoch in zip(runs, shown, strict=True)
        ]
    )
    gap = " / ".join(f"{share:+z.1%}" for share in ours.mean(axis=0) / theirs.mean(axis=0) - 1)
    data = f"{row.data}, stopped after epoch {epochs[0]}" if runs[0]["was_cut_short"] else row.data
    return [row.label, data, " / ".join(row.metrics), their_cell, _cell(ours), gap]


def _cell(by_seed: np.ndarray) -> str:
    means = " / ".join(f"{mean:.3f}" for mean in by_seed.mean(axis=0))
    return means if len(by_seed) == 1 else f"{means} ({len(by_seed)} seeds)"


def trivial_rules() -> list[list[str]]:
    lines = [["Run", "Popularity", "Popularity among each user's last two events"]]
    for name, metrics in ON_SMALL_BEAUTY.items():
        latest = [
            " / ".join(f"{run['by_epoch'][metric][0]:.3f}" for metric in metrics)
            for run in saved(f"papers/{name}_latest_counts")
        ]
        if runs := saved(f"papers/{name}"):
            popularity = runs[0]["baselines"]["popularity"]
            scores = " / ".join(f"{popularity[metric]:.3f}" for metric in metrics)
            lines.append([f"`{name}`", scores, "".join(latest)])
    return lines


def verdict(gain: float, interval: float, claimed: float | None) -> str:
    """With no figure for the claim, all that we know of it is that it is above 0."""
    if gain + interval < (claimed or 0):
        return "smaller than claimed"
    return "helps" if gain - interval > 0 else "inconclusive"


def parts() -> list[list[str]]:
    lines = [["Model", "Part", "Where", "Seeds", "Share", "Without it", "Gain", "Claimed", "Verdict"]]
    for model, trial in TRIALS.items():
        for preset in ("paper", "tuned"):
            for run in saved(f"parts/{model}.{preset}"):
                start = [f"`{model}.{preset}()`", trial.part, trial.where, str(len(run["with"]))]
                shares = ", ".join(f"{share:.2g}" for share in run["shares"].values())
                without = f"{trial.metric} {np.mean(run['without']):.4f}"
                claimed = "" if trial.claimed is None else f"{trial.claimed:+.1%}"
                gain, outcome = _outcome(run, trial)
                lines.append([*start, shares, without, gain, claimed, outcome])
    return lines


def _outcome(run: dict, trial: Trial) -> tuple[str, str]:
    """The gain with its interval, and the verdict."""
    without = np.mean(run["without"])
    gain = np.mean(run["with"]) / without - 1
    interval = run["interval"] / without
    is_on = max(run["shares"].values(), default=1) >= _LEAST_SHARE
    outcome = verdict(gain, interval, trial.claimed) if is_on else "inconclusive: all but off"
    return f"{gain:+z.1%} ± {interval:.1%}", outcome

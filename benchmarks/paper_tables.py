"""The tables of docs/results.md that set our runs beside the papers."""

import json

import numpy as np
from pages import ROOT
from paper_rows import ON_SMALL_BEAUTY, Row
from part_trials import TRIALS, Trial
from saved_runs import saved

from hgrec_jax.evaluation.significance import half_interval

AUTHORS = ROOT / "benchmarks/results/papers/authors.json"
_LEAST_SHARE = 0.01  # of the gradient, below which a term has had no trial


def beside_the_papers(rows: list[Row]) -> list[list[str]]:
    header = ["Model", "Data", "Metrics", "Theirs", "Ours", "Gap", "Epoch", "Run", "Remark"]
    return [header, *map(_line, rows)]


def _line(row: Row) -> list[str]:
    """A published score is at the epoch that was best on the test part. Beside code, both take the last."""
    if row.published:
        theirs = np.array([row.published])
        their_cell = " / ".join(f"{score:g}" for score in row.published)
    else:
        by_metric = json.loads(AUTHORS.read_text("utf-8"))[row.authors_code]["by_seed"]
        theirs = np.array([by_metric[metric] for metric in row.metrics]).T
        their_cell = f"Their code: {_cell(theirs)}"
    start = [row.label, row.data, " / ".join(row.metrics), their_cell]
    end = [f"`{row.run}`", row.remark]
    runs = saved(f"papers/{row.run}")
    if not runs:
        return [*start, "Not run", "", "", *end]
    epochs = [len(run["by_epoch"][row.metrics[0]]) for run in runs]
    shown = [run["best_epoch"] for run in runs] if row.published else epochs
    ours = np.array(
        [
            [run["by_epoch"][metric][epoch - 1] for metric in row.metrics]
            for run, epoch in zip(runs, shown, strict=True)
        ]
    )
    gap = " / ".join(f"{share:+z.1%}" for share in ours.mean(axis=0) / theirs.mean(axis=0) - 1)
    epoch = f"{shown[0]} of {epochs[0]}, picked on test" if row.published else "The last"
    epoch += "; **cut short**" if runs[0].get("was_cut_short") else ""
    return [*start, _cell(ours), gap, epoch, *end]


def _cell(by_seed: np.ndarray) -> str:
    if len(by_seed) == 1:
        return " / ".join(f"{score:.4f}" for score in by_seed[0])
    return " / ".join(f"{scores.mean():.3f} ± {half_interval(scores):.3f}" for scores in by_seed.T)


def hgcl_by_epoch() -> list[list[str]]:
    theirs = json.loads(AUTHORS.read_text("utf-8"))["HGCL"]["by_epoch"]
    ours = saved("papers/hgcl_ciao")[0]["by_epoch"]
    last = min(len(theirs["hit@10"]), len(ours["hit@10"]))
    lines = [["Epoch", "Their code, hit@10 / ndcg@10", "Ours"]]
    for epoch in [*range(5, last, 5), last]:
        cells = [" / ".join(f"{run[metric][epoch - 1]:.4f}" for metric in theirs) for run in (theirs, ours)]
        lines.append([str(epoch), *cells])
    return lines


def trivial_rules() -> list[list[str]]:
    lines = [["Run", "Metrics", "Popularity", "Popularity among each user's last two events"]]
    for name, metrics in ON_SMALL_BEAUTY.items():
        popularity = saved(f"papers/{name}")[0]["baselines"]["popularity"]
        latest = [
            " / ".join(f"{run['by_epoch'][metric][0]:.3f}" for metric in metrics)
            for run in saved(f"papers/{name}_latest_counts")
        ]
        scores = " / ".join(f"{popularity[metric]:.3f}" for metric in metrics)
        lines.append([f"`{name}`", " / ".join(metrics), scores, "".join(latest)])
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


def verdicts() -> list[list[str]]:
    """The short form, for the README."""
    lines = [["Model", "Part", "In `X.paper()`", "In `X.tuned()`"]]
    for model, trial in TRIALS.items():
        cells = []
        for preset in ("paper", "tuned"):
            outcomes = [_outcome(run, trial) for run in saved(f"parts/{model}.{preset}")]
            cells.append("".join(f"{outcome} ({gain})" for gain, outcome in outcomes) or "Not run")
        lines.append([model, trial.part, *cells])
    return lines


def _outcome(run: dict, trial: Trial) -> tuple[str, str]:
    """The gain with its interval, and the verdict."""
    without = np.mean(run["without"])
    gain = np.mean(run["with"]) / without - 1
    interval = run["interval"] / without
    is_on = max(run["shares"].values(), default=1) >= _LEAST_SHARE
    outcome = verdict(gain, interval, trial.claimed) if is_on else "inconclusive: all but off"
    return f"{gain:+z.1%} ± {interval:.1%}", outcome

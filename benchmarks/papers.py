"""Train under a paper's own protocol, and keep the test scores of every epoch for docs/results.md.

    python benchmarks/papers.py                # every run that has not ended yet
    python benchmarks/papers.py sht hgcl_ciao  # only these

The authors pick their epoch on the test part, so these runs do too. No setting is chosen from them.
A run that is stopped goes on from its checkpoint in runs/papers/.
"""

import argparse
from pathlib import Path

from pages import ROOT
from paper_runs import RUNS
from result_tables import rewrite_pages
from saved_runs import save, summary_file

from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.evaluation.report import baseline_scores
from hgrec_jax.splits.methods import TEST
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import resolve
from hgrec_jax.training.loop import fit
from hgrec_jax.training.origin import origin_of


def run(config: dict, checkpoint_file: Path, stop_after: int | None) -> dict:
    settings = resolve(config)
    known = settings.known_at_test()
    test = Evaluator(settings, TEST, known)
    checkpoint = Checkpoint(checkpoint_file, settings, config, restart=True)
    fitted = fit(settings, known, test, stop_after, checkpoint=checkpoint)
    checkpoint_file.unlink(missing_ok=True)
    epochs = fitted.history or [fitted.validation]  # a model that only counts has none
    trivial = baseline_scores({}, known, test, settings.metrics, settings.devices)
    return {
        "origin": origin_of(settings),
        "protocol": test.facts,
        "baselines": {name: scores.metrics for name, scores in trivial.items()},
        "was_cut_short": len(fitted.history) == stop_after,
        "best_epoch": fitted.best_epoch,
        "by_epoch": {name: [round(row[name], 4) for row in epochs] for name in settings.metric_names},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(RUNS))
    parser.add_argument("--stop-after", type=int, metavar="EPOCHS", help="the table then says so")
    args = parser.parse_args()
    names = args.names or list(RUNS)
    if unknown := set(names) - set(RUNS):
        parser.error(f"no run {min(unknown)!r}; the runs are: {', '.join(RUNS)}")
    for name in names:
        for seed in range(RUNS[name].seeds):
            file = summary_file(f"papers/{name}", seed)
            if not file.exists():
                checkpoint_file = ROOT / f"runs/papers/{name}_{seed}.npz"
                summary = run(RUNS[name].config() | {"seed": seed}, checkpoint_file, args.stop_after)
                save(file, summary)
                rewrite_pages()


if __name__ == "__main__":
    main()

"""What each of our additions to a paper's model gains on validation, for the table on the model's page.

    python benchmarks/additions.py         # every trial that has no summary yet
    python benchmarks/additions.py DHCN    # only those whose names start so

The tuned model is trained for all its epochs with seed 0, and then again with one field at its default. A
field that only scoring reads needs no new training. The interval is over the users or sessions.
"""

import json
import sys
from dataclasses import replace

import numpy as np
from measuring import hardware
from pages import ROOT, rewrite
from result_rows import ADDITIONS, ROWS, TABLES
from result_tables import additions_markdown
from results import config_of
from saved_runs import summary_file

from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.evaluation.significance import half_interval_over_users
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.splits.methods import VALIDATION
from hgrec_jax.training.config import resolve
from hgrec_jax.training.loop import fit

SCORING_ONLY = {"trend_lift", "trend_prior"}


def gain(having: np.ndarray, lacking: np.ndarray, users: np.ndarray) -> dict[str, float]:
    differences = having - lacking
    interval = half_interval_over_users(differences[None], users)
    return {"without": lacking.mean(), "gain": differences.mean(), "interval": interval}


def run(row: str, fields: tuple[str, ...]) -> dict:
    settings, metrics = resolve(config_of(ROWS[row])), TABLES[row.split("/")[0]][0]
    train, gains = settings.data.train, {}
    validation = Evaluator(settings, VALIDATION, train)
    whole = fit(settings, train, None).scorer
    having = validation.scores(whole, metrics).queries
    for field in fields:
        # The recipe stays the whole model's, so that only the field differs.
        if field == "hide_targets":
            without = replace(settings, hide_targets=False)
        else:
            default = getattr(type(settings.model)(), field)
            without = replace(settings, model=settings.model.clone(**{field: default}))
        if field in SCORING_ONLY:
            scorer = replace(ModelScorer.untrained(without.model, train), params=whole.params)
        else:
            scorer = fit(without, train, None).scorer
        lacking = validation.scores(scorer, metrics).queries
        gains[field] = {
            metric: gain(*(x[metric].to_numpy(float) for x in (having, lacking)), having["user"].to_numpy())
            for metric in metrics
        }
    return {"gains": gains, "on": hardware()}


if __name__ == "__main__":
    for model, rows in ADDITIONS.items():
        for row, fields in rows.items():
            name = f"{model} {row.split('/')[0]}"
            file = summary_file(f"additions/{name}")
            if not file.exists() and name.startswith(tuple(sys.argv[1:]) or ""):
                summary = run(row, fields)
                file.parent.mkdir(exist_ok=True)
                file.write_text(json.dumps(summary, indent=1) + "\n")
                rewrite(ROOT / f"docs/{model.lower()}.md", additions_markdown)

"""Searches for the baselines' settings on validation, with the tricks that the papers' models have.

    python benchmarks/searches.py        # every search that has no summary yet
    python benchmarks/searches.py tmall  # only those whose names start so

Each is named after the row of docs/results.md that it starts from, and result_rows.py has its space. The best
values make a new row, which results.py then runs.
"""

import json
import sys

from measuring import hardware
from pages import rewrite
from result_rows import ROWS, SEARCHES, search_file
from result_tables import PAGE, markdown
from results import config_of

import hgrec_jax as hg

if __name__ == "__main__":
    for name, (select, trials, space) in SEARCHES.items():
        if not (file := search_file(name)).exists() and name.startswith(tuple(sys.argv[1:]) or ""):
            found = hg.search(config_of(ROWS[name]) | {"select": select, "metrics": [select]}, space, trials)
            summary = {"values": found.values, "tried": found.trials.to_dict("records"), "on": hardware()}
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(summary, indent=1) + "\n")
            rewrite(PAGE, markdown)

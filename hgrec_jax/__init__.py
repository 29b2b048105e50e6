"""Graph and hypergraph recommenders in JAX."""

import gc as _gc

# The imports make many objects and no garbage. Looking for some would add a quarter to their time.
_was_collecting = _gc.isenabled()
_gc.disable()
try:
    from hgrec_jax import datasets, graphs, layers, losses, models, optimizers, plots, studies
    from hgrec_jax.batching.queries import Queries
    from hgrec_jax.data.filters import first_visits, k_core
    from hgrec_jax.data.sessions import sessions
    from hgrec_jax.errors import HgrecError
    from hgrec_jax.jobs.auto import auto
    from hgrec_jax.jobs.later_events import evaluate
    from hgrec_jax.jobs.train import blend, train_and_eval
    from hgrec_jax.reading.items import with_items
    from hgrec_jax.reading.logs import read_interactions
    from hgrec_jax.reading.relations import with_relations
    from hgrec_jax.serving.recommender import load
    from hgrec_jax.splits.methods import Split, split
    from hgrec_jax.studies.compare import compare
    from hgrec_jax.studies.search import search
finally:
    if _was_collecting:
        _gc.enable()

__all__ = [
    "HgrecError",
    "Queries",
    "Split",
    "auto",
    "blend",
    "compare",
    "datasets",
    "evaluate",
    "first_visits",
    "graphs",
    "k_core",
    "layers",
    "load",
    "losses",
    "models",
    "optimizers",
    "plots",
    "read_interactions",
    "search",
    "sessions",
    "split",
    "studies",
    "train_and_eval",
    "with_items",
    "with_relations",
]

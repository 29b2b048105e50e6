"""The papers' studies, which turn one config into those that `hg.compare` takes, and their table."""

from hgrec_jax.studies.comparison import side_by_side
from hgrec_jax.studies.variants import ablations, sweep, with_noise

__all__ = ["ablations", "side_by_side", "sweep", "with_noise"]

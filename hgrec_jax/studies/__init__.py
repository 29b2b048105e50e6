"""The papers' studies. Each turns one config into the labelled configs that `hg.compare` takes."""

from hgrec_jax.studies.variants import ablations, sweep, with_noise

__all__ = ["ablations", "sweep", "with_noise"]

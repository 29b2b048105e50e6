"""Named data sets, their downloads, and readers for the formats of the field."""

from hgrec_jax.datasets.named import load, names

__all__ = ["load", "names"]

"""Sparse matrices. Every function takes a plain BCOO or what `prepare` returns."""

from hgrec_jax.graphs.build import incidence
from hgrec_jax.graphs.product import prepare, propagate, to_bcoo
from hgrec_jax.graphs.weights import drop_edges, normalize

__all__ = ["drop_edges", "incidence", "normalize", "prepare", "propagate", "to_bcoo"]

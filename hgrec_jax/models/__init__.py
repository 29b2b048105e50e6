"""The models, one file a paper."""

from hgrec_jax.models.baselines.popularity import Popularity
from hgrec_jax.models.selfgnn import SelfGNN

__all__ = ["Popularity", "SelfGNN"]

"""The models, one file a paper."""

from hgrec_jax.models.baselines.gru4rec import GRU4Rec
from hgrec_jax.models.baselines.item_knn import ItemKNN
from hgrec_jax.models.baselines.popularity import Popularity
from hgrec_jax.models.baselines.sasrec import SASRec
from hgrec_jax.models.dhcn import DHCN
from hgrec_jax.models.hyperrec import HyperRec
from hgrec_jax.models.selfgnn import SelfGNN

__all__ = ["DHCN", "GRU4Rec", "HyperRec", "ItemKNN", "Popularity", "SASRec", "SelfGNN"]

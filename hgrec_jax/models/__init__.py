"""The models, one file a paper."""

from hgrec_jax.models.baselines.ease import EASE
from hgrec_jax.models.baselines.graph_filter import GraphFilter
from hgrec_jax.models.baselines.gru4rec import GRU4Rec
from hgrec_jax.models.baselines.item_knn import ItemKNN
from hgrec_jax.models.baselines.lightgcn import LightGCN
from hgrec_jax.models.baselines.matrix_factorization import MatrixFactorization
from hgrec_jax.models.baselines.mhcn import MHCN
from hgrec_jax.models.baselines.popularity import Popularity
from hgrec_jax.models.baselines.repeat import Repeat
from hgrec_jax.models.baselines.sasrec import SASRec
from hgrec_jax.models.baselines.transitions import Transitions
from hgrec_jax.models.baselines.xsimgcl import XSimGCL
from hgrec_jax.models.dhcn import DHCN
from hgrec_jax.models.hgcl import HGCL
from hgrec_jax.models.hyperrec import HyperRec
from hgrec_jax.models.selfgnn import SelfGNN
from hgrec_jax.models.sht import SHT

__all__ = [
    "DHCN",
    "EASE",
    "HGCL",
    "MHCN",
    "SHT",
    "GRU4Rec",
    "GraphFilter",
    "HyperRec",
    "ItemKNN",
    "LightGCN",
    "MatrixFactorization",
    "Popularity",
    "Repeat",
    "SASRec",
    "SelfGNN",
    "Transitions",
    "XSimGCL",
]

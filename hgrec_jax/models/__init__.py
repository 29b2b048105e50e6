"""The models: one file a paper, our variants of them, and the baselines."""

from hgrec_jax.models.baselines.bert4rec import BERT4Rec
from hgrec_jax.models.baselines.ease import EASE
from hgrec_jax.models.baselines.graph_filter import GraphFilter
from hgrec_jax.models.baselines.gru4rec import GRU4Rec
from hgrec_jax.models.baselines.item_knn import ItemKNN
from hgrec_jax.models.baselines.lightgcn import LightGCN
from hgrec_jax.models.baselines.low_rank import LowRank
from hgrec_jax.models.baselines.matrix_factorization import MatrixFactorization
from hgrec_jax.models.baselines.mhcn import MHCN
from hgrec_jax.models.baselines.narm import NARM
from hgrec_jax.models.baselines.popularity import Popularity
from hgrec_jax.models.baselines.repeat import Repeat
from hgrec_jax.models.baselines.sasrec import SASRec
from hgrec_jax.models.baselines.srgnn import SRGNN
from hgrec_jax.models.baselines.transitions import Transitions
from hgrec_jax.models.baselines.xsimgcl import XSimGCL
from hgrec_jax.models.dhcn import DHCN
from hgrec_jax.models.hgcl import HGCL
from hgrec_jax.models.hyperrec import HyperRec
from hgrec_jax.models.selfgnn import SelfGNN
from hgrec_jax.models.sht import SHT
from hgrec_jax.models.stock import StockModel
from hgrec_jax.models.variants.dhcn import DHCNPlus
from hgrec_jax.models.variants.hgcl import HGCLPlus
from hgrec_jax.models.variants.hyperrec import HyperRecPlus
from hgrec_jax.models.variants.selfgnn import SelfGNNPlus
from hgrec_jax.models.variants.sht import SHTPlus

__all__ = [
    "DHCN",
    "EASE",
    "HGCL",
    "MHCN",
    "SHT",
    "NARM",
    "SRGNN",
    "BERT4Rec",
    "DHCNPlus",
    "GRU4Rec",
    "GraphFilter",
    "HGCLPlus",
    "HyperRec",
    "HyperRecPlus",
    "ItemKNN",
    "LightGCN",
    "LowRank",
    "MatrixFactorization",
    "Popularity",
    "Repeat",
    "SASRec",
    "SHTPlus",
    "SelfGNN",
    "SelfGNNPlus",
    "Transitions",
    "XSimGCL",
]

# What `auto` tries. Within a turn, those that gave the most for their time come first.
FOR_AUTO: tuple[type[StockModel], ...] = (
    Popularity,
    Repeat,
    ItemKNN,
    LowRank,
    Transitions,
    GraphFilter,
    EASE,
    SASRec,
    HGCLPlus,
    DHCNPlus,
    HyperRecPlus,
    GRU4Rec,
    LightGCN,
    MatrixFactorization,
    SelfGNNPlus,
    SHTPlus,
    XSimGCL,
    MHCN,
)

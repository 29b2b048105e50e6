"""A small one of each model, with its tuned options on, and of each paper's own run."""

import hgrec_jax as hg

_SIZES = {"dim": 8, "history": 5}
SMALL = {
    "SelfGNNPlus": hg.models.SelfGNNPlus.tuned(
        **_SIZES, heads=2, intervals=2, layers=1, attention_layers=1, weight_dim=4
    ),
    "DHCNPlus": hg.models.DHCNPlus.tuned(**_SIZES, layers=1, variant="dual"),
    "DHCNPlus aaai": hg.models.DHCNPlus.tuned(**_SIZES, layers=1, variant="aaai"),
    "HyperRecPlus": hg.models.HyperRecPlus.tuned(**_SIZES, layers=1, periods=3),
    "SHTPlus": hg.models.SHTPlus.tuned(**_SIZES, hyperedges=4, layers=1, edge_share=0.2),
    "HGCLPlus": hg.models.HGCLPlus.tuned(**_SIZES, layers=1, sample=8),
    "MatrixFactorization": hg.models.MatrixFactorization.tuned(**_SIZES),
    "LightGCN": hg.models.LightGCN.tuned(**_SIZES, layers=1),
    "XSimGCL": hg.models.XSimGCL.tuned(**_SIZES, layers=2),
    "MHCN": hg.models.MHCN.tuned(**_SIZES, layers=1, shared_items=1),
    "EASE": hg.models.EASE.tuned(history=5),
    "SASRec": hg.models.SASRec.tuned(**_SIZES, blocks=1),
    "GRU4Rec": hg.models.GRU4Rec.tuned(**_SIZES),
    "NARM": hg.models.NARM.tuned(**_SIZES, hidden=16, item_dropout=0.1, session_dropout=0.1),
    "SRGNN": hg.models.SRGNN.tuned(**_SIZES),
    "BERT4Rec": hg.models.BERT4Rec.tuned(dim=16, history=5, blocks=1, dropout=0.0, hidden_share=0.3),
    "ItemKNN": hg.models.ItemKNN.tuned(history=5),
    "Transitions": hg.models.Transitions(history=5),
    "GraphFilter": hg.models.GraphFilter.tuned(history=5, rank=4),
    "LowRank": hg.models.LowRank(history=5, rank=4),
    "Repeat": hg.models.Repeat(history=5),
    "Popularity": hg.models.Popularity(),
}
EVERY_MODEL = list(SMALL)
TRAINED = [name for name in SMALL if hasattr(SMALL[name], "dim")]
PAPERS = {
    "SelfGNN": hg.models.SelfGNN.paper(**_SIZES, heads=2, intervals=2, layers=1, weight_dim=4, edge_pairs=2),
    "DHCN": hg.models.DHCN.paper(**_SIZES, layers=1),
    "DHCN aaai": hg.models.DHCN.paper(**_SIZES, layers=1, variant="aaai"),
    "HyperRec": hg.models.HyperRec.paper(**_SIZES, layers=1, months=4),
    "SHT": hg.models.SHT.paper(dim=8, hyperedges=4, layers=1),
    "HGCL": hg.models.HGCL.paper(dim=8, layers=1),
}


def paper_or_plus(name, **fields):
    """The paper's class if it has all these fields, and the same model as its variant."""
    paper, plus = getattr(hg.models, name), getattr(hg.models, f"{name}Plus")
    return (paper if fields.keys() <= paper.__dataclass_fields__.keys() else plus)(**fields), plus(**fields)

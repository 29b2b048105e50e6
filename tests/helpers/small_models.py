"""A small one of each model, with its tuned options on."""

import hgrec_jax as hg

_SIZES = {"dim": 8, "history": 5}
SMALL = {
    "SelfGNN": hg.models.SelfGNN.tuned(
        **_SIZES, heads=2, intervals=2, layers=1, attention_layers=1, weight_dim=4
    ),
    "DHCN": hg.models.DHCN.tuned(**_SIZES, layers=1, variant="dual"),
    "DHCN aaai": hg.models.DHCN.tuned(**_SIZES, layers=1, variant="aaai"),
    "HyperRec": hg.models.HyperRec.tuned(**_SIZES, layers=1, periods=3),
    "SHT": hg.models.SHT.tuned(**_SIZES, hyperedges=4, layers=1, edge_share=0.2),
    "HGCL": hg.models.HGCL.tuned(**_SIZES, layers=1, sample=8),
    "MatrixFactorization": hg.models.MatrixFactorization.tuned(**_SIZES),
    "LightGCN": hg.models.LightGCN.tuned(**_SIZES, layers=1),
    "XSimGCL": hg.models.XSimGCL.tuned(**_SIZES, layers=2),
    "MHCN": hg.models.MHCN.tuned(**_SIZES, layers=1, shared_items=1),
    "EASE": hg.models.EASE.tuned(history=5),
    "SASRec": hg.models.SASRec.tuned(**_SIZES, blocks=1),
    "GRU4Rec": hg.models.GRU4Rec.tuned(**_SIZES),
    "ItemKNN": hg.models.ItemKNN.tuned(history=5),
    "Transitions": hg.models.Transitions(history=5),
    "GraphFilter": hg.models.GraphFilter.tuned(history=5, rank=4),
    "Repeat": hg.models.Repeat(history=5),
    "Popularity": hg.models.Popularity(),
}
EVERY_MODEL = list(SMALL)

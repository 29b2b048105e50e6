"""The rows that set a run of `paper_runs.py` beside a published figure, or beside the authors' code."""

from typing import NamedTuple


class Row(NamedTuple):
    """With no `published` scores, theirs are those of `authors_code` in results/papers/authors.json."""

    label: str
    data: str
    run: str
    metrics: tuple[str, str]
    published: tuple[float, float] | None = None
    authors_code: str | None = None


AT_10, SESSION, TOP_N = ("hit@10", "ndcg@10"), ("hit@20", "mrr@20"), ("recall@20", "ndcg@20")

# A row appears once its run is stored.
PAPERS = [
    Row("SelfGNN", "Small Beauty", "selfgnn", AT_10, authors_code="SelfGNN"),
    Row("DHCN", "Tmall", "dhcn_tmall", SESSION, (0.3142, 0.1505)),
    Row("DHCN", "Diginetica", "dhcn_diginetica", SESSION, (0.5366, 0.1851)),
    Row("HyperRec", "Small Beauty", "hyperrec", AT_10, authors_code="HyperRec"),
    Row("HyperRec, as its code", "Small Beauty", "hyperrec_as_released", AT_10, authors_code="HyperRec"),
    Row("SHT", "Small Beauty", "sht", TOP_N, authors_code="SHT"),
    Row("HGCL", "Ciao", "hgcl_ciao", AT_10, (0.7376, 0.5261)),
    Row("HGCL", "Epinions", "hgcl_epinions", AT_10, (0.8367, 0.6413)),
    Row("SR-GNN", "Yoochoose 1/64", "srgnn_yoochoose", SESSION, (0.7057, 0.3094)),
    Row("NARM", "Yoochoose 1/64", "narm_yoochoose", SESSION, (0.6832, 0.2863)),
]

ON_SMALL_BEAUTY = {"selfgnn": AT_10, "hyperrec": AT_10, "sht": TOP_N}

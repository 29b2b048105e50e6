"""The rows of the tables in docs/results.md."""

from typing import NamedTuple


class Row(NamedTuple):
    """An experiment with `--set` changes. A `model` brings its own tuned recipe to the same protocol."""

    experiment: str
    changes: str = ""
    model: str | None = None


def beside(experiment: str, *models: str, changes: str = "") -> dict[str, Row]:
    return {model: Row(experiment, changes, model) for model in models}


AT_10, SESSION = ["hit@10", "ndcg@10"], ["hit@20", "mrr@20"]
SEQUENCE_BASELINES = ("SASRec", "GRU4Rec", "ItemKNN")
# On sessions, the neural baselines get the size and training that were tuned for DHCN.
AS_DHCN = "model.dim=96 model.cosine=14 model.dropout=0.2 negatives.shared=2048 negatives.popularity=0.5"

TABLES = {
    "demo": (AT_10, {"SelfGNN": Row("selfgnn_demo")}),
    "nyc": (
        AT_10,
        {"SelfGNN": Row("selfgnn_gowalla_nyc_tuned")}
        | beside("selfgnn_gowalla_nyc_tuned", "HyperRec", *SEQUENCE_BASELINES),
    ),
    "nyc_sampled": (AT_10, {"SelfGNN, paper recipe": Row("selfgnn_gowalla_nyc")}),
    "beauty": (
        AT_10,
        {"SelfGNN": Row("selfgnn_amazon_beauty_tuned"), "HyperRec": Row("hyperrec_amazon_beauty_tuned")}
        | beside("selfgnn_amazon_beauty_tuned", *SEQUENCE_BASELINES),
    ),
    "diginetica": (
        SESSION,
        {
            "S²-DHCN, aaai": Row("dhcn_diginetica_tuned"),
            "DHCN, aaai": Row("dhcn_diginetica_tuned", "loss_weights.contrast=0"),
            "S²-DHCN, dual": Row("dhcn_diginetica_tuned", "model.variant=dual"),
            "DHCN, dual": Row("dhcn_diginetica_tuned", "model.variant=dual loss_weights.contrast=0"),
        }
        | beside("dhcn_diginetica_tuned", "SASRec", "GRU4Rec", changes=AS_DHCN)
        | beside("dhcn_diginetica_tuned", "ItemKNN", changes="model.shrink=5"),
    ),
    "yoochoose": (
        SESSION,
        {"S²-DHCN, aaai": Row("dhcn_yoochoose_tuned")}
        | beside("dhcn_yoochoose_tuned", "SASRec", "GRU4Rec", changes=AS_DHCN)
        | beside("dhcn_yoochoose_tuned", "ItemKNN", changes="model.decay=0.4 model.shrink=40"),
    ),
}

"""A paper's work on the generated log: a new term for SHT, its weight, baselines, a breakdown, the LaTeX."""

from pathlib import Path

import hgrec_jax as hg
from hgrec_jax.extend import Term


def two_views(model, encoded, batch, graphs):
    """Each user of the batch, as the whole graph has them, and as one with a fifth of its edges dropped."""
    thinned = hg.graphs.drop_edges(model.make_rng("views"), graphs["interactions"], 0.2)
    second = model.encode(graphs | {"interactions": thinned})
    return Term(model.batch_vectors(encoded, batch), model.batch_vectors(second, batch), where=batch.valid)


log = hg.datasets.load("demo")
splits = {"Random": hg.split(log, "random"), "By time": hg.split(log, "time")}
shared = {"metrics": ["recall@10", "ndcg@10"], "epochs": 5, "batch_size": 512}
sht = {"model": hg.models.SHT.tuned(dim=16, hyperedges=8, local_layers=1, layers=1)}
ours = sht | {"losses": {"contrast": (two_views, hg.losses.info_nce)}}
baselines = {
    "SHT": sht,
    "LightGCN": {"model": hg.models.LightGCN.tuned(dim=16, layers=1)},
    "Item-kNN": {"model": hg.models.ItemKNN.tuned()},
}

# The search sees validation scores only.
found = hg.search(shared | ours | {"data": splits["Random"]}, {"loss_weights.contrast": [0.03, 0.3]})
print(found.trials)
ours["loss_weights"] = {"contrast": found.values["loss_weights.contrast"]}

tables = {}
for name, data in splits.items():
    configs = {label: shared | own | {"data": data} for label, own in ({"Ours": ours} | baselines).items()}
    tables[name] = hg.compare(configs, seeds=range(2))
    print(tables[name].by("popularity", metric="ndcg@10"))

print(table := hg.studies.side_by_side(tables))
Path("table.tex").write_text(table.to_latex(), encoding="utf-8")

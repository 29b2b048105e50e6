"""RecBole's half of beside_recbole.py. It runs in RecBole's own environment, and prints JSON."""

import json
import statistics
import sys
import time

import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer

SETTINGS = {
    "LightGCN": {
        "benchmark_filename": ["train", "validation", "test"],
        "load_col": {"inter": ["user_id", "item_id"]},
        "embedding_size": 64,
        "n_layers": 3,
        "eval_batch_size": 2**24,  # its default scores one user at a time, which is far slower
    },
    "SASRec": {
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "hidden_size": 64,
        "inner_size": 64,
        "n_layers": 2,
        "n_heads": 2,
        "MAX_ITEM_LIST_LENGTH": 50,
        "loss_type": "CE",
        "train_neg_sample_args": None,
    },
}


def main(name: str) -> dict[str, float]:
    common = {"data_path": ".", "train_batch_size": 2048, "metrics": ["Recall", "NDCG"]}
    common |= {"topk": [20], "valid_metric": "Recall@20"}
    config = Config(model=name, dataset=name, config_dict=common | SETTINGS[name])
    train, validation, _ = data_preparation(config, create_dataset(config))
    model = get_model(name)(config, train._dataset).to(config["device"])
    trainer, steps = get_trainer(config["MODEL_TYPE"], name)(config, model), []
    started = time.perf_counter()
    for batch, _ in zip(train, range(8), strict=False):
        trainer.optimizer.zero_grad()
        loss = model.calculate_loss(batch.to(config["device"]))
        loss.backward()
        trainer.optimizer.step()
        loss.item()  # waits for a GPU
        steps.append(-started + (started := time.perf_counter()))
    step = statistics.median(steps[1:])
    trainer.evaluate(validation, load_best_model=False)
    times = {"step": step, "epoch": step * len(train), "evaluation": time.perf_counter() - started}
    return times | {"threads": torch.get_num_threads(), "torch": torch.__version__}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv.pop())))

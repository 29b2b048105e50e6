"""`train_and_eval` and `blend`: from a config to a result."""

import time
from collections.abc import Mapping
from typing import Any

from hgrec_jax.blends.config import BlendSettings, resolve_run
from hgrec_jax.blends.fitting import fit_blend
from hgrec_jax.files import as_path
from hgrec_jax.training.finished import has_other_metrics
from hgrec_jax.training.result import Result
from hgrec_jax.training.run import Job, Workdir, fit_model, rescored, run


def train_and_eval(config: Mapping[str, Any], workdir: Workdir = None, *, restart: bool = False) -> Result:
    """Train a model, choose its epoch on validation, and score the test part once.

    A config needs `data` and `model`. The model's recipe gives the defaults for training, and a published
    split may bring its own. On the same CPU and versions, the same seed gives the same result. After Ctrl-C,
    the `KeyboardInterrupt` has the best model so far as its `recommender`.

    - `data`: a split, or a function `data(path=None)` that returns one.
    - `model`: a model object. A blend has `members` in its place: see `blend`.
    - `optimizer`: an optax optimizer, or a function that makes one from `(learning_rate)` or from
      `(learning_rate, steps_per_epoch, epochs)`.
    - `learning_rate`: what that function gets. An optimizer object ignores it.
    - `losses`: by term, a loss, or a pair `(arrays, loss)` that adds a term. Other terms keep the model's.
    - `loss_weights`: by term, a weight or an optax schedule. A term of weight 0 is not computed.
    - `negatives`: `n` uniform draws for each example, `"all"`, or `{"shared": n}` for the whole batch. There,
      `"popularity": p` draws by the training counts to the power `p`, and subtracts the log of each item's
      sampling rate from its score. `"groups": g` gives each of `g` groups of rows its own `n`, which reaches
      more items at the same cost.
    - `negatives_avoid_seen`: keep a user's training items out of their negatives. It follows `exclude_seen`.
    - `hide_targets`: take each step's targets out of its graphs, as the test's targets are. It hides at most
      a quarter of the edges of a graph named "interactions" or "intervals", or half of "sessions".
    - `id_dropout`: with an item table, the share of items that a step treats as new. The default is 0.2.
    - `batch_size`: the most examples in a step.
    - `epochs`: the most epochs to train.
    - `steps_per_epoch`: the steps between two validations. The default is one pass over the examples.
    - `metrics`: names such as "ndcg@10", or functions. The default is hit and NDCG at 10, and hit, recall,
      NDCG and MRR at 20.
    - `eval_negatives`: rank targets against this many sampled items. The default is full ranking.
    - `exclude_seen`: leave a user's own items out of their lists. It is on, except for anonymous sessions and
      `Repeat`.
    - `select`: the validation metric that chooses the epoch, by default "ndcg@10". None keeps the last.
    - `patience`: stop after this many epochs with no better score. The default is 10, and None never stops.
    - `refit`: True trains again from scratch before the test, on the training and validation events, for the
      chosen number of epochs. "all" trains again on all events after the test, and saves that model. The
      default is False.
    - `init_from`: the path of a saved model to start from.
    - `baselines`: by label, more models to test. They must need no training steps.
    - `seed`: it sets the starting parameters, the batches and dropout, and not the split. The default is 0.
    - `on_epoch`: a function that gets each epoch's row of the history as a dict, such as `wandb.log`.
    - `gradient_shares`: report each term's gradient as a share of the ranking term's.
    - `mesh`: the devices to use: a number, "all" or a `jax.sharding.Mesh`. The default is one.
    - `precision`: that of matrix products in training: "float32" by default, "tensorfloat32" or "bfloat16".

    Args:
        config: a dict of those keys.
        workdir: where to leave the run's record and its saved model. An unfinished run there is resumed. A
            finished one whose config differs only in `metrics` is scored again, and nothing is trained.
        restart: start again if that run had other data or another config, where that would be an error.
    """
    return run_config(Job(config, workdir, restart, time.perf_counter(), repeats=True))


def blend(
    members: Mapping[str, Mapping[str, Any]], workdir: Workdir = None, *, restart: bool = False, **config: Any
) -> Result:
    """Train the configs, fit a ranker on their validation lists, refit them, and score the test part once.

    It is `train_and_eval` of `{"members": members, **config}`. A blend's keys are `data`, `metrics`,
    `select`, `exclude_seen`, `eval_negatives`, `refit`, `baselines`, `seed` and `mesh`. What it leaves out
    comes from the members, which must agree on the data and the protocol. `refit` defaults to True.
    Validation metrics go up to @50. `--set members.NAME.KEY=VALUE` reaches a member.
    """
    return train_and_eval({"members": members, **config}, workdir, restart=restart)


def run_config(job: Job) -> Result:
    settings = resolve_run(job.config)
    if job.repeats and job.workdir is not None and has_other_metrics(as_path(job.workdir), settings):
        result = rescored(settings, as_path(job.workdir))
        if result is not None:
            return result
    return run(fit_blend if isinstance(settings, BlendSettings) else fit_model, settings, job)

"""The model, the metrics and the search that `init` writes for some data."""

import numpy as np

from fedhpo.data.dataset import FederatedData

_RARE = 0.1  # of the rows: what all classes but the commonest have together
_WORK, _FEWEST_ROUNDS, _MOST_ROUNDS = 1.3e6, 700, 2700
_ARRAYS = """\
  total_round_num: 81

model: {model}
dataloader: {{batch_size: 16}}
train: {{local_update_steps: 5}}
grad: {{grad_clip: 10.0}}  # keeps a rate that is too high from diverging at once
eval: {{freq: 9, metrics: [{metrics}]}}

hpo:
  scheduler: auto  # tries many candidates briefly and the better ones further, then refines
  budget: 2500  # rounds of all trials together: 10 times what a candidate's 3 courses take
  repeat: 3  # each candidate is scored by the mean of 3 courses
  metric: val_avg_loss
  working_folder: hpo
  ss:  # the search space
    train.optimizer.lr: {{type: float, lower: 1e-3, upper: 1.0, log: true}}
    train.optimizer.weight_decay: {{type: float, lower: 1e-5, upper: 1e-1, log: true}}
"""
_IMAGES = """\
  total_round_num: 27

model: {{type: convnet2, hidden: 64, dropout: 0.0}}
dataloader: {{batch_size: 16}}
train: {{local_update_steps: 3}}
grad: {{grad_clip: 5.0}}  # keeps a rate that is too high from diverging at once
eval: {{freq: 9, metrics: [{metrics}]}}

hpo:
  scheduler: auto  # tries many candidates briefly and the better ones further, then refines
  budget: 160  # rounds of all trials together; raise it if you can wait, or have a GPU (use_gpu)
  metric: val_avg_loss
  working_folder: hpo
  ss:  # the search space
    train.optimizer.lr: {{type: float, lower: 3e-3, upper: 0.3, log: true}}
    train.optimizer.weight_decay: {{type: float, lower: 1e-5, upper: 1e-2, log: true}}
"""
_TABLE = """\
  make_global_eval: true  # also score all clients' rows together
  total_round_num: 36

model: {{type: mlp, hidden: 32, dropout: 0.0}}  # or {{type: lr}}, a linear model
{criterion}dataloader: {{batch_size: 16}}
train: {{local_update_steps: 20, lr_decay: 0.95}}
grad: {{grad_clip: 10.0}}  # keeps a rate that is too high from diverging at once
fedopt: {{use: true, optimizer: {{type: SGD, lr: 1.0}}}}  # the server; without momentum, FedAvg
eval: {{freq: 9, metrics: [{metrics}]}}

hpo:
  scheduler: auto  # tries many candidates briefly, and the better ones further
  searcher: sobol  # spreads them evenly; a model of few validation rows would chase their noise
  budget: {budget}  # rounds of all trials together, for some seconds of training
  repeat: 1  # courses for each candidate; with more, the lead over the runner-up gets an interval
  metric: {metric}
  working_folder: hpo
  ss:  # the search space
    train.optimizer.lr: {{type: float, lower: 5e-4, upper: 5.0, log: true}}
    train.local_update_steps: {{type: int, lower: 1, upper: 128}}
    train.optimizer.weight_decay: [0.0, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3]
    model.hidden: [32, 128]
    model.dropout: {{type: float, lower: 0.0, upper: 0.95}}
    fedopt.optimizer.momentum: {{type: float, lower: 0.0, upper: 0.98}}
"""
_TEXT = """\
  total_round_num: 54

# For a pretrained model: {{type: <hub name or folder>@transformers, lora: {{rank: 4}}}}
model: {{type: lr}}  # a linear model of word counts
{criterion}dataloader: {{batch_size: 16}}
train: {{local_update_steps: 20, lr_decay: 0.98}}
eval: {{freq: 6, metrics: [{metrics}]}}

hpo:
  scheduler: auto  # tries many candidates briefly, and the better ones further
  budget: 500  # rounds of all trials together
  metric: val_avg_loss
  working_folder: hpo
  ss:  # the search space
    train.optimizer.lr: {{type: float, lower: 1e-3, upper: 3.0, log: true}}
    train.optimizer.weight_decay: {{type: float, lower: 1e-5, upper: 1e-2, log: true}}
"""
_BALANCED = "criterion: {class_weight: balanced}  # or the model could ignore the rare rows\n"


def recipe(data: FederatedData | None, sampled: int) -> str:
    """The config from the end of its `federate` section on, for `sampled` clients in a round.

    None is a table that is yet to be corrected.
    """
    if data and data.preparation.get("reader") == "imagefolder" and min(data.input_shape[1:]) >= 4:
        return _IMAGES.format(metrics=_metrics(data, False))
    if data and not data.columns:
        is_text = data.splits["train"].x.dtype == np.int64 and not data.source
        mlp = "{type: mlp, hidden: 32, dropout: 0.0}  # or {type: lr}, a linear model"
        model = "{type: lstm, hidden: 64, layer: 1}" if is_text else mlp
        return _ARRAYS.format(model=model, metrics=_metrics(data, False))
    shares = _class_shares(data) if data else np.ones(0)
    # Weights would cost accuracy where the other classes must still be told apart.
    is_weighted = shares.max(initial=0) > 1 - _RARE
    is_rare = is_weighted or bool((shares * len(shares) < 2 * _RARE).any())
    has_text = data and any("text" in column for column in data.columns)
    return (_TEXT if has_text else _TABLE).format(
        criterion=_BALANCED * bool(is_weighted),
        metrics=_metrics(data, is_rare) if data else "",
        metric="server_global_eval.val_avg_loss" if is_rare else "val_avg_loss",
        budget=_budget(data, sampled) if data else _FEWEST_ROUNDS,
    )


def _budget(data: FederatedData, sampled: int) -> int:
    """Fewer rounds where each costs more: by its clients, the rows to score and a row's width."""
    scored = len(data.splits["val"].y) + len(data.splits["test"].y)
    cost = (sampled + scored / 15_000) * (data.input_shape[0] + data.outputs + 20)
    return min(max(int(round(_WORK / cost, -2)), _FEWEST_ROUNDS), _MOST_ROUNDS)


def _class_shares(data: FederatedData) -> np.ndarray:
    y = data.splits["train"].y
    return np.bincount(y, minlength=len(data.classes)) / len(y) if data.classes else np.ones(0)


def _metrics(data: FederatedData, is_rare: bool) -> str:
    """The most telling one comes first."""
    if not data.classifies:
        return "rmse, mae, r2"
    if is_rare and len(shares := _class_shares(data)) > 2:
        return "balanced_acc, acc, f1"
    if is_rare:  # recall and precision are the second class's
        return "roc_auc, balanced_acc, " + ("recall, precision" if shares[1] < shares[0] else "f1")
    if not data.classes:
        return "roc_auc, f1, acc"
    return "roc_auc, acc" if len(data.classes) == 2 else "acc, f1"

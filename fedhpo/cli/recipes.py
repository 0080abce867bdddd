"""The model, the metrics and the search that `init` writes for some data."""

from dataclasses import dataclass, replace

import numpy as np

from fedhpo.data.dataset import FederatedData

_RARE = 0.1  # of the rows: what all classes but the commonest have together
_WORK, _FEWEST_ROUNDS, _MOST_ROUNDS = 1.3e6, 700, 2700
_RATE, _DECAY = "train.optimizer.lr", "train.optimizer.weight_decay"
_MLP = "model: {type: mlp, hidden: 32, dropout: 0.0}  # or {type: lr}, a linear model"
_CLIP = "grad: {{grad_clip: {}}}  # keeps a rate that is too high from diverging at once"
_BUDGET = "budget: {}  # rounds of all trials together"
_BALANCED = "criterion: {class_weight: balanced}  # or the model could ignore the rare rows"


@dataclass(frozen=True)
class _Recipe:
    """The lines of YAML that depend on the kind of data."""

    federate: list[str]
    model: str
    training: list[str]
    freq: int
    hpo: list[str]
    space: dict[str, str]
    metric: str = "val_avg_loss"

    def text(self, metrics: str) -> str:
        lines = [
            *(f"  {line}" for line in self.federate),
            "",
            self.model,
            "dataloader: {batch_size: 16}",
            *self.training,
            f"eval: {{freq: {self.freq}, metrics: [{metrics}]}}",
            "",
            "hpo:",
            "  scheduler: auto  # tries many candidates briefly, and the better ones further",
            *(f"  {line}" for line in self.hpo),
            f"  metric: {self.metric}",
            "  working_folder: hpo",
            "  ss:  # the search space",
            *(f"    {key}: {values}" for key, values in self.space.items()),
        ]
        return "\n".join([*lines, ""])


def _log(lower: str, upper: str) -> str:
    return f"{{type: float, lower: {lower}, upper: {upper}, log: true}}"


_ARRAYS = _Recipe(
    federate=["total_round_num: 81"],
    model=_MLP,
    training=["train: {local_update_steps: 5}", _CLIP.format(10.0)],
    freq=9,
    hpo=[
        f"{_BUDGET.format(2500)}: 10 times what a candidate's 3 courses take",
        "repeat: 3  # each candidate is scored by the mean of 3 courses",
    ],
    space={_RATE: _log("1e-3", "1.0"), _DECAY: _log("1e-5", "1e-1")},
)
_TOKENS = replace(_ARRAYS, model="model: {type: lstm, hidden: 64, layer: 1}")
_IMAGES = _Recipe(
    federate=["total_round_num: 27"],
    model="model: {type: convnet2, hidden: 64, dropout: 0.0}",
    training=["train: {local_update_steps: 3}", _CLIP.format(5.0)],
    freq=9,
    hpo=[f"{_BUDGET.format(160)}; raise it if you can wait, or have a GPU (use_gpu)"],
    space={_RATE: _log("3e-3", "0.3"), _DECAY: _log("1e-5", "1e-2")},
)
_TEXT = _Recipe(
    federate=["total_round_num: 54"],
    model="# For a pretrained model: {type: <hub name or folder>@transformers, lora: {rank: 4}}\n"
    "model: {type: lr}  # a linear model of word counts",
    training=["train: {local_update_steps: 20, lr_decay: 0.98}"],
    freq=6,
    hpo=[_BUDGET.format(500)],
    space={_RATE: _log("1e-3", "3.0"), _DECAY: _log("1e-5", "1e-2")},
)


def _table(budget: int) -> _Recipe:
    return _Recipe(
        federate=[
            "make_global_eval: true  # also score all clients' rows together",
            "total_round_num: 36",
        ],
        model=_MLP,
        training=[
            "train: {local_update_steps: 20, lr_decay: 0.95}",
            _CLIP.format(10.0),
            "fedopt: {use: true, optimizer: {type: SGD, lr: 1.0}}"
            "  # the server; without momentum, FedAvg",
        ],
        freq=9,
        hpo=[
            "searcher: sobol"
            "  # spreads them evenly; a model of few validation rows would chase their noise",
            f"{_BUDGET.format(budget)}, for some seconds of training",
            "repeat: 1"
            "  # courses for each candidate; with more, the winner's lead gets an interval",
        ],
        space={
            _RATE: _log("5e-4", "5.0"),
            "train.local_update_steps": "{type: int, lower: 1, upper: 128}",
            _DECAY: "[0.0, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3]",
            "model.hidden": "[32, 128]",
            "model.dropout": "{type: float, lower: 0.0, upper: 0.95}",
            "fedopt.optimizer.momentum": "{type: float, lower: 0.0, upper: 0.98}",
        },
    )


def recipe(data: FederatedData | None, sampled: int) -> str:
    """The config from the end of its `federate` section on, for `sampled` clients in a round.

    None is a table that is yet to be corrected.
    """
    if data is None:
        return _table(_FEWEST_ROUNDS).text("")
    if data.preparation.get("reader") == "imagefolder" and min(data.input_shape[1:]) >= 4:
        return _IMAGES.text(_metrics(data, False))
    if not data.columns:
        are_tokens = data.splits["train"].x.dtype == np.int64 and not data.source
        return (_TOKENS if are_tokens else _ARRAYS).text(_metrics(data, False))
    has_text = any("text" in column for column in data.columns)
    chosen, shares = _TEXT if has_text else _table(_budget(data, sampled)), _class_shares(data)
    # Weights would cost accuracy where the other classes must still be told apart.
    is_weighted = shares.max(initial=0) > 1 - _RARE
    is_rare = is_weighted or bool((shares * len(shares) < 2 * _RARE).any())
    if is_weighted:
        chosen = replace(chosen, training=[_BALANCED, *chosen.training])
    if is_rare and not has_text:
        chosen = replace(chosen, metric="server_global_eval.val_avg_loss")
    return chosen.text(_metrics(data, is_rare))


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

"""Users' modules, data and optimisers, through `fedhpo.tune`."""

import logging
import re

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import Dataset, Subset, TensorDataset

import fedhpo
from tests.commands import cli_json

ACC = "client_summarized_weighted_avg.test_acc"
CONFIG = {
    "federate.total_round_num": 4,
    "dataloader.batch_size": 8,  # of 33 and 17 rows, an epoch's last batch has one
    "train": {"batch_or_epoch": "epoch", "local_update_steps": 2},
    "eval": {"freq": 4, "metrics": ["acc"]},
    "hpo": {
        "scheduler": "grid",
        "metric": "val_avg_loss",
        "ss": {"train.optimizer.lr": {"type": "cate", "choices": [0.05, 0.3]}},
    },
}


def federation(tokens=False, opposed=False):
    """The label is the sign of the first input; with `opposed`, reversed for client b."""
    rng = np.random.default_rng(0)

    def part(rows, flip):
        y = np.arange(rows) % 2
        x = rng.normal(size=(rows, 3)).astype("float32")
        x[:, 0] = (2 * y - 1) * rng.uniform(1, 2, rows)
        return (np.digitize(x, [-1, 0, 1]) if tokens else x), y ^ flip

    return {
        name: {"train": part(n, flip), "val": part(10, flip), "test": part(20, flip)}
        for name, n, flip in [("a", 33, 0), ("b", 17, int(opposed))]
    }


def tuned(model, data=None, folder="hpo", **keys):
    keys = {key.replace("__", "."): value for key, value in keys.items()}
    cfg = fedhpo.load_config(CONFIG).with_params(keys | {"hpo.working_folder": folder})
    fedhpo.tune(cfg, data=data or federation(), model=model)
    summary = cli_json("show", folder)
    assert summary["failed"] == 0
    return summary["best"]


def normalised(**options):
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8, **options), nn.Tanh(), nn.Linear(8, 2))


def linear():
    return nn.Linear(3, 2)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 2)

    def forward(self, x):
        return self.fc(x if x.abs().max() < 2 else x / 2)


class Rows(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return torch.from_numpy(self.x[row]), int(self.y[row])


@pytest.mark.parametrize("options", [{}, {"track_running_stats": False}])
def test_batch_norm_trains_on_a_last_batch_of_one_row_in_both_engines(options):
    loop, fused = (
        tuned(lambda: normalised(**options), folder=engine, federate__engine=engine)
        for engine in ("loop", "fused")
    )
    assert loop["test"][ACC] > 0.9
    assert fused["performance"] == pytest.approx(loop["performance"], rel=1e-3)


def test_single_rows_train_the_weights_and_leave_batch_norms_statistics():
    assert tuned(normalised, dataloader__batch_size=1)["test"][ACC] > 0.9
    weights = safetensors.torch.load_file("hpo/best_model.safetensors")
    assert weights["1.running_var"].tolist() == pytest.approx([1] * 8)


@pytest.mark.parametrize(("padding", "engine"), [(None, "fused"), (0, "loop.*Embedding '0'")])
def test_embeddings_get_integer_inputs(caplog, padding, engine):
    caplog.set_level(logging.INFO, "fedhpo")
    model = nn.Sequential(nn.Embedding(4, 4, padding), nn.Flatten(), nn.Linear(12, 2))
    data = federation(tokens=True)
    assert tuned(model, data)["test"][ACC] > 0.9
    assert re.search(f"Engine: {engine}", caplog.text)


def test_control_flow_runs_in_the_loop_engine_with_the_reason_logged(caplog):
    caplog.set_level(logging.INFO, "fedhpo")
    assert tuned(Branching)["test"][ACC] > 0.9
    assert re.search("Engine: loop.*cannot be batched.*control flow", caplog.text)


@pytest.mark.parametrize(
    "form",
    [
        Rows,
        lambda x, y: TensorDataset(torch.from_numpy(x), torch.from_numpy(y)),
        lambda x, y: Subset(Rows(x, y), range(len(y))),
        lambda x, y: {"x": x.tolist(), "y": y.tolist()},
    ],
    ids=["Dataset", "TensorDataset", "Subset", "lists"],
)
def test_each_form_of_a_part_gives_the_score_of_its_arrays(form):
    data = {c: {s: form(*part) for s, part in own.items()} for c, own in federation().items()}
    assert tuned(linear, data)["performance"] == tuned(linear, folder="arrays")["performance"]


@pytest.mark.parametrize(
    "keys",
    [
        {"personalization__local_param": ["3."]},
        {"finetune__before_eval": True, "finetune__local_update_steps": 30},
    ],
    ids=["local head", "fine-tuning"],
)
def test_personalisation_serves_clients_that_no_one_model_can(keys):
    data = federation(opposed=True)
    assert tuned(normalised, data, folder="global")["test"][ACC] < 0.7
    assert tuned(normalised, data, **keys)["test"][ACC] > 0.9


def test_secret_shares_give_the_plain_average():
    secret = tuned(normalised, federate__use_ss=True)["performance"]
    assert secret == pytest.approx(tuned(normalised, folder="plain")["performance"], rel=1e-3)


REFUSED = ("SparseAdam", "Muon")
OPTIMISERS = [
    name
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and torch.optim.Optimizer in kind.__mro__[1:] and name not in REFUSED
]


@pytest.mark.parametrize(
    ("name", "arguments"), [*((name, {}) for name in OPTIMISERS), ("LBFGS", {"max_iter": 2})]
)
def test_every_optimiser_takes_torchs_own_steps(name, arguments):
    torch.manual_seed(0)
    model, data = nn.Linear(3, 2, bias=False), {"a": federation()["a"]}
    keys = {f"train__optimizer__{key}": value for key, value in arguments.items()}
    keys |= {"train__optimizer__type": name, "dataloader__batch_size": 33}
    best = tuned(model, data, federate__total_round_num=1, **keys)

    x, y = map(torch.from_numpy, data["a"]["train"])
    rate = best["params"]["train.optimizer.lr"]
    optimiser = getattr(torch.optim, name)(model.parameters(), lr=rate, **arguments)

    def closure():
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        return loss

    for _ in range(2):
        optimiser.step(closure)
    trained = safetensors.torch.load_file("hpo/best_model.safetensors")["weight"]
    torch.testing.assert_close(trained, model.weight.detach(), rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_an_optimiser_that_needs_special_gradients_is_refused_by_name(name):
    with pytest.raises(fedhpo.ConfigError, match=f"must be one of SGD, .*not '{name}'"):
        tuned(linear, train__optimizer__type=name)

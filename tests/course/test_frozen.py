"""Frozen weights are held once, and a head trains on features that are computed once."""

import json
import logging
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F

import fedhpo
from fedhpo.errors import FolderError, InputChangedError
from fedhpo.store.checkpoints import load_state, save_state

LOSS = "client_summarized_weighted_avg.val_avg_loss"
CONFIG = {
    "federate.total_round_num": 2,
    "dataloader": {"batch_size": 6, "shuffle": False},
    "train.local_update_steps": 2,
    "train.optimizer.lr": 0.3,
}
ONCE = "features that are computed once"


def part(rows, seed):
    y = np.arange(rows) % 2
    x = np.random.default_rng(seed).normal(size=(rows, 3)) + 2 * np.eye(3)[y]
    return x.astype("float32"), y


DATA = {
    name: {"train": part(rows, rows), "val": part(10, rows + 1), "test": part(4, 0)}
    for name, rows in [("a", 12), ("b", 21)]
}


class Net(nn.Module):
    def __init__(self, backbone=None, head=None, width=16, frozen=True):
        super().__init__()
        self.backbone = backbone or nn.Sequential(nn.Linear(3, width), nn.Tanh())
        self.head = head or nn.Linear(width, 2)
        self.backbone.requires_grad_(not frozen)

    def forward(self, x):
        return self.head(self.backbone(x).float())


def made(build=Net, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build()


def train(model, keys=None, data=DATA):
    keys = CONFIG | {"federate.save_to": "model.safetensors"} | (keys or {})
    loss = fedhpo.train(keys, data=data, model=model)[LOSS]
    return loss, safetensors.torch.load(Path("model.safetensors").read_bytes())


def tune(model, keys=None, space=None):
    space = space or {"train.optimizer.lr": [0.1, 0.3]}
    hpo = {"scheduler": "grid", "metric": LOSS, "ss": space, "working_folder": "hpo"}
    return fedhpo.tune(CONFIG | {"hpo": hpo} | (keys or {}), data=DATA, model=model)


def fedavg(model):
    """The validation loss after two rounds in plain torch. A client starts from all entries."""
    for _ in range(2):
        start, ends = {n: v.clone() for n, v in model.state_dict().items()}, []
        trained = {n: p for n, p in model.named_parameters() if p.requires_grad}
        for parts in DATA.values():
            model.load_state_dict(start)
            x, y = map(torch.from_numpy, parts["train"])
            for rows in (slice(0, 6), slice(6, 12)):
                model.train().zero_grad()
                F.cross_entropy(model(x[rows]), y[rows]).backward()
                for parameter in trained.values():
                    parameter.data -= 0.3 * parameter.grad
            ends.append({n: p.detach().clone() for n, p in trained.items()})
        model.load_state_dict(
            start | {n: (12 * ends[0][n] + 21 * ends[1][n]) / 33 for n in trained}
        )
    x, y = (torch.from_numpy(np.concatenate([p["val"][k] for p in DATA.values()])) for k in (0, 1))
    return F.cross_entropy(model.eval()(x), y).item()


def checkpoints():
    return sorted(path.parent for path in Path("hpo").rglob("state.*"))


class Half(Net):
    def __init__(self):
        super().__init__()
        self.backbone.bfloat16()

    def forward(self, x):
        return super().forward(x.bfloat16())


class Functions(Net):
    def __init__(self):
        super().__init__(head=nn.Linear(8, 2))
        self.drop, self.hidden = nn.Dropout(0.3), nn.Linear(16, 8)

    def forward(self, x):
        x = F.relu(self.hidden(self.drop(self.backbone(x - 0.5))))
        return self.head(F.dropout(x, 0.2, self.training)) / 2


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.last = nn.Linear(16, 16), nn.Linear(16, 2)

    def forward(self, x):
        return self.last(x + self.inner(x).tanh())


class PoolsLater(Net):
    def forward(self, x):
        scores = self.head(self.backbone(torch.stack([x, 2 * x], 1)))
        return scores[torch.arange(len(x)), (x[:, 0] > 0).long()]


class Noisy(Net):
    def forward(self, x):
        rarely = (torch.rand(len(x), 1) > 0.001).float() if self.training else 1
        return self.head(self.backbone(x) * rarely)


class Centred(Net):
    def forward(self, x):
        return self.head(self.backbone(x - x.mean(0)))


class Prompted(Net):
    def __init__(self):
        super().__init__()
        self.prompt = nn.Parameter(torch.zeros(3))

    def forward(self, x):
        return super().forward(x + self.prompt)


class Branches(Net):
    def forward(self, x):
        outputs = super().forward(x)
        return outputs / 2 if outputs.abs().max() > 1.5 else outputs


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient / 2


class OwnGradient(Net):
    def forward(self, x):
        return Reversed.apply(super().forward(x))


def with_norm(**keys):
    return Net(nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16)), **keys)


def with_dropout(**keys):
    return Net(nn.Sequential(nn.Linear(3, 16), nn.Dropout(0.4), nn.Linear(16, 16)), **keys)


def convolutional():
    layers = nn.Unflatten(1, (1, 1, 3)), nn.Conv2d(1, 8, (1, 2)), nn.ReLU(), nn.Flatten()
    return Net(nn.Sequential(*layers))


MODELS = {  # and whether the short cut holds
    "linear head": (Net, True),
    "convolutional": (convolutional, True),
    "bfloat16": (Half, True),
    "functions and dropout in the head": (Functions, True),
    "residual head": (lambda: Net(head=Residual()), True),
    "pooled after the head": (PoolsLater, True),
    "dropout in the backbone": (with_dropout, False),
    "batch norm in the backbone": (with_norm, False),
    "rare noise": (Noisy, False),
    "rows that see each other": (Centred, False),
    "a trained prompt": (Prompted, False),
    "a branch on values": (Branches, False),
    "a gradient of its own": (OwnGradient, False),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_short_cut_is_taken_only_where_it_changes_nothing(name, caplog):
    build, is_cut = MODELS[name]
    expected, whole = train(made(build), {"federate.engine": "loop"})
    with caplog.at_level(logging.INFO, "fedhpo"):
        found, saved = train(made(build))
    assert (ONCE in caplog.text) == is_cut
    tolerance = 0.01 if build is Half else 1e-5
    assert found == pytest.approx(expected, abs=tolerance)
    assert saved.keys() == made(build).state_dict().keys()
    torch.testing.assert_close(saved, whole, atol=tolerance, rtol=0)


@pytest.mark.parametrize("build", [Net, Prompted])
@pytest.mark.parametrize("engine", ["auto", "loop"])
def test_a_course_equals_plain_torch_and_saves_the_backbone_bit_for_bit(build, engine):
    loss, saved = train(made(build), {"federate.engine": engine})
    assert loss == pytest.approx(fedavg(made(build)), abs=1e-5)
    assert torch.equal(saved["backbone.0.weight"], made(build).backbone[0].weight)


def test_the_backbone_sees_each_row_once_however_many_heads_are_searched():
    seen, backbone = [], made().backbone
    backbone.register_forward_hook(lambda layer, inputs, output: seen.append(len(output)))

    def factory(model_cfg, input_shape):
        hidden = nn.Linear(16, model_cfg.hidden)
        return Net(backbone, nn.Sequential(hidden, nn.ReLU(), nn.Linear(model_cfg.hidden, 2)))

    tune(factory, space={"model.hidden": [4, 8, 12], "train.optimizer.lr": [0.1, 0.3]})
    # The checks of a model take at most 8 rows at a time.
    assert sorted(rows for rows in seen if rows > 8) == [20, 32]


def test_checkpoints_hold_only_what_trains_and_the_winner_predicts_with_its_own_backbone():
    tune(made(Half))
    for checkpoint in checkpoints():
        assert load_state(checkpoint)[1]["weights"] == ["head.weight", "head.bias"]
    assert checkpoints()
    saved = safetensors.torch.load_file("hpo/best_model.safetensors")
    assert saved["backbone.0.weight"].dtype is torch.bfloat16
    expected, x = made(Half), DATA["a"]["test"][0]
    expected.load_state_dict(saved)
    found = fedhpo.load_model("hpo", model=made(Half, seed=1)).predict_proba(x)
    assert found == pytest.approx(expected(torch.from_numpy(x)).softmax(1).detach(), abs=1e-6)


def test_all_copies_in_a_search_read_the_backbone_from_one_place():
    places, backbone = set(), made().backbone

    class Watched(Prompted):
        def forward(self, x):
            places.add(torch._C._data_address(self.backbone[0].weight))
            return super().forward(x)

    def factory(model_cfg, input_shape):
        model = Watched()
        model.backbone = backbone
        return model

    tune(factory, {"federate.engine": "loop"}, {"model.hidden": [4, 8]})
    assert len(places) == 1


def test_a_swapped_backbone_is_refused_and_the_same_one_resumes():
    best = tune(made()).best_config
    other = made()
    other.backbone[0].weight.data[0, 0] += 1e-3
    with pytest.raises(FolderError, match="frozen weights"):
        tune(other)
    assert tune(made()).best_config == best


def test_a_folder_with_the_backbone_in_its_checkpoints_goes_on():
    """That is how 0.1.0 wrote them."""
    expected = train(made(), {"federate.total_round_num": 4})[0]
    tune(made(), space={"train.optimizer.lr": [0.3]})
    (path,) = Path("hpo").glob("experiment.json")
    header = json.loads(path.read_text())
    del header["frozen_fingerprint"]
    path.write_text(json.dumps(header))
    for checkpoint in checkpoints():
        arrays, notes = load_state(checkpoint)
        del notes["frozen"]
        for name, value in made().backbone.state_dict(prefix="backbone.").items():
            arrays[f"model/{name}"] = value.numpy()
            notes["weights"].append(name)
        save_state(checkpoint, arrays, notes)
    with pytest.raises(InputChangedError, match="other frozen weights"):
        tune(made(seed=1), space={"train.optimizer.lr": [0.3]})
    hpo = {"scheduler": "grid", "metric": LOSS, "working_folder": "hpo"}
    keys = {"hpo": hpo | {"ss": {"train.optimizer.lr": [0.3]}}, "federate.total_round_num": 4}
    longer = fedhpo.tune(CONFIG | keys, data=DATA, model=made(), extend=True)
    assert longer.best_result[LOSS] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("build", [Net, Prompted])
def test_each_repeat_has_its_own_random_backbone(build):
    found = tune(build, {"hpo.repeat": 2}, {"train.optimizer.lr": [0.3]})
    starts = []
    for repeat, trial in enumerate(found.trials):
        # At a rate of 0, the saved model is the one that the repeat starts from.
        start = train(build, {"hpo.trial_index": repeat, "train.optimizer.lr": 0.0})[1]
        model = build()
        model.load_state_dict(start)
        starts.append(start["backbone.0.weight"])
        assert trial.last_result[LOSS] == pytest.approx(fedavg(model), abs=1e-5)
    assert not torch.equal(*starts)


class WritesRarely(Prompted):
    """Only the second batch of client b sets it off, which the checks do not see."""

    def forward(self, x):
        if self.training and len(x) == 6 and torch.equal(x, MARKED):
            self.backbone[0].bias.data += 1
        return super().forward(x)


MARKED = torch.from_numpy(DATA["b"]["train"][0][6:12])


def test_what_a_client_writes_into_a_frozen_tensor_reaches_no_one_else():
    given = made(WritesRarely)
    loss, saved = train(given, {"federate.engine": "loop"})
    assert loss == pytest.approx(fedavg(made(WritesRarely)), abs=1e-5)
    for bias in (saved["backbone.0.bias"], given.backbone[0].bias):
        assert torch.equal(bias, made().backbone[0].bias)


@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("engine", ["auto", "loop"])
def test_a_buffer_that_changes_only_later_is_averaged(size, engine):
    class Late(Net):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.zeros(()))
            self.register_buffer("count", torch.zeros(size))

        def forward(self, x):
            if self.training:
                self.steps += 1
                if self.steps % 3 == 0:
                    self.count += 1
            return super().forward(x)

    saved = train(made(Late), {"federate.engine": engine})[1]
    assert saved["steps"] == 4
    assert saved["count"] == pytest.approx(np.ones(size))


class WritesByName(Net):
    def __init__(self, size=1, frozen=True):
        super().__init__(frozen=frozen)
        self.backbone.register_buffer("count", torch.zeros(size))

    def forward(self, x):
        if self.training and len(x) == 6 and torch.equal(x, MARKED):
            self.get_buffer("backbone.count").add_(1)
        return super().forward(x)


@pytest.mark.parametrize(("size", "frozen"), [(1, True), (20_000, False)])
@pytest.mark.parametrize("engine", ["auto", "loop"])
def test_a_buffer_that_one_batch_alone_writes_to_is_averaged(size, frozen, engine):
    saved = train(made(lambda: WritesByName(size, frozen)), {"federate.engine": engine})[1]
    # Client b, with 21 of the 33 rows, adds 1 in each of two rounds.
    assert saved["backbone.count"] == pytest.approx(np.full(size, 2 * 21 / 33))


def test_model_freeze_freezes_a_layers_buffers_too():
    keys = {"federate.engine": "loop", "model.freeze": ["backbone"]}
    assert train(made(WritesByName), keys)[1]["backbone.count"] == 0


def test_model_freeze_may_name_a_buffer(caplog):
    class Centring(Functions):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.tensor([1.0, 1.0, 0.0]))

        def forward(self, x):
            return super().forward(x - self.mean)

    with caplog.at_level(logging.INFO, "fedhpo"):
        expected = train(made(Centring))[0]
        assert ONCE not in caplog.text
        found = train(made(Centring), {"model.freeze": ["mean"]})[0]
    assert ONCE in caplog.text
    assert found == pytest.approx(expected, abs=1e-5)


def test_restore_from_brings_its_backbone():
    safetensors.torch.save_file(made(seed=1).state_dict(), "start.safetensors")
    loss, saved = train(made(), {"federate.restore_from": "start.safetensors"})
    assert loss == pytest.approx(fedavg(made(seed=1)), abs=1e-5)
    assert torch.equal(saved["backbone.0.bias"], made(seed=1).backbone[0].bias)


@pytest.mark.parametrize("build", [with_dropout, with_norm])
def test_model_freeze_keeps_its_layers_in_evaluation_mode(build, caplog):
    given, expected = (made(lambda: build(frozen=False)) for _ in range(2))
    with caplog.at_level(logging.INFO, "fedhpo"):
        loss, _ = train(given, {"model.freeze": ["backbone"]})
    expected.backbone.requires_grad_(False).eval().train = lambda mode: None
    assert loss == pytest.approx(fedavg(expected), abs=1e-5)
    assert ONCE in caplog.text
    assert all(parameter.requires_grad for parameter in given.parameters())


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["encoder"], "no parameter has 'encoder' in its name.*backbone.0, head"),
        (["backbone", "head"], "leaves no parameter to train"),
    ],
)
def test_model_freeze_is_refused_by_name(parts, message):
    with pytest.raises(fedhpo.ConfigError, match=f"model.freeze: .*{message}"):
        train(made(), {"model.freeze": parts})


def test_model_freeze_refuses_the_statistics_of_a_layer_that_goes_on_learning_them():
    def normed(model_cfg, shape):
        return nn.Sequential(nn.BatchNorm1d(*shape), nn.Linear(*shape, 3))

    with pytest.raises(fedhpo.ConfigError, match="no parameter has 'running_mean'"):
        fedhpo.train({"data.type": "wine", "model.freeze": ["running_mean"]}, model=normed)


def test_model_freeze_is_read_as_a_key_and_still_makes_its_section_immutable(caplog):
    cfg = fedhpo.load_config({"model.freeze": ["fc"]}).clone()
    cfg.defrost()
    assert cfg.model.freeze == ["fc"]
    cfg.model.freeze()
    assert cfg.model.is_frozen()
    assert not caplog.records


@pytest.mark.parametrize(
    "keys",
    [
        {"fedprox.use": True, "fedprox.mu": 0.5, "fedopt.use": True},
        {"federate.method": "SCAFFOLD"},
        {"federate.method": "Ditto"},
        {"federate.method": "pFedMe"},
        {"federate.method": "global"},
        {"personalization.local_param": ["bias"], "finetune.before_eval": True},
        {"privacy": {"use": True, "noise_multiplier": 0.1, "clip": 1.0}},
    ],
    ids=str,
)
def test_algorithms_score_the_same_on_features(keys):
    expected = train(made(Functions), keys | {"federate.engine": "loop"})[0]
    assert train(made(Functions), keys)[0] == pytest.approx(expected, abs=1e-5)


def test_a_model_file_is_what_safetensors_itself_writes():
    class Mixed(Half):
        def __init__(self):
            super().__init__()
            self.head.register_buffer("zähler", torch.tensor(3))
            self.head.register_buffer("mask", torch.eye(3, dtype=torch.bool).T)
            self.head.register_buffer("none", torch.zeros(0, 2))

    saved = train(made(Mixed))[1]
    with safetensors.safe_open("model.safetensors", "pt") as file:
        expected = safetensors.torch.save(saved, file.metadata())
    assert Path("model.safetensors").read_bytes() == expected
    assert saved["head.zähler"] == 3
    assert torch.equal(saved["head.mask"], torch.eye(3, dtype=torch.bool))


def test_the_members_of_a_front_share_the_winners_large_backbone():
    def wide():
        return Net(nn.Sequential(nn.Linear(3, 512), nn.Linear(512, 512), nn.Tanh()), width=512)

    keys = {"hpo.objectives": ["val_avg_loss", "cost.bytes_up"], "compression.method": "topk"}
    tune(made(wide), keys | {"train.optimizer.lr": 0.01}, {"compression.share": [0.05, 1.0]})
    members, x = sorted(Path("hpo/front").glob("*/model.safetensors")), DATA["a"]["test"][0]
    assert len(members) == 2
    for member in members:
        assert member.stat().st_size < 10_000
        expected = made(wide)
        expected.head.load_state_dict(
            {n.removeprefix("head."): w for n, w in safetensors.torch.load_file(member).items()}
        )
        found = fedhpo.load_model(member, model=made(wide, seed=1)).predict_proba(x)
        assert found == pytest.approx(expected(torch.from_numpy(x)).softmax(1).detach(), abs=1e-6)
    safetensors.torch.save_file(made(wide, seed=1).state_dict(), "hpo/best_model.safetensors")
    with pytest.raises(fedhpo.ConfigError, match=r"best_model.safetensors, which .* holds others"):
        fedhpo.load_model(members[0], model=made(wide))


class Rows(torch.utils.data.Dataset):
    def __init__(self, part, noise):
        self.x, self.y, self.noise = torch.from_numpy(part[0]), part[1], noise

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.x[row] + self.noise * torch.randn(3), self.y[row]


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_lazy_rows_are_read_again_only_if_they_are_augmented(noise, caplog):
    data = {c: parts | {"train": Rows(parts["train"], noise)} for c, parts in DATA.items()}
    expected = train(made(), {"data.lazy": True, "federate.engine": "loop"}, data)[0]
    with caplog.at_level(logging.INFO, "fedhpo"):
        assert train(made(), {"data.lazy": True}, data)[0] == pytest.approx(expected, abs=1e-5)
    assert (ONCE in caplog.text) == (not noise)


def test_a_worker_is_sent_the_features(courses):
    runner = courses(CONFIG, DATA, made(Counting)).runner
    assert 32 in BATCHES
    BATCHES.clear()
    pickle.loads(pickle.dumps(runner))
    assert 0 < max(BATCHES) <= 8


BATCHES = []


class Counting(Net):
    def forward(self, x):
        BATCHES.append(len(x))
        return super().forward(x)


def test_repeats_with_backbones_of_their_own_may_be_handed_over_together(courses):
    made = courses(CONFIG, DATA, Net)
    jobs = [made.job(name=f"t{repeat}", repeat=repeat) for repeat in (0, 1)]
    later = map(made.after, jobs, made.runner.advance(jobs, 1))
    found = [outcome.results[-1][LOSS] for outcome in made.runner.advance([*later], 2)]
    assert found == pytest.approx([train(Net, {"hpo.trial_index": r})[0] for r in (0, 1)])

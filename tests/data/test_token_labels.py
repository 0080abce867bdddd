"""Labels for each token."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from torch import nn
from torch.nn import functional

import fedhpo
from fedhpo.course.scores import tokens
from fedhpo.errors import ConfigError, DataError
from fedhpo.metrics.clients import client_metrics
from tests.commands import cli, write_config

COURSE = {
    "federate.total_round_num": 2,
    "train.optimizer.lr": 0.5,
    "train.batch_or_epoch": "epoch",
    "train.local_update_steps": 1,
    "dataloader.batch_size": 3,
    "dataloader.shuffle": False,
    "eval.metrics": ["acc", "f1", "hits@2"],
}
SEARCH = COURSE | {"hpo.scheduler": "grid", "hpo.ss": {"train.optimizer.lr": [0.5]}}
TEST = "client_summarized_weighted_avg.test_"


class Tagger(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 4), nn.Linear(4, classes)

    def forward(self, input_ids):
        return {"logits": self.head(self.embedding(input_ids))}


def clients(as_mapping=False):
    """Rows have from none to all of their tokens labelled, and one whole batch has none."""
    rng = np.random.default_rng(0)

    def part(rows):
        x = rng.integers(0, 9, (rows, 5))
        y = np.where(np.arange(5) < rng.integers(1, 6, (rows, 1)), x % 3, -100)
        y[:3] = -100
        return {"input_ids": x} if as_mapping else x, y

    sizes = {"a": 7, "b": 12}
    return {name: {s: part(rows) for s in ("train", "val", "test")} for name, rows in sizes.items()}


def joined(data, split):
    return [np.concatenate([own[split][side] for own in data.values()]) for side in (0, 1)]


def plain_fedavg(model, data, weight):
    rows = sum(len(own["train"][1]) for own in data.values())
    for _ in range(2):
        average = dict.fromkeys(model.state_dict(), 0)
        for own in data.values():
            local, (x, y) = copy.deepcopy(model), map(torch.tensor, own["train"])
            optimizer = torch.optim.SGD(local.parameters(), lr=0.5)
            for ids, labels in list(zip(x.split(3), y.split(3), strict=True))[1:]:
                optimizer.zero_grad()
                logits = local(ids)["logits"].transpose(1, 2)
                loss = functional.cross_entropy(logits, labels, weight, reduction="sum")
                (loss / (labels != -100).sum()).backward()
                optimizer.step()
            for name, value in local.state_dict().items():
                average[name] += value * len(y) / rows
        model.load_state_dict(average)
    return model


@pytest.mark.parametrize(("as_mapping", "balanced"), [(False, False), (True, False), (True, True)])
def test_a_course_is_a_plain_loop_and_its_metrics_count_tokens(as_mapping, balanced):
    torch.manual_seed(0)
    model, cfg, weight = Tagger(), dict(COURSE), None
    if balanced:
        known = joined(clients(), "train")[1]
        counts = np.bincount(known[known >= 0])
        cfg["criterion.class_weight"] = "balanced"
        weight = torch.tensor(counts.sum() / 3 / counts, dtype=torch.float32)
    found = fedhpo.train(cfg, clients(as_mapping), model)
    x, y = map(torch.tensor, joined(clients(), "test"))
    trained = plain_fedavg(model, clients(), weight).requires_grad_(False)
    logits, y = trained(x)["logits"][y >= 0], y[y >= 0]
    loss = functional.cross_entropy(logits, y, weight, reduction="none").mean()
    assert found[TEST + "avg_loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert found[TEST + "acc"] == pytest.approx((logits.argmax(1) == y).double().mean().item())
    assert found[TEST + "total"] == len(y)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(2, 4))
def test_metrics_are_those_of_the_labelled_tokens_alone(seed, rows, positions):
    rng = np.random.default_rng(seed)
    y = rng.choice([-100, 0, 1, 2], (rows, positions))
    y[0, 0] = 1
    outputs = rng.normal(size=(1, rows, positions * 3))
    found = client_metrics(["f1"], outputs, np.ones((1, rows)), y, np.array([0, rows]))
    predicted = outputs.reshape(rows, positions, 3).argmax(2)
    expected = metrics.f1_score(y[y >= 0], predicted[y >= 0], average="macro")
    assert found["f1"].item() == pytest.approx(expected)


def test_a_search_from_an_npz_file_is_set_beside_the_commonest_class_and_predicts():
    fedhpo.register_model("tagger", lambda model_cfg, input_shape: Tagger(model_cfg.out_channels))
    data = clients()
    (x, y), (test_x, test_y) = joined(data, "train"), joined(data, "test")
    split = np.repeat(["train", "val", "test"], len(y))
    np.savez("tags.npz", x=np.vstack([x, x, test_x]), y=np.vstack([y, y, test_y]), split=split)
    source = {"data.type": "npz", "data.file_path": "tags.npz", "model.type": "tagger"}
    source |= {"federate.client_num": 2, "hpo.personalize": True}
    write_config(SEARCH | source)
    assert "a class for each token" in cli("check", "tune.yaml").stdout
    cli("tune", "tune.yaml")
    constant = json.loads(Path("hpo/assessment.json").read_text())["constant"]
    shares = np.bincount(y[y >= 0]) / (y >= 0).sum()
    assert constant[TEST + "acc"] == pytest.approx((test_y[test_y >= 0] == shares.argmax()).mean())
    assert constant[TEST + "avg_loss"] == pytest.approx(-np.log(shares[test_y[test_y >= 0]]).mean())
    assert "for each token, one of 3 classes" in Path("hpo/report.html").read_text()

    model = fedhpo.load_model("hpo")
    expected = model.module(torch.tensor(test_x))["logits"].softmax(2).detach().numpy()
    np.testing.assert_allclose(model.predict_proba(test_x), expected, atol=1e-6)
    assert model.predict(test_x[:, :2]).tolist() == expected.argmax(2)[:, :2].tolist()
    np.savez("new.npz", x=test_x)
    cli("predict", "hpo", "new.npz", "-o", "scored.csv")
    assert pd.read_csv("scored.csv").to_numpy().tolist() == expected.argmax(2).tolist()


def test_a_vocabulary_too_large_to_keep_gives_the_same_scores(monkeypatch):
    def search(folder, **further):
        cfg = SEARCH | {"hpo.working_folder": folder, "personalization.local_param": ["head.bias"]}
        result = fedhpo.tune(cfg | further, clients(), lambda: Tagger(300)).best_result
        assessment = json.loads(Path(folder, "assessment.json").read_text())
        ends = [end for pair in assessment["intervals"].values() for end in pair]
        return [
            *(v for n, v in result.items() if TEST in n),
            *assessment["constant"].values(),
        ], ends

    expected, _ = search("whole")
    monkeypatch.setattr(tokens, "_MOST_OUTPUTS", 0)
    found, ends = search("ranks")
    assert found == pytest.approx(expected)
    assert ends
    assert np.isfinite(ends).all()
    with pytest.raises(ConfigError, match="'roc_auc' needs all 300 outputs"):
        search("refused", **{"eval.metrics": ["roc_auc"]})


def test_whole_numbers_for_several_outputs_stay_targets():
    x = np.arange(24).reshape(8, 3) % 5
    data = {"a": {"train": (x, x + 1), "val": (x, x + 1)}}
    model = nn.Sequential(nn.Embedding(5, 1), nn.Flatten())
    cfg = {"federate.total_round_num": 1, "train.optimizer.lr": 0.0}
    found = fedhpo.train(cfg, data, model)["client_summarized_weighted_avg.val_avg_loss"]
    errors = model(torch.tensor(x)).detach().numpy() - (x + 1)
    assert found == pytest.approx(np.square(errors).mean())
    with pytest.raises(ConfigError, match=r"set criterion\.type to CrossEntropyLoss"):
        fedhpo.train(cfg, data, lambda: Tagger(6))


def test_a_criterion_that_reads_whole_rows_of_targets_still_gets_them():
    @fedhpo.register_criterion("by_row")
    def by_row(output, target):
        logits = output.view(len(output), 5, 3).transpose(1, 2)
        return functional.cross_entropy(logits, target.long(), reduction="none").mean(1)

    cfg = COURSE | {"criterion.type": "by_row", "eval.metrics": []}
    assert fedhpo.train(cfg, clients(), Tagger)[TEST + "total"] == 7 + 12


def test_labels_and_outputs_that_do_not_fit_are_named():
    data = clients()
    with pytest.raises(ConfigError, match=r"Return \[rows, positions, classes\]"):
        fedhpo.train(COURSE, data, nn.Sequential(nn.Embedding(9, 3), nn.Flatten()))
    with pytest.raises(ConfigError, match="has 2 outputs, but the data has 3 classes"):
        fedhpo.train(COURSE, data, Tagger(2))
    with pytest.raises(ConfigError, match="each token has a label"):
        fedhpo.train(COURSE | {"federate.engine": "fused"}, data, Tagger)
    data["b"]["val"][1][4, 2] = -1
    with pytest.raises(DataError, match="client 'b', val, row 4: the label at position 2 is -1"):
        fedhpo.train(COURSE, data, Tagger)


def test_faulty_labels_are_drawn_among_the_classes_for_labelled_tokens_only():
    seen = []

    @fedhpo.register_criterion("noting")
    def noting(output, target):
        seen.append(target.tolist())
        return functional.cross_entropy(output, target, reduction="none")

    def labels(share):
        seen.clear()
        faults = {"faults.kind": "labels", "faults.clients": ["b"], "faults.strength": share}
        fedhpo.train(COURSE | faults | {"criterion.type": "noting"}, clients(), Tagger)
        return [label for batch in seen for label in batch]

    true, drawn = labels(0.0), labels(1.0)
    assert len(drawn) == len(true)
    assert drawn != true
    assert set(drawn) == {0, 1, 2}

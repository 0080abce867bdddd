"""Class weights, several labels, and the metrics and losses that tables need."""

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn import metrics
from torch import nn

import fedhpo
from tests.tables.made import POOLED, amounts, patients, risk, trained, with_splits

ENGINES = ["loop", "fused", "auto"]


def held_out(table):
    return table[table.split == "test"], fedhpo.load_model("exp/train_1")


@pytest.mark.parametrize("classes", [2, 3])
def test_the_metrics_of_classes_are_scikit_learns(classes):
    table = with_splits(patients())
    noisy = risk(table) + np.random.default_rng(3).normal(size=300)
    table["label"] = np.digitize(noisy, [0.6, -0.5][: classes - 1])
    found = trained(table, {"eval.metrics": ["recall", "precision", "balanced_acc"]})
    rows, model = held_out(table)
    pair, average = (rows.label, model.predict(rows)), "binary" if classes == 2 else "macro"
    assert found[POOLED + "recall"] == approx(metrics.recall_score(*pair, average=average))
    assert found[POOLED + "precision"] == approx(metrics.precision_score(*pair, average=average))
    assert found[POOLED + "balanced_acc"] == approx(metrics.balanced_accuracy_score(*pair))


@pytest.mark.parametrize("engine", ENGINES)
def test_several_labels_have_scikit_learns_metrics(engine):
    table = with_splits(patients())
    table["high"] = table.marker + np.random.default_rng(3).normal(size=300) > 5.5
    names = ["acc", "f1", "recall", "precision", "roc_auc", "ap"]
    keys = {"data.label_column": ["label", "high"], "eval.metrics": names}
    found = trained(table, keys | {"federate.engine": engine, "train.optimizer.lr": 0.5})
    rows, model = held_out(table)
    y, chances = np.c_[rows.label == "yes", rows.high], model.predict_proba(rows)
    assert model.classes_.tolist() == ["label", "high"]
    assert model.predict(rows).tolist() == [
        [["no", "yes"][a], b] for a, b in (chances > 0.5).tolist()
    ]
    expected = {
        "acc": metrics.accuracy_score(y, chances > 0.5),
        "f1": metrics.f1_score(y, chances > 0.5, average="macro"),
        "recall": metrics.recall_score(y, chances > 0.5, average="macro"),
        "precision": metrics.precision_score(y, chances > 0.5, average="macro"),
        "roc_auc": metrics.roc_auc_score(y, chances),
        "ap": metrics.average_precision_score(y, chances),
        "avg_loss": metrics.log_loss(y.ravel(), chances.ravel()),
    }
    assert {name: found[POOLED + name] for name in expected} == approx(expected, rel=1e-5)
    assert expected["roc_auc"] > 0.8  # the second label is mostly noise


def test_several_targets_keep_their_own_units():
    table = with_splits(amounts(patients(), 1e4)).assign(dose=lambda t: t.age / 1000 + 0.0001)
    keys = {"data.label_column": ["label", "dose"], "data.standardize_label": True}
    found = trained(table, keys | {"eval.metrics": ["r2", "mae"], "federate.total_round_num": 12})
    rows, model = held_out(table)
    pair = rows[["label", "dose"]], model.predict(rows)
    assert 0.95 < found[POOLED + "r2"] == approx(metrics.r2_score(*pair), rel=1e-5)
    assert found[POOLED + "mae"] == approx(metrics.mean_absolute_error(*pair), rel=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("given", ["balanced", [0.5, 3.0], {"yes": 3.0}])
def test_a_weighted_step_is_autograds(engine, given):
    table = with_splits(patients()).assign(site="one")
    table["label"] = np.where(risk(table) > 1, "yes", "no")
    keys = {"federate.total_round_num": 1, "train.local_update_steps": 1, "federate.engine": engine}
    keys |= {"dataloader.batch_size": 180, "criterion.class_weight": given, "model.type": "mlp"}
    keys["model.dropout"] = 0.0
    trained(table, keys | {"train.optimizer.lr": 0.0})
    found = trained(table, keys)
    start, end = fedhpo.load_model("exp/train_1"), fedhpo.load_model("exp/train_2")
    y = torch.tensor((table.label == "yes").to_numpy()).long()
    train, test = (torch.tensor((table.split == part).to_numpy()) for part in ("train", "test"))
    weights = {list: given, dict: [1.0, 3.0], str: 90 / y[train].bincount()}[type(given)]

    def loss(model, rows):
        each = nn.CrossEntropyLoss(torch.as_tensor(weights), reduction="none")
        return each(model.module(model.encode(table)), y)[rows].mean()

    loss(start, train).backward()
    for before, after in zip(start.module.parameters(), end.module.parameters(), strict=True):
        torch.testing.assert_close(after, before - 0.1 * before.grad)
    assert found[POOLED + "avg_loss"] == approx(loss(end, test).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("table", "given", "cause"),
    [
        (patients(), [1, 2, 3], "3 weights, but there are 2 classes: no, yes"),
        (patients(), {"Yess": 2}, "no class 'Yess'"),
        (patients(), [0, 0], "every class has the weight 0"),
        (patients(), [1, -1], "class_weight"),
        (patients(), "even", "balanced"),
        (amounts(patients()), "balanced", "regression targets"),
    ],
)
def test_class_weights_that_do_not_fit_are_refused(table, given, cause):
    with pytest.raises(fedhpo.ConfigError, match=cause):
        trained(table, {"criterion.class_weight": given})


@pytest.mark.parametrize(
    ("name", "on_logits", "outputs", "last"),
    [
        ("BCELoss", "BCEWithLogitsLoss", 1, nn.Sigmoid()),
        ("NLLLoss", "CrossEntropyLoss", 2, nn.LogSoftmax(1)),
    ],
)
def test_a_loss_on_probabilities_equals_that_on_logits(name, on_logits, outputs, last):
    def scores(criterion, *layers):
        keys = {"criterion.type": criterion, "eval.metrics": ["acc", "roc_auc"]}
        model = lambda cfg, shape: nn.Sequential(nn.Linear(2, outputs), *layers)  # noqa: E731
        return trained(patients(), keys, model=model)

    assert scores(name, last) == approx(scores(on_logits), rel=1e-4, abs=1e-5)
    with pytest.raises(fedhpo.ConfigError, match=f"set criterion.type to {on_logits}"):
        scores(name)
    built_in = [trained(patients(), {"criterion.type": each}) for each in (name, on_logits)]
    assert built_in[0] == built_in[1]


def test_a_plugin_keeps_a_name_that_became_built_in():
    fedhpo.register_metric("recall", lambda y_true, y_pred, y_prob: 7.0, larger_better=True)
    assert trained(patients(), {"eval.metrics": ["recall"]})[POOLED + "recall"] == 7

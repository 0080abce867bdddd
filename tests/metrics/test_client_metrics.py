import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk

from fedhpo import SUPPORT_METRICS, ConfigError, register_metric
from fedhpo.metrics.clients import client_metrics

CLASS_METRICS = ["acc", "correct", "f1", "roc_auc", "ap", "hits@1", "hits@2"]


def one_against_rest(metric, y, prob):
    labels = [1] if prob.shape[1] == 2 else range(prob.shape[1])
    found = [metric(y == c, prob[:, c]) for c in labels if 0 < (y == c).sum() < len(y)]
    return np.mean(found) if found else np.nan


def by_scikit_learn(y, prob):
    predicted = prob.argmax(1)
    top_two = np.argsort(-prob, axis=1, kind="stable")[:, :2]
    return {
        "acc": sk.accuracy_score(y, predicted),
        "hits@1": sk.accuracy_score(y, predicted),
        "correct": sk.accuracy_score(y, predicted, normalize=False),
        "f1": sk.f1_score(y, predicted, average="macro"),
        "roc_auc": one_against_rest(sk.roc_auc_score, y, prob),
        "ap": one_against_rest(sk.average_precision_score, y, prob),
        "hits@2": (top_two == y[:, None]).any(1).mean(),
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("rows_innermost", [False, True])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_class_metrics_equal_scikit_learns_with_ties_and_empty_clients(width, rows_innermost):
    rng = np.random.default_rng(width)
    offsets = np.array([0, 0, 25, 26, 26, 30, 60, 60])
    y = rng.integers(max(width, 2), size=60)
    distinct = rng.normal(size=(2, 9, width)).astype(np.float32)
    distinct[:, 0] = 0
    outputs = np.ascontiguousarray(distinct[:, rng.integers(9, size=60)])
    logits = np.concatenate([0 * outputs, outputs], 2) if width == 1 else outputs
    prob = softmax(logits.astype(float), axis=2)
    if rows_innermost:
        outputs = np.ascontiguousarray(outputs.swapaxes(1, 2)).swapaxes(1, 2)
    got = client_metrics(CLASS_METRICS, outputs, np.zeros((2, 60)), y, offsets)
    for trial, client in np.ndindex(2, 7):
        rows = slice(offsets[client], offsets[client + 1])
        if rows.start == rows.stop:
            assert all(np.isnan(got[name][trial, client]) for name in CLASS_METRICS)
            continue
        arrays = y[rows], prob[trial, rows].argmax(1), prob[trial, rows]
        for name, value in by_scikit_learn(y[rows], prob[trial, rows]).items():
            expected = pytest.approx(value, nan_ok=True)
            assert got[name][trial, client] == expected, name
            assert name == "hits@2" or SUPPORT_METRICS[name][0](*arrays) == expected, name


@given(st.lists(st.tuples(st.booleans(), st.floats(-9, 9, width=32)), min_size=1, max_size=12))
def test_auc_is_the_share_of_pairs_in_the_right_order(rows):
    y, score = map(np.array, zip(*rows, strict=True))
    outputs = score.astype(np.float32)[None, :, None]
    got = client_metrics(["roc_auc"], outputs, outputs[..., 0], y * 1, np.array([0, len(y)]))
    pairs = [(a > b) + (a == b) / 2 for a in score[y] for b in score[~y]]
    assert got["roc_auc"].item() == pytest.approx(np.mean(pairs) if pairs else np.nan, nan_ok=True)


def test_losses_and_regression_errors_by_hand():
    outputs = np.array([[[1], [5], [2]]], np.float32)
    y = np.array([[0], [2], [4]], np.float32)
    expected = {
        "loss": [10, np.nan, 4],
        "avg_loss": [5, np.nan, 4],
        "total": [2, 0, 1],
        "mse": [5, np.nan, 4],
        "rmse": [5**0.5, np.nan, 2],
        "mae": [2, np.nan, 2],
    }
    got = client_metrics(expected, outputs, np.array([[1.0, 9, 4]]), y, np.array([0, 2, 2, 3]))
    for name, values in expected.items():
        np.testing.assert_allclose(got[name][0], values)
        assert SUPPORT_METRICS[name][0](y[:2], outputs[0, :2], None) == pytest.approx(values[0])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_non_finite_output_voids_its_trial_and_no_other(bad):
    register_metric("always", lambda *arrays: 1.0, larger_better=True)
    y = np.array([0, 1, 0, 1])
    outputs = np.tile(np.eye(2, dtype=np.float32)[y], (2, 1, 1))
    outputs[0, 0, 0] = bad
    names = [*CLASS_METRICS, "loss", "always"]
    got = client_metrics([*names, "total"], outputs, np.ones((2, 4)), y, np.array([0, 2, 4]))
    assert all(np.isnan(got[name][0]).all() and (got[name][1] >= 1).all() for name in names)
    assert (got["total"] == 2).all()


def test_a_split_without_rows_has_only_a_total():
    empty = np.zeros((2, 0, 3), np.float32)
    got = client_metrics(["f1", "total"], empty, empty[..., 0], np.zeros(0, int), np.zeros(3, int))
    assert np.isnan(got["f1"]).all()
    assert got["total"].tolist() == [[0, 0], [0, 0]]


def test_an_overriding_function_sees_each_clients_probabilities_and_cannot_change_the_data():
    @register_metric("acc", larger_better=True, override=True)
    def confidence(y_true, y_pred, y_prob):
        y_true[:] = 0
        return y_prob[0, y_pred[0]]

    y = np.array([1, 1])
    outputs = np.log(np.array([[[1, 3], [4, 1]]], np.float32))
    got = client_metrics(["acc"], outputs, np.zeros((1, 2)), y, np.array([0, 1, 2]))
    np.testing.assert_allclose(got["acc"], [[0.75, 0.8]], rtol=1e-6)
    assert y.tolist() == [1, 1]


def test_a_function_that_returns_no_number_is_named():
    register_metric("silent", lambda *arrays: None, larger_better=True)
    ones = np.ones((1, 1, 1), np.float32)
    with pytest.raises(ConfigError, match="'silent' returned None"):
        client_metrics(["silent"], ones, ones[0], ones[0], np.array([0, 1]))

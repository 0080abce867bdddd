import numpy as np
import pytest

from fedhpo.metrics.names import parse_metric
from fedhpo.metrics.summaries import summarize


def summaries(sizes, **values):
    arrays = {name: np.atleast_2d(np.array(value, float)) for name, value in values.items()}
    names, table = summarize("val", arrays, np.array(sizes))
    assert [parse_metric(name).full for name in names] == names
    return {name.removeprefix("client_summarized_"): table[:, i] for i, name in enumerate(names)}


def test_summaries_of_three_clients_by_hand():
    got = summaries([10, 10, 80], acc=[0.5, 0.5, 1], total=[10, 10, 80], correct=[5, 5, 80])
    expected = {
        "weighted_avg.val_total": 100,
        "avg.val_total": 100,
        "weighted_avg.val_correct": 90,
        "weighted_avg.val_acc": 0.9,
        "avg.val_acc": 2 / 3,
        "fairness.val_acc_std": (1 / 18) ** 0.5,
        "fairness.val_acc_min": 0.5,
        "fairness.val_acc_max": 1,
        "fairness.val_acc_bottom_decile": 0.5,
        "fairness.val_acc_top_decile": 1,
    }
    assert {name: got[name].item() for name in expected} == pytest.approx(expected)


def test_deciles_cut_off_a_tenth_of_the_clients():
    got = summaries([1] * 21, mae=np.arange(21)[::-1])
    assert (got["fairness.val_mae_bottom_decile"], got["fairness.val_mae_top_decile"]) == (2, 18)


def test_undefined_and_empty_clients_are_left_out():
    got = summaries([1, 50, 3, 0], roc_auc=[0.2, np.nan, 0.6, np.nan], loss=[1, 1, 1, np.nan])
    assert got["weighted_avg.val_roc_auc"] == pytest.approx(0.5)
    assert got["fairness.val_roc_auc_std"] == pytest.approx(0.2)
    assert got["fairness.val_roc_auc_max"] == 0.6
    assert got["avg.val_loss"] == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_non_finite_loss_voids_every_summary_of_its_trial(bad):
    got = summaries([1, 1], loss=[[0.1, bad], [3, 4]], correct=[[1, 1], [0, 1]])
    assert all(np.isnan(first) and np.isfinite(second) for first, second in got.values())


def test_no_rows_at_all_give_a_total_of_zero_and_no_score():
    got = summaries([0, 0], loss=[np.nan, np.nan], total=[0, 0])
    assert got["avg.val_total"] == 0
    assert np.isnan(got["weighted_avg.val_loss"])

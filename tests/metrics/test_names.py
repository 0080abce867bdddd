import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import SUPPORT_METRICS, ConfigError, register_metric
from fedhpo.metrics.names import parse_metric
from fedhpo.metrics.registry import check_metrics


def gap(y_true, y_pred, y_prob):
    return 0.0


@pytest.mark.parametrize(
    ("name", "full", "larger_better"),
    [
        ("val_acc", "client_summarized_weighted_avg.val_acc", True),
        ("val_acc_std", "client_summarized_fairness.val_acc_std", False),
        ("val_acc_bottom_decile", "client_summarized_fairness.val_acc_bottom_decile", True),
        ("train_avg_loss_max", "client_summarized_fairness.train_avg_loss_max", False),
        ("server_global_eval.test_hits@37", "server_global_eval.test_hits@37", True),
        ("val_gap", "client_summarized_weighted_avg.val_gap", False),
        ("val_recall_max", "client_summarized_weighted_avg.val_recall_max", True),
        ("val_recall_max_std", "client_summarized_fairness.val_recall_max_std", False),
        ("val_f0.5", "client_summarized_weighted_avg.val_f0.5", True),
    ],
)
def test_names_give_their_full_form_and_direction(name, full, larger_better):
    register_metric("gap", gap, larger_better=False)
    register_metric("recall_max", gap, larger_better=True)
    register_metric("f0.5", gap, larger_better=True)
    parsed = parse_metric(name)
    assert (parsed.full, parsed.larger_better) == (full, larger_better)
    assert parse_metric(full) == parsed


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acc", "weighted_avg.val_acc"),
        ("val_acu", "Did you mean 'acc'.*roc_auc"),
        ("val_hits@0", "unknown metric"),
        ("client_summarised_avg.val_acc", "Did you mean 'client_summarized_avg'"),
        ("client_summarized_fairness.val_acc", "suffixes"),
        ("client_summarized_avg.val_acc_std", "client_summarized_fairness.val_acc_std"),
    ],
)
def test_a_wrong_name_is_refused_with_the_way_out(name, message):
    with pytest.raises(ConfigError, match=message):
        parse_metric(name)


@given(st.lists(st.sampled_from(["server_global_eval.", "val_", "acc", "_std", ".", "_", "x"])))
def test_any_name_is_refused_or_kept_whole(pieces):
    try:
        parsed = parse_metric("".join(pieces))
    except ConfigError:
        return
    assert parsed.full.endswith("".join(pieces))


def test_a_taken_name_needs_override_unless_the_function_is_the_same():
    for _ in range(2):
        register_metric("gap", gap, larger_better=False)
    assert SUPPORT_METRICS["gap"] == (gap, False)
    with pytest.raises(ConfigError, match="override=True"):
        register_metric("acc", gap, larger_better=True)


@pytest.mark.parametrize(("name", "classes"), [("acc", False), ("hits@3", False), ("mae", True)])
def test_a_metric_for_other_labels_is_refused(name, classes):
    check_metrics(["loss", name], not classes)
    with pytest.raises(ConfigError, match=name):
        check_metrics(["loss", name], classes)

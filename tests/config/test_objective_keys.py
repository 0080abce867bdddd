"""How `hpo.objectives` and `hpo.constraints` may be written."""

from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import fedhpo

ACC, BYTES = "client_summarized_weighted_avg.val_acc", "cost.bytes_up"
WORST = "client_summarized_fairness.val_acc_min"


def hpo_of(overrides=(), **hpo):
    return fedhpo.load_config({"hpo": hpo}, overrides).hpo


@pytest.mark.parametrize(
    ("hpo", "objectives", "metric"),
    [
        ({"objectives": ["val_acc", BYTES]}, [ACC, BYTES], ACC),
        ({"objectives": "[bytes_up, val_acc]"}, [BYTES, ACC], ACC),
        ({"objectives": {"val_acc": "max", BYTES: "min"}}, [ACC, BYTES], ACC),
        ({"objectives": BYTES, "constraints": {"val_acc_min": {"min": 0.5}}}, [BYTES], WORST),
        ({"metric": BYTES, "constraints": {"val_acc": {"min": 0.5}}}, [BYTES], ACC),
        ({"objectives": ["val_acc"], "metric": "val_acc_min"}, [ACC], WORST),
    ],
)
def test_names_are_completed_and_the_first_score_is_the_metric(hpo, objectives, metric):
    cfg = fedhpo.load_config({"hpo": hpo})
    assert (cfg.hpo.objectives, cfg.hpo.metric, cfg.hpo.larger_better) == (objectives, metric, True)
    assert fedhpo.load_config(yaml.safe_load(cfg.dump())).hpo == cfg.hpo


def test_the_implied_metric_follows_a_change_of_the_objectives():
    cfg = fedhpo.load_config({"hpo.objectives": ["val_acc"]})
    hpo = fedhpo.load_config(cfg, ["hpo.objectives=[cost.seconds]"]).hpo
    assert (hpo.metric, hpo.larger_better) == ("client_summarized_weighted_avg.val_avg_loss", False)


def test_bounds_may_be_nested_dotted_or_overridden_one_by_one():
    expected = {BYTES: {"max": 1e6}, ACC: {"min": 0.7, "max": 0.9}}
    nested = {"cost": {"bytes_up": {"max": "1e6"}}, "val_acc.min": 0.7, ACC: {"max": 0.9}}
    assert hpo_of(constraints=nested).constraints == expected
    words = ["hpo.constraints.cost.bytes_up.max=1e6", "hpo.constraints.val_acc", "{min: 0.7}"]
    assert hpo_of(words, constraints={ACC: {"min": 0.1, "max": 0.9}}).constraints == expected


def test_a_plugins_metric_keeps_its_mode_for_readers_without_the_plugin():
    fedhpo.register_metric("mine", lambda y_true, **_: 1.0, larger_better=True)
    written = hpo_of(objectives=["val_mine"]).objectives
    assert written == [{"client_summarized_weighted_avg.val_mine": "max"}]


@pytest.mark.parametrize(
    ("hpo", "message"),
    [
        ({"objectives": ["test_acc"]}, "hpo.objectives: 'test_acc' is on the test split"),
        ({"constraints": {"test_acc": {"min": 0}}}, "hpo.constraints: 'test_acc' is on the test"),
        ({"objectives": ["cost.byte_up"]}, "Did you mean 'cost.bytes_up'"),
        ({"objectives": ["val_acc", ACC]}, "is there twice"),
        ({"objectives": {"val_acc": "min"}}, "is max, not min"),
        ({"objectives": [3]}, "must be a list of metrics"),
        ({"objectives": ["val_acc"], "metric": BYTES}, "Put it first in hpo.objectives"),
        ({"constraints": {BYTES: 8}}, "cost.bytes_up: must be a bound such as"),
        ({"constraints": {BYTES: {"most": 8}}}, "cost.bytes_up.most: must be a bound"),
        ({"constraints": {BYTES: {}}}, "cost.bytes_up: must be a bound"),
        ({"constraints": {BYTES: {"max": "1 MB"}}}, "max: must be a finite number"),
        ({"constraints": {BYTES: {"min": 2, "max": 1}}}, "no value is both"),
        ({"constraints": [BYTES]}, "must be a mapping"),
        ({"trainable": "a:b", "objectives": ["latency"]}, "Write {latency: min} or"),
        ({"trainable": "a:b", "metric": "", "constraints": {"a": {"min": 1}}}, "to optimise"),
    ],
)
def test_a_mistake_is_named(hpo, message):
    with pytest.raises(fedhpo.ConfigError) as raised:
        hpo_of(**hpo)
    assert message in str(raised.value)


WORDS = st.sampled_from(["val_acc", BYTES, "cost", "min", "max", "", ".", "acc", "[", "1e3"])
DATA = st.recursive(
    WORDS | st.none() | st.booleans() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(["objectives", "constraints"]), DATA)
def test_any_data_is_refused_or_reads_back_the_same(key, value):
    hpo = None
    with suppress(fedhpo.ConfigError):
        hpo = hpo_of(**{key: value})
    assert hpo is None or hpo_of(**{key: hpo[key]})[key] == hpo[key]

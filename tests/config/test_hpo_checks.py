import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import CN, ConfigError, get_scheduler, global_cfg, load_config, register_scheduler

FEDEX = {"hpo.fedex.use": True, "federate.use_diff": True}
LR = "train.optimizer.lr"


@pytest.fixture(autouse=True)
def method_names():
    for name in ("fedex", "fts", "pfedhpo"):
        register_scheduler(name, lambda study: None, override=True)


@pytest.mark.parametrize(
    ("name", "full", "larger_better"),
    [
        ("val_acc", "client_summarized_weighted_avg.val_acc", True),
        ("val_acc_std", "client_summarized_fairness.val_acc_std", False),
        ("client_summarized_avg.val_acc", "client_summarized_avg.val_acc", True),
    ],
)
def test_the_direction_follows_the_metric(name, full, larger_better, caplog):
    hpo = load_config({}, ["hpo.metric", name]).hpo
    assert (hpo.metric, hpo.larger_better, caplog.messages) == (full, larger_better, [])


def test_only_a_direction_that_the_user_set_is_warned_about(caplog):
    cfg = load_config({"hpo.metric": "val_acc"})
    for source in (cfg, cfg.to_dict()):
        assert not load_config(source, ["hpo.metric=val_loss"]).hpo.larger_better
    cfg.merge_from_list(["hpo.metric", "val_loss"])
    assert not caplog.messages
    cfg.hpo.larger_better = True
    cfg.assert_cfg()
    assert not load_config({"hpo.larger_better": True}).hpo.larger_better
    assert len(caplog.messages) == 2


def test_a_trainable_has_its_own_metric_direction_and_keys():
    hpo = {"trainable": "m:f", "metric": "gain", "larger_better": True, "ss": {"model": ["a"]}}
    cfg = load_config({"hpo": hpo}).with_params({"model": "a"})
    assert (cfg.hpo.metric, cfg.hpo.larger_better) == ("gain", True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hpo.metric": "test_acc"}, "test split"),
        ({"hpo.metric": "val_gap"}, "gap"),
        ({"hpo.fedex.gamma": 1.5}, "at most 1"),
        ({"hpo.fedex.sched": "agressive"}, "Did you mean 'aggressive'"),
        ({"hpo.scheduler": "wrap_fts"}, "across trials"),
        ({"hpo.fedex.use": True}, "needs federate.use_diff"),
        ({"hpo.fts.use": True}, "needs federate.use_diff"),
        ({**FEDEX, "train.optimizer.type": "Adam"}, "SGD"),
        ({**FEDEX, "federate.use_ss": True}, "use_ss"),
        ({**FEDEX, "hpo.scheduler": "fts"}, "exclude each other"),
        ({"hpo.ss": {"trian.optimizer.lr": [1]}}, f"Did you mean '{LR}'"),
        ({"hpo.ss": {"hpo.metric": ["val_acc"]}}, "cannot be searched"),
        ({"hpo.ss": {"device": {"type": "int", "lower": 0, "upper": 3}}}, "cannot be searched"),
        ({"hpo.ss": {"model.hidden": [8, 2.5]}}, "whole number"),
        ({"hpo.ss": {"model.hidden": {"type": "float", "lower": 1, "upper": 9}}}, "type: int"),
        ({"hpo.ss": {"model.dropout": {"type": "float", "lower": 0, "upper": 2}}}, "at most 1"),
        ({**FEDEX, "hpo.ss": {"train.optimizer.type": ["SGD", "Adam"]}}, "needs train.optimizer"),
        ({**FEDEX, "hpo.fedex.ss": {"model.hidden": [8]}}, "cannot differ"),
        ({**FEDEX, "hpo.fedex.ss": {"arm0": {"seed": 1}}}, "arm0: seed cannot differ"),
        ({**FEDEX, "hpo.fedex.ss": {"arm0": {LR: 1}, LR: [1]}}, "not both"),
        ({**FEDEX, "hpo.fedex.ss": {LR: 0.1}}, "list of values"),
    ],
)
def test_a_search_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        load_config(settings)


def test_schedulers_and_flags_imply_each_other():
    wrapped = load_config({"hpo.scheduler": "wrap_rs"})
    assert (wrapped.hpo.fedex.use, wrapped.federate.use_diff) == (True, True)
    assert not load_config({"federate.use_diff": True}).hpo.fedex.use
    cfg = load_config({"hpo.pfedhpo.use": True, "hpo.ss": {LR: [1]}})
    assert cfg.hpo.scheduler == "pfedhpo"
    searched = cfg.lookup(get_scheduler("pfedhpo").space_key)
    assert cfg.hpo.pfedhpo.ss == searched == {LR: {"type": "cate", "choices": [1.0]}}
    assert load_config(cfg.to_dict()) == cfg


def test_arms_are_read_in_both_spellings():
    arms = {"arm0": {"train": {"optimizer": {"lr": "1e-2"}}}}
    assert load_config({**FEDEX, "hpo.fedex.ss": arms}).hpo.fedex.ss == {"arm0": {LR: 0.01}}
    lists = load_config({**FEDEX, "hpo.fedex.ss": {"data.batch_size": [4.0, 8]}}).hpo.fedex.ss
    assert repr(lists) == "{'dataloader.batch_size': [4, 8]}"


def test_a_searched_key_without_effect_is_warned_about_once(caplog):
    load_config({"hpo.ss": {"fedprox.mu": [0.1, 1], "fedprox.use": [False, True]}})
    assert not caplog.messages
    load_config(load_config({"hpo.ss": {"fedprox.mu": [0.1, 1]}})).with_params({"fedprox.mu": 1})
    assert caplog.messages == ["Searching fedprox.mu has no effect: fedprox.use is off."]


@pytest.mark.parametrize(
    ("key", "roles"),
    [
        ("hpo.ray.address", (True, False, False)),
        ("train.optimizer.nesterov", (False, True, True)),
        ("fedopt.optimizer.lr", (False, False, True)),
        ("model.hidden", (False, False, False)),
    ],
)
def test_keys_have_their_roles(key, roles):
    role = global_cfg.role_of(key)
    by_round = role.varies in ("round", "client")
    assert (role.affects == "nothing", role.varies == "client", by_round) == roles


def by_loading(cfg, change):
    return load_config(cfg, change)


def by_assigning(cfg, change):
    cfg = cfg.clone()
    for key, value in change.items():
        section, _, name = key.rpartition(".")
        setattr(cfg.lookup(section), name, value)
    return load_config(cfg)


def by_merging(cfg, change):
    cfg = pickle.loads(pickle.dumps(cfg))
    cfg.merge_from_list(list(change.items()))
    return cfg


WAYS = pytest.mark.parametrize("changed", [by_loading, by_assigning, by_merging, CN.with_params])
SCHEDULERS = st.sampled_from(["rs", "sha", "fedex", "wrap_sha", "fts", "pfedhpo"])
SPACE = {"hpo.ss": {LR: [0.1, 1.0]}}


@WAYS
@given(first=SCHEDULERS, second=SCHEDULERS, use_diff=st.booleans())
def test_another_scheduler_leaves_no_trace_of_the_first(changed, first, second, use_diff):
    own = SPACE | {"federate.use_diff": use_diff}
    cfg = changed(load_config(own | {"hpo.scheduler": first}), {"hpo.scheduler": second})
    assert cfg.hpo.scheduler == second
    assert cfg == load_config(own | {"hpo.scheduler": second})


@WAYS
def test_flags_that_the_user_set_outlast_the_scheduler(changed):
    cfg = changed(load_config(FEDEX | {"hpo.scheduler": "wrap_sha"}), {"hpo.scheduler": "sha"})
    assert (cfg.hpo.fedex.use, cfg.federate.use_diff) == (True, True)


@WAYS
def test_switching_a_method_off_brings_back_the_scheduler_that_it_replaced(changed):
    cfg = load_config(SPACE | {"hpo.scheduler": "sha", "hpo.pfedhpo.use": True})
    hpo = changed(cfg, {"hpo.pfedhpo.use": False}).hpo
    assert (hpo.scheduler, hpo.pfedhpo.use, hpo.pfedhpo.ss) == ("sha", False, "")


@WAYS
def test_the_global_evaluation_goes_with_the_metric_that_needed_it(changed):
    cfg = load_config({"hpo.metric": "server_global_eval.val_acc"})
    assert cfg.federate.make_global_eval
    assert not changed(cfg, {"hpo.metric": "val_acc"}).federate.make_global_eval


def test_a_flag_that_overrules_a_named_scheduler_is_warned_about(caplog):
    cfg = load_config({"hpo.pfedhpo.use": True})
    assert not caplog.messages
    load_config(load_config(cfg, ["hpo.scheduler", "rs"]))
    assert caplog.messages == ["hpo.pfedhpo.use selects the scheduler pfedhpo, not rs."]

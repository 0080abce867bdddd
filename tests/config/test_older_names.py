"""The names that FederatedScope has since changed, and its keys that stand for others."""

import pytest

import fedhpo
from fedhpo import CN, ConfigError, load_config

LR = {"type": "float", "lower": 0.1, "upper": 1.0}


@pytest.mark.parametrize(
    ("older", "newer", "value"),
    [
        ("optimizer.lr", "train.optimizer.lr", 0.3),
        ("optimizer.weight_decay", "train.optimizer.weight_decay", 0.3),
        ("optimizer.type", "train.optimizer.type", "Adam"),
        ("optimizer.dampening", "train.optimizer.dampening", 0.3),
        ("optimizer.grad_clip", "grad.grad_clip", 5.0),
        ("fedopt.lr_server", "fedopt.optimizer.lr", 0.3),
        ("fedopt.momentum_server", "fedopt.optimizer.momentum", 0.3),
    ],
)
def test_an_older_name_is_the_newer_key_in_files_overrides_and_spaces(older, newer, value):
    section, name = older.split(".")
    wanted = load_config({newer: value})
    assert wanted != load_config({})
    assert load_config({section: {name: value}}) == load_config({}, [older, str(value)]) == wanted
    assert list(load_config({"hpo.ss": {older: [value]}}).hpo.ss) == [newer]


def test_older_names_work_for_clients_in_arms_and_in_rules():
    def loaded(at):
        space = {f"{at}momentum": [0, 0.9], f"{at}lr": LR | {"when": {f"{at}momentum": 0}}}
        arms = {"use": True, "ss": {f"{at}weight_decay": [0.0, 0.1]}}
        own = {"clients": {"a": {f"{at}lr": 0.2}}, "federate.use_diff": True}
        return load_config(own | {"hpo": {"ss": space, "fedex": arms}})

    assert loaded("optimizer.") == loaded("train.optimizer.")


def test_two_names_of_one_key_must_agree_but_an_override_wins():
    with pytest.raises(ConfigError, match=r"'optimizer\.lr' is the same key"):
        load_config({"optimizer": {"lr": 0.1}, "train": {"optimizer": {"lr": 0.2}}})
    assert load_config({"optimizer.lr": 0.1}, ["train.optimizer.lr=0.2"]).train.optimizer.lr == 0.2


def test_a_plugin_keeps_its_own_keys_of_those_names():
    @fedhpo.register_config("mine")
    def keys(cfg):
        cfg.optimizer = CN({"lr": 1.0})
        cfg.fedopt.lr_server = 1.0

    given = {"optimizer.lr": 0.3, "fedopt.lr_server": 0.4, "hpo.ss": {"optimizer.lr": LR}}
    cfg = load_config(given)
    assert (cfg.optimizer.lr, cfg.fedopt.lr_server, *cfg.hpo.ss) == (0.3, 0.4, "optimizer.lr")
    assert 0.3 not in cfg.train.optimizer.values() and 0.4 not in cfg.fedopt.optimizer.values()


def test_a_float_range_for_a_plugins_whole_number_is_told_of_its_default():
    fedhpo.register_config("mine", lambda cfg: setattr(cfg, "mine", CN({"gamma": 1})))
    with pytest.raises(ConfigError, match="a float as its default"):
        load_config({"hpo.ss": {"mine.gamma": LR}})
    with pytest.raises(ConfigError, match=r"'type: int'\.$"):
        load_config({"hpo.ss": {"model.hidden": LR}})


def test_a_trainable_keeps_its_own_keys_of_those_names():
    def own(config):
        return {"loss": config["optimizer"]["lr"]}

    found = fedhpo.run(
        own, config={"optimizer": {"lr": fedhpo.grid_search([0.5])}}, metric="loss", mode="min"
    )
    assert found.best_result["loss"] == 0.5


def test_the_older_switch_of_a_search_is_passed_over(caplog):
    with caplog.at_level("INFO", "fedhpo"):
        assert load_config({"hpo": {"use": True}}) == load_config({})
    assert "no effect here: hpo.use" in caplog.text


def test_a_plugin_that_imports_federatedscope_is_told_what_to_import(tmp_path):
    (tmp_path / "contrib.py").write_text("from federatedscope.register import register_model")
    with pytest.raises(ConfigError, match=r"register_\* functions from fedhpo"):
        load_config({"plugins": ["contrib.py"]})


def test_max_len_among_a_loaders_arguments_is_the_length_of_texts():
    assert load_config({"data.args": [{"max_len": 128, "download": True}]}).data.max_length == 128
    assert load_config({}, ["data.args", "[{'max_len': 64}]"]).data.max_length == 64
    with pytest.raises(ConfigError, match=r"val_as_dummy_test.*not supported"):
        load_config({"data.args": [{"max_len": 128, "val_as_dummy_test": True}]})


@pytest.mark.parametrize("split", ["test", "val"])
def test_merged_data_is_scored_as_one_set(split):
    key = f"federate.merge_{split}_data"
    base = {"data.type": "wine", "federate.total_round_num": 2}
    scores = fedhpo.train(base | {key: True})
    assert scores[f"server_global_eval.{split}_total"] == 20
    assert scores == fedhpo.train(base | {"federate.make_global_eval": True})
    assert not load_config(load_config({key: True}), {key: False}).federate.make_global_eval


def test_fedopt_by_both_its_names_takes_one_step():
    base = {"data.type": "wine", "federate.total_round_num": 2, "fedopt.lr_server": 0.5}
    method, switch = {"federate.method": "FedOpt"}, {"fedopt.use": True}
    both = fedhpo.train(base | method | switch)
    assert both == fedhpo.train(base | method) == fedhpo.train(base | switch) != fedhpo.train(base)


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("FedAdam", "FedOpt.*fedopt.optimizer.type: Adam"),
        ("fedyogi", "FedOpt.*fedopt.optimizer.type: Yogi"),
        ("FedAdagrad", "FedOpt.*fedopt.optimizer.type: Adagrad"),
        ("FedAvgM", "FedOpt.*fedopt.optimizer.momentum"),
        ("FedBN", "personalization.local_param"),
    ],
)
def test_a_method_that_is_a_setting_here_gets_its_keys_named(method, keys):
    for given in ({"federate.method": method}, {"hpo.ss": {"federate.method": ["FedAvg", method]}}):
        with pytest.raises(ConfigError, match=f"'{method}'.*{keys}"):
            load_config(given)

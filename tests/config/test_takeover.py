"""A program of 0.1.0 keeps the names of its own keys, though they have since been built in."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import fedhpo
from fedhpo import CN, ConfigError, load_config
from tests.commands import cli, cli_json

RELEASED = Path(__file__).parents[1] / "released"
CASE = RELEASED / "0.1.0" / "federated"
OF_FIRST = json.loads((CASE / "finished" / "experiment.json").read_text())["config"]
PINNED = [
    line.split()[1]
    for line in (RELEASED / "interface.txt").read_text().splitlines()
    if line.startswith("key ") and line.split()[2] == "="
]
# Values that built-in code would act on. Any other key gets the opposite of its default, or more.
ON = {
    "aggregator.robust_rule": "median",
    "attack.attack_method": "gaussian_noise",
    "compare.methods": ["a"],
    "compression.method": "topk",
    "criterion.class_weight": "balanced",
    "data.edges_path": "sites.csv",
    "faults.kind": "negate",
    "federate.add_ons": ["SCAFFOLD"],
    "federate.method": "local",
    "hpo.objectives": ["val_acc", "cost.bytes"],
    "model.freeze": ["bias"],
    "quantization.method": "uniform",
}
LOSS = "client_summarized_weighted_avg.val_loss"
WINE = {"data.type": "wine", "federate": {"client_num": 3, "total_round_num": 2}}


def later_name(key):
    """The outermost part of a dotted key that 0.1.0 lacks; None if it has the key."""
    node, parts = OF_FIRST, key.split(".")
    for end, name in enumerate(parts, 1):
        if name not in node:
            return ".".join(parts[:end])
        node = node[name]
    return None


LATER = [key for key in PINNED if later_name(key)]


def switched_on(key):
    default = fedhpo.global_cfg.lookup(key)
    if isinstance(default, bool):
        return not default
    if isinstance(default, int | float):
        return abs(default) + (1 if isinstance(default, int) else 0.25)
    return ON.get(key, "b" if isinstance(default, str) else ["b"])


def junk(key):
    return 7 if isinstance(fedhpo.global_cfg.lookup(key), str) else "long"


OWN = {
    "on": lambda: {key: switched_on(key) for key in LATER},
    "junk": lambda: {key: junk(key) for key in LATER},
    "no sections": lambda: dict.fromkeys(map(later_name, LATER), 0.5),
}


def register(own):
    @fedhpo.register_config("mine")
    def keys(cfg):
        made = set()
        for key, value in own.items():
            node, (*path, name) = cfg, key.split(".")
            for end, part in enumerate(path, 1):
                if later_name(section := ".".join(path[:end])) and section not in made:
                    made.add(section)
                    setattr(node, part, CN())
                node = node[part]
            setattr(node, name, value)


def outcome(folder):
    shown = cli_json("show", folder)
    table = fedhpo.ExperimentAnalysis(folder).results_df
    return shown["best"]["params"], sorted(shown), table.filter(like="val_").to_numpy().tolist()


@pytest.fixture
def case():
    for name in ("tune.yaml", "sites.csv"):
        shutil.copy(CASE / name, name)


def test_the_pins_hold_later_keys_and_sections():
    assert {"privacy.use", "model.freeze", "federate.method", "hpo.objectives"} <= set(LATER)
    assert "train.optimizer.lr" in set(PINNED) - set(LATER)


@pytest.mark.parametrize("kind", OWN)
def test_a_plugin_with_every_later_key_gets_the_results_without_them(kind, case, caplog):
    def results(folder):
        fedhpo.tune(load_config("tune.yaml", {"hpo.working_folder": folder}))
        cli("report", folder)
        retrained = fedhpo.train(f"{folder}/best_config.yaml")
        return (
            outcome(folder),
            retrained,
            fedhpo.load_model(folder).predict_proba("sites.csv").tolist(),
        )

    usual, own = results("usual"), OWN[kind]()
    register(own)
    assert results("own") == usual
    assert "take the place of built-in ones" in caplog.text
    written = load_config("own/best_config.yaml")
    assert {key: written.lookup(key) for key in own} == own
    assert pickle.loads(pickle.dumps(written)) == written
    assert fedhpo.train(pickle.loads(pickle.dumps(written))) == usual[1]
    del fedhpo.register.CONFIGS.entries["mine"]
    assert outcome("own") == usual[0]


@pytest.mark.parametrize("kind", OWN)
def test_its_folder_of_the_first_release_opens_without_it_and_resumes_with_it(kind, case):
    shutil.copytree(CASE / "interrupted", "hpo")
    shown, own = cli_json("show", "hpo"), OWN[kind]()
    header = json.loads(Path("hpo/experiment.json").read_text())
    for key, value in own.items():
        node, (*path, name) = header["config"], key.split(".")
        for part in path:
            node = node.setdefault(part, {})
        node[name] = value
    Path("hpo/experiment.json").write_text(json.dumps(header))
    assert cli_json("show", "hpo") == shown
    cli("report", "hpo")
    register(own)
    cli("tune", "tune.yaml")
    then, now = (fedhpo.ExperimentAnalysis(path).best_trial for path in (CASE / "finished", "hpo"))
    assert now.last_result[LOSS] == pytest.approx(then.last_result[LOSS], rel=1e-5)
    assert "Privacy" not in cli("show", "hpo").stdout


def test_the_plugins_code_reads_its_values_and_they_can_be_searched():
    seen = []

    @fedhpo.register_config("mine")
    def keys(cfg):
        cfg.privacy = CN({"use": True})
        cfg.federate.method = "mine"
        cfg.model["freeze"] = True
        cfg.data.max_length = "long"
        cfg.register_cfg_check_fun(lambda cfg: seen.append(("check", cfg.privacy.use)))

    @fedhpo.register_data("scaled")
    def scaled(cfg):
        seen.append((cfg.data.max_length, cfg.lookup("federate.method")))
        size = {"long": 1.0, "short": 0.1}[cfg.data.max_length]
        part = [[-size], [size]], [0, 1]
        return {"a": {"train": part, "val": part, "test": part}}

    def model(model_cfg, input_shape):
        seen.append(("model", model_cfg["freeze"]))
        return torch.nn.Linear(1, 2)

    @fedhpo.register_scheduler("each")
    def each(study):
        seen.append(("study", study.cfg.privacy.use))
        study.advance([study.add(params) for params in study.space.grid()], to_round=2)

    hpo = {"scheduler": "each", "ss": {"data.max_length": ["long", "short"]}}
    found = fedhpo.tune({"data.type": "scaled", "hpo": hpo}, model=model)
    assert set(seen) == {
        *[(reader, True) for reader in ("check", "model", "study")],
        *[(length, "mine") for length in ("long", "short")],
    }
    assert found.results_df.filter(like="val_avg_loss").iloc[:, 0].nunique() == 2
    with pytest.raises(ConfigError, match=r"unknown key 'privacy\.clip'"):
        load_config({"privacy.clip": 1.0})


def test_a_section_that_a_program_adds_by_hand_is_its_own():
    cfg = load_config(WINE)
    cfg.compression = CN({"method": "topk", "level": 3})
    assert load_config(cfg, ["compression.level=4"]).compression == {"method": "topk", "level": 4}
    assert fedhpo.train(cfg) == fedhpo.train(WINE)


def test_a_program_still_sets_built_in_keys_by_hand():
    wanted = fedhpo.train(WINE | {"compression.method": "topk"})
    first, second = load_config(WINE), load_config(WINE)
    first.compression.method = "topk"
    second.compression = first.compression.clone()
    assert fedhpo.train(first) == fedhpo.train(second) == wanted != fedhpo.train(WINE)


def test_a_plugin_changes_a_later_default_by_a_merge_and_an_older_one_by_assignment():
    changes = {"compression.method": "topk", "federate.method": "FedNova", "seed": 3}
    wanted = fedhpo.train(WINE | changes)

    @fedhpo.register_config("mine")
    def keys(cfg):
        cfg.merge_from_list(["compression.method=topk", "federate.method=FedNova"])
        cfg.seed = 3

    assert fedhpo.train(WINE) == wanted


def test_a_section_that_a_plugin_makes_anew_keeps_the_keys_that_came_later():
    wanted = fedhpo.train(WINE | {"federate.method": "Ditto"})

    @fedhpo.register_config("mine")
    def keys(cfg):
        cfg.personalization = CN({"local_param": [], "regular_weight": "heavy"})

    assert load_config({}).personalization.regular_weight == "heavy"
    assert fedhpo.train(WINE | {"federate.method": "Ditto"}) == wanted


def test_what_needs_a_key_that_was_taken_over_says_so():
    register({"federate.method": "mine", "data.independent_splits": False})
    hpo = {
        "ss": {"train.optimizer.lr": {"type": "float", "lower": 0.1, "upper": 1.0}},
        "init_cand_num": 1,
    }
    fedhpo.tune(WINE | {"hpo": hpo})
    assert "built-in key federate.method" in str(fedhpo.explain("hpo")["left_out"])
    with pytest.raises(ConfigError, match=r"built-in key data\.independent_splits"):
        fedhpo.tune(
            WINE | {"hpo": hpo | {"scheduler": "fts", "fts.dp.use": True, "working_folder": "fts"}}
        )


def own_code(config):
    return {"loss": len(repr(config))}


def test_a_trainable_searches_later_names_as_its_own():
    space = {"privacy.use": [True], "model.freeze": [False], "model.lora.alpha": [8], "cost": [2]}
    hpo = {"trainable": f"{__name__}:own_code", "metric": "loss", "ss": space, "init_cand_num": 1}
    found = fedhpo.tune({"hpo": hpo, "train.schedule": [{"round": 2, "params": {"cost": 1}}]})
    assert repr(found.best_config) == repr({key: values[0] for key, values in space.items()})
    assert load_config("hpo/best_config.yaml").hpo.trainable == hpo["trainable"]


@pytest.mark.parametrize(
    ("key", "name"),
    [
        *(("model.type", name) for name in ("gcn", "mine@transformers")),
        *(("data.type", name) for name in ("cora", "tu", "twitter", "mine@openml")),
        ("data.splitter", "random"),
        ("criterion.type", "NLLLoss"),
    ],
)
def test_a_plugin_registers_a_later_name_as_it_does_any_other(key, name):
    part = [[-1.0], [1.0]], [0, 1]
    register, thing = {
        "model.type": (fedhpo.register_model, lambda cfg, shape: torch.nn.Linear(*shape, 3)),
        "data.type": (
            fedhpo.register_data,
            lambda cfg: {c: {"train": part, "val": part} for c in "abc"},
        ),
        "data.splitter": (
            fedhpo.register_splitter,
            lambda y, n, rng: [range(k, len(y), n) for k in range(n)],
        ),
        "criterion.type": (fedhpo.register_criterion, torch.nn.CrossEntropyLoss(reduction="none")),
    }[key]
    for each in (name, "other"):
        register(each, thing)
    assert fedhpo.train(WINE | {key: name}) == fedhpo.train(WINE | {key: "other"})


@pytest.mark.parametrize(
    ("name", "switch"), [("feddyn", ""), ("compression", ""), ("nbafl", ""), ("mine", "nbafl.use")]
)
def test_a_plugins_algorithm_is_given_the_plugins_values(name, switch):
    seen = set()
    register({"feddyn.alpha": 0.7, f"{name}.alpha": 0.7, "nbafl.use": True})

    @fedhpo.register_algorithm(name)
    class Mine(fedhpo.Algorithm):
        enabled_by = switch

        def upload(self, round, deltas):
            seen.update([self.alpha, *round.setting("feddyn.alpha")])
            return deltas

    assert fedhpo.train(WINE | ({} if switch else {"federate.add_ons": [name]}))
    assert seen == {0.7}


def test_a_plugin_that_first_looks_for_its_section_keeps_its_keys():
    wanted = fedhpo.train(WINE)

    @fedhpo.register_config("mine")
    def keys(cfg):
        if not hasattr(cfg, "privacy"):
            cfg.privacy = CN()
        cfg.privacy.use = False

    assert fedhpo.train(WINE | {"privacy.use": True}) == wanted

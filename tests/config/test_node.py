import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fedhpo import CN, ConfigError, global_cfg, load_config, register_config

PLUGIN = """
import fedhpo

open("imports.log", "a").write("x")

def check(cfg):
    assert cfg.{name}.x < 10, "x is too large"

def check_section(section):
    assert section.x > 0

@fedhpo.register_config("{name}")
def extend(cfg):
    cfg.{name} = fedhpo.CN()
    cfg.{name}.x = 1
    cfg.{name}.register_cfg_check_fun(check_section)
    cfg.register_cfg_check_fun(check)
"""


@pytest.fixture
def calls():
    """Registers the section `my`, and lists the value of `my.x` at each run of its check."""
    seen = []

    @register_config("my")
    def extend(cfg):
        def check(cfg):
            seen.append(cfg.my.x)
            if cfg.my.x > 9:
                raise ConfigError("x is too large")

        cfg.my = CN()
        cfg.my.x = 1
        cfg.my.rates = [0.5]
        cfg.register_cfg_check_fun(check)

    return seen


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def merged(cfg):
    other = global_cfg.clone()
    other.merge_from_other_cfg(cfg)
    return other


@pytest.mark.parametrize(
    "carry", [CN.clone, copy.deepcopy, load_config, merged, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_checks_survive(carry, calls):
    cfg = load_config({"my": {"x": 2}})
    cfg.register_cfg_check_fun(lambda cfg: int("one") if cfg.seed == 1 else None)
    carried = carry(cfg)
    assert carried == cfg
    assert "check" not in carried.dump().replace("checkpoints", "")
    with pytest.raises(ConfigError, match="too large"):
        carried.merge_from_list(["my.x", 10])
    with pytest.raises(ConfigError, match="'one'"):
        carried.merge_from_list(["seed", 1])


def test_a_check_runs_once_after_the_file_and_the_overrides(calls):
    load_config(load_config({"my.x": 99}, ["my.x=3"]))
    assert calls == [3, 3]


def test_a_late_section_is_in_the_defaults_and_typed_by_them(calls):
    assert global_cfg.my.x == global_cfg.clone().my.x == 1
    assert repr(load_config({"my.rates": [1, "1e-3"]}).my.rates) == "[1.0, 0.001]"
    with pytest.raises(ConfigError, match="whole number"):
        load_config({"my.x": 0.5})


def test_a_refused_merge_changes_nothing_and_checks_can_wait():
    cfg = global_cfg.clone()
    with pytest.raises(ConfigError):
        cfg.merge_from_list(["seed", 5, "hpo.num_workers", -1])
    assert cfg == global_cfg
    cfg.merge_from_list(["hpo.num_workers", -1], check_cfg=False)
    with pytest.raises(ConfigError, match="num_workers"):
        cfg.assert_cfg()


def test_a_misspelt_attribute_is_caught_on_loading():
    cfg = global_cfg.clone()
    cfg.hpo.init_cand_nun = 3
    with pytest.raises(ConfigError, match="init_cand_num"):
        load_config(cfg)


def test_with_params_gives_a_converted_frozen_copy():
    cfg = load_config({})
    trial = cfg.with_params({"data.batch_size": np.int64(4), "data.splitter_args.alpha": 0.5})
    assert repr(trial.dataloader.batch_size) == "4"
    assert trial.flat()["data.splitter_args"] == {"alpha": 0.5}
    with pytest.raises(AttributeError, match="frozen"):
        trial.model.hidden = 1
    trial.defrost()
    trial.model.hidden = 1
    trial.eval.metrics.append("acc")
    assert cfg == global_cfg
    assert not cfg.model.is_frozen()


@pytest.mark.parametrize("params", [{"my.x": 10}, {"model.dropout": 2}])
def test_with_params_checks_unless_told_not_to(params, calls):
    cfg = load_config({})
    with pytest.raises(ConfigError):
        cfg.with_params(params)
    assert params.items() <= cfg.with_params(params, check=False).flat().items()


@pytest.mark.parametrize(("name", "spelling"), [("by_path", "by_path.py"), ("by_name", "by_name")])
def test_a_plugin_beside_the_config_loads_first_once_and_in_a_worker(name, spelling, tmp_path):
    Path("project").mkdir()
    Path(f"project/{name}.py").write_text(PLUGIN.format(name=name))
    Path("project/tune.yaml").write_text(f"{name}.x: 5\nplugins: [{spelling}]")
    cfg = load_config(load_config("project/tune.yaml").to_dict())
    assert cfg.plugins == [str(tmp_path / "project" / f"{name}.py")]
    assert Path("imports.log").read_text() == "x"
    code = f"import pickle, sys; pickle.load(sys.stdin.buffer).with_params({{'{name}.x': 10}})"
    worker = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(cfg), capture_output=True
    )
    assert b"ConfigError: x is too large" in worker.stderr


def test_an_installed_plugin_loads_through_its_entry_point(tmp_path):
    Path("installed.py").write_text(PLUGIN.format(name="installed"))
    info = Path("installed-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: installed\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fedhpo.plugins]\ninstalled = installed\n")
    sys.path.append(str(tmp_path))
    assert load_config({}).installed.x == 1


def test_a_plugin_does_not_replace_a_module_of_its_name():
    Path("copy.py").write_text(PLUGIN.format(name="mine"))
    assert load_config({"plugins": ["copy.py"]}).mine.x == 1
    assert sys.modules["copy"] is copy


def test_a_broken_plugin_shows_its_traceback_and_a_missing_one_does_not():
    Path("broken.py").write_text("\nimport a_missing_library")
    with pytest.raises(ConfigError, match=r'(?s)Traceback.*broken.py", line 2.*a_missing_library'):
        load_config({"plugins": ["broken.py"]})
    with pytest.raises(ConfigError, match="'absent' was not found"):
        load_config({"plugins": ["absent"]})


def test_a_defrosted_copy_shares_no_mapping_with_its_source():
    schedule = [{"round": 2, "params": {"train.optimizer.lr": 0.2}}]
    cfg = load_config({"clients": {"a": {"model.dropout": 0.3}}, "train.schedule": schedule})
    trial = cfg.with_params({"seed": 1})
    trial.defrost()
    trial.clients["a"]["model.dropout"] = 0.9
    trial.train.schedule[0]["round"] = 7
    assert cfg.clients == {"a": {"model.dropout": 0.3}}
    assert cfg.train.schedule == schedule


def test_a_section_of_a_subclass_is_cloned_and_frozen():
    class Section(CN):
        pass

    cfg = CN()
    cfg.my = Section({"x": 1})
    cfg.clone().my.x = 2
    cfg.freeze()
    assert cfg.my.x == 1
    assert cfg.my.is_frozen()


def test_a_key_that_a_member_hides_gets_a_warning(caplog):
    cfg = CN()
    cfg.flatten = False
    assert not caplog.text
    cfg.flat = False
    assert "read it as ['flat']" in caplog.text
    assert cfg["flat"] is False


def test_assigned_paths_and_numpy_values_can_be_dumped():
    cfg = CN()
    cfg.folder, cfg.rate = Path("runs"), np.float64(0.5)
    assert cfg.dump() == "folder: runs\nrate: 0.5\n"


def test_a_merged_file_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "tune.yaml").write_text("seed: 4")
    cfg = global_cfg.clone()
    cfg.merge_from_file("~/tune.yaml")
    assert cfg.seed == 4


def test_the_defaults_gain_the_section_of_a_plugin_that_a_refused_merge_loaded():
    Path("refused.py").write_text(PLUGIN.format(name="refused"))
    with pytest.raises(ConfigError, match="too large"):
        global_cfg.merge_from_list(["plugins", ["refused.py"], "refused.x", 10])
    assert global_cfg.refused.x == 1

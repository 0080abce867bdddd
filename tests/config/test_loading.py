import json
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import ConfigError, global_cfg, load_config
from fedhpo.config.defaults import describe_keys


def write(text, name="tune.yaml", encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def test_an_exponent_is_a_float_in_files_overrides_bounds_and_choices():
    path = write(
        "train.optimizer: {lr: 1e-3, eps: 1e-3}\n"
        "hpo:\n  ss:\n"
        "    grad.grad_clip: {type: float, lower: 1e-3, upper: 1}\n"
        "    train.optimizer.weight_decay: [1e-3, 0]\n"
    )
    for source in (path, yaml.safe_load(path.read_text())):
        cfg = load_config(source, ["train.optimizer.momentum", "1e-3"])
        optimizer, space = cfg.train.optimizer, cfg.hpo.ss
        assert optimizer.lr == optimizer.eps == optimizer.momentum == 0.001
        assert space["grad.grad_clip"]["lower"] == 0.001
        assert repr(space["train.optimizer.weight_decay"]["choices"]) == "[0.001, 0.0]"


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("train.optimizer.lr", "1", 1.0),
        ("seed", "3.0", 3),
        ("seed", "12345678901234567891", 12345678901234567891),
        ("federate.total_round_num", "010", 10),
        ("use_gpu", "yes", True),
        ("data.label_column", "'03'", "03"),
        ("data.label_column", "1.10", "1.10"),
        ("data.label_column", "no", "no"),
        ("data.drop_columns", "[id, 2019]", ["id", "2019"]),
        ("eval.metrics", "acc", ["acc"]),
        ("train.optimizer.betas", "(0.9, 0.99)", [0.9, 0.99]),
        ("train.optimizer.type", "adamw", "AdamW"),
        ("criterion.type", "mseloss", "MSELoss"),
        ("hpo.scheduler", "WRAP_SHA", "wrap_sha"),
        ("data.batch_size", "8", 8),
        ("data.splitter_args", "[{alpha: 5e-1}]", {"alpha": 0.5}),
        ("data.splitter_args.alpha", "0.5", 0.5),
    ],
)
def test_values_take_the_declared_type_from_any_source_and_through_a_dump(key, text, expected):
    loaded = [
        load_config(write(f"{key}: {text}")),
        load_config({}, [key, text]),
        load_config({}, [f"{key}={text}"]),
        load_config({}, {key: expected}),
    ]
    loaded.append(load_config(write(loaded[0].dump())))
    assert [repr(cfg.lookup(key)) for cfg in loaded] == [repr(expected)] * 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 2.5", "line 1: seed: must be a whole number"),
        ("seed: true", "seed: must be a whole number"),
        ("use_gpu: 2", "true or false"),
        ("train.optimizer.lr: .nan", "finite"),
        ("\ntrain.optimizer.lr: -1", "line 2: train.optimizer.lr: must be at least 0"),
        ("data.splits: [0.5, 0.1, 0.1]", "sum to 1"),
        ("data.batch_size: 0", "at least 1"),
        ("federate.total_round_num: 0", "at least 1"),
        ("model.type: mpl", "unknown model 'mpl'"),
        ("eval.metrics: [acc, acuracy]", "acuracy"),
        ("hpo:\n  init_cand_nun: 3", "line 2: unknown key 'hpo.init_cand_nun'. .*init_cand_num'"),
        ("trian: {optimizer: {lr: 1}}", "Did you mean 'train.optimizer.lr'"),
        ("train.optimizer.lrr: 1", "Did you mean 'train.optimizer.lr'"),
        ("train: {lr_decay: 1}\nseed: 1\ntrain: {}", "line 3: duplicate key 'train'.* line 1"),
        ("model.layer: 1\nmodel: {layer: 2}", "line 2: duplicate key 'model.layer'.* line 1"),
        ("data.batch_size: 1\ndataloader.batch_size: 2", "same key"),
        ("seed:\nuse_gpu: true", "line 1: 'seed' is empty"),
        ("train: 3", "must be a section"),
        ("- seed", "must hold a mapping"),
        ("seed: 1\n---\nseed: 2", "second document"),
        ("hpo:\n\tss: a", "line 2: not valid YAML"),
        ("seed: !!python/name:os.getcwd ''", "tag .* is not allowed"),
        ("plugins: &a [*a]", "no complete anchor"),
        ("seed: " + "[" * 40 + "]" * 40, "nesting are more than the limit of 32"),
        ("hpo.ss: missing.yaml", "'missing.yaml' was not found"),
        ("federate.mode: distributed", "federate.mode: distributed.*not supported"),
        ("sgdmf: {R: 1, use: true}", "sgdmf.use"),
        ("data.type: hiv", "'hiv' is a set of MoleculeNet, which is not supported"),
        ("data.type: graph_multi_domain_mol", "a different set on each client"),
        ("data.splitter: scaffold", "molecules by their scaffolds, which is not supported"),
        ("data.type: enzymes", "Write tu, and name its folder in data.file_path"),
        ("model.type: gat", "'gat' is a graph network other than gcn, sage and gin"),
        ("clients: {a: {model.hidden: 3}}", "model.hidden cannot differ between clients"),
        ("clients:\n  a:\n    data.batch_size: 0", "line 3: dataloader.batch_size: must be"),
        ("train.schedule: [{round: 2, params: {seed: 1}}]", "seed cannot change between rounds"),
        ("train.schedule: [{round: 0, params: {}}]", "round: must be at least 1"),
    ],
)
def test_a_mistake_is_named_with_its_file(text, message):
    with pytest.raises(ConfigError, match=f"^tune.yaml.*{message}"):
        load_config(write(text))


def test_oversized_files_and_alias_expansions_are_refused():
    with pytest.raises(ConfigError, match="larger than 4 MiB"):
        load_config(write("#" * (4 * 2**20 + 1)))
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 10)]
    with pytest.raises(ConfigError, match="aliases expand"):
        load_config(write("\n".join(["a0: &a0 [1]", *levels])))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_are_read_as_editors_save_them(encoding):
    text = "data.label_column: größe\r\ntrain.optimizer: &o {lr: 0.5}\r\n"
    text += "finetune.optimizer: {<<: *o, momentum: 0.9}\r\n"
    cfg = load_config(write(text, encoding=encoding))
    assert (cfg.data.label_column, cfg.finetune.optimizer.lr) == ("größe", 0.5)


def test_an_override_mends_a_file():
    path = write("seed: many\nhpo.num_workers: -1")
    assert load_config(path, ["seed=1", "hpo.num_workers", 2]).hpo.num_workers == 2


def test_an_override_without_a_value_is_refused():
    with pytest.raises(ConfigError, match="'seed' has no value"):
        load_config({}, ["use_gpu", "true", "seed"])


def test_inputs_are_found_beside_the_config_before_the_current_folder(tmp_path):
    write("seed: [1]", "ss.yaml")
    write("seed: [2]", "project/ss.yaml")
    write("", "site-1.csv")
    cfg = load_config(write("hpo.ss: ss.yaml\ndata.file_path: site-*.csv", "project/tune.yaml"))
    assert cfg.hpo.ss == {"seed": {"type": "cate", "choices": [2]}}
    assert cfg.data.file_path == str(tmp_path / "site-*.csv")
    assert cfg.source_folder() == load_config(cfg).source_folder() == tmp_path / "project"


def test_client_settings_and_schedules_become_dotted_keys():
    path = write(
        "clients:\n  07: {train: {optimizer: {lr: 1}}}\n  st.mary: {data.batch_size: 4}\n"
        "train.schedule:\n- {round: 9, params: {fedopt: {use: yes}}}\n"
        "- {round: 2, params: {}, restart_policy: true}"
    )
    per_client = write("st.mary: {model: {dropout: 0}}", "clients.yaml")
    cfg = load_config(path, ["clients.st.mary.grad.grad_clip=2"], client_cfg=per_client)
    assert cfg.clients == {
        "07": {"train.optimizer.lr": 1.0},
        "st.mary": {"dataloader.batch_size": 4, "grad.grad_clip": 2.0, "model.dropout": 0.0},
    }
    assert cfg.train.schedule == [
        {"round": 2, "params": {}, "restart_policy": True},
        {"round": 9, "params": {"fedopt.use": True}},
    ]
    assert load_config(write(cfg.dump())) == cfg


def test_keys_without_effect_are_named_in_notices(caplog):
    caplog.set_level(logging.INFO, "fedhpo")
    cfg = load_config({"federate": {"mode": "standalone", "online_aggr": True}, "fedprox.mu": 1})
    load_config(cfg)
    foreign, idle = caplog.messages
    assert "federate.mode, federate.online_aggr" in foreign
    assert "fedprox.mu (fedprox.use is off)" in idle


def test_every_key_has_help_and_its_default_is_valid():
    assert all(help for _, _, help in describe_keys())
    assert load_config({key: default for key, default, _ in describe_keys()}) == global_cfg


def test_loading_a_config_imports_no_heavy_library():
    code = "import sys, fedhpo; fedhpo.load_config({}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "scipy", "ConfigSpace", "pandas"} & set(modules)


@given(st.text(st.characters(codec="utf-8")) | st.from_regex(r"[-+.0-9eE_]{1,5}", fullmatch=True))
def test_any_text_survives_a_dump(text):
    cfg = load_config({"data": {"label_column": text}, "clients": {text: {"model.dropout": 0}}})
    assert cfg.data.label_column == text
    assert load_config(write(cfg.dump())) == cfg
    assert load_config(json.loads(json.dumps(cfg.to_dict()))) == cfg


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a1.-[{(' ", max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "seed", "round", "arm0", "choices"]), inner)
    ),
    max_leaves=5,
)


@given(JSON)
def test_any_value_of_any_key_is_refused_or_loads_again_unchanged(value):
    for key, default, _ in describe_keys():
        if isinstance(default, list | dict) or key.endswith((".ss", "seed", ".lr", ".metric")):
            try:
                cfg = load_config({key: value})
            except ConfigError:
                continue
            assert load_config(cfg.to_dict()) == cfg


@pytest.mark.parametrize(
    "name", ["toy_rs", "toy_sha", "fedex_for_lr", "sha_wrap_fedex", "sha_wrap_fedex_arm"]
)
def test_federatedscope_examples_load_to_self_contained_configs(name, fixtures, monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir(fixtures / "compat")
        cfg = load_config(f"scripts/example_configs/{name}.yaml")
    assert not re.search(r"\.yaml", cfg.dump())
    assert load_config(write(cfg.dump())) == cfg

"""Sizes past a limit are refused with the cause, and work grows no faster than the job."""

import cProfile
import json
import os
import pstats
import re
from pathlib import Path

import numpy as np
import pytest

import fedhpo
from benchmarks.oversized import CASES, RATE, SEARCH, STEPS, config, span
from fedhpo import limits
from fedhpo.analysis.experiment import Experiment
from fedhpo.search.space import nearest_points
from tests.commands import ROOT, cli, cli_json, write_config

LIMITS = [value for value in vars(limits).values() if isinstance(value, limits.Limit)]
QUICK = {"federate.total_round_num": 2, "hpo.init_cand_num": 2}
NOT_UTF8 = os.fsdecode(b"caf\xe9")


def test_the_manual_lists_every_limit():
    rows = re.findall(r"^\| ([\d,]+) \| (.+?) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    assert rows == [(f"{limit.most:,}", limit.things) for limit in LIMITS]


def test_every_limit_has_a_case():
    # A model's size is tested with the models.
    assert {limit for limit, _ in CASES.values()} | {limits.MODEL_PARAMETERS} == set(LIMITS)


@pytest.mark.parametrize("name", CASES)
def test_just_past_a_limit_check_names_it_and_the_way_out(name):
    limit, write = CASES[name]
    write()
    told = cli("check", "tune.yaml", status=2).stderr
    assert f"{limit.things} are more than the limit of {limit.most:,}. {limit.way_out}" in told


def test_at_their_limits_keys_pass():
    most = {"seed": 2**64 - 1, STEPS: 10**6, "federate.total_round_num": 10**7}
    config(most | {"hpo.init_cand_num": 1, "hpo.repeat": 10_000, "hpo.num_workers": 2048})
    assert cli_json("check", "tune.yaml")["rounds"] == 10**11


def test_a_huge_number_that_costs_nothing_passes():
    config({"hpo.scheduler": "pbt", "hpo.pbt.max_stage": 10**9, "dataloader.batch_size": 10**9})
    assert cli_json("check", "tune.yaml", "hpo.budget", 10**15)["rounds"] == 160
    analysis = fedhpo.run(lambda config: 1.0, stop={"training_iteration": 10**9})
    assert len(analysis.trials) == 1


def test_from_python_too_nothing_trains_past_a_limit():
    with pytest.raises(fedhpo.ConfigError, match=r"hpo.init_cand_num.*trials of a search"):
        fedhpo.tune(SEARCH | {"hpo.scheduler": "bo_gp", "hpo.init_cand_num": 10**9})
    with pytest.raises(fedhpo.ConfigError, match="trials of a search"):
        fedhpo.run(lambda config: 1.0, {"x": fedhpo.uniform(0, 1)}, num_samples=10**9)
    assert not list(Path().rglob("r1_*"))


def test_a_million_candidates_under_a_budget_of_40_are_the_first_four():
    config({"hpo.init_cand_num": 10**6, "hpo.budget": 40})
    assert cli_json("check", "tune.yaml")["trials"] == 4
    cli("tune", "tune.yaml")
    cli("tune", "tune.yaml", "hpo.init_cand_num=4", "hpo.working_folder=four")
    assert Path("hpo/results.csv").read_text() == Path("four/results.csv").read_text()


@pytest.mark.parametrize(
    "keys",
    [
        {"hpo.scheduler": "hb", "hpo.sha.iter": 10**9},
        {"hpo.scheduler": "cem", "hpo.cem.generations": 10**9},
        {"hpo.scheduler": "cem", "hpo.init_cand_num": 10**6},
        {"hpo.scheduler": "grid", "hpo.ss": {STEPS: span(100_000)}, "hpo.repeat": 4},
    ],
)
def test_a_budget_makes_a_vast_search_small(keys):
    config(keys | {"hpo.budget": 40})
    assert 30 < cli_json("check", "tune.yaml")["rounds"] <= 40


def test_a_folder_that_lists_candidates_beyond_its_budget_resumes(monkeypatch):
    config({"hpo.init_cand_num": 200, "hpo.budget": 40})
    cli("tune", "tune.yaml")
    before = cli_json("show", "hpo")
    monkeypatch.setattr("fedhpo.methods.common._SPARE_TRIALS", 0)  # as 0.1.0's larger ones are now
    cli("tune", "tune.yaml")
    assert cli_json("show", "hpo") == before


def calls(function, *arguments):
    profile = cProfile.Profile()
    profile.runcall(function, *arguments)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("keys", "key", "usual"),
    [
        ({"hpo.scheduler": "pbt", "federate.total_round_num": 250}, "hpo.pbt.max_stage", 25),
        ({"hpo.scheduler": "cem", "hpo.cem.generations": 1}, "federate.total_round_num", 100),
        ({}, "hpo.repeat", 100),
    ],
)
def test_pricing_grows_with_the_plan(keys, key, usual):
    config(keys | {"hpo.init_cand_num": 4})
    cli("check", "tune.yaml")  # imports
    fixed, small, large = (calls(cli, "check", "tune.yaml", key, n) for n in (1, usual, 10 * usual))
    assert large - fixed < 13 * (small - fixed)


@pytest.mark.parametrize(
    "keys",
    [
        lambda n: {f"data.splitter_args.a{k}": 1 for k in range(n)},
        lambda n: {
            "hpo.ss": {
                "seed": list(range(n)),
                RATE: [0.1, 1.0],
                "only": {"type": "in", "child": RATE, "parent": "seed", "value": list(range(n))},
            }
        },
    ],
    ids=["dotted members", "values of a condition"],
)
def test_loading_grows_with_the_config(keys):
    def count(size):
        return calls(fedhpo.load_config, keys(size))

    assert count(2000) < 11 * count(200)


def test_pbt_is_priced_by_the_clients_that_each_generation_samples():
    schedule = [{"round": 6, "params": {"federate.sample_client_num": 1}}]
    config({"hpo.scheduler": "pbt", "train.schedule": schedule})
    assert cli_json("check", "tune.yaml")["client_updates"] == 16 * (5 * 4 + 5 * 1)


def test_auto_decodes_only_its_proposals_or_with_a_prior_one_field_a_bracket(monkeypatch):
    decoded, from_unit = [], fedhpo.Space.from_unit
    monkeypatch.setattr(fedhpo.Space, "from_unit", lambda *a: decoded.append(a) or from_unit(*a))
    keys = {"hpo.scheduler": "auto", "hpo.budget": 100, "federate.total_round_num": 4}
    unscaled = {"data.standardize": False, "hpo.working_folder": "without_prior"}
    assert len(fedhpo.tune(SEARCH | keys | unscaled).trials) <= len(decoded) < 1000
    decoded.clear()
    fedhpo.tune(SEARCH | keys | {"hpo.working_folder": "with_prior"})
    brackets = Experiment.open("with_prior").records("bracket")
    assert 1000 < len(decoded) < 2000 * len(brackets)


def test_points_in_bulk_are_those_of_the_space_to_the_bit():
    space = fedhpo.Space(
        SEARCH["hpo.ss"]
        | {"a": span(7), "b": span(10**6) | {"log": True}, "c": ["x", "y", "z"]}
        | {"only": {"type": "equal", "child": RATE, "parent": "c", "value": "y"}}
    )
    units = np.random.default_rng(0).uniform(-0.1, 1.1, (2000, len(space)))
    for point, params in zip(
        nearest_points(space, units), map(space.from_unit, units), strict=True
    ):
        assert np.isnan(point[0]) == (RATE not in params)
        assert np.nan_to_num(point, nan=0.5).tolist() == space.to_unit(params).tolist()


@pytest.mark.parametrize("key", ["seed", "data.seed", "eval.freq", "hpo.budget"])
def test_a_number_of_128_bits_is_refused(key):
    config(QUICK)
    told = cli("tune", "tune.yaml", key, 2**127, status=2).stderr
    assert f"{key}: 128 bits" in told


def test_a_seed_of_64_bits_tunes_and_one_of_128_is_refused_by_run_too():
    assert fedhpo.tune(SEARCH | QUICK | {"seed": 2**64 - 1}).best_config
    with pytest.raises(fedhpo.ConfigError, match="seed: 128 bits"):
        fedhpo.run(lambda config: 1.0, seed=2**127)


BAD_PATHS = {"a\0b": "NUL", "a" * 300: "too long", "a/" * 3000: "too long", "\ud800": "not UTF-8"}
bad_paths = pytest.mark.parametrize("path", BAD_PATHS, ids=["NUL", "name", "path", "surrogate"])
PATH_KEYS = ["data.file_path", "data.root", "hpo.working_folder", "outdir", "federate.save_to"]


@bad_paths
@pytest.mark.parametrize("key", [*PATH_KEYS, "federate.restore_from", "hpo.ss"])
def test_a_key_with_an_impossible_path_is_refused(key, path):
    with pytest.raises(fedhpo.ConfigError, match=f"{key}: the path .*{BAD_PATHS[path]}"):
        fedhpo.load_config({key: path})


@bad_paths
def test_a_command_with_an_impossible_path_is_refused(path):
    config(QUICK)
    commands = [["check"], ["show"], ["report"], ["init"], ["report", "hpo", "-o"]]
    if path.isprintable():  # no shell can pass the others, and the option is read as a Path
        commands.append(["init", "-o"])
    for words in [*commands, ["check", "tune.yaml", "--client_cfg"]]:
        assert BAD_PATHS[path] in cli(*words, path, status=2).stderr


@pytest.mark.parametrize("key", PATH_KEYS)
def test_a_config_cannot_hold_a_path_that_is_not_utf8(key):
    config(QUICK)
    assert "is not UTF-8" in cli("tune", "tune.yaml", key, NOT_UTF8, status=2).stderr


def test_an_unknown_users_home_is_refused():
    config(QUICK)
    assert "unknown user" in cli("train", "tune.yaml", "outdir", "~no-one/a", status=2).stderr


def test_all_works_within_a_folder_whose_name_is_not_utf8(monkeypatch):
    Path(NOT_UTF8).mkdir()
    monkeypatch.chdir(NOT_UTF8)
    name = write_config(SEARCH | QUICK, f"{NOT_UTF8}.yaml")
    cli("tune", name)
    cli("tune", name)
    cli("train", name, "federate.restore_from=")
    Path("hpo").rename(NOT_UTF8)
    assert "caf\\udce9" in cli("show", NOT_UTF8).stdout
    cli("report", NOT_UTF8, NOT_UTF8)


def test_the_longest_path_takes_a_search():
    folder = os.path.abspath("/".join(["a" * 240] * 16))[: limits.PATH_BYTES.most]
    config(QUICK | {"hpo.working_folder": folder, "federate.save_to": "m" * 240})
    cli("tune", "tune.yaml")
    assert json.loads(Path(folder, "experiment.json").read_text())["run"] == 1


def test_a_clients_file_may_have_a_name_that_is_not_utf8():
    Path("sites").mkdir()
    for name in (NOT_UTF8, "b"):
        rows = "".join(f"{n % 7},{n % 2}\n" for n in range(20))
        Path(f"sites/{name}.csv").write_text(f"x,label\n{rows}")
    config(QUICK | {"data.type": "csv", "data.file_path": "sites", "federate.client_num": 0})
    assert "clients: 2 (b, caf\\xe9)" in cli("check", "tune.yaml").stdout
    cli("tune", "tune.yaml")

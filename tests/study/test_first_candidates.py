"""`hpo.first_candidates` and `hpo.warm_start`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.errors import ConfigError
from fedhpo.study.first import first_candidates, lies_in, nearest
from tests.commands import SMALL, cli, files_in, write_config
from tests.scripted import LR, SPACE, Killed, ScriptedRunner, run_scripted, scripted_config

STEPS, KIND = "train.local_update_steps", "train.optimizer.type"
MOMENTUM, DECAY = "train.optimizer.momentum", "train.optimizer.weight_decay"
WIDE = SPACE | {
    STEPS: {"type": "int", "lower": 1, "upper": 5},
    DECAY: {"type": "float", "lower": 1e-4, "upper": 1e-2, "log": True},
    KIND: ["Adam", "SGD"],
    MOMENTUM: {"type": "float", "lower": 0.5, "upper": 0.9},
    "if_sgd": {"type": "equal", "child": MOMENTUM, "parent": KIND, "value": "SGD"},
}


def completed(*candidates, **settings):
    cfg = fedhpo.load_config({"hpo": {"ss": WIDE, "first_candidates": list(candidates)}}, settings)
    return first_candidates(cfg, fedhpo.Space(cfg.hpo.ss))


def proposed(folder="hpo"):
    return [trial.config for trial in fedhpo.ExperimentAnalysis(folder).trials]


def test_a_missing_key_takes_the_configs_value_or_else_the_middle_of_its_range():
    own, nested = completed({}, {"train": {"optimizer": {"lr": "1e-2", "type": "Adam"}}}, {})
    usual = {LR: 0.1, STEPS: 1, DECAY: 1e-3, KIND: "SGD", MOMENTUM: 0.7}
    assert own == pytest.approx(usual)
    assert nested == pytest.approx({LR: 0.01, STEPS: 1, DECAY: 1e-3, KIND: "Adam"})
    assert completed({MOMENTUM: 0.6}, **{KIND: "Adam"}) == [pytest.approx(usual | {MOMENTUM: 0.6})]


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"train.optimizer.rl": 0.1}, f"not a key of the search space. Did you mean '{LR}'"),
        ({"dataloader.batch_size": 4}, "'dataloader.batch_size' is not a key of the search space"),
        ({LR: 2}, "is 2.0, and in the search space it is from 0.001 to 1.0"),
        ({LR: "fast"}, "fast"),
        ({STEPS: 1.5}, "1.5"),
        ({KIND: "RMSprop"}, r"one of \['Adam', 'SGD'\]"),
        ({KIND: "Adam", MOMENTUM: 0.6}, f"switches {MOMENTUM} off"),
    ],
)
def test_a_candidate_outside_the_space_is_refused(candidate, message):
    with pytest.raises(ConfigError, match=f"entry 2.*{message}"):
        completed({}, candidate)


@pytest.mark.parametrize("value", ["[0.1]", "{train.optimizer.lr: 0.1}", "[{seed: 1}]"])
def test_a_mistake_is_named_before_the_folder_is_made(value):
    for command in ("check", "tune"):
        result = cli(command, write_config(), f"hpo.first_candidates={value}", status=2)
        assert "hpo.first_candidates" in result.stderr
    assert not Path("hpo").exists()


ANY = st.one_of(st.floats(-10, 10), st.integers(-3, 9), st.sampled_from(["SGD", "Adam", None, []]))


@given(st.dictionaries(st.sampled_from([LR, STEPS, KIND, MOMENTUM, "x"]), ANY), st.integers(0, 99))
def test_anything_is_moved_into_the_space_and_a_point_of_it_stays(params, seed):
    space = fedhpo.Space(WIDE)
    moved = nearest(space, params, {})
    assert 1e-3 <= moved[LR] <= 1 and moved[STEPS] in range(1, 6) and "x" not in moved
    assert (MOMENTUM in moved) == (moved[KIND] == "SGD") and lies_in(space, moved)
    point = space.sample(np.random.default_rng(seed))
    assert nearest(space, point, moved) == point and not lies_in(space, point | {LR: 1.5})


@pytest.mark.parametrize("scheduler", ["rs", "sha", "hb", "bo_kde", "pbt", "auto"])
def test_they_come_first_under_each_scheduler_that_samples_and_survive_a_kill(scheduler):
    first = [{LR: 0.0123}, {LR: 0.5}]
    cfg = scripted_config(scheduler, rounds=9, init_cand_num=6, first_candidates=first)
    with pytest.raises(Killed):
        run_scripted(cfg, ScriptedRunner(die_after=1))
    groups = [group.params for group in run_scripted(cfg).groups]
    assert all(params in groups[:3] for params in first)
    whole = run_scripted(cfg.with_params({"hpo.working_folder": "whole"}))
    assert groups == [group.params for group in whole.groups]


def test_a_small_space_does_not_give_them_twice():
    space = {LR: [0.1, 0.2, 0.3]}
    run_scripted(scripted_config(ss=space, init_cand_num=3, first_candidates=[{LR: 0.2}]))
    assert proposed()[0] == {LR: 0.2} and sorted(p[LR] for p in proposed()) == space[LR]


def test_a_searcher_hears_them_and_one_that_knows_only_its_own_is_not_stopped(caplog):
    heard = []

    class Strict(fedhpo.Searcher):
        own = ()

        def suggest(self, trial_id):
            self.own = {trial_id: 1}
            return {"x": 3.0}

        def on_trial_complete(self, trial_id, result=None, **kwargs):
            heard.append(result["loss"])
            dict(self.own)[trial_id]

    def run(space):
        options = {"search_alg": Strict("loss", "min"), "hpo": {"first_candidates": [{"x": 1}]}}
        fedhpo.run(lambda config: {"loss": config["x"]}, {"x": space}, 2, **options)

    run(fedhpo.uniform(0, 4))
    assert heard == [1.0, 3.0] and "has not suggested" in caplog.text
    with pytest.raises(ConfigError, match="do not go with grid_search"):
        run(fedhpo.grid_search([1, 2]))


def test_a_scheduler_that_cannot_use_them_says_so(caplog):
    keys = {"ss": {LR: [0.1, 0.2]}, "first_candidates": [{LR: 0.1}, {LR: 0.2}]}
    run_scripted(scripted_config("grid", **keys))
    assert "grid samples no candidates" in caplog.text
    run_scripted(scripted_config("rs", init_cand_num=1, **keys), start="overwrite")
    assert "no room for 1 of the 2" in caplog.text


def tune(folder, space, *, extend=False, **hpo):
    hpo = {"scheduler": "rs", "init_cand_num": 4, "ss": space, "working_folder": folder, **hpo}
    data = {"type": hpo.pop("data", "wine"), "splits": [0.6, 0.2, 0.2]}
    return fedhpo.tune(SMALL | {"data": data, "hpo": hpo}, extend=extend)


def test_a_warm_start_takes_the_best_of_other_data_into_this_space():
    source = tune("a", {LR: [1e-4, 0.01, 0.03, 0.3], DECAY: [0.0]}, data="breast_cancer")
    assert list(source.groups_df[f"config/{LR}"]) == [0.3, 0.03, 0.01, 1e-4]
    tune("b", {STEPS: [4]}, init_cand_num=1)
    space = {LR: {"type": "float", "lower": 0.02, "upper": 0.2}, STEPS: [1, 2, 4]}
    tune("hpo", space, init_cand_num=6, warm_start=["a", "b"], first_candidates=[{LR: 0.05}])
    first = [(0.05, 2), (0.2, 2), (0.1, 4), (0.03, 2), (0.02, 2)]
    assert [(params[LR], params[STEPS]) for params in proposed()[:5]] == first


def test_a_resume_and_an_extension_do_not_need_the_other_folder():
    tune("a", SPACE)
    tune("hpo", SPACE, warm_start="a", searcher="sobol")
    before, candidates = files_in("hpo"), proposed()
    shutil.rmtree("a")
    tune("a", {LR: [0.5]}, init_cand_num=1)
    tune("hpo", SPACE, warm_start="a", searcher="sobol")
    shutil.rmtree("a")
    tune("hpo", SPACE, warm_start="a", searcher="sobol")
    assert files_in("hpo") == before
    cli("train", "hpo/best_config.yaml")
    tune("hpo", SPACE, warm_start="a", searcher="sobol", final_repeats=1, extend=True)
    assert proposed() == candidates


def test_a_folder_that_is_missing_is_refused_and_one_of_no_use_is_named(caplog):
    refusal = cli("check", write_config(), "hpo.warm_start=[a]", status=2).stderr
    assert "hpo.warm_start" in refusal and "does not exist" in refusal
    tune("a", {STEPS: [4]}, init_cand_num=1)
    tune("hpo", SPACE, warm_start=["a"])
    assert "a has searched no key of this space" in caplog.text

"""No scheduler trains what a space rules out."""

import pytest

import fedhpo
from fedhpo.course.runner import FederatedRunner
from fedhpo.errors import ConfigError
from tests.commands import SMALL, report_of

LR, DROP = "train.optimizer.lr", "model.dropout"
STEPS, DECAY = "train.local_update_steps", "train.optimizer.weight_decay"
SERVER = "fedopt.optimizer.lr"
SPACE = {
    DROP: [0.0, 0.2],
    LR: [
        {"type": "float", "lower": 0.1, "upper": 0.5, "step": 0.1, "when": {DROP: 0.0}},
        {"type": "cate", "choices": [0.001, 0.01]},
    ],
    STEPS: {"type": "int", "lower": 1, "upper": 7, "step": 2},
    DECAY: {"type": "float", "lower": 0.0, "upper": 0.03, "step": 0.01},
    "forbidden": [{STEPS: [3, 5], DECAY: {"greater": 0.0}}, {DROP: 0.2, STEPS: 7}],
}
WITH_SERVER = SPACE | {
    SERVER: [0.5, 1.0],
    "forbidden": [*SPACE["forbidden"], {SERVER: 0.5, DECAY: [0.0, 0.02]}],
}
WIDE = {"table": {"num": 8, "eps": 0.9, "lr_decades": 1.5}, "init_cand_num": 4}
SEARCHES = {
    "rs": {"searcher": "sobol"},
    "grid": {"ss": SPACE},
    "bo_gp": {"init_cand_num": 9},
    "bo_rf": {"init_cand_num": 9},
    "bo_kde": {"init_cand_num": 12},
    "auto": {"budget": 60},
    "pbt": {"init_cand_num": 12, "pbt": {"max_stage": 6, "perf_threshold": 0.0}},
    "fedpop": WIDE | {"pbt": {"max_stage": 2, "perf_threshold": 0.0}},
    "wrap_rs": WIDE,
    "cem": {"cem": {"interval": 2, "generations": 3}},
    "flora": {"ss": SPACE},
    "fts": {
        "ss": SPACE,
        "fts": {"local_bo_max_iter": 2, "fed_bo_max_iter": 2, "M": 20, "local_bo_epochs": 1},
    },
    "pfedhpo": {"ss": SPACE, "pfedhpo": {"target_fl_total_round": 6}},
}


def config(scheduler, **more):
    hpo = {"scheduler": scheduler, "ss": WITH_SERVER, "init_cand_num": 6} | more
    train = {"local_update_steps": 1, "optimizer.lr": 0.1}
    federate = {"client_num": 3, "total_round_num": 6}
    return SMALL | {
        "model.type": "mlp",
        "model.hidden": 4,
        "model.dropout": 0.0,
        "train": train,
        "federate": federate,
        "fedopt.use": SERVER in hpo["ss"],
        "hpo": hpo,
    }


def is_allowed(p):
    rates = (0.1, 0.2, 0.3, 0.4, 0.5) if p[DROP] == 0.0 else (0.001, 0.01)
    return (
        p[LR] in rates
        and p[STEPS] in ((1, 7) if p[DECAY] else (1, 3, 5, 7))
        and p[DECAY] in ((0.01, 0.03) if p.get(SERVER) == 0.5 else (0.0, 0.01, 0.02, 0.03))
        and (p[DROP], p[STEPS]) != (0.2, 7)
    )


@pytest.mark.parametrize("scheduler", SEARCHES)
def test_all_that_trains_is_allowed(scheduler, monkeypatch):
    trained, advance = [], FederatedRunner.advance

    def watched(self, jobs, *args, **kwargs):
        outcomes = advance(self, jobs, *args, **kwargs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            for params in (stage.params for stage in job.stages):
                parts = [params.get(key) or {} for key in ("clients", "hpo.fedex.ss")]
                trained.extend(params | own for part in parts for own in [{}, *part.values()])
            for decision in outcome.decisions:
                trained.extend(params | own for own in decision.get("params", ()))
        return outcomes

    monkeypatch.setattr(FederatedRunner, "advance", watched)
    fedhpo.tune(config(scheduler, **SEARCHES[scheduler]))
    whole = [params for params in trained if {DROP, LR, STEPS, DECAY} <= params.keys()]
    assert len({repr([params[key] for key in (LR, STEPS, DECAY)]) for params in whole}) > 3
    assert [params for params in whole if not is_allowed(params)] == []


def test_listed_arms_of_a_key_that_a_rule_names_are_refused():
    cfg = config("rs", fedex={"use": True, "ss": {STEPS: [3, 5]}}) | {"federate.use_diff": True}
    with pytest.raises(fedhpo.ConfigError, match=f"hpo.fedex.ss sets {STEPS}"):
        fedhpo.tune(cfg)


def test_a_method_that_trains_the_configs_own_values_refuses_forbidden_ones():
    cfg = config("flora", ss=SPACE) | {"train": {"local_update_steps": 7}, "model.dropout": 0.2}
    with pytest.raises(fedhpo.ConfigError, match="which the space forbids"):
        fedhpo.tune(cfg)


def test_a_first_candidate_must_keep_to_the_rules():
    with pytest.raises(fedhpo.ConfigError, match="does not hold"):
        fedhpo.tune(config("rs", first_candidates=[{DROP: 0.2, STEPS: 7}]))


def test_a_model_too_large_for_the_limits_can_be_forbidden():
    space = {"model.hidden": [4, 60_000], "model.layer": [2, 5]}
    cfg = config("grid", ss=space) | {"model.type": "mlp", "federate.total_round_num": 1}
    cfg["federate"] = {"client_num": 2}
    with pytest.raises(fedhpo.ConfigError, match="60000"):
        fedhpo.tune(cfg)
    cfg["hpo"]["ss"] = space | {"forbidden": {"model.hidden": 60_000, "model.layer": 5}}
    assert len(fedhpo.tune(cfg).trials) == 3


def test_the_report_gives_the_range_of_the_winners_branch():
    space = {DROP: [0.0, 0.2], LR: [SPACE[LR][0], {"type": "cate", "choices": [1e-6]}]}
    assert fedhpo.tune(config("grid", ss=space)).best_config[DROP] == 0.0
    assert b"0.1 to 0.5 in steps of 0.1" in report_of("hpo")


def test_run_takes_steps():
    markers = {"x": fedhpo.uniform(0, 0.3, step=0.1), "n": fedhpo.randint(2, 8, step=3)}
    trials = fedhpo.run(lambda config: 0.0, markers, 8).trials
    expected = [(x, n) for x in (0.0, 0.1, 0.2, 0.3) for n in (2, 5)]
    assert sorted((trial.config["x"], trial.config["n"]) for trial in trials) == expected


RANGE = {"type": "float", "lower": 0.1, "upper": 0.5}


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"forbidden": ["lr > 0.1"]}, "Write forbidden: "),
        ({"constraints": [{DROP: 0.2}]}, "Write forbidden: "),
        ({LR: {"SGD": RANGE, "Adam": RANGE}}, "list them under the key"),
        ({LR: {"branches": [RANGE | {"when": {DROP: 0.2}}]}}, "list them under the key"),
        ({"train.optimizer.type": {"SGD": {LR: RANGE}}}, "list them under the key"),
        ({LR: {"type": "cate", "choices": {"SGD": RANGE}}}, "list them under the key"),
        ({"train.optimizer.lrr": RANGE}, "Did you mean 'train.optimizer.lr'"),
    ],
)
def test_a_guessed_spelling_of_a_rule_is_told_the_right_one(entries, words):
    with pytest.raises(ConfigError, match=words):
        fedhpo.load_config(SMALL, {"hpo.ss": {DROP: [0.0, 0.2]} | entries})

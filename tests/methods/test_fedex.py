import math
import shutil
from pathlib import Path

import pytest
from pytest import approx

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.course.runner import FederatedRunner
from fedhpo.methods.fedex.summary import learning
from fedhpo.trials.work import Job, Stage
from tests.commands import SMALL, cli, cli_json, write_config

LR, ARMS = "train.optimizer.lr", "hpo.fedex.ss"
METRIC = "client_summarized_weighted_avg.val_loss"
COURSE = {key: value for key, value in SMALL.items() if key != "hpo"}
ALONE = {"hpo.scheduler": "fedex", ARMS: {LR: [0.01, 0.3]}}
WRAPPED = {"hpo.scheduler": "wrap_sha", "hpo.ss": SMALL["hpo"]["ss"], "hpo.init_cand_num": 4}


def tuned(settings):
    fedhpo.tune(fedhpo.load_config(COURSE, settings))
    return Experiment.open(settings.get("hpo.working_folder", "hpo"))


def retrained():
    return fedhpo.train("hpo/best_config.yaml")[METRIC]


@pytest.mark.parametrize("seed", range(3))
def test_the_probability_moves_to_the_one_useful_rate(seed):
    own = {"diff": True, "sched": "constant", "eta0": 1.0, "ss": {LR: [0.0, 1e-5, 0.1, 1e-4]}}
    settings = {"hpo.scheduler": "fedex", "hpo.fedex": own, "federate.total_round_num": 30}
    experiment = tuned(settings | {"seed": seed, "data.type": "digits", "federate.client_num": 20})
    found = cli_json("show", "hpo")["fedex"]
    assert found["params"] == {LR: 0.1}
    assert found["probability"] > 0.3
    assert "lr 0.1 (probability" in cli("show", "hpo").stdout
    (picture,) = fedhpo.get_scheduler("fedex").pictures(experiment)
    assert picture.figure["data"][-1]["y"][-1] == found["probability"]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("model.dropout", [0.0, 0.5]),
        (LR, [0.1, 0.2]),
        ("train.optimizer.momentum", [0.0, 0.9]),
        ("train.optimizer.weight_decay", [0.0, 0.1]),
        ("train.local_update_steps", [2, 3]),
        ("train.batch_or_epoch", ["batch", "epoch"]),
        ("train.lr_decay", [1.0, 0.5]),
        ("dataloader.batch_size", [8, 2]),
        ("dataloader.shuffle", [True, False]),
        ("grad.grad_clip", [-1.0, 0.01]),
        ("fedprox.mu", [0.0, 1.0]),
    ],
)
def test_a_client_trains_with_each_key_of_its_arm(key, values):
    def second_round(listed):
        # Round 1 is the same for all, and one step is too few for most keys to show.
        start = {"round": 2, "params": {ARMS: {key: listed}}}
        model = {"model.type": "mlp", "fedprox.use": True, "federate.client_num": 8}
        settings = ALONE | model | {"train.schedule": [start], "federate.engine": "fused"}
        runner = FederatedRunner(fedhpo.load_config(COURSE, settings))
        return runner.advance([Job("t", 0, (Stage(0, 0, {}),))], 2)[0].decisions[-1]

    mixed, pure = second_round(values), [second_round([value])["scores"] for value in values]
    arms = [arm for (arm,) in mixed["choices"]]
    assert set(arms) == {0, 1}
    assert pure[0] != approx(pure[1], abs=1e-4)
    assert mixed["scores"] == approx([pure[arm][k] for k, arm in enumerate(arms)], abs=1e-5)


@pytest.mark.parametrize(("psn", "links"), [(False, False), (True, False), (False, True)])
def test_a_course_with_server_momentum_cut_in_round_3_of_6_equals_an_unbroken_one(psn, links):
    server = {"fedopt.use": True, "fedopt.optimizer.momentum": 0.9}
    server |= {"hpo.fedex.clip": 1.5, "hpo.fedex.server_step": True} if links else {}
    own = {"hpo.fedex.psn": psn, "hpo.fedex.sched": "adaptive", "hpo.fedex.gamma": 0.5}
    cfg, stages = fedhpo.load_config(COURSE, ALONE | server | own), (Stage(0, 0, {}),)

    def run(folder, to_round, *start):
        job = Job("t", 0, stages, *start, logdir=Path(folder))
        return FederatedRunner(cfg).advance([job], to_round)[0]

    whole, half = run("whole", 6), run("cut", 3)
    rest = run("cut", 6, 3, Path("cut", half.checkpoints[3]))
    assert half.decisions + rest.decisions == whole.decisions
    assert half.results + rest.results == whole.results
    ends = [Path(folder, whole.checkpoints[6]) for folder in ("whole", "cut")]
    first, second = (FederatedRunner(cfg).weights(stages, end) for end in ends)
    assert all(first[name].equal(second[name]) for name in first)


def test_an_arm_that_diverges_does_not_end_the_course():
    regression = {"criterion.type": "MSELoss", "eval.metrics": ["mse"]}
    settings = {ARMS: {LR: [0.05, 1e30]}, "data.type": "diabetes", "train.local_update_steps": 5}
    experiment = tuned(ALONE | settings | {"federate.client_num": 12} | regression)
    assert None in learning(experiment).decisions[0]["scores"]
    assert math.isfinite(experiment.ledger.winner().score)


def test_psn_reports_params_and_probabilities_for_each_client():
    experiment = tuned(ALONE | {"hpo.fedex.psn": True, "federate.sample_client_num": 2})
    summary = cli_json("show", "hpo")
    assert len(summary["per_client"]) == 4
    assert [
        picture.title[-9:] for picture in fedhpo.get_scheduler("fedex").pictures(experiment)
    ] == [
        " by round",
        "by client",
    ]
    assert retrained() == approx(summary["best"]["performance"], rel=1e-4)


def test_wrapping_builds_arms_near_each_candidates_client_params():
    space = {LR: {"type": "float", "lower": 0.0, "upper": 0.5}, "hpo.fedex.gamma": [0.0, 0.5]}
    experiment = tuned(WRAPPED | {"hpo.ss": space, "hpo.table": {"num": 12, "eps": 0.2}})
    for group in experiment.ledger.groups:
        arms = list(group.stages[-1].params[ARMS].values())
        assert (len(arms), arms[0]) == (12, {LR: group.params[LR]})
        assert 0.05 < max(abs(arm[LR] - group.params[LR]) for arm in arms) <= 0.1
    winner = experiment.ledger.winner()
    assert fedhpo.load_config("hpo/best_config.yaml").hpo.table.idx == winner.number
    assert ARMS not in Path("hpo/results.csv").read_text()
    assert retrained() == approx(winner.score, rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [ALONE, WRAPPED, WRAPPED | {"hpo.scheduler": "fedpop", "hpo.pbt.max_stage": 1}],
)
def test_a_spread_of_the_rate_that_cannot_act_is_named(settings):
    space = {"hpo.ss": {"train.local_update_steps": [1, 2]}} if "hpo.ss" in settings else {}
    config = write_config(COURSE | settings | space | {"hpo.table.lr_decades": 1.5})
    assert "hpo.table.lr_decades has no effect" in cli("tune", config).stderr


def test_a_child_of_any_wrapped_scheduler_gets_arms_around_its_own_params():
    @fedhpo.register_scheduler("heir")
    def heir(study):
        study.advance([parent := study.add({LR: 0.01})], 3)
        study.advance([study.add({LR: 0.5}, parent=parent)], 6)

    experiment = tuned(WRAPPED | {"hpo.scheduler": "wrap_heir"})
    learnt = learning(experiment)
    assert (learnt.decisions[0]["round"], learnt.factors[0][0]) == (4, {LR: 0.5})
    assert retrained() == approx(experiment.ledger.winner().score, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hpo.scheduler": "fedex"}, "no arms"),
        (WRAPPED | {ARMS: {LR: [0.1]}}, "builds its own"),
        (WRAPPED | {"hpo.ss": {"hpo.fedex.gamma": [0, 1]}}, "client keys in hpo.ss"),
        (ALONE | {ARMS: {"arm0": {"train.optimizer.type": "Adam"}}}, "SGD, not Adam"),
        (ALONE | {"train.policy": "other"}, "train.policy"),
        (ALONE | {"hpo.trainable": "a:b"}, "hpo.trainable"),
        (WRAPPED | {"hpo.scheduler": "wrap_fedpop"}, "two policies"),
    ],
)
def test_what_fedex_cannot_honour_is_refused_before_anything_is_written(settings, message):
    fedhpo.register_policy("other", lambda cfg, names: fedhpo.Policy())
    fedhpo.register_scheduler("fedpop", lambda study: None, override=True)
    assert message in cli("tune", write_config(COURSE | settings), status=2).stderr
    assert not Path("hpo").exists()


@pytest.mark.parametrize(
    ("name", "trials"), [("fedex_for_lr", 1), ("sha_wrap_fedex", 5), ("sha_wrap_fedex_arm", 5)]
)
def test_federatedscopes_files_run_unedited(fixtures, name, trials):
    for source in (fixtures / "compat/scripts/example_configs").glob("*.yaml"):
        Path("scripts/example_configs").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, f"scripts/example_configs/{source.name}")
    cli("tune", f"scripts/example_configs/{name}.yaml")
    summary = cli_json("show", "hpo")
    assert summary["spent"]["trials"] == trials
    assert LR in summary["fedex"]["params"]
    assert retrained() == approx(summary["best"]["performance"], rel=1e-4, abs=1e-6)

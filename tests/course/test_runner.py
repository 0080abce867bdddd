import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch import nn

from fedhpo import ConfigError
from fedhpo.trials.work import Stage

LR = "train.optimizer.lr"
SCORE = "client_summarized_weighted_avg.val_avg_loss"
BUSY = {
    "train.lr_decay": 0.5,
    "federate.sample_client_num": 3,
    "federate.use_diff": True,
    "eval.freq": 2,
    "fedopt.use": True,
    "fedopt.optimizer.type": "Adam",
    "early_stop.patience": 5,
    "train.schedule": [{"round": 3, "params": {"fedopt.optimizer.lr": 0.1}}],
}


def assert_same_bits(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("more", [{}, {"personalization.local_param": ["linears.1"]}])
@pytest.mark.parametrize("pause", [1, 2, 3])
def test_stopping_and_going_on_equals_never_stopping(blobs, more, pause):
    made = blobs(BUSY | more)
    jobs = [made.job({LR: 0.1}, "t"), made.job({LR: 0.3}, "u", repeat=1)]
    unbroken = made.runner.advance(jobs, 4)
    halted = made.runner.advance(jobs, pause)
    resumed = [made.after(*pair) for pair in zip(jobs, halted, strict=True)]
    ended = made.runner.advance(resumed, 4)
    for job, whole, later, rest in zip(jobs, unbroken, resumed, ended, strict=True):
        assert_same_bits(made.weights(later, rest), made.weights(job, whole))
        assert rest.results == [r for r in whole.results if r["training_iteration"] > pause]


def test_running_out_of_time_adds_no_evaluation(blobs):
    made, told = blobs(BUSY), []
    job, results = made.job(), []
    while job.round < 5:
        (outcome,) = made.runner.advance([job], 5, seconds=0, on_rounds=told.append)
        results += outcome.results
        job = made.after(job, outcome)
    assert told == [1] * 5
    assert results == made.run(5).results


def test_early_stopping_remembers_across_checkpoints_and_ignores_other_evaluations(points):
    made = points({LR: 0.0, "eval.freq": 2, "early_stop.patience": 2})
    job = made.job()
    while (outcome := made.run(job.round + 1, job)).status == "ok" and job.round < 9:
        job = made.after(job, outcome)
    assert (outcome.status, outcome.round) == ("stopped", 6)


def test_evaluating_never_changes_training(blobs):
    often, seldom = (blobs(BUSY | {"eval.freq": n, "finetune.before_eval": n == 1}) for n in (1, 9))
    assert_same_bits(*(made.weights(made.job(), made.run(3)) for made in (often, seldom)))


def test_a_child_steps_at_its_own_rate_and_the_decay_goes_on(points):
    made = points({"train.lr_decay": 0.5})
    parent = made.job({LR: 0.1})
    child = made.after(parent, made.run(1, parent), {LR: 0.12})
    assert made.w(2, child) == approx(0.6 + 2 * 0.06 * 2.4)


def test_the_exported_config_retrains_a_lineage(blobs):
    made = blobs(BUSY)
    job = made.job({LR: 0.2, "train.optimizer.momentum": 0.5, "model.hidden": 7}, group=4)
    job = made.after(job, made.run(1, job), {LR: 0.4, "model.hidden": 7}, group=6)
    adam = {LR: 0.01, "train.optimizer.type": "Adam", "model.hidden": 7}
    job = made.after(job, made.run(3, job), adam, group=9)
    exported = made.runner.export(job.stages)
    assert [entry["round"] for entry in exported["train.schedule"]] == [2, 3, 4]
    fresh = blobs(BUSY | json.loads(json.dumps(exported)))
    assert fresh.run(5, fresh.job(group=4)).results[-1] == made.run(5, job).results[-1]


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 6)), min_size=1, max_size=4))
def test_each_stage_holds_for_its_own_rounds(blobs, spans):
    stages, by_round = [], []
    for group, (rounds, count) in enumerate(spans):
        stages.append(Stage(len(by_round), group, {"federate.sample_client_num": count}))
        by_round += [count] * rounds
    runner = blobs({}).runner
    for start in range(len(by_round)):
        assert runner.client_updates(tuple(stages), start, len(by_round) - 1) == sum(
            by_round[start:-1]
        )


def test_a_child_with_its_parents_params_keeps_the_users_schedule(points):
    made = points({"train.schedule": [{"round": 2, "params": {LR: 0.25}}]})
    parent = made.job({LR: 0.1})
    assert made.w(3, made.after(parent, made.run(2, parent), {LR: 0.1})) == approx(2.4)


def test_only_shape_data_and_round_separate_cohorts(blobs):
    made = blobs({})

    def key(params):
        return made.runner.cohort(made.job(params))[0]

    alike = {
        "model.dropout": 0.1,
        "model.hidden": 5,
        "clients": {"c1": {LR: 1}},
        "data.batch_size": 2,
    }
    assert key(alike) == key({}) != key({"model.hidden": 6})
    assert key({}) != key({"seed": 1})
    assert key({}) != made.runner.cohort(replace(made.job(), round=1))[0]


def test_models_of_different_shapes_share_one_copy_of_the_data_on_the_device(blobs):
    made = blobs({})
    narrow, wide = (
        made.runner.plan(made.job({"model.hidden": n}).stages).shared.task for n in (3, 9)
    )
    assert narrow is not wide
    assert narrow.splits["train"].x is wide.splits["train"].x


def test_a_searched_data_key_gives_other_data(courses):
    made = courses({"data.type": "breast_cancer", "federate.client_num": 2})
    assert len(made.run(1, made.job({"federate.client_num": 3})).client_scores) == 3


def test_initial_weights_follow_seed_and_repeat_and_leave_the_global_generator_alone(blobs):
    before = torch.get_rng_state()
    scores = [
        made.run(0, made.job(repeat=repeat)).results[0][SCORE]
        for made, repeat in [(blobs({"seed": s}), r) for s, r in [(0, 0), (0, 0), (0, 1), (1, 0)]]
    ]
    assert scores[0] == scores[1]
    assert len(set(scores)) == 3
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("name", ["deep/model.pt", "model.safetensors"])
def test_a_saved_model_gives_the_reported_score_and_can_be_restored(blobs, tmp_path, name):
    def network():
        return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))

    made, path = blobs({}, network), tmp_path / name
    outcome = made.run(2)
    made.runner.save_model(made.job().stages, 0, made.after(made.job(), outcome).checkpoint, path)
    model = network().eval()
    model.load_state_dict(
        (torch.load if name.endswith("pt") else safetensors.torch.load_file)(path)
    )
    losses = [
        nn.functional.cross_entropy(model(torch.tensor(x)), torch.tensor(y)).item()
        for x, y in (parts["val"] for parts in made.data.values())
    ]
    assert outcome.results[-1][SCORE] == approx(sum(losses) / 6, rel=1e-5)
    restored = blobs({"federate.restore_from": str(path)}, network)
    assert restored.run(0).results[0][SCORE] == outcome.results[-1][SCORE]
    with pytest.raises(ConfigError, match="does not fit the model"):
        blobs({"federate.restore_from": str(path)})


def test_a_models_own_dropout_holds_until_the_key_is_set(blobs):
    def network(rate):
        return lambda: nn.Sequential(nn.Dropout(rate), nn.Linear(4, 3))

    def score(rate, params):
        made = blobs({}, network(rate))
        return made.run(1, made.job(params)).results[0][SCORE]

    assert score(0.0, {}) != score(0.2, {})
    assert score(0.0, {"model.dropout": 0.2}) == approx(score(0.2, {}))


def test_a_model_that_raises_fails_only_its_trial(blobs):
    def network(model_cfg, input_shape):
        if model_cfg.hidden == 13:
            raise ValueError("unlucky")
        return nn.Linear(4, 3)

    made = blobs({}, network)
    job = made.job({"model.hidden": 13})
    made.runner.check(job.stages)
    outcome = made.run(1, job)
    assert outcome.status == "failed"
    assert "ValueError: unlucky" in outcome.error
    assert json.loads(json.dumps(asdict(made.run(1))))["status"] == "ok"


def test_only_a_table_has_unscaled_inputs(courses, blobs):
    wine = courses({"data.type": "wine", "federate.client_num": 2}).runner
    alcohol = wine.federation.rows(raw=True)[0][:, 0]
    assert 11 < alcohol.min() < alcohol.max() < 15
    assert wine.federation.rows()[0][:, 0].mean() == approx(0, abs=1e-5)
    assert (wine.federation.is_table, blobs({}).runner.federation.is_table) == (True, False)


def test_a_checkpoint_is_read_to_check_it_only_if_it_is_new_to_the_runner(points, monkeypatch):
    writer, other = points({}), points({})
    job = writer.after(writer.job(), writer.run(1))
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or read_bytes(path))
    assert writer.runner.usable(job.checkpoint)
    assert writer.run(2, job).status == "ok"
    assert len(read) == 1
    assert other.runner.usable(job.checkpoint)
    assert other.runner.usable(job.checkpoint)
    assert len(read) == 2


def test_a_damaged_checkpoint_is_not_usable(points):
    made = points({})
    checkpoint = made.after(made.job(), made.run(1)).checkpoint
    assert made.runner.usable(checkpoint)
    (file,) = checkpoint.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert not made.runner.usable(checkpoint)
    file.unlink()
    assert not made.runner.usable(checkpoint)


@pytest.mark.parametrize(
    ("settings", "model", "message"),
    [
        ({"clients": {"client_99": {LR: 0.1}}}, None, "no client 'client_99' among the 6"),
        ({"federate.only_clients": ["nobody"]}, None, "no client 'nobody'"),
        ({"train.optimizer.betas": [0.9, 0.9]}, None, "SGD has no argument 'betas'"),
        ({"train.optimizer.type": "Adamm"}, None, "Did you mean 'Adam'"),
        ({"train.optimizer.nesterov": True}, None, "Nesterov"),
        ({"train.optimizer": {"type": "Adam", "betas": [2, 0.9]}}, None, "Adam refuses"),
        ({"fedopt.use": True, "fedopt.optimizer.rho": 1}, None, "no argument 'rho'"),
        ({"model.out_channels": 2}, None, "2 outputs, but the data has 3 classes"),
        ({}, nn.Linear(7, 3), "does not fit the data"),
        ({}, lambda: "net", "Return a torch.nn.Module"),
        (
            {"eval.metrics": ["rmse"], "criterion.type": "CrossEntropyLoss"},
            None,
            "is for regression",
        ),
        ({"federate.sample_client_num": 7}, None, "more than the 6 clients"),
        ({"federate.restore_from": __file__}, None, "cannot be read"),
        (
            {"train.schedule": [{"round": 9, "params": {"federate.sample_client_num": 7}}]},
            None,
            "round 9",
        ),
    ],
)
def test_bad_input_is_refused_before_training(blobs, settings, model, message):
    with pytest.raises(ConfigError, match=message):
        blobs(settings, model)


def test_a_metric_without_rows_is_refused(courses):
    with pytest.raises(ConfigError, match="no 'val' rows"):
        courses({"data.type": "wine", "federate.client_num": 2, "data.splits": [0.8, 0.0, 0.2]})


def test_a_child_cannot_change_the_models_shape(blobs):
    with pytest.raises(ConfigError, match=r"another 'model\.hidden'"):
        blobs({}).runner.check((Stage(0, 0, {}), Stage(2, 1, {"model.hidden": 9})))


def test_without_a_gpu_there_is_one_notice(blobs, caplog, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    made = blobs({"use_gpu": True})
    assert made.run(1, made.job({"model.hidden": 3})).status == "ok"
    assert caplog.text.count("no GPU") == 1

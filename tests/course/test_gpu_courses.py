"""Whole courses on a GPU: the server, policies, evaluation and checkpoints around the engines."""

import numpy as np
import pytest
import torch
from pytest import approx

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

LR = "train.optimizer.lr"
SCORE = "client_summarized_weighted_avg.val_avg_loss"
FEDEX = {"hpo.scheduler": "fedex", "hpo.fedex.ss": {LR: [0.05, 0.1], "model.dropout": [0.0, 0.3]}}
SETTINGS = {
    "sampled": {"federate.sample_client_num": 3, "eval.sample_client_num": 2},
    "server": {"fedopt.use": True, "fedopt.optimizer.type": "Yogi", "fedopt.optimizer.lr": 0.01},
    "local": {"personalization.local_param": ["linears.1"], "federate.use_diff": True},
    "finetuned": {"finetune.before_eval": True, "federate.make_global_eval": True},
    "fedex": FEDEX,
    "weighted": {"criterion.class_weight": [1.0, 2.0, 0.5]},
    "secret": {"federate.use_ss": True},
    **{name: {"federate.method": name} for name in ("SCAFFOLD", "FedNova", "FedDyn", "qFedAvg")},
    **{name: {"federate.method": name} for name in ("Ditto", "pFedMe", "local", "global")},
    **{name: {"aggregator.robust_rule": name} for name in ("median", "krum", "bulyan")},
    "bounded": {
        "aggregator.robust_rule": "normbounding",
        "faults": {"kind": "scale", "share": 0.3},
    },
    "topk": {"compression": {"method": "topk", "share": 1.0}, "federate.sample_client_num": 3},
    "slow": {"stragglers.share": 0.5, "federate.unseen_clients_rate": 0.3},
    "dropped": FEDEX
    | {"stragglers": {"share": 0.5, "work": "drop"}, "federate.method": "SCAFFOLD"},
    "loop": FEDEX | {"federate.engine": "loop"},
    "unbatched optimiser": {"train.optimizer.type": "Adadelta"},
}


def images(rng, rows):
    return rng.normal(size=(rows, 1, 28, 28)).astype(np.float32), np.arange(rows) % 4


def tokens(rng, rows):
    return rng.integers(4, size=(rows, 12)), np.arange(rows) % 4


def assert_agrees_with_the_cpu_and_resumes_to_the_bit(make):
    cpu, gpu = make({}), make({"use_gpu": True})

    def jobs(made):
        return [made.job({LR: 0.01}, "t"), made.job({LR: 0.02}, "u", repeat=1)]

    expected, unbroken = (made.runner.advance(jobs(made), 3) for made in (cpu, gpu))
    halted = gpu.runner.advance(jobs(gpu), 1)
    resumed = [gpu.after(*pair) for pair in zip(jobs(gpu), halted, strict=True)]
    ended = gpu.runner.advance(resumed, 3)
    for job, later, on_cpu, whole, rest in zip(
        jobs(gpu), resumed, expected, unbroken, ended, strict=True
    ):
        assert whole.status == "ok", whole.error
        assert whole.results[-1][SCORE] == approx(on_cpu.results[-1][SCORE], rel=1e-4)
        found = gpu.weights(later, rest)
        torch.testing.assert_close(found, gpu.weights(job, whole), rtol=0, atol=0)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_course_agrees_with_the_cpu_and_resumes_to_the_bit(blobs, name):
    assert_agrees_with_the_cpu_and_resumes_to_the_bit(lambda more: blobs(SETTINGS[name] | more))


@pytest.mark.parametrize(
    ("model", "part", "engine"),
    [("convnet2", images, "auto"), ("convnet2", images, "loop"), ("lstm", tokens, "auto")],
)
def test_a_cudnn_model_agrees_with_the_cpu_and_resumes_to_the_bit(courses, model, part, engine):
    rng = np.random.default_rng(0)
    data = {f"c{i}": {"train": part(rng, 32 + i), "val": part(rng, 8)} for i in range(3)}
    settings = {"model.type": model, "model.hidden": 16, "federate.engine": engine}
    assert_agrees_with_the_cpu_and_resumes_to_the_bit(lambda more: courses(settings | more, data))


def test_a_diverged_trial_leaves_its_cohort_undisturbed(blobs):
    made = blobs({"use_gpu": True, "eval.freq": 2})
    wild, sound = made.runner.advance([made.job({LR: 1e30}, "t"), made.job({LR: 0.1}, "u")], 4)
    assert (wild.status, sound.status) == ("diverged", "ok")
    alone = made.run(4, made.job({LR: 0.1}))
    assert sound.results[-1][SCORE] == approx(alone.results[-1][SCORE], rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"compression.method": "stochastic"},
        *({"faults": {"kind": kind, "share": 0.3}} for kind in ("noise", "labels")),
    ],
)
def test_an_algorithm_that_draws_on_the_gpu_repeats_itself(blobs, settings):
    first, second = (blobs(settings | {"use_gpu": True}).run(3) for _ in range(2))
    assert first.status == "ok", first.error
    assert first.results == second.results

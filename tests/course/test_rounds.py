"""Clients a and b have 1 and 3 rows with targets 1.5 and 3.5: the weighted mean is 3."""

import math

import numpy as np
import pytest
import torch
from pytest import approx

from fedhpo.course.cohort import Cohort
from fedhpo.data.dataset import SPLITS, FederatedData, Split

LR = "train.optimizer.lr"
MEAN = "client_summarized_weighted_avg"


@pytest.mark.parametrize(
    ("settings", "rounds", "expected"),
    [
        ({}, 1, 0.6),
        ({}, 2, 0.6 + 0.2 * 2.4),
        ({"federate.ignore_weight": True}, 1, 0.5),
        ({"federate.use_ss": True}, 2, 1.08),
        ({"federate.only_clients": ["b"]}, 1, 0.7),
        ({"train.lr_decay": 0.5}, 2, 0.6 + 0.1 * 2.4),
        ({"train.local_update_steps": 2, "fedprox.use": True, "fedprox.mu": 1.0}, 1, 1.08 - 0.06),
        ({"train.local_update_steps": 2, "fedprox.mu": 1.0}, 1, 1.08),
        ({"clients": {"a": {LR: 0.5}}}, 1, 0.25 * 1.5 + 0.75 * 0.7),
        ({"clients": {"client_2": {"train.lr_decay": 0.5}}}, 2, 0.25 * 0.78 + 0.75 * 0.89),
        ({"train.schedule": [{"round": 2, "params": {LR: 0.25}}]}, 2, 1.8),
        ({"train.schedule": [{"round": 3, "params": {"train.lr_decay": 0.5}}]}, 3, 1.08 + 0.192),
        (
            {"train.schedule": [{"round": 1, "params": {LR: 0.25}}], "clients": {"a": {LR: 0.5}}},
            1,
            0.25 * 1.5 + 0.75 * 1.75,
        ),
        ({"fedopt.use": True, "fedopt.optimizer.lr": 0.5}, 1, 0.3),
        (
            {"fedopt.use": True, "fedopt.optimizer": {"lr": 0.5, "momentum": 0.9}},
            2,
            0.3 + 0.5 * (0.9 * 0.6 + 0.2 * 2.7),
        ),
        ({"fedopt.use": True, "fedopt.optimizer.type": "Yogi"}, 1, 0.01 * 0.06 / (0.06 + 0.001)),
    ],
)
def test_rounds_give_the_weight_worked_out_by_hand(points, settings, rounds, expected):
    assert points(settings).w(rounds) == approx(expected, rel=1e-5)


def test_each_trial_of_a_cohort_takes_the_step_of_its_own_server_optimiser(points):
    kinds = [
        ("SGD", {"lr": 0.7, "momentum": 0.5}),
        ("SGD", {"lr": 0.7, "momentum": 0.5, "nesterov": True, "weight_decay": 0.1}),
        ("Adam", {"lr": 0.3}),
        ("Adam", {"lr": 0.2, "betas": [0.5, 0.9]}),
        ("Adagrad", {"lr": 0.4}),
    ]
    made = points({})
    jobs = [
        made.job(
            {"fedopt.use": True, "fedopt.optimizer.type": kind}
            | {f"fedopt.optimizer.{name}": value for name, value in arguments.items()},
            name=f"t{i}",
        )
        for i, (kind, arguments) in enumerate(kinds)
    ] + [made.job()]
    assert len({made.runner.cohort(job) for job in jobs}) == 1
    ended = zip(jobs, made.runner.advance(jobs, 4), strict=True)
    *found, plain = [made.weights(job, outcome)["w"].item() for job, outcome in ended]
    assert plain == approx(3 * (1 - 0.8**4))
    for (kind, arguments), weight in zip(kinds, found, strict=True):
        w = torch.zeros(1, requires_grad=True)
        optimizer = getattr(torch.optim, kind)([w], **arguments)
        for _ in range(4):
            w.grad = -0.2 * (3 - w.detach())
            optimizer.step()
        assert weight == approx(w.item(), rel=1e-5)


def test_results_hold_the_metrics_worked_out_by_hand(points):
    made = points({"eval.freq": 2, "federate.use_diff": True, "federate.make_global_eval": True})
    assert [result["training_iteration"] for result in made.run(5).results] == [2, 4, 5]
    outcome = made.run(1)
    (result,) = outcome.results
    assert result[f"{MEAN}.val_avg_loss"] == approx((0.9**2 + 2.9**2) / 2)
    assert result["server_global_eval.test_loss"] == approx(2 * (0.9**2 + 2.9**2))
    assert result[f"{MEAN}.val_avg_loss_before"] == approx((1.5**2 + 3.5**2) / 2)
    assert result[f"{MEAN}.val_avg_loss_after"] == approx((1.2**2 + 2.8**2) / 2)
    assert outcome.client_scores == approx({"a": 2 * 0.9**2, "b": 2 * 2.9**2})
    assert outcome.client_table["client"] == ["a", "b"]
    assert outcome.client_table["test_total"] == [2, 2]


def test_round_0_scores_the_untrained_model(points):
    assert points({}).run(0).client_scores == approx({"a": 2 * 1.5**2, "b": 2 * 3.5**2})


def test_trials_with_one_client_each_share_a_cohort_and_score_only_that_client(points):
    made = points({})
    jobs = [made.job(name=name, clients=(name,)) for name in "ab"]
    assert made.runner.cohort(jobs[0]) == made.runner.cohort(jobs[1])
    scores = [outcome.client_scores for outcome in made.runner.advance(jobs, 1)]
    assert scores == [approx({"a": 2 * 1.2**2}), approx({"b": 2 * 2.8**2})]


def test_a_client_with_its_own_batch_size_takes_its_own_number_of_steps(points):
    settings = {"dataloader.batch_size": 32, "train.batch_or_epoch": "epoch"}
    settings["clients"] = {"client_2": {"dataloader.batch_size": 4}}
    outcome = points(settings, dict.fromkeys("abc", (64, 0.5))).run(1)
    assert (outcome.client_updates, outcome.local_steps) == (3, 2 + 16 + 2)


def test_sampled_clients_keep_their_own_settings(points):
    made = points({"federate.sample_client_num": 1, "clients": {"b": {LR: 0.25}}})
    cohort, w, seen = Cohort([made.runner.plan(made.job().stages)], [0]), 0.0, set()
    for _ in range(8):
        client = cohort.step().clients.item()
        w += [0.2 * (1.5 - w), 0.5 * (3.5 - w)][client]
        seen.add(client)
    assert seen == {0, 1}
    assert cohort.weights["w"].item() == approx(w)


def test_trials_of_a_repeat_sample_alike_and_never_a_client_without_rows(points):
    clients = {f"c{i}": (i % 2, 0.5) for i in range(100)}
    made = points({"federate.sample_client_rate": 0.29}, clients)
    plans = [made.runner.plan(made.job({LR: lr}).stages) for lr in (0.1, 0.2, 0.1)]
    cohort = Cohort(plans, [0, 0, 1])
    first, second = cohort.step().clients, cohort.step().clients
    assert len(set(first[0])) == 29
    assert (first % 2 == 1).all()
    assert first[0].tolist() == first[1].tolist() != first[2].tolist()
    assert first[0].tolist() != second[0].tolist()


def test_candidates_of_a_round_and_repeat_are_scored_on_the_same_clients(points):
    made = points({"eval.sample_client_num": 5}, {f"c{i}": (1, 0.5) for i in range(50)})
    a, b = made.runner.advance([made.job({LR: 0.1}), made.job({LR: 0.2}, "u")], 1)
    alone, other = made.run(1, made.job({LR: 0.3})), made.run(1, made.job(repeat=1))
    assert len(a.client_scores) == 5
    assert a.client_scores.keys() == b.client_scores.keys() == alone.client_scores.keys()
    assert a.client_scores.keys() != other.client_scores.keys()


def test_local_parameters_stay_on_their_client(points):
    made = points({"personalization.local_param": ["w"]})
    assert made.run(2).client_scores == approx({"a": 2 * 0.96**2, "b": 2 * 2.24**2})
    assert made.w(2) == 0


def test_fine_tuning_scores_a_copy(points):
    made = points({"finetune.before_eval": True, "finetune.optimizer.lr": 0.25})
    assert made.run(2).client_scores == approx({"a": 2 * 0.21**2, "b": 2 * 1.21**2}, rel=1e-5)
    assert made.w(2) == approx(1.08)


def test_secret_sharing_and_the_server_optimiser_average_buffers_plainly(blobs):
    def network():
        return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))

    def trained(settings):
        made = blobs(settings, network)
        return made.weights(made.job(), made.run(1))

    plain, secret = trained({}), trained({"federate.use_ss": True})
    torch.testing.assert_close(secret, plain)
    slowed = trained({"fedopt.use": True})
    torch.testing.assert_close(slowed["1.running_mean"], plain["1.running_mean"])
    assert slowed["1.num_batches_tracked"].item() == 2
    assert not torch.allclose(slowed["0.weight"], plain["0.weight"])


@pytest.mark.parametrize("mode", ["best", "mean"])
def test_early_stopping_counts_evaluations_without_gain(points, mode):
    # The score improves up to round 4, the second evaluation, and then stands still.
    schedule = [{"round": 5, "params": {LR: 0.0}}]
    stop = {"patience": 2, "improve_indicator_mode": mode, "delta": 1e-3}
    outcome = points({"eval.freq": 2, "train.schedule": schedule, "early_stop": stop}).run(20)
    assert (outcome.status, outcome.round, list(outcome.checkpoints)) == ("stopped", 8, [8])


def test_a_diverged_trial_leaves_without_disturbing_its_cohort(points):
    made = points({"eval.freq": 50})
    jobs = [made.job({LR: 1e12}, "wild"), made.job()]
    wild, tame = made.runner.advance(jobs, 10)
    # Each round multiplies w by 2e12, and float32 ends near 3e38.
    assert (wild.status, wild.round, wild.client_updates, wild.checkpoints) == (
        "diverged",
        4,
        8,
        {},
    )
    assert math.isnan(wild.results[-1][f"{MEAN}.val_loss"])
    assert made.weights(jobs[1], tame)["w"].item() == approx(3 * (1 - 0.8**10))


def test_clients_without_a_metric_get_one_notice(courses, caplog):
    x, mixed, same = np.ones((4, 1), np.float32), np.array([0, 1, 0, 1]), np.zeros(4, np.int64)
    data = {n: dict.fromkeys(("train", "val", "test"), (x, y)) for n, y in enumerate([mixed, same])}
    courses({"eval.metrics": ["roc_auc"]}, data).run(3)
    assert caplog.text.count("undefined") == 1
    assert "roc_auc for 1 of 2 clients" in caplog.text


def test_evaluation_in_small_chunks_gives_the_same_metrics(blobs, monkeypatch):
    made = blobs({"eval.metrics": ["acc"], "federate.make_global_eval": True})
    jobs = [made.job({LR: lr}, str(lr)) for lr in (0.1, 0.2, 0.3)]
    whole = made.runner.advance(jobs, 1)
    monkeypatch.setattr("fedhpo.course.scores.scoring._ELEMENTS", 1)
    for cut, expected in zip(made.runner.advance(jobs, 1), whole, strict=True):
        assert cut.results[0] == approx(expected.results[0], rel=1e-4)


def test_the_number_of_models_does_not_follow_the_number_of_clients(courses):
    def models_made(clients):
        made = []

        class Counted(torch.nn.Linear):
            def __new__(cls, *args):
                made.append(cls)  # copies are counted too
                return super().__new__(cls)

        rows = np.ones((clients, 1), np.float32)
        splits = dict.fromkeys(SPLITS, Split(rows, rows, np.arange(clients + 1)))
        data = FederatedData(tuple(map(str, range(clients))), splits, None)
        settings = {"federate.sample_client_num": 10, "eval.sample_client_num": 10}
        outcome = courses(settings, data, lambda: Counted(1, 1)).run(3)
        assert (outcome.status, outcome.client_updates) == ("ok", 30)
        return len(made)

    assert models_made(100_000) == models_made(20)

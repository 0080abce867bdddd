import numpy as np
import pytest
import torch
from pytest import approx

from fedhpo import ConfigError, Policy, register_policy
from fedhpo.course.cohort import Cohort
from fedhpo.course.state import CourseState, load_course, save_course

LR = "train.optimizer.lr"


class Scripted(Policy):
    def __init__(self, choose):
        self.choose, self.heard = choose, []

    def update(self, feedback):
        self.heard.append(feedback)


class Counting(Policy):
    """Draws rates that depend on all the feedback so far."""

    def __init__(self, cfg, names):
        self.seen = np.zeros(2)

    def choose(self, round, clients, rng):
        return [{LR: rng.random() / (2 + self.seen[1])} for _ in clients]

    def update(self, feedback):
        self.seen += 1, feedback.loss_after.mean()

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]

    def decision_record(self):
        return {"updates": int(self.seen[0])}


def scripted(choose):
    policy = Scripted(choose)
    register_policy("scripted", lambda cfg, names: policy, override=True)
    return policy


@pytest.mark.parametrize("choice", [[{LR: 0.5}, {}], {"a": {LR: 0.5}}])
def test_a_policy_overrides_the_clients_settings_and_hears_their_losses(points, choice):
    policy = scripted(lambda round, clients, rng: choice)
    made = points({"train.policy": "scripted", "clients": {"a": {LR: 0.3}, "b": {LR: 0.25}}})
    assert made.w(1) == approx(0.25 * 1.5 + 0.75 * 1.75)
    (feedback,) = policy.heard
    assert (feedback.round, feedback.clients, feedback.params) == (1, ("a", "b"), ({LR: 0.5}, {}))
    assert feedback.loss_before == approx([1.5**2, 3.5**2])
    assert feedback.loss_after == approx([0, 1.75**2])
    assert feedback.val_size.tolist() == [2, 2]


@pytest.mark.parametrize(
    "params",
    [
        {"model.dropout": 0.1},
        {LR: 0.2},
        {"train.optimizer.momentum": 0.9},
        {"train.optimizer.weight_decay": 0.1},
        {"train.optimizer.type": "Adam", "train.optimizer.betas": [0.5, 0.9]},
        {"train.local_update_steps": 3},
        {"train.batch_or_epoch": "epoch"},
        {"train.lr_decay": 0.5},
        {"dataloader.batch_size": 2},
        {"dataloader.shuffle": False},
        {"grad.grad_clip": 0.01},
        {"fedprox.use": True, "fedprox.mu": 1.0},
    ],
)
def test_every_client_key_that_a_policy_chooses_has_an_effect(blobs, params):
    scores = []
    for chosen in ({}, params):
        scripted(lambda round, clients, rng, chosen=chosen: [chosen] * len(clients))
        scores.append(blobs({"train.policy": "scripted"}).run(2).client_scores)
    assert scores[0] != approx(scores[1])


def test_a_dict_that_a_policy_changes_in_place_is_read_again(points):
    params = {}
    scripted(
        lambda round, clients, rng: params.update({LR: [0.1, 0.25][round - 1]}) or [params] * 2
    )
    assert points({"train.policy": "scripted"}).w(2) == approx(1.8)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ([{"model.hidden": 3}, {}], r"model\.hidden cannot differ between clients"),
        ([{LR: -1}, {}], "at least 0"),
        ([{}], "for 2 clients"),
        ({LR: 0.1}, "not a client"),
        ([0.1, 0.2], "not a dict"),
    ],
)
def test_a_bad_choice_is_an_error_that_names_it(points, choice, message):
    scripted(lambda round, clients, rng: choice)
    with pytest.raises(ConfigError, match=f"policy 'scripted'.*{message}"):
        points({"train.policy": "scripted"}).run(1)


def test_a_policy_resumes_to_the_bit_and_explores_by_group(blobs):
    register_policy("counting", Counting)
    made = blobs({"train.policy": "counting", "fedopt.use": True, "fedopt.optimizer.momentum": 0.9})
    whole, half = made.run(6), made.run(3)
    rest = made.run(6, made.after(made.job(), half))
    assert half.results + rest.results == whole.results
    assert half.decisions + rest.decisions == [{"round": n, "updates": n} for n in range(1, 7)]
    assert made.run(1, made.job(group=1)).results[0] != whole.results[0]


@pytest.mark.parametrize("pause", [1, 2, 3])
@pytest.mark.parametrize(
    ("entry", "updates"),
    [
        ({"params": {"grad.grad_clip": 9.0}}, 4),
        ({"params": {}, "restart_policy": True}, 2),
        ({"params": {"hpo.fedex.ss": {LR: [0.1, 0.2]}}}, 2),
    ],
)
def test_a_schedule_entry_restarts_a_policy_only_if_it_says_so(points, pause, entry, updates):
    register_policy("counting", Counting)
    made = points({"train.policy": "counting", "train.schedule": [{"round": 3, **entry}]})
    resumed = made.run(4, made.after(made.job(), made.run(pause)))
    assert resumed.decisions[-1]["updates"] == made.run(4).decisions[-1]["updates"] == updates


def test_one_of_six_trials_raises_and_five_finish(points):
    def build(cfg, names):
        return Scripted(lambda round, clients, rng: [{LR: 0.1 * (round - 2) / (round - 2)}] * 2)

    register_policy("fragile", build)
    made = points({})
    jobs = [made.job({"train.policy": "fragile"} if i == 2 else {}, str(i)) for i in range(6)]
    outcomes = made.runner.advance(jobs, 3)
    assert [outcome.status for outcome in outcomes] == ["ok"] * 2 + ["failed"] + ["ok"] * 3
    assert "ZeroDivisionError" in outcomes[2].error
    assert made.weights(jobs[5], outcomes[5])["w"].item() == approx(3 * (1 - 0.8**3))


@pytest.mark.parametrize("secret", [False, True])
def test_a_policy_can_leave_diverged_clients_out_of_the_average(points, secret):
    policy = scripted(lambda round, clients, rng: [{LR: 1e30}, {}])
    policy.drops_diverged = True
    assert points({"train.policy": "scripted", "federate.use_ss": secret}).w(1) == approx(0.7)
    assert policy.heard[0].loss_after[0] == np.inf


def test_a_cohort_can_be_stepped_from_a_state_that_later_rounds_have_left_alone(points):
    made = points({})
    plan = made.runner.plan(made.job().stages)
    anchor = Cohort([plan], [0])
    anchor.step()
    state = anchor.state(0)
    anchor.step()
    faster = made.runner.plan(made.job({LR: 0.25}).stages)
    probes = Cohort([plan, faster], [0, 0], [state] * 2)
    probes.step()
    assert probes.weights["w"][:, 0].tolist() == approx([1.08, 1.8])


def test_a_policys_state_survives_a_checkpoint_in_its_own_types(tmp_path):
    plain = {0: (1, [2.5, None, "tensor"]), "dict": {"array": True}}
    state = {"plain": plain, "array": np.arange(6).reshape(2, 3).T, "step": torch.tensor(3.0)}
    save_course(tmp_path, CourseState(1, {}, policy=state))
    found = load_course(tmp_path, torch.device("cpu")).policy
    assert found["plain"] == plain
    assert found["array"].tolist() == [[0, 3], [1, 4], [2, 5]]
    torch.testing.assert_close(found["step"], torch.tensor(3.0))
    with pytest.raises(ConfigError, match="cannot store"):
        save_course(tmp_path, CourseState(1, {}, policy={"rng": np.random.default_rng(0)}))

"""The shipped contract suites fail for each kind of fault that they promise to find."""

import itertools

import pytest

import fedhpo
from fedhpo.testing import check_policy, check_scheduler

LR = "train.optimizer.lr"
CALLS = itertools.count()


def sound(study):
    for rate in (0.01, 0.03, 0.1):
        study.advance([study.add({LR: rate})], to_round=9)


def unseeded(study):
    for _ in range(3):
        study.advance([study.add({LR: 0.01 + next(CALLS) / 1e4})], to_round=9)


def overspending(study):
    study.advance([study.add({LR: 0.01})], to_round=3 if study.dry_run else 9)


def diverging(study):
    study.advance([study.add({LR: 1e30})], to_round=9)


@pytest.mark.parametrize(
    ("scheduler", "message"),
    [
        (unseeded, "does not resume"),
        (overspending, "spent 18 rounds, and `check` planned 6"),
        (diverging, "no finite score"),
    ],
)
def test_a_faulty_scheduler_fails(scheduler, message):
    fedhpo.register_scheduler("mine", scheduler)
    with pytest.raises(AssertionError, match=message):
        check_scheduler("mine", workers=False)


@pytest.mark.parametrize("hook", ["summary", "summary_lines", "pictures"])
def test_a_hook_that_raises_is_not_passed_over(hook):
    fedhpo.register_scheduler("mine", fedhpo.Method(sound, **{hook: lambda given: 1 / 0}))
    with pytest.raises(ZeroDivisionError):
        check_scheduler("mine", workers=False)


class Cooling(fedhpo.Policy):
    def __init__(self, cfg, names):
        self.rate = 0.1

    def choose(self, round, clients, rng):
        return [{LR: self.rate * rng.uniform(0.5, 1)} for _ in clients]

    def update(self, feedback):
        self.rate *= 0.8

    def state_dict(self):
        return {"rate": self.rate}

    def load_state_dict(self, state):
        self.rate = state["rate"]


class Forgetful(Cooling):
    def load_state_dict(self, state):
        pass


class Unseeded(Cooling):
    def choose(self, round, clients, rng):
        return [{LR: 0.1 / (1 + next(CALLS) % 101)} for _ in clients]


class Raising(Cooling):
    def update(self, feedback):
        raise KeyError("mine")


def test_sound_policies_pass():
    fedhpo.register_policy("mine", Cooling)
    check_policy("mine", workers=False)
    check_policy("fedpop", workers=False)
    for psn in (False, True):
        check_policy("fedex", {"hpo.fedex": {"ss": {LR: [0.01, 0.1]}, "psn": psn}}, workers=False)


@pytest.mark.parametrize("policy", [Forgetful, Unseeded])
def test_a_policy_that_cannot_be_repeated_fails(policy):
    fedhpo.register_policy("mine", policy)
    with pytest.raises(AssertionError, match="when it was retrained"):
        check_policy("mine", workers=False)


def test_a_policy_that_raises_fails_with_its_traceback():
    fedhpo.register_policy("mine", Raising)
    with pytest.raises(RuntimeError, match="KeyError: 'mine'"):
        check_policy("mine", workers=False)

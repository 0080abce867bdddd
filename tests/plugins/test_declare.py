"""A key's declared role decides where it may change, and what is made anew when it does."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from tests.commands import cli, write_config

VALUES = [0.1, 0.2, 0.3]
GRID = {"federate.total_round_num": 2, "hpo": {"scheduler": "grid", "ss": {"mine.alpha": VALUES}}}


def declare(*more, **role):
    def keys(cfg):
        fedhpo.declare(cfg, "mine.alpha", 0.1, "A weight.", *more, **role)

    fedhpo.register_config("mine", keys, override=True)


@pytest.fixture
def made():
    """Registers data, a model and a policy that note how they are used."""
    counts, seen = Counter(), []

    @fedhpo.register_data("counted")
    def data(cfg):
        counts["data"] += 1
        x = np.random.default_rng(0).normal(size=(8, 2))
        return {name: dict.fromkeys(("train", "val"), (x, x[:, 0] > 0)) for name in "ab"}

    @fedhpo.register_model("counted")
    def model(model_cfg, input_shape):
        counts["model"] += 1
        return torch.nn.Linear(2, 2)

    @fedhpo.register_policy("counted")
    class Reader(fedhpo.Policy):
        def __init__(self, cfg, names):
            self.alpha = cfg.mine.alpha

        def choose(self, round, clients, rng):
            seen.append((round, self.alpha))
            return {}

    def search(config):
        parts = dict.fromkeys(("data.type", "model.type", "train.policy"), "counted")
        counts.clear()
        fedhpo.tune(config | parts | {"hpo.working_folder": f"hpo{len(seen)}"})
        return dict(counts)

    return search, seen


@pytest.mark.parametrize(
    ("role", "loads", "models", "together"),
    [
        ({"varies": "client", "affects": "step"}, 1, 1, True),
        ({"varies": "round"}, 1, 1, True),
        ({"varies": "course", "affects": "step"}, 1, 1, True),
        ({"affects": "scores"}, 1, 1, False),
        ({"affects": "model"}, 1, 3, False),
        ({"affects": "data"}, 3, 3, False),
        ({}, 3, 3, False),
    ],
)
def test_a_searched_key_makes_anew_only_what_it_affects(made, role, loads, models, together):
    declare(**role)
    search, seen = made
    one = search(GRID | {"hpo": {"scheduler": "grid", "ss": {"mine.alpha": [0.1]}}})
    counts = search(GRID)
    assert (counts["data"], counts["model"]) == (loads, models * one["model"])
    order = [(round, value) for round in (1, 2) for value in VALUES]
    assert seen[2:] == (order if together else sorted(order, key=lambda pair: pair[1]))


def test_a_key_that_is_assigned_is_taken_to_affect_the_data(made):
    fedhpo.register_config("mine", lambda cfg: setattr(cfg, "mine", fedhpo.CN({"alpha": 0.1})))
    assert made[0](GRID)["data"] == 3


@pytest.mark.parametrize(
    ("section", "role"),
    [
        ("model", ("course", "model")),
        ("train.optimizer", ("client", "step")),
        ("fedopt", ("round", "step")),
        ("hpo", ("never", "scores")),
    ],
)
def test_a_key_that_is_assigned_to_a_built_in_section_has_its_role(section, role):
    fedhpo.register_config("mine", lambda cfg: setattr(cfg.lookup(section), "zeta", 1))
    found = fedhpo.load_config({}).role_of(f"{section}.zeta")
    assert (found.varies, found.affects) == role


def test_a_section_that_is_assigned_anew_keeps_its_roles():
    def keys(cfg):
        cfg.fedprox = fedhpo.CN()
        cfg.fedprox.use, cfg.fedprox.mu = False, 0.01

    fedhpo.register_config("mine", keys)
    cfg = fedhpo.load_config({"clients": {"a": {"fedprox.mu": 0.1}}})
    assert (cfg.fedprox.mu, cfg.clients["a"]) == (0.01, {"fedprox.mu": 0.1})


def test_a_policy_sees_the_value_that_a_schedule_has_set(made):
    declare(varies="round")
    search, seen = made
    search(GRID | {"train.schedule": [{"round": 2, "params": {"mine.alpha": 0.9}}]})
    assert seen[3:] == [(2, 0.9)] * 3


USES = {
    "course": {"hpo.ss": {"mine.alpha": VALUES}},
    "round": {"train.schedule": [{"round": 2, "params": {"mine.alpha": 0.5}}]},
    "client": {"clients": {"a": {"mine.alpha": 0.5}}},
}
LEVELS = ["never", *USES]


@given(st.sampled_from(LEVELS), st.sampled_from(list(USES)))
def test_a_key_varies_as_finely_as_it_was_declared_to(varies, use):
    declare(varies=varies)
    if LEVELS.index(use) <= LEVELS.index(varies):
        assert fedhpo.load_config(USES[use]).role_of("mine.alpha").varies == varies
    else:
        with pytest.raises(fedhpo.ConfigError, match=r"mine\.alpha cannot"):
            fedhpo.load_config(USES[use])


@pytest.mark.parametrize(("affects", "status"), [("nothing", 0), ("step", 2)])
def test_only_a_key_that_affects_nothing_may_change_on_a_resume(affects, status):
    declare(affects=affects)
    cli("tune", write_config())
    cli("tune", "tune.yaml", "mine.alpha=0.7", status=status)


def test_its_help_range_and_need_reach_the_user():
    declare(fedhpo.kinds.Number(0, 1), needs="fedprox.use")
    assert "mine.alpha = 0.1\n    A weight." in cli("options", "mine").stdout
    assert "at most 1" in cli("check", write_config(), "mine.alpha=2", status=2).stderr
    assert "mine.alpha (fedprox.use is off)" in cli("check", "tune.yaml", "mine.alpha=1").stderr


@pytest.mark.parametrize(
    ("key", "role", "message"),
    [
        ("mine.alpha", {"varies": "clients"}, "varies: .* Did you mean 'client'"),
        ("mine.alpha", {"affects": "everything"}, "affects: must be one of"),
        ("mine.alpha", {"varies": "round", "affects": "model"}, "model cannot vary by round"),
        ("model.alpha", {"varies": "round"}, "model cannot vary by round"),
        ("train", {}, "is a section"),
        ("seed.alpha", {}, "'seed' .* is a key"),
    ],
)
def test_a_declaration_that_makes_no_sense_is_refused(key, role, message):
    with pytest.raises(fedhpo.ConfigError, match=message):
        fedhpo.declare(fedhpo.load_config({}), key, 0.1, "", **role)

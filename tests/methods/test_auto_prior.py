"""`auto` starts where good settings lay on other tasks, and evidence overrules that."""

import math
import statistics

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.methods.auto.quantities import quantities
from tests.scripted import (
    LR,
    Killed,
    ScriptedRunner,
    federation,
    leaderboard,
    run_scripted,
    scripted_config,
)

STEPS, SERVER = "train.local_update_steps", "fedopt.optimizer.lr"
MOMENTUM, INERTIA = "train.optimizer.momentum", "fedopt.optimizer.momentum"
STANDARD = federation(1.0)


def rates(lower=1e-4, upper=3.0):
    return {LR: {"type": "float", "lower": lower, "upper": upper, "log": True}}


def search(step=None, more=(), rows=STANDARD, runner=None, start="overwrite", **hpo):
    runner = runner or ScriptedRunner(step, cohort_size=64)
    runner.federation = rows
    cfg = scripted_config("auto", 27, **{"budget": 135, "ss": rates()} | hpo)
    return run_scripted(cfg.with_params(dict(more)), runner, start).ledger


def first_rate(**options):
    """A mean over seeds of the first candidate's rate, as a decimal logarithm."""
    more = options.pop("more", {})
    firsts = (search(more=more | {"seed": seed}, **options).groups[0] for seed in range(3))
    return statistics.mean(math.log10(group.params[LR]) for group in firsts)


@given(
    st.integers(1, 9),
    st.integers(1, 20),
    *[st.sampled_from([0.0, 0.5, 0.9])] * 2,
    st.sampled_from([1.0, 0.9, 0.5]),
)
def test_the_distance_is_how_far_torch_moves_on_a_constant_gradient(
    steps, rounds, momentum, inertia, fading
):
    def descend(optimizer, gradient):
        optimizer.param_groups[0]["params"][0].grad = torch.tensor(gradient, dtype=torch.float64)
        optimizer.step()

    shared = torch.zeros((), dtype=torch.float64)
    server = torch.optim.SGD([shared], 2.0, inertia)
    for round in range(rounds):
        own = torch.zeros((), dtype=torch.float64)
        client = torch.optim.SGD([own], 0.1 * fading**round, momentum)
        for _ in range(steps):
            descend(client, -1.0)
        descend(server, -own.item())
    params = {LR: 0.1, STEPS: steps, MOMENTUM: momentum, SERVER: 2.0, INERTIA: inertia}
    found = quantities([params], {"train.lr_decay": fading}, rounds, 100)["distance"]
    assert 10 ** found[0] == pytest.approx(shared.item(), rel=1e-5)


def test_an_epoch_counts_as_its_batches():
    usual = {"dataloader.batch_size": 16, LR: 0.1}
    epochs = quantities([{STEPS: 2}], usual | {"train.batch_or_epoch": "epoch"}, 10, 70)
    np.testing.assert_equal(epochs, quantities([{STEPS: 10}], usual, 10, 70))


def test_the_first_rate_is_lower_where_other_settings_carry_it_further():
    plain = first_rate(more={STEPS: 3})
    assert -1.3 < plain < 0
    assert first_rate(more={STEPS: 60}) < plain - 0.5
    assert first_rate(more={STEPS: 3, "fedopt.use": True, SERVER: 1.0, INERTIA: 0.9}) < plain - 0.3
    assert first_rate(more={STEPS: 3, INERTIA: 0.9}) == plain  # no server optimiser is in use
    assert first_rate(more={STEPS: 3}, rows=federation(1.0, None, 1.5)) < plain - 0.4


@pytest.mark.parametrize(
    "unusual",
    [
        {"more": {"train.optimizer.type": "Adam"}},
        {"more": {"fedopt.use": True, "fedopt.optimizer.type": "Adam"}},
        {"ss": rates() | {"train.optimizer.type": ["SGD", "Adam"]}},
        {"ss": rates(1e-8, 1.0)},
        {"ss": {MOMENTUM: {"type": "float", "lower": 0.0, "upper": 0.9}}},
        {"rows": federation(100.0)},
        {"rows": federation(1)},  # tokens
        {"rows": federation(1.0, None, 20.0)},
        {"searcher": "sobol"},
    ],
)
def test_a_search_unlike_those_that_it_was_learnt_on_starts_wide(unusual):
    def step(state, params, round, repeat):
        return sum(value for value in params.values() if isinstance(value, float))

    assert len(search(step).groups) == 8
    assert len(search(step, **unusual).groups) == 20


@pytest.mark.parametrize("best", [-3.7, -2.5, 0.3])
def test_evidence_overrules_it(best):
    def step(state, params, round, repeat):
        return (math.log10(params[LR]) - best) ** 2 + 1 / round

    for budget, within in ((135, 0.9), (405, 0.2)):
        winner = search(step, {STEPS: 20}, budget=budget).winner()
        assert math.log10(winner.params[LR]) == pytest.approx(best, abs=within)


def test_keys_that_it_does_not_know_are_covered():
    space = rates() | {"model.hidden": [8, 64, 512]}
    assert {group.params["model.hidden"] for group in search(ss=space).groups} == {8, 64, 512}


def test_a_small_space_is_tried_whole():
    groups = search(ss={LR: [1e-4, 0.01, 0.1, 1.0]}).groups
    assert sorted(group.params[LR] for group in groups) == [1e-4, 0.01, 0.1, 1.0]


@pytest.mark.parametrize("cohorts", [1, 5])
def test_a_resumed_search_proposes_what_an_unbroken_one_does(cohorts):
    search(budget=405)
    unbroken = leaderboard("hpo")
    with pytest.raises(Killed):
        search(budget=405, runner=ScriptedRunner(cohort_size=64, die_after=cohorts))
    search(budget=405, start="resume")
    assert leaderboard("hpo") == unbroken


def test_on_real_training_two_courses_beat_as_many_random_ones():
    def loss(scheduler, seed):
        space = rates(1e-4, 1.0) | {STEPS: {"type": "int", "lower": 1, "upper": 5}}
        hpo = {"scheduler": scheduler, "ss": space, "budget": 40, "metric": "val_avg_loss"}
        hpo["working_folder"] = f"{scheduler}{seed}"
        config = {"seed": seed, "data.type": "wine", "federate.total_round_num": 20, "hpo": hpo}
        return fedhpo.tune(config).best_result["client_summarized_weighted_avg.val_avg_loss"]

    losses = {name: sum(loss(name, seed) for seed in range(4)) for name in ("auto", "rs")}
    assert losses["auto"] < losses["rs"] / 2

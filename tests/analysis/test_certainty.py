import math

import pytest
from scipy import stats

from fedhpo.analysis.certainty import interval, lead, overtraining, verdict
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config


def duel(winner, runner_up, rounds=(4, 4)):
    """Two groups whose losses are `fn(round, repeat)`."""

    def scheduler(study):
        for lr, round in zip((0.03, 0.04), rounds, strict=True):
            study.advance([study.add({LR: lr})], round)

    def step(state, params, round, repeat):
        return (winner if params[LR] == 0.03 else runner_up)(round, repeat)

    return run_scripted(scripted_config(scheduler, repeat=3), ScriptedRunner(step))


@pytest.mark.parametrize("n", [2, 3, 4, 5, 10, 31, 1000])
def test_the_interval_is_scipys(n):
    expected = stats.t.interval(0.95, n - 1, loc=0.6, scale=0.4 / math.sqrt(n))
    assert interval(0.6, 0.4, n) == pytest.approx(expected, rel=1e-8)


def test_one_repeat_has_no_interval_and_cannot_tell():
    assert all(map(math.isnan, interval(0.6, 0.0, 1)))
    assert "one repeat cannot tell" in verdict(run_scripted(scripted_config(init_cand_num=3)))


def test_pairing_finds_a_small_steady_lead_under_large_shared_noise():
    ours, theirs = [1.0, 5.0, 9.0], [1.1, 5.11, 9.12]
    found = lead(duel(lambda _, i: ours[i], lambda _, i: theirs[i]))
    assert found.verdict == "clear"
    expected = stats.ttest_rel(theirs, ours).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_a_lead_that_changes_sign_is_within_the_noise():
    assert "within the noise" in verdict(duel(lambda _, i: [1, 2, 3][i], lambda _, i: 2.1))


def test_training_for_longer_is_not_taken_for_a_lead():
    found = lead(duel(lambda round, _: 1 / round, lambda round, _: 0.9 / round, rounds=(4, 2)))
    assert (found.round, found.verdict, found.mean) == (2, "behind", pytest.approx(-0.05))


def test_failed_repeats_are_not_paired():
    found = lead(duel(lambda *_: 1.0, lambda _, i: math.nan if i else 2.0))
    assert (found.pairs, found.verdict) == (1, "unknown")


@pytest.mark.parametrize(("last", "said"), [(1.5, True), (1.02, False)])
def test_a_winner_that_was_clearly_better_earlier_is_pointed_out(last, said):
    runner = ScriptedRunner(lambda state, params, round, repeat: [3.0, 1.0, 1.2, last][round - 1])
    words = overtraining(run_scripted(scripted_config(init_cand_num=2), runner))
    assert ("better at round 2 (1)" in words) == said

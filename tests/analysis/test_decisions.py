import pytest

import fedhpo
from tests.commands import SMALL
from tests.scripted import LR


def tuned(**hpo):
    return fedhpo.tune(SMALL | {"hpo": SMALL["hpo"] | hpo})


def test_the_pbt_winners_trajectory_is_its_lineage_and_returns_its_score():
    analysis = tuned(scheduler="pbt", pbt={"max_stage": 3})
    winner = analysis.best_group
    kept = analysis.trajectories().keep_only_trajectories_with_exact_key_and_value(
        "group_id", winner["group_id"]
    )
    (trajectory,) = kept.trajectories
    assert [step.next_observation[0] for step in trajectory.transitions] == pytest.approx(
        [1 / 3, 2 / 3, 1]
    )
    assert trajectory.get_return() == pytest.approx(-winner["mean"], rel=1e-5)
    assert trajectory.transitions[-1].action == analysis.best_config


def test_fedex_gives_each_rounds_arms():
    episodes = tuned(
        scheduler="fedex", ss="", repeat=2, fedex={"ss": {LR: [0.01, 0.1]}}
    ).trajectories()
    assert (episodes.nTrajectories(), len(episodes)) == (2, 18)
    assert {own[LR] for step in episodes.samples for own in step.action["params"]} == {0.01, 0.1}
    assert episodes[0]["action"]["clients"] == [f"client_{k}" for k in (1, 2, 3, 4)]


@pytest.mark.parametrize("scheduler", ["fedpop", "wrap_pbt"])
def test_a_population_with_policies_gives_both_kinds(scheduler):
    episodes = tuned(scheduler=scheduler, pbt={"max_stage": 3}).trajectories()
    kinds = [trajectory.info["kind"] for trajectory in episodes.trajectories]
    assert (kinds.count("policy"), kinds.count("group")) == (8, 8)


def test_pfedhpo_gives_each_trial_with_its_gain():
    episodes = tuned(scheduler="pfedhpo", pfedhpo={"target_fl_total_round": 4}).trajectories()
    assert episodes.nTrajectories() == len(episodes) == 9
    for step in episodes.samples:
        gain = step.observation["score"] - step.next_observation["score"]
        assert (step.reward, len(step.action["params"])) == (pytest.approx(gain, rel=1e-5), 4)

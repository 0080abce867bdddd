import math
import runpy

import pytest
from gymnasium.utils.env_checker import check_env

import fedhpo
from fedhpo.integrations.gym import FederatedTuningEnv
from tests.commands import ROOT, SMALL
from tests.scripted import LR, METRIC


def test_gymnasium_accepts_the_environment():
    check_env(FederatedTuningEnv(SMALL), skip_render_check=True)


def test_an_episode_is_the_course_with_its_actions_as_a_schedule():
    env = FederatedTuningEnv(SMALL)
    _, start = env.reset(options={"trial_index": 0})
    steps = [env.step([unit]) for unit in (1.0, 1 / 3)]
    assert [(step[0][0], step[2]) for step in steps] == [(pytest.approx(5 / 9), False), (1, True)]
    schedule = {LR: 1.0, "train.schedule": [{"round": 6, "params": {LR: 0.01}}]}
    final = fedhpo.train(fedhpo.load_config(SMALL, schedule))[METRIC]
    assert sum(step[1] for step in steps) == pytest.approx(start["score"] - final, rel=1e-5)


def test_a_course_that_diverges_ends_with_a_finite_penalty():
    env = FederatedTuningEnv({"hpo": {"ss": {LR: [0.01, 1e30]}}})
    env.reset(seed=0)
    observation, reward, terminated, _, info = env.step([1.0])
    assert (terminated, math.isnan(info["score"])) == (True, True)
    assert observation in env.observation_space
    assert -math.inf < reward < -1


def test_the_example_keeps_two_episodes_that_gained():
    episodes = runpy.run_path(str(ROOT / "examples" / "collect_episodes.py"))["episodes"]
    assert (episodes.nTrajectories(), len(episodes)) == (2, 8)
    assert episodes.min_trajectory_return() > 0

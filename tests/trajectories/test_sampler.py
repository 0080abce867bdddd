import gymnasium
import numpy as np
import pytest
from torch.utils.data import DataLoader

from fedhpo.trajectories import ExploreSampler, TrajectoryDataset


def with_dict_observations():
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TimeAwareObservation(env, flatten=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("CartPole-v1"),
        lambda: gymnasium.make("Pendulum-v1", max_episode_steps=7),
        lambda: gymnasium.make("FrozenLake-v1"),
        lambda: gymnasium.make("Blackjack-v1"),
        with_dict_observations,
    ],
)
def test_returns_equal_the_environments_own_and_a_data_loader_batches_them(make):
    env, pool = gymnasium.wrappers.RecordEpisodeStatistics(make()), TrajectoryDataset()
    env.reset(seed=0)
    env.action_space.seed(0)
    sampler = ExploreSampler(1000, min_pool_size=20, batch_size=4)
    sampler.initialize(env, lambda observation: env.action_space.sample(), pool)
    while not sampler.batch_ready() or pool.nTrajectories() < 5:
        sampler.sample()
    assert pool.get_all_trajectory_returns() == pytest.approx(list(env.return_queue), rel=1e-5)
    assert sampler.get_diagnostics() == {
        "max-path-return": pytest.approx(max(env.return_queue)),
        "last-path-return": pytest.approx(env.return_queue[-1]),
        "episodes": len(env.return_queue),
        "total-samples": sum(env.length_queue),
        "pool-size": sum(env.length_queue),
    }
    assert sum(len(batch["reward"]) for batch in DataLoader(pool, 8, shuffle=True)) == len(pool)
    assert sampler.random_batch()["terminals"].shape == (4, 1)
    pool.save("pool.json")
    (again := TrajectoryDataset()).load("pool.json")
    assert repr(again.samples) == repr(pool.samples)


class Counting:
    """The older interface, with one array that it changes in place."""

    observation_keys = ("count",)

    def __init__(self):
        self.count, self.unwrapped = np.zeros(1), self

    def reset(self):
        self.count[:] = 0
        return {"count": self.count, "other": 1}

    def state_vector(self):
        return self.count + 5

    def convert_to_active_observation(self, observation):
        return observation["count"]

    def step(self, action):
        self.count += 1
        return {"count": self.count, "other": 1}, action[0], False, {}


class Doubling:
    resets = 0

    def actions_np(self, inputs):
        assert inputs[0].shape == (1, 1)
        return inputs[0] * 2 + self.resets

    def reset(self):
        self.resets += 1


def test_a_cut_path_is_truncated_and_not_terminal():
    sampler, pool = ExploreSampler(max_path_length=3), TrajectoryDataset()
    sampler.initialize(Counting(), Doubling(), pool)
    assert [sampler.sample()[1:3] for _ in range(7)] == [(r, False) for r in (0, 2, 4, 1, 3, 5, 2)]
    assert [(step.done, step.truncated) for step in pool.samples[1:3]] == [
        (False, False),
        (True, True),
    ]
    newest, _ = sampler.get_last_n_paths(5)
    assert newest["rewards"].tolist() == [[1], [3], [5]]
    assert newest["observations"]["count"].tolist() == [[0], [1], [2]]
    batch = sampler.random_batch(30)
    assert (list(batch["observations"]), batch["terminals"].any()) == (["count"], False)
    assert sampler.initial_state == [5]

"""Collect episodes of tuning with a random policy, and keep the best. Needs the extra `gym`."""

from pathlib import Path

from fedhpo.integrations.gym import FederatedTuningEnv
from fedhpo.trajectories import ExploreSampler, TrajectoryDataset

env = FederatedTuningEnv(Path(__file__).parents[1] / "configs" / "digits_cem.yaml")
env.reset(seed=0)
env.action_space.seed(0)

episodes = TrajectoryDataset()
sampler = ExploreSampler(max_path_length=100)
sampler.initialize(env, lambda observation: env.action_space.sample(), episodes)
while episodes.nTrajectories() < 8:
    sampler.sample()

episodes.keep_top_fraction_of_trajectories(0.25)
episodes.save("episodes.json")
print(episodes)

"""Sequences of decisions: the records, a data set of them, and a sampler that collects them."""

from fedhpo.trajectories._adapters import DummyDataset, EmptyDataset
from fedhpo.trajectories._dataset import TrajectoryDataset
from fedhpo.trajectories._records import Trajectory, Transition
from fedhpo.trajectories._sampler import ExploreSampler

__all__ = [
    "DummyDataset",
    "EmptyDataset",
    "ExploreSampler",
    "Trajectory",
    "TrajectoryDataset",
    "Transition",
]

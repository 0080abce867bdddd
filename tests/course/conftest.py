"""Courses small enough to follow by hand."""

import numpy as np
import pytest
import torch

from fedhpo import load_config
from fedhpo.course.runner import FederatedRunner
from fedhpo.trials.work import Job, Stage


class Point(torch.nn.Module):
    """Predicts w, from 0. On targets c, a step at rate r moves w by 2 r (c - w)."""

    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.w.expand(len(x), 1)


def constant_part(rows, target):
    return np.zeros((rows, 1), np.float32), np.full((rows, 1), target, np.float32)


class Courses:
    """A runner, and jobs for it with checkpoints in a scratch folder."""

    def __init__(self, folder, settings, data, model):
        self.cfg = load_config(settings)
        self.runner, self._folder = FederatedRunner(self.cfg, data, model), folder

    def job(self, params=None, name="t", repeat=0, group=0, clients=None):
        stages = (Stage(0, group, params or {}, clients),)
        return Job(name, repeat, stages, logdir=self._folder / name)

    def after(self, job, outcome, params=None, group=1):
        """The job that goes on from `outcome`; with `params`, as a child."""
        stages = job.stages + (() if params is None else (Stage(outcome.round, group, params),))
        checkpoint = job.logdir / outcome.checkpoints[outcome.round]
        logdir = job.logdir.with_name(job.logdir.name + "+")
        return Job(job.trial_id, job.repeat, stages, outcome.round, checkpoint, logdir)

    def run(self, rounds, job=None):
        return self.runner.advance([job or self.job()], rounds)[0]

    def weights(self, job, outcome):
        return self.runner.weights(job.stages, self.after(job, outcome).checkpoint)

    def w(self, rounds, job=None):
        job = job or self.job()
        return self.weights(job, self.run(rounds, job))["w"].item()


@pytest.fixture
def courses(tmp_path_factory):
    def make(settings, data=None, model=None):
        return Courses(tmp_path_factory.mktemp("trials"), settings, data, model)

    return make


@pytest.fixture
def points(courses):
    """Courses of `Point` on clients given as name: (training rows, target)."""

    def make(settings, clients=None, model=Point):
        data = {
            name: {"train": constant_part(rows, c)}
            | {split: constant_part(2, c) for split in ("val", "test")}
            for name, (rows, c) in (clients or {"a": (1, 1.5), "b": (3, 3.5)}).items()
        }
        return courses(settings, data, model)

    return make


@pytest.fixture
def blobs(courses):
    """Courses of a small MLP on three classes, with six clients of unequal size."""

    def make(settings, model=None):
        rng = np.random.default_rng(0)

        def part(rows):
            y = rng.integers(3, size=rows)
            return (rng.normal(size=(rows, 4)) + 2 * np.eye(4)[y]).astype(np.float32), y

        data = {f"c{i}": {"train": part(9 + i), "val": part(6), "test": part(5)} for i in range(6)}
        usual = {"model.type": "mlp", "model.hidden": 5, "dataloader.batch_size": 4}
        made = courses(usual | {"train.local_update_steps": 2} | settings, data, model)
        made.data = data
        return made

    return make

"""FedAvg (McMahan et al. 2017), and the two ends between which federated training lies."""

from collections.abc import Collection

from fedhpo.hooks import Algorithm


class FedAvg(Algorithm):
    """The default of every hook."""


class Alone(Algorithm):
    """`local`: each client trains a model of its own, and sends nothing."""

    def local_tensors(self) -> Collection[str]:
        return self.course.tensors


class Pooled(Algorithm):
    """`global`: one model trains on all rows, for as many steps as the round's clients would."""

    pools_data = True

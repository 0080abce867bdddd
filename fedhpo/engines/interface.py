"""What a course asks of an engine: one round of local training, and predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from fedhpo.engines.device import DeviceSplit

Weights = dict[str, torch.Tensor]  # a state_dict, buffers too; each [trials, *shape]
Criterion = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # one loss for each sample


@dataclass(frozen=True)
class Optimizer:
    """A class of `torch.optim` by its name, and its arguments but for those in `ClientSettings`."""

    type: str = "SGD"
    arguments: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class ClientSettings:
    """Settings of each (trial, client) pair: every array is [trials, slots], maybe a view."""

    lr: np.ndarray  # float64, lr_decay applied
    weight_decay: np.ndarray
    momentum: np.ndarray  # 0 where the optimiser has none
    dropout: np.ndarray  # for the model's nn.Dropout layers; NaN keeps each layer's own rate
    grad_clip: np.ndarray  # not positive: off
    mu: np.ndarray  # the gradient gains mu * (weights - those at the start)
    steps: np.ndarray  # int64: batches, or epochs where `epochs` holds
    epochs: np.ndarray  # bool
    batch_size: np.ndarray  # int64
    shuffle: np.ndarray  # bool
    drop_last: np.ndarray  # bool
    optimizer: np.ndarray  # int64: an index into `optimizers`
    optimizers: tuple[Optimizer, ...]


@dataclass(frozen=True)
class LocalWork:
    """One round of a cohort: each trial trains the clients in its slots."""

    clients: np.ndarray  # int64 [trials, slots]; -1 is an empty slot
    keys: np.ndarray  # uint64 [trials]; a client's batches and dropout follow subkeys(key, client)
    shares: np.ndarray  # float64 [trials, slots]: weights of the average; 0 in an empty slot
    settings: ClientSettings
    # Also measure each pair's mean validation loss after training.
    report_losses: bool = False
    # With `report_losses`: leave out of the average a pair whose loss or weights are not finite,
    # and scale the other shares up. A trial that loses all its pairs keeps its weights.
    drop_diverged: np.ndarray | None = None  # bool [trials]
    shift: Weights | None = None  # added to every gradient; it names all trained parameters


@dataclass
class Trained:
    """The result of `LocalWork`."""

    average: Weights  # sum over slots of share times the client's weights after training
    steps: np.ndarray  # int64 [trials]: local steps taken
    # [trials, slots], if asked for: NaN without validation rows, infinite for a diverged pair
    losses: torch.Tensor | None = None


class Engine(Protocol):
    """Made for one data set, model shape, criterion and device. It changes none of its inputs."""

    name: str  # 'loop', 'fused' or 'native'
    reason: str  # why this engine, and which of its paths

    def train(self, weights: Weights, work: LocalWork) -> Trained:
        """Train every pair from its trial's weights with a fresh optimiser, and average."""

    def predict(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Every trial's outputs for the rows `x`, in evaluation mode: [trials, rows, outputs]."""

    def predict_own(
        self, weights: Weights, split: DeviceSplit, clients: np.ndarray
    ) -> torch.Tensor:
        """As `predict` for the rows of `clients`, of which some have any, each with its own model.

        `weights` are [clients * trials, *shape], client after client.
        """


class DeltaEngine(Protocol):
    """An engine that can also give each pair's own result, for a model without buffers."""

    def gives_deltas(self, work: LocalWork) -> bool:
        """Whether `train_deltas` can do `work`."""

    def train_deltas(
        self,
        weights: Weights,
        work: LocalWork,
        shifts: list[torch.Tensor | None],
        places: Mapping[str, int],
    ) -> tuple[torch.Tensor, Trained]:
        """Each pair's trained less its first weights, [trials, slots, P], and no average.

        A trial's shift is [its clients, P]. `places` says where in P each parameter begins.
        """

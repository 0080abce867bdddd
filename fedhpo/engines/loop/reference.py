"""The reference engine: one `nn.Module`, `torch.optim`, one client at a time."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from fedhpo.engines.average import Average, frozen_names, unbounded_names
from fedhpo.engines.batches import BatchPlan, Pairs, list_pairs, steps_taken
from fedhpo.engines.calling import allow_single_rows, outputs_of, row_losses, token_mean
from fedhpo.engines.device import DeviceSplit, upload
from fedhpo.engines.dropout import KeyedDropout, TorchDropout, step_seeds
from fedhpo.engines.habits import Habits
from fedhpo.engines.interface import Criterion, LocalWork, Optimizer, Trained, Weights
from fedhpo.engines.optimizers import optimizer_defaults
from fedhpo.errors import ConfigError
from fedhpo.models.copies import copy_model
from fedhpo.models.feeding import source_of
from fedhpo.models.generators import all_seeded, seeded
from fedhpo.models.state import ModelState

ROWS_AT_ONCE = 512  # in evaluation


class Stepper(Protocol):
    """What the loop needs of a torch optimiser."""

    def zero_grad(self) -> None:
        """Forget the gradients."""

    def step(self, closure: Callable[[], Any]) -> Any:
        """Take a step with the gradients that `closure` computes."""


class LoopEngine:
    """Runs any model with any optimiser."""

    name = "loop"

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion,
        data: dict[str, DeviceSplit],
        reason: str = "",
        habits: Habits | None = None,
    ) -> None:
        habits = habits or Habits()
        self.reason = reason
        self._criterion, self._data = criterion, data
        self._device = data["train"].x.device
        self._model = copy_model(model)
        for layer in self._model.modules():
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()  # copying scatters what cuDNN wants in one block
        allow_single_rows(self._model)
        self._dropout = (TorchDropout if habits.recomputes_dropout else KeyedDropout)(self._model)
        self._seeded = all_seeded if habits.draws_outside_torch else seeded
        layers = dict(self._model.named_modules())
        self._scripted_norms = [layers[name] for name in habits.scripted_norms]
        self._state = ModelState(self._model, habits.unsaved)
        self._unsaved = habits.unsaved
        self._names = [name for name, p in self._model.named_parameters() if p.requires_grad]
        self._parameters = [p for p in self._model.parameters() if p.requires_grad]
        self._frozen, self._unbounded = frozen_names(model), unbounded_names(model)

    def train(self, weights: Weights, work: LocalWork) -> Trained:
        """Train every pair from its trial's weights with a fresh optimiser, and average."""
        pairs = list_pairs(work, self._data["train"])
        average = Average(weights, work, self._data["val"], self._frozen, self._unbounded)
        for index in range(len(pairs.trial)):
            pair = pairs.take(slice(index, index + 1))
            trained, loss = self.train_pair(weights, work, pair)
            average.add(pair, trained, loss)
        return Trained(average.result(), steps_taken(pairs, len(work.clients)), average.losses)

    def train_pair(
        self, weights: Weights, work: LocalWork, pair: Pairs
    ) -> tuple[Weights, torch.Tensor | None]:
        """One pair's weights, [1, *shape] and good until the next call, and its loss if asked."""
        self._load(weights, int(pair.trial[0]))
        with self._seeded(int(pair.stream[0]), self._device), torch.enable_grad():
            if pair.steps[0] > 0 and self._parameters:
                self._take_steps(work, pair)
            loss = self._validation_loss(int(pair.client[0])) if work.report_losses else None
        self._state.held.reset()
        return {name: value[None] for name, value in self._state.read().items()}, loss

    def _take_steps(self, work: LocalWork, pair: Pairs) -> None:
        settings, train = work.settings, self._data["train"]
        lr, decay, momentum, dropout, clip, mu = (
            float(pair.of(getattr(settings, name))[0])
            for name in ("lr", "weight_decay", "momentum", "dropout", "grad_clip", "mu")
        )
        choice = settings.optimizers[pair.of(settings.optimizer)[0]]
        optimizer = self._optimizer(choice, lr, decay, momentum)
        anchors = [parameter.detach().clone() for parameter in self._parameters] if mu else []
        shifts = self._shifts(work, pair)

        def forward(seed: torch.Tensor, x: torch.Tensor) -> object:
            for layer in self._scripted_norms:
                layer.train(len(x) > 1)
            with self._dropout.step(seed, dropout):
                return self._model(x)

        def backward(rows: torch.Tensor, seed: torch.Tensor) -> torch.Tensor:
            optimizer.zero_grad()
            outputs = outputs_of(functools.partial(forward, seed), train.x[rows])
            loss = row_losses(self._criterion, outputs, train.y[rows]).mean()
            loss.backward()
            loss = loss.detach()
            for parameter, anchor in zip(self._parameters, anchors, strict=False):
                if parameter.grad is not None:
                    drift = parameter.detach() - anchor
                    parameter.grad = mu * drift + parameter.grad
                    loss = loss + mu / 2 * drift.square().sum()
            for parameter, shift in zip(self._parameters, shifts, strict=False):
                if parameter.grad is not None:
                    parameter.grad = shift + parameter.grad
                    loss = loss + (shift * parameter.detach()).sum().real
            if clip > 0:
                nn.utils.clip_grad_norm_(self._parameters, clip)
            return loss

        steps = np.arange(pair.steps[0])
        planned, counts = BatchPlan(pair, train).batches(steps, int(pair.batch[0]))
        batches = upload(planned[:, 0], self._device)
        seeds = upload(step_seeds(pair.stream, steps)[:, 0], self._device)
        self._model.train()
        for rows, count, seed in zip(batches, counts[:, 0], seeds, strict=True):
            optimizer.step(functools.partial(backward, rows[:count], seed))

    def _shifts(self, work: LocalWork, pair: Pairs) -> list[torch.Tensor]:
        return [work.shift[name][int(pair.trial[0])] for name in self._names] if work.shift else []

    def _optimizer(self, choice: Optimizer, lr: float, decay: float, momentum: float) -> Stepper:
        return make_optimizer(choice, self._parameters, lr, decay, momentum)

    def _validation_loss(self, client: int) -> torch.Tensor:
        val = self._data["val"]
        if val.sizes[client] == 0:
            return torch.full((1,), torch.nan, device=self._device)
        rows = slice(val.offsets[client], val.offsets[client + 1])
        if val.y.ndim == 2 and not val.y.is_floating_point():
            return token_mean(self._criterion, self._outputs, val.x[rows], val.y[rows])[None]
        return row_losses(self._criterion, self._outputs(val.x[rows]), val.y[rows]).mean()[None]

    def predict(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Every trial's outputs for the rows `x`, in evaluation mode: [trials, rows, outputs]."""
        if len(x) == 0:
            return self.predict(weights, self._data["train"].x[:2])[:, :0]
        outputs = []
        for trial in range(len(next(iter(weights.values())))):
            self._load(weights, trial)
            with self._seeded(0, self._device):
                outputs.append(self._outputs(x))
        return torch.stack(outputs)

    def predict_own(
        self, weights: Weights, split: DeviceSplit, clients: np.ndarray
    ) -> torch.Tensor:
        """See `Engine`."""
        parts = []
        for place, client in enumerate(clients.tolist()):
            if split.sizes[client]:
                own = {n: w.unflatten(0, (len(clients), -1))[place] for n, w in weights.items()}
                rows = slice(split.offsets[client], split.offsets[client + 1])
                parts.append(self.predict(own, split.x[rows]))
        return torch.cat(parts, 1)

    def _load(self, weights: Weights, trial: int) -> None:
        self._state.load({name: value[trial] for name, value in weights.items()})

    @torch.no_grad()
    def _outputs(self, x: torch.Tensor) -> torch.Tensor:
        self._model.eval()
        # The clone shields the data from a model that works in place.
        source = source_of(self._model)  # a pass over a graph costs the same for any nodes
        parts = [x] if source and source.uncut else x.split(ROWS_AT_ONCE)
        return torch.cat([outputs_of(self._model, part.clone()) for part in parts])


def make_optimizer(
    choice: Optimizer, parameters: list[nn.Parameter], lr: float, decay: float, momentum: float
) -> "torch.optim.Optimizer":
    kind, accepted = getattr(torch.optim, choice.type), optimizer_defaults(choice.type)
    arguments = dict(choice.arguments, lr=lr)
    for name, value in (("weight_decay", decay), ("momentum", momentum)):
        if value or name in accepted:
            arguments[name] = value
    if not momentum:
        arguments.pop("nesterov", None)  # the same step, which torch refuses under that name
    try:
        return kind(parameters, **arguments)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"train.optimizer: {kind.__name__} refuses its settings ({error}). "
            f"It takes {', '.join(accepted)}."
        ) from error

"""The loop with each client's steps left to a function in plain torch."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.engines.batches import BatchPlan, Pairs
from fedhpo.engines.calling import as_outputs, row_losses
from fedhpo.engines.device import DeviceSplit, upload
from fedhpo.engines.dropout import step_seeds
from fedhpo.engines.interface import ClientSettings, LocalWork, Weights
from fedhpo.engines.loop.reference import LoopEngine, Stepper, make_optimizer
from fedhpo.engines.loop.tuned import PlainSGD
from fedhpo.metrics.logits import logits_of
from fedhpo.models.state import ModelState

Steps = Callable[..., None]  # fn(pair's trial, model, batches, loss)


class ByHandEngine(LoopEngine):
    """Its batches and dropout masks are those of the other engines."""

    _steps: Steps

    def with_steps(self, steps: Steps) -> "ByHandEngine":
        """This engine, with `steps` to train each pair."""
        engine = copy.copy(self)
        vars(engine)["_steps"] = steps
        return engine

    def read(self, model: nn.Module) -> Weights:
        """The weights of this engine's model, or of a copy of it."""
        return ModelState(model, self._unsaved).read()

    def optimizer_for(
        self, model: nn.Module, settings: ClientSettings, pair: tuple[int, int], lr: float | None
    ) -> "Clipping":
        """The optimiser of the (trial, slot) `pair`."""
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        choice = settings.optimizers[settings.optimizer[pair]]
        lr = float(settings.lr[pair] if lr is None else lr)
        decay, momentum = float(settings.weight_decay[pair]), float(settings.momentum[pair])
        optimizer: Stepper = PlainSGD(parameters, lr, decay)
        if choice.type != "SGD" or choice.arguments or momentum:
            optimizer = make_optimizer(choice, parameters, lr, decay, momentum)
        return Clipping(optimizer, parameters, float(settings.grad_clip[pair]))

    def _take_steps(self, work: LocalWork, pair: Pairs) -> None:
        mu, shifts = float(pair.of(work.settings.mu)[0]), self._shifts(work, pair)
        anchors = [parameter.detach().clone() for parameter in self._parameters] if mu else []

        def loss(outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            outputs = logits_of(outputs).reshape(1, -1) if len(y) == 1 else outputs
            value = row_losses(self._criterion, as_outputs(outputs, len(y)), y).mean()
            for parameter, anchor in zip(self._parameters, anchors, strict=False):
                value = value + mu / 2 * (parameter - anchor).square().sum()
            for parameter, shift in zip(self._parameters, shifts, strict=False):
                value = value + (parameter * shift).sum()
            return value

        self._model.train().zero_grad()
        with self._masked(pair, float(pair.of(work.settings.dropout)[0])):
            self._steps(int(pair.trial[0]), self._model, _Batches(pair, self._data["train"]), loss)
        for parameter in self._parameters:  # the function may have frozen some
            parameter.requires_grad_()

    @contextlib.contextmanager
    def _masked(self, pair: Pairs, rate: float) -> Iterator[None]:
        """The model's nth call in training mode drops the units of an engine's nth step."""
        if isinstance(self._model, torch.jit.ScriptModule):
            yield
            return
        calls, stack = iter(range(1 << 62)), contextlib.ExitStack()

        def before(model: nn.Module, inputs: Any) -> None:
            if model is self._model and model.training:
                seed = upload(step_seeds(pair.stream, np.array([next(calls)]))[0], self._device)
                stack.enter_context(self._dropout.step(seed[0], rate))

        def after(model: nn.Module, inputs: Any, result: Any) -> Any:
            stack.close()
            return logits_of(result)

        with (
            self._model.register_forward_pre_hook(before),
            self._model.register_forward_hook(after, always_call=True),
        ):
            yield


@dataclass
class Clipping:
    """An optimiser that first bounds the gradient's norm, if `bound` is positive."""

    optimizer: Stepper
    parameters: list[nn.Parameter]
    bound: float

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    def step(self, closure: Callable[[], Any] | None = None) -> None:
        def clipped() -> Any:
            loss = closure() if closure else None
            if self.bound > 0:
                nn.utils.clip_grad_norm_(self.parameters, self.bound)
            return loss

        self.optimizer.step(clipped)


class _Batches(Sequence[Any]):
    """Each step's `(x, y)`, gathered when it is asked for."""

    def __init__(self, pair: Pairs, train: DeviceSplit) -> None:
        rows, counts = BatchPlan(pair, train).batches(np.arange(pair.steps[0]), int(pair.batch[0]))
        self._rows, self._counts = upload(rows[:, 0], train.x.device), counts[:, 0].tolist()
        self._train = train

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, step: Any) -> Any:
        if isinstance(step, slice):
            return [self[each] for each in range(len(self))[step]]
        rows = self._rows[step, : self._counts[step]]
        return self._train.x[rows], self._train.y[rows]

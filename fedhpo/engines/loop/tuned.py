"""The loop as `auto` runs it: the same steps, with less arithmetic and memory traffic."""

from collections.abc import Callable

import torch
from torch import nn

from fedhpo.engines.device import DeviceSplit, spread_rows
from fedhpo.engines.habits import Habits
from fedhpo.engines.interface import Criterion, Optimizer
from fedhpo.engines.loop.fourier import use_spectra
from fedhpo.engines.loop.reference import LoopEngine, Stepper
from fedhpo.models.copies import copy_model
from fedhpo.models.generators import all_seeded
from fedhpo.models.state import ModelState

_ROWS = 3  # of the dry run


class TunedLoopEngine(LoopEngine):
    """Takes plain SGD steps in place, and on a CPU keeps images with their channels innermost."""

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion,
        data: dict[str, DeviceSplit],
        reason: str,
        habits: Habits | None = None,
    ) -> None:
        super().__init__(model, criterion, data, reason, habits)
        if data["train"].x.is_cpu and _takes_channels_last(model, data["train"]):
            _put_channels_last(self._model)
            use_spectra(self._model)
            self._state = ModelState(self._model, self._unsaved)  # for the frozen in that layout
            self.reason += "; its convolutions run channels-last"

    def _optimizer(self, choice: Optimizer, lr: float, decay: float, momentum: float) -> Stepper:
        if choice.type == "SGD" and not choice.arguments and not momentum:
            return PlainSGD(self._parameters, lr, decay)
        return super()._optimizer(choice, lr, decay, momentum)


class PlainSGD:
    """`torch.optim.SGD` without momentum, and without its temporary for the weight decay."""

    def __init__(self, parameters: list[nn.Parameter], lr: float, decay: float) -> None:
        self._parameters, self._lr, self._decay = parameters, lr, decay

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self, closure: Callable[[], torch.Tensor]) -> None:
        closure()
        with torch.no_grad():
            for parameter in self._parameters:
                if parameter.grad is not None:
                    if self._decay:
                        parameter.mul_(1 - self._lr * self._decay)
                    parameter.add_(parameter.grad, alpha=-self._lr)


def _put_channels_last(model: nn.Module) -> None:
    """A convolution's outputs take the layout of its weight, and later layers keep it."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _takes_channels_last(model: nn.Module, train: DeviceSplit) -> bool:
    """Whether `model` has 2-d convolutions, and gives the same outputs in either layout."""
    if not any(isinstance(layer, nn.Conv2d) for layer in model.modules()):
        return False
    x = spread_rows(train.x, _ROWS)
    usual, changed = copy_model(model).eval(), copy_model(model).eval()
    try:
        _put_channels_last(changed)
        with all_seeded(0, x.device), torch.enable_grad():
            same = torch.allclose(usual(x.clone()), changed(x.clone()), rtol=1e-3, atol=1e-4)
            changed.train()(x.clone()).sum().backward()
    except Exception:  # whatever the user's code raises; mostly a `view` across the channels
        return False
    return same

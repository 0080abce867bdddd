"""How the key `model.dropout` reaches a model."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from fedhpo.config import global_cfg
from fedhpo.engines.calling import outputs_of
from fedhpo.engines.dropout import dropout_layers
from fedhpo.engines.habits import shaken_copy
from fedhpo.models.generators import all_seeded

_ODD_RATES = (0.3125, 0.6875)  # rates that no model has unless it reads model.dropout


@dataclass(frozen=True)
class DropoutKey:
    """The defaults are those of a built-in model."""

    rate: float  # that the model was built with
    serves_all: bool = True  # the key only sets nn.Dropout layers, so one model serves every rate
    keeps_rates: bool = False  # the layers' own hold, unless a schedule, client or policy sets one
    ignored_by_layers: bool = False  # there are nn.Dropout layers, and none is built from the key
    built_in_elsewhere: bool = False  # the key acts where an engine cannot change it
    unused: bool = False

    def warning(self, rate: float | None, model: str) -> str:
        """What the user must know if a client is to train at `rate`; empty if it just acts."""
        if self.unused and rate is not None:
            return (
                f"model.dropout has no effect: the model '{model}' has no nn.Dropout layer outside "
                "TorchScript, and does not use model_cfg.dropout."
            )
        if self.built_in_elsewhere and rate not in (None, self.rate):
            return (
                f"model.dropout changes by round or by client, which has no effect where the model "
                f"'{model}' uses it outside nn.Dropout layers, as in F.dropout. There it keeps the "
                "rate that it was built with. Use nn.Dropout layers."
            )
        return ""


def read_dropout_key(
    model: nn.Module, rate: float, build: Callable[[float], nn.Module], x: torch.Tensor
) -> DropoutKey:
    """Compare `model`, which is `build(rate)`, with one of another rate on the rows `x`.

    A model that ignores the key gets any value but the default forced on its layers.
    """
    odd = next(odd for odd in _ODD_RATES if abs(odd - rate) > 0.1)
    probe = build(odd)
    own, probed = ({layer.p for layer in dropout_layers(m)} for m in (model, probe))
    elsewhere = _differ_beside_layers(model, probe, x)
    return DropoutKey(
        rate,
        serves_all=probed == {odd} and own == {rate} and not elsewhere,
        keeps_rates=(probed, own) != ({odd}, {rate})
        and (probed != own or rate == global_cfg.model.dropout),
        ignored_by_layers=bool(own) and probed == own,
        built_in_elsewhere=elsewhere,
        unused=not own and not probed and not elsewhere,
    )


def _differ_beside_layers(first: nn.Module, second: nn.Module, x: torch.Tensor) -> bool:
    outputs = []
    for model in map(shaken_copy, (first, second)):
        for layer in dropout_layers(model):
            layer.p = 0.0
        try:
            with all_seeded(0, x.device), torch.no_grad():
                outputs.append(outputs_of(model.train(), x.clone()))
        except Exception:  # the check of the engine, or the trial, reports what the model raises
            return False
    usual, other = outputs
    return usual.shape != other.shape or not torch.allclose(usual, other, equal_nan=True)

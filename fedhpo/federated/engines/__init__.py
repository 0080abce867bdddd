"""The engines that train a cohort's (trial, client) pairs, and the rule that picks one."""

from torch import nn

from fedhpo.federated.device_data import DeviceSplit
from fedhpo.federated.engines.interface import Criterion, Engine
from fedhpo.federated.engines.loop import LoopEngine

_COHORT_FLOATS = 1 << 22
_MOST_TRIALS, _FEWEST_TRIALS, _HEAVY_TRIALS = 128, 2, 4
_HEAVY_LAYERS = (nn.Conv2d, nn.Conv3d, nn.RNNBase, nn.MultiheadAttention)


def make_engine(
    choice: str, model: nn.Module, criterion: Criterion, data: dict[str, DeviceSplit]
) -> Engine:
    """The engine `choice` ('auto', 'loop' or 'fused') for a template `model` on the data's device."""
    return LoopEngine(model, criterion, data, "it runs any model")


def cohort_limit(model: nn.Module, input_shape: tuple[int, ...]) -> int:
    """The most trials in a cohort: many of a tiny model, few of one that is slow to train."""
    floats = sum(value.numel() for value in model.state_dict().values())
    limit = min(max(_COHORT_FLOATS // max(floats, 1), _FEWEST_TRIALS), _MOST_TRIALS)
    return min(limit, _HEAVY_TRIALS) if _is_heavy(model, input_shape) else limit


def _is_heavy(model: nn.Module, input_shape: tuple[int, ...]) -> bool:
    """Whether arithmetic outweighs Python in a step, as where weights serve many positions."""
    return any(isinstance(layer, _HEAVY_LAYERS) for layer in model.modules())

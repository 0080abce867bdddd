"""The engines that train a cohort's (trial, client) pairs, and the rule that picks one."""

import functools
import math
from collections.abc import Callable, Generator

from torch import nn

from fedhpo.engines.device import DeviceSplit
from fedhpo.engines.fused.batchable import NotBatchable, batched_passes
from fedhpo.engines.fused.dense import DensePasses, dense_layers
from fedhpo.engines.fused.engine import FusedEngine
from fedhpo.engines.habits import Habits
from fedhpo.engines.interface import Criterion, Engine
from fedhpo.engines.loop.reference import LoopEngine
from fedhpo.engines.loop.tuned import TunedLoopEngine
from fedhpo.engines.native.engine import NativeEngine, compiled
from fedhpo.engines.native.library import libraries
from fedhpo.engines.native.recording import NotRecordable
from fedhpo.errors import ConfigError, logger
from fedhpo.models.feeding import is_fed, source_of

Maker = Callable[[dict[str, DeviceSplit]], Engine]  # gives an engine for some data

_HEAVY_COST = 1 << 20  # from here on, a step on a CPU is arithmetic rather than Python
_SMALL_COST = 1 << 14
_KERNEL_PARAMETERS = 1 << 18  # beyond this, a model and its copy leave a core's cache
_NOT_BUILT = "its kernel was not built; install fedhpo again with gcc or clang on the PATH"
_COHORT_COST = 1 << 23
_FEWEST_TRIALS, _MOST_TRIALS = 2, 128


def make_engine(
    choice: str,
    model: nn.Module,
    criterion: Criterion,
    data: dict[str, DeviceSplit],
    habits: Habits | None = None,
) -> Engine:
    """The engine `choice` (a value of federate.engine) for a template on the data's device."""
    return next(candidates(choice, model, criterion, data["train"], habits or Habits()))(data)


def candidates(
    choice: str, model: nn.Module, criterion: Criterion, train: DeviceSplit, habits: Habits
) -> Generator[Maker, str, None]:
    """The engines for `choice`, the quickest first. Send what is wrong with one to get the next."""
    loop = functools.partial(LoopEngine, model, criterion, habits=habits)
    if choice == "loop":
        yield functools.partial(loop, reason="federate.engine asks for it")
        return
    reason, cause = "the model is too heavy for batching to pay on a CPU", habits.needs_loop()
    sizes = habits.batch_sizes(int(train.sizes.max(initial=1)))
    if is_fed(model):
        cause = "its inputs are no single array"
    if choice != "native" and (source := source_of(model)) and source.uncut:
        from fedhpo.engines.graph.engine import GraphEngine, suits

        cause = "on a graph, it is no gcn that trains all its weights"
        if suits(model):
            cause = yield functools.partial(GraphEngine, model, criterion)
    if train.y.ndim == 2 and not train.y.is_floating_point():
        cause = "each token has a label"
    if choice == "native" or (choice == "auto" and _suits_kernel(model, train)):
        fault = cause or (yield from _native(model, criterion, train, sizes, choice))
        if choice == "native":
            raise ConfigError(
                f"federate.engine: 'native' cannot run this model: {fault}. Use 'auto'."
            )
    fused = functools.partial(FusedEngine, model)
    if not cause and (layers := dense_layers(model, train.x)):
        why = "the model is a chain of linear layers, whose passes are written out"
        cause = yield functools.partial(fused, DensePasses(layers, criterion), reason=why)
    is_heavy = train.x.is_cpu and _cost(model, train.x.shape[1:]) > _HEAVY_COST
    if not cause and not (choice == "auto" and is_heavy):
        try:
            passes = batched_passes(model, criterion, train, sizes)
        except NotBatchable as error:
            cause = str(error)
        else:
            cause = yield functools.partial(fused, passes, reason="torch.vmap can batch the model")
    if choice == "fused":
        raise ConfigError(
            f"federate.engine: 'fused' cannot run this model: {cause}. Use 'auto' or 'loop'."
        )
    if cause:
        reason = f"the model cannot be batched: {cause}"
    cause = yield functools.partial(TunedLoopEngine, model, criterion, reason=reason, habits=habits)
    yield functools.partial(loop, reason=f"on the tuned loop, {cause}")


def _suits_kernel(model: nn.Module, train: DeviceSplit) -> bool:
    return train.x.is_cpu and sum(p.numel() for p in model.parameters()) <= _KERNEL_PARAMETERS


def _native(
    model: nn.Module, criterion: Criterion, train: DeviceSplit, sizes: list[int], choice: str
) -> Generator[Maker, str, str]:
    """Offers the native engine if it can run the model, and returns what is wrong with it."""
    try:
        program = compiled(model, criterion, train, sizes)
    except NotRecordable as error:
        return str(error)
    if not libraries():
        if choice == "auto":
            _note_missing_kernel()
        return _NOT_BUILT
    return (yield functools.partial(NativeEngine, model, criterion, program, libraries()[0]))


@functools.cache
def _note_missing_kernel() -> None:
    logger.info("The native engine would be faster, but %s.", _NOT_BUILT)


def is_small(model: nn.Module, input_shape: tuple[int, ...]) -> bool:
    """Whether the model's operations are too small for torch's threads to pay."""
    return _cost(model, input_shape) <= _SMALL_COST


def cohort_limit(model: nn.Module, input_shape: tuple[int, ...]) -> int:
    """The most trials in a cohort: many of a tiny model, few of one that is slow to train."""
    return min(max(_COHORT_COST // _cost(model, input_shape), _FEWEST_TRIALS), _MOST_TRIALS)


def _cost(model: nn.Module, input_shape: tuple[int, ...]) -> int:
    """Roughly the multiplications for a row: each weight, times the positions that it serves."""
    cost = 1
    for layer in model.modules():
        positions = 1
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            positions = math.prod(input_shape[-len(layer.kernel_size) :])
        elif isinstance(layer, nn.RNNBase | nn.MultiheadAttention):
            positions = math.prod(input_shape[:1])
        cost += positions * sum(value.numel() for value in layer.parameters(recurse=False))
    return cost

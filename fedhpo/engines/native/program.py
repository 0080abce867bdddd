"""Recorded steps as the kernel's network: their buffers, and where errors flow."""

from collections import Counter

import numpy as np

from fedhpo.engines.interface import Criterion
from fedhpo.engines.native import jobs
from fedhpo.engines.native.jobs import Flow, Kind, Loss
from fedhpo.engines.native.recording import NotRecordable, Step
from fedhpo.models import criteria

_LOSSES: dict[Criterion, Loss] = {
    criteria.cross_entropy: Loss.CROSS_ENTROPY,
    criteria.squared_error: Loss.SQUARED_ERROR,
    criteria.absolute_error: Loss.ABSOLUTE_ERROR,
    criteria.binary_cross_entropy: Loss.LOGISTIC,
}


def loss_of(criterion: Criterion) -> Loss:
    """The kernel's loss for `criterion`, apart from any class weights."""
    plain = criterion.plain if isinstance(criterion, criteria.Weighted) else criterion
    for known, loss in _LOSSES.items():
        if plain is known:
            return loss
    raise NotRecordable("the kernel has only the built-in criteria for logits and numbers")


class Program:
    """`tensors` has the name and shape of each layer's weight and bias; None for no bias."""

    def __init__(self, steps: list[Step], inputs: int, criterion: Criterion) -> None:
        buffers, units = _buffers(steps, inputs)
        self.inputs, self.outputs, self.loss = inputs, steps[-1].units, loss_of(criterion)
        class_weights = None
        if isinstance(criterion, criteria.Weighted):
            class_weights = np.zeros(max(self.outputs, 2), np.float32)
            if len(criterion.weights) > len(class_weights):
                raise NotRecordable("the kernel cannot take a weighted class without an output")
            class_weights[: len(criterion.weights)] = criterion.weights
        self.tensors: list[tuple[str, tuple[int, ...]] | None] = []
        operations, layers, calls = [], [], Counter[Kind]()
        for value, (step, flows) in enumerate(zip(steps, _flows(steps), strict=True), 1):
            sources = [buffers[source] for source in step.sources]
            if step.kind is Kind.LINEAR:
                shape = step.units, units[sources[0]]
                layers.append((shape[1], shape[0], len(step.names) > 1))
                bias = (step.names[1], shape[:1]) if len(step.names) > 1 else None
                self.tensors += [(step.names[0], shape), bias]
            elif any(units[source] != step.units for source in sources):
                raise NotRecordable("an elementwise step changes the size of a row")
            places = sources[0], sources[-1], buffers[value], flows[0], flows[-1]
            operations.append((step.kind, *places, calls[step.kind], step.is_tuned, step.constant))
            calls[step.kind] += 1
        self.multiplications = sum(inputs * outputs for inputs, outputs, _ in layers)  # for a row
        self.network = jobs.Network(
            operations=np.array(operations, jobs.OPERATION),
            layers=np.array(layers, jobs.LAYER),
            units=np.array(units, np.int64),
            class_weights=class_weights,
            operation_count=len(operations),
            layer_count=len(layers),
            buffer_count=len(units),
            output=buffers[-1],
            loss=self.loss,
        )


def _buffers(steps: list[Step], inputs: int) -> tuple[list[int], list[int]]:
    """Each value's buffer, and each buffer's units.

    An elementwise step overwrites a source that nothing else reads. ReLU's backward pass reads
    where its output is positive, which only dropout may change.
    """
    readers = Counter(source for step in steps for source in step.sources)
    buffers, units, rectified = [0], [inputs], set()
    for step in steps:
        source = step.sources[0]
        is_free = source and readers[source] == 1 and step.kind not in (Kind.LINEAR, Kind.ADD)
        if is_free and (buffers[source] not in rectified or step.kind is Kind.DROPOUT):
            buffers.append(buffers[source])
        else:
            buffers.append(len(units))
            units.append(step.units)
        if step.kind is Kind.RELU:
            rectified.add(buffers[-1])
    return buffers, units


def _flows(steps: list[Step]) -> list[list[Flow]]:
    """What each step's backward pass does to the errors of each of its sources."""
    learns = [False]  # whether a value depends on any parameter
    for step in steps:
        learns.append(step.kind is Kind.LINEAR or any(learns[source] for source in step.sources))
    reached: set[int] = set()

    def flow(source: int) -> Flow:
        is_first = source not in reached
        reached.add(source)
        if not learns[source]:
            return Flow.NO_ERROR
        return Flow.SETS_ERROR if is_first else Flow.ADDS_ERROR

    return [[flow(source) for source in step.sources] for step in reversed(steps)][::-1]

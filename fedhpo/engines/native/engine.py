"""The engine whose rounds run in the compiled kernel."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.engines.device import DeviceSplit
from fedhpo.engines.fused.optimizers import batched_form, note_unbatched
from fedhpo.engines.interface import Criterion, LocalWork, Trained, Weights
from fedhpo.engines.loop.reference import LoopEngine
from fedhpo.engines.native import jobs
from fedhpo.engines.native.arguments import (
    Tensors,
    flat_places,
    label_fault,
    optimizers_of,
    pairs_of,
    require,
    rows_of,
    shift_addresses,
    split_of,
)
from fedhpo.engines.native.library import Library
from fedhpo.engines.native.program import Program, loss_of
from fedhpo.engines.native.recording import NotRecordable, record
from fedhpo.engines.threads import kernel_threads

_SPAN_ROWS = 1024  # of a prediction, that one thread takes at a time
_STEP_COST = 1 << 13  # what any step takes, in multiplications


def compiled(
    model: nn.Module, criterion: Criterion, train: DeviceSplit, sizes: Sequence[int] = ()
) -> Program:
    """The kernel's program for `model`. `NotRecordable` says why there is none."""
    if not train.x.is_cpu:
        raise NotRecordable("the kernel runs on the CPU")
    loss_of(criterion)
    if train.x.dtype is not torch.float32:
        raise NotRecordable("its inputs are not float32")
    steps = record(model, train.x, int(train.sizes.max(initial=1)), sizes)
    program = Program(steps, train.x.shape[1:].numel(), criterion)
    if fault := label_fault(program, train.y):
        raise NotRecordable(f"the kernel cannot take {fault}")
    return program


class NativeEngine:
    """A trial's result depends on nothing but its own work and the instruction set."""

    name = "native"

    def __init__(
        self,
        model: nn.Module,
        criterion: Criterion,
        program: Program,
        library: Library,
        data: dict[str, DeviceSplit],
    ) -> None:
        self.reason = f"a dense model, in the compiled kernel for {library.name}"
        self.instructions = library.name
        self._program, self._library, self._data = program, library, data
        self._train, self._val = (split_of(program, data[name]) for name in ("train", "val"))
        self._sizes = np.append(data["train"].sizes, 0)  # the last is an empty slot's
        self._make_loop = functools.cache(lambda: LoopEngine(model, criterion, data))
        self._announced: set[str] = set()

    def train(self, weights: Weights, work: LocalWork) -> Trained:
        """Train every pair from its trial's weights with a fresh optimiser, and average."""
        lacking = [i for i, own in enumerate(work.settings.optimizers) if not batched_form(own)]
        if not lacking:
            return self._in_kernel(weights, work)
        unbatched = np.isin(work.settings.optimizer, lacking) & (work.clients >= 0)
        for index in np.unique(work.settings.optimizer[unbatched]).tolist():
            if (optimizer := work.settings.optimizers[index]).type not in self._announced:
                self._announced.add(optimizer.type)
                note_unbatched(optimizer)
        looped = unbatched.any(axis=1, keepdims=True)
        ours = self._in_kernel(weights, replace(work, clients=np.where(looped, -1, work.clients)))
        theirs = self._make_loop().train(
            weights, replace(work, clients=np.where(looped, work.clients, -1))
        )
        rows = torch.from_numpy(np.flatnonzero(looped))
        for name, value in ours.average.items():
            value[rows] = theirs.average[name][rows]
        if ours.losses is not None and theirs.losses is not None:
            ours.losses[rows] = theirs.losses[rows]
        return replace(ours, steps=ours.steps + theirs.steps)

    def gives_deltas(self, work: LocalWork) -> bool:
        """See `DeltaEngine`."""
        return all(map(batched_form, work.settings.optimizers))

    def train_deltas(
        self,
        weights: Weights,
        work: LocalWork,
        shifts: list[torch.Tensor | None],
        places: Mapping[str, int],
    ) -> tuple[torch.Tensor, Trained]:
        """See `DeltaEngine`."""
        table, size = flat_places(self._program, places)
        deltas = torch.empty(*work.clients.shape, size, dtype=torch.float32, device="cpu")
        own = {"pair_shifts": shift_addresses(shifts, work.clients, size), "deltas": deltas.numpy()}
        return deltas, self._run(weights, work, flat_places=table, flat_size=size, **own)

    def _in_kernel(self, weights: Weights, work: LocalWork) -> Trained:
        trials = len(work.clients)
        shapes = dict(filter(None, self._program.tensors))
        average = {
            n: torch.empty(trials, *shapes[n], dtype=torch.float32, device="cpu") for n in weights
        }
        end = Tensors(self._program, average, trials)
        shift = Tensors(self._program, work.shift, trials) if work.shift else None
        trained = self._run(weights, work, average=end.table, shift=shift and shift.table)
        return Trained(average, trained.steps, trained.losses)

    def _run(self, weights: Weights, work: LocalWork, **ends: Any) -> Trained:
        """`ends` are the job's fields for the shifts and for the result."""
        program, splits = self._program, ["train", "val"][: 1 + work.report_losses]
        pairs = pairs_of(work, min(len(self._data[name].sizes) for name in splits))
        trials, slots = pairs.shape
        keys = np.ascontiguousarray(work.keys, np.uint64)
        drops = None if work.drop_diverged is None else np.array(work.drop_diverged, np.int64)
        fits = keys.shape == (trials,) and (drops is None or drops.shape == (trials,))
        require(fits and slots, "keys or flags that are not one for each trial, or no slot")
        rows = self._sizes[pairs["client"]]
        batch = np.minimum(pairs["batch_size"], rows)
        start = Tensors(program, weights, trials)
        steps = np.zeros(trials, np.int64)
        losses = np.empty(pairs.shape, np.float32) if work.report_losses else None
        job = jobs.TrainingJob(
            count=trials,
            network=program.network,
            train=self._train,
            val=self._val,
            optimizers=optimizers_of(work.settings.optimizers),
            pairs=pairs,
            keys=keys,
            order=np.lexsort((batch[:, 0], pairs["client"][:, 0], keys)).astype(
                np.int64, copy=False
            ),
            drops=drops,
            weights=start.table,
            steps=steps,
            losses=losses,
            slots=slots,
            largest_batch=int(batch.max(initial=1)),
            most_rows=int(rows.max(initial=1)),
            **ends,
        )
        seen = np.vdot(np.where(pairs["epochs"], rows, batch) + 8.0, pairs["steps"])
        self._library.run(
            job, seen * (3 * program.multiplications + _STEP_COST / 16), kernel_threads()
        )
        return Trained({}, steps, None if losses is None else torch.from_numpy(losses))

    def predict(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """Every trial's outputs for the rows `x`, in evaluation mode: [trials, rows, outputs]."""
        trials = len(next(iter(weights.values())))
        spans = [
            (row, min(_SPAN_ROWS, len(x) - row), 0, trials, row)
            for row in range(0, len(x), _SPAN_ROWS)
        ]
        return self._predict(weights, x, np.array(spans, jobs.SPAN), trials, trials)

    def predict_own(
        self, weights: Weights, split: DeviceSplit, clients: np.ndarray
    ) -> torch.Tensor:
        """See `Engine`."""
        models = len(next(iter(weights.values())))
        spans, trials = np.empty(len(clients), jobs.SPAN), models // len(clients)
        spans["first_row"], spans["rows"] = split.offsets[clients], split.sizes[clients]
        spans["model"], spans["models"] = np.arange(len(clients)) * trials, trials
        spans["first_output"] = np.cumsum(spans["rows"]) - spans["rows"]
        return self._predict(weights, split.x, spans, models, trials)

    def _predict(
        self, weights: Weights, x: torch.Tensor, spans: np.ndarray, models: int, trials: int
    ) -> torch.Tensor:
        program, first, rows = self._program, spans["first_row"], spans["rows"]
        require(((first >= 0) & (rows >= 0) & (first + rows <= len(x))).all(), "rows out of range")
        tensors, count = Tensors(program, weights, models), int(rows.sum())
        outputs = np.empty((trials, program.outputs, count), np.float32)
        job = jobs.PredictionJob(
            count=len(spans),
            network=program.network,
            split=jobs.Split(x=rows_of(program, x)),
            spans=spans,
            weights=tensors.table,
            outputs=outputs,
            all_rows=count,
        )
        self._library.run(job, trials * count * program.multiplications, kernel_threads())
        return torch.from_numpy(outputs).mT

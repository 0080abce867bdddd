"""Trains a GCN's clients as one graph, and leaves to the loop what is not plain SGD."""

import functools
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from scipy import sparse
from torch import nn

from fedhpo.data.graphs.nodes import Nodes
from fedhpo.engines.average import Average
from fedhpo.engines.batches import Pairs, list_pairs, steps_taken
from fedhpo.engines.device import DeviceSplit, upload
from fedhpo.engines.graph.features import Features
from fedhpo.engines.graph.layout import Layout, Reach, normalised, padded, spreading
from fedhpo.engines.graph.steps import Chunk, Descent, Masks
from fedhpo.engines.interface import Criterion, LocalWork, Optimizer, Trained, Weights
from fedhpo.engines.loop.tuned import TunedLoopEngine
from fedhpo.models.feeding import source_of
from fedhpo.models.graph_networks import GraphNetwork

_CHUNK_FLOATS = 1 << 19  # of a hidden layer; beyond this, the calls of torch no longer count
_PADDING = 1.5  # the most that a chunk's largest client may have over its smallest
_SMALL_CLIENT = 64  # rows, up to which padding costs less than another chunk would


def suits(model: nn.Module) -> bool:
    """Whether `model` is a GCN on one graph, all of which trains."""
    is_gcn = type(model) is GraphNetwork and model.kind == "gcn"
    trains = all(p.requires_grad and p.dtype is torch.float32 for p in model.parameters())
    return is_gcn and trains and isinstance(source_of(model), Nodes)


class GraphEngine(TunedLoopEngine):
    """Computes only the nodes that reach a loss, and no client has a copy of the first weight."""

    name = "fused"

    def __init__(self, model: Any, criterion: Criterion, data: dict[str, DeviceSplit]) -> None:
        super().__init__(model, criterion, data, "a GCN's clients take plain SGD steps together")
        self._source = cast(Nodes, source_of(model))
        self._features, self._layers = Features(self._source), len(model.convs)
        self._weights = [f"convs.{layer}.lin.weight" for layer in range(self._layers)]
        has_biases = model.convs[0].bias is not None
        self._biases = [f"convs.{layer}.bias" for layer in range(self._layers * has_biases)]
        self._own_rate = model.dropout.p if self._layers > 1 else 0.0
        self._chunk_of = _chunks(data["train"].sizes, len(model.convs[0].lin.weight))
        self._members = np.bincount(self._chunk_of)
        self._chunks: dict[tuple[bytes, bool], Chunk] = {}
        self._scorers: dict[bytes, Chunk] = {}

    def _takes(self, work: LocalWork, pairs: Pairs) -> bool:
        settings = work.settings
        kinds = {settings.optimizers[k] for k in set(pairs.of(settings.optimizer).tolist())}
        is_plain = kinds == {Optimizer()} and not (pairs.of(settings.grad_clip) > 0).any()
        is_whole = (pairs.batch == pairs.rows).all() and pairs.steps.all()
        return bool(is_plain and is_whole and not work.shift)

    @torch.no_grad()
    def train(self, weights: Weights, work: LocalWork) -> Trained:
        """See `Engine`."""
        pairs = list_pairs(work, self._data["train"])
        if not self._takes(work, pairs):
            return super().train(weights, work)
        name, masks = self._weights[0], Masks()
        small = {other: value for other, value in weights.items() if other != name}
        # A GCN of one layer may have nothing else.
        average = Average(small or {"": weights[name][:, :0]}, work, self._data["val"], (), ())
        first = torch.empty_like(weights[name], memory_format=torch.contiguous_format)
        for trial in range(len(work.clients)):
            own = pairs.take(pairs.trial == trial)
            self._train_trial(weights, trial, work, own, average, masks, first[trial])
        result = average.result() | {name: first}
        steps = steps_taken(pairs, len(work.clients))
        return Trained({name: result[name] for name in weights}, steps, average.losses)

    def _train_trial(
        self,
        weights: Weights,
        trial: int,
        work: LocalWork,
        pairs: Pairs,
        average: Average,
        masks: Masks,
        out: torch.Tensor,
    ) -> None:
        """Write the average of the first weight to `out`, and add the others to `average`."""
        start, biases = self._of_trial(weights, trial)
        may_drop = (
            work.report_losses and work.drop_diverged is not None and work.drop_diverged[trial]
        )
        moved, scales, kept = None, 0.0, 0.0
        for some in self._by_chunk(pairs):
            chunk = self._chunk(some.client, work.report_losses)
            descent = Descent(chunk, self._criterion, start, biases)
            descent.take_steps(some, work.settings, self._own_rate, masks, work.report_losses)
            losses, moves, scale = None, descent.moves, descent.scale
            if work.report_losses:
                losses = descent.losses().masked_fill(
                    ~descent.first.sum((1, 2)).isfinite(), torch.inf
                )
            names = [*self._weights[1:], *self._biases]
            average.add(some, dict(zip(names, descent.others, strict=True)), losses)
            shares = upload(some.of(work.shares)[:, None, None], self._device, np.float32)
            if may_drop and average.losses is not None:
                dropped = average.losses[trial, upload(some.slot, self._device)].isinf()
                for part in (moves, scale, shares):
                    part[dropped] = 0
            change = chunk.layout.first.backward(moves.mul_(shares))
            moved = change if moved is None else moved.add_(change)
            scales, kept = scales + float((scale * shares).sum()), kept + float(shares.sum())
        if moved is None or (may_drop and not kept):
            out.copy_(weights[self._weights[0]][trial])
            return
        moved.add_(start[0], alpha=scales)
        out.copy_((moved.mul_(work.shares[trial].sum() / kept) if may_drop else moved).T)

    def _of_trial(self, weights: Weights, trial: int) -> tuple[list[torch.Tensor], ...]:
        first, *others = (weights[name][trial] for name in self._weights)
        return [first.T.contiguous(), *others], [weights[name][trial] for name in self._biases]

    def _by_chunk(self, pairs: Pairs) -> Iterator[Pairs]:
        """Whole chunks, and else single clients: laying out each sample anew would cost more."""
        pairs = pairs.take(np.argsort(pairs.client))
        chunks = self._chunk_of[pairs.client]
        for chunk in np.unique(chunks):
            places = np.flatnonzero(chunks == chunk)
            is_whole = len(places) == self._members[chunk] == len(set(pairs.client[places]))
            yield from map(pairs.take, [places] if is_whole else places[:, None])

    def _chunk(self, clients: np.ndarray, with_val: bool) -> Chunk:
        if (key := (clients.tobytes(), with_val)) in self._chunks:
            return self._chunks[key]
        splits = [self._data[name] for name in ("train", "val")[: 1 + with_val]]
        reaches, labels, weights = [], [], []
        for client in clients.tolist():
            spans = [(split, slice(*split.offsets[client : client + 2])) for split in splits]
            handles = torch.cat([split.x[span, 0] for split, span in spans]).numpy(force=True)
            graph, places = self._source.joined(handles)
            spread = spreading(graph.nodes, self._features.rest.shape[0])
            reaches.append(Reach.of(normalised(graph), spread, places, self._layers))
            labels.append(torch.cat([split.y[span] for split, span in spans]).numpy(force=True))
            sizes = np.array([split.sizes[client] for split in splits])
            weights.append((np.eye(2)[: len(sizes)] / sizes.clip(1)[:, None]).repeat(sizes, 0))
        layout = Layout(reaches, self._features, self._device)
        y = upload(padded(labels, layout.sizes[-1]), self._device)
        train, val = upload(padded(weights, layout.sizes[-1]), self._device, np.float32).unbind(2)
        self._chunks[key] = Chunk(layout, y, train, val)
        return self._chunks[key]

    @functools.cached_property
    def _all_graphs(self) -> Any:
        """One matrix with a row and a column for each handle."""
        return sparse.block_diag([normalised(graph) for graph in self._source.graphs], "csr")

    @torch.no_grad()
    def predict(self, weights: Weights, x: torch.Tensor) -> torch.Tensor:
        """See `Engine`. A node's features meet the first weight once, whatever graphs it is in."""
        if len(x) == 0:
            return super().predict(weights, x)
        handles = x[:, 0].numpy(force=True)
        chunk = self._scorers.pop(handles.tobytes(), None) or self._scorer(handles)
        self._scorers[handles.tobytes()] = chunk
        if len(self._scorers) > 8 * len(self._source.graphs):
            del self._scorers[next(iter(self._scorers))]
        trials = range(len(weights[self._weights[0]]))
        return torch.cat(
            [Descent(chunk, self._criterion, *self._of_trial(weights, t)).outputs() for t in trials]
        )

    def _scorer(self, handles: np.ndarray) -> Chunk:
        spread = spreading(self._source.node_of, self._features.rest.shape[0])
        reach, nothing = Reach.of(self._all_graphs, spread, handles, self._layers), torch.empty(0)
        return Chunk(Layout([reach], self._features, self._device), nothing, nothing, nothing)


def _chunks(sizes: np.ndarray, units: int) -> np.ndarray:
    """Each client's chunk. Those of one have about as many rows. One without any is alone."""
    chunks, chunk, smallest, count = np.zeros(len(sizes), np.int64), -1, 0, 0
    for client in np.argsort(sizes, kind="stable").tolist():
        size, count = int(sizes[client]), count + 1
        is_full = count * size * units > _CHUNK_FLOATS
        if not smallest or is_full or size > max(_PADDING * smallest, _SMALL_CLIENT):
            chunk, smallest, count = chunk + 1, size, 1
        chunks[client] = chunk
    return chunks

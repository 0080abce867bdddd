"""What clients keep goes into a file beside the model's, and comes back with `restore_from`."""

from dataclasses import replace

import numpy as np
import torch

from fedhpo.course.chain.memory import ClientRows, Memory, slices
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared
from fedhpo.course.scores.own_models import client_weights, fine_tuning, overlay_of
from fedhpo.course.trained import Trained
from fedhpo.engines.device import reproducible
from fedhpo.engines.threads import one_torch_thread
from fedhpo.models.client_files import ClientModels

_MOST_TUNED = 1 << 26  # numbers in all fine-tuned models together, beyond which none is saved


def client_models(trained: Trained) -> ClientModels | None:
    """The tensors with which clients are scored; None if all are global."""
    kept, tuned = _kept(trained), _tuned(trained)
    if kept is None and tuned is None:
        return None
    return replace(kept or ClientModels({}, {}), tuned=tuned)


@torch.no_grad()
def _tuned(trained: Trained) -> ClientModels | None:
    shared, task, segment, state = trained.plan.shared, trained.task, trained.segment, trained.state
    tune = fine_tuning(shared, state.round, [segment], [trained.repeat])
    if not tune:
        return None
    clients = np.union1d(segment.pool.scored, segment.pool.unseen)
    weights = {name: w[None] for name, w in task.completed(state.weights).items()}
    if len(clients) * sum(weights[name].numel() for name in task.changing) > _MOST_TUNED:
        return None
    overlay, parts = overlay_of(shared, segment, trained.repeat, state.memory), []
    with reproducible(task.device), one_torch_thread(task.is_small):
        for span in slices(len(clients), task.copies_at_once):
            parts.append(tune(client_weights(weights, [overlay], clients[span]), clients[span]))
    tensors = {name: torch.cat([part[name] for part in parts]) for name in task.changing}
    return ClientModels(
        {task.data.names[c]: row for row, c in enumerate(clients.tolist())}, tensors
    )


def _kept(trained: Trained) -> ClientModels | None:
    shared, task, segment, state = trained.plan.shared, trained.task, trained.segment, trained.state
    memory, repeat = state.memory, trained.repeat
    clients = np.union1d(memory.kept.clients, memory.personal.clients)
    if not len(clients):
        return None
    rows = dict(zip(clients.tolist(), range(len(clients)), strict=True))
    if segment.chain.having["personal"]:
        # Those that have not trained all hold the initial weights, so one row stands for them.
        waiting = np.setdiff1d(segment.pool.trainable, clients)
        rows |= dict.fromkeys(waiting.tolist(), len(clients))
        clients = np.append(clients, waiting[:1])
    names = task.changing if len(memory.personal) else shared.local
    weights = {name: task.completed(state.weights)[name][None] for name in names}
    tensors = client_weights(weights, [overlay_of(shared, segment, repeat, memory)], clients)
    by_name = {task.data.names[client]: row for client, row in sorted(rows.items())}
    return ClientModels(by_name, tensors)


def first_memory(shared: Shared, segment: Segment) -> Memory:
    """A course's memory before round 1: of what it was restored from, all that its clients keep."""
    task, saved = shared.task, shared.task.restored_clients
    known = [name for name in saved.rows if name in task.client_index] if saved else []
    if saved is None or not known:
        return Memory()
    clients = np.array([task.client_index[name] for name in known])
    index, start = torch.tensor([saved.rows[name] for name in known]), task.initial_weights(0)

    def rows(names: tuple[str, ...]) -> ClientRows:
        if saved.tensors.keys().isdisjoint(names):
            return ClientRows()
        tensors = {name: start[name].expand(len(known), *start[name].shape) for name in names}
        tensors |= {n: saved.tensors[n][index].to(start[n]) for n in names if n in saved.tensors}
        return ClientRows(clients, tensors).copy()

    return Memory(
        rows(shared.local), rows(task.changing if segment.chain.having["personal"] else ())
    )

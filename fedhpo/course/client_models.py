"""What clients keep goes into a file beside the model's, and comes back with `restore_from`."""

import hashlib

import numpy as np
import torch

from fedhpo.course.chain.memory import ClientRows, Memory
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared
from fedhpo.course.scores.own_models import client_weights, overlay_of
from fedhpo.course.state import CourseState
from fedhpo.models.client_files import ClientModels


def client_models(
    shared: Shared, segment: Segment, repeat: int, state: CourseState, model_file: bytes
) -> ClientModels | None:
    """The tensors with which clients are scored, before any fine-tuning; None if all are global."""
    task, memory = shared.task, state.memory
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
    return ClientModels(by_name, tensors, hashlib.sha256(model_file).hexdigest())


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

"""Training client by client, where the server needs more than the plain average.

That is so for parameters that stay on their client, and for secret sharing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fedhpo.course.plan.client_settings import part_of
from fedhpo.course.plan.shared import Shared
from fedhpo.course.secret_sharing import SecretAverage
from fedhpo.engines.average import Average
from fedhpo.engines.batches import list_pairs, steps_taken
from fedhpo.engines.device import upload
from fedhpo.engines.interface import LocalWork, Trained, Weights

Kept = dict[int, Weights]  # a trial's local parameters by client, without a trial axis


def on_client(weights: Weights, kept: Sequence[Kept], client: int) -> Weights:
    """`weights` with the parameters that `client` has kept in each trial."""
    own = [trial.get(client, {}) for trial in kept]
    return weights | {
        name: torch.stack([local.get(name, weights[name][i]) for i, local in enumerate(own)]).to(
            weights[name].dtype
        )
        for name in {name for local in own for name in local}
    }


def train_client_by_client(
    shared: Shared, weights: Weights, work: LocalWork, kept: Sequence[Kept]
) -> Trained:
    """As the engine's `train`, but the tensors that stay on a client go to `kept`."""
    task = shared.task
    pairs, device = list_pairs(work, task.splits["train"]), task.device
    fixed = task.constant if shared.secret else task.frozen  # shares cannot hold an infinity
    average = (SecretAverage if shared.secret else Average)(
        weights, work, task.splits["val"], {*shared.local, *fixed}, task.constant
    )
    for client in np.unique(pairs.client).tolist():
        own = pairs.take(pairs.client == client)
        rows, trials = upload(own.trial, device), [kept[trial] for trial in own.trial.tolist()]
        start = on_client({name: w[rows] for name, w in weights.items()}, trials, client)
        alone = replace(
            work,
            clients=own.client[:, None],
            keys=work.keys[own.trial],
            shares=np.ones((len(trials), 1)),
            settings=part_of(work.settings, own.trial, own.slot),
            # A client that is dropped then keeps the parameters that it had.
            drop_diverged=None if work.drop_diverged is None else work.drop_diverged[own.trial],
        )
        trained = task.engine.train(start, alone)
        average.add(own, trained.average, None if trained.losses is None else trained.losses[:, 0])
        for row, trial in enumerate(trials if shared.local else ()):
            trial[client] = {name: trained.average[name][row].clone() for name in shared.local}
    return Trained(average.result(), steps_taken(pairs, len(work.clients)), average.losses)

"""Training client by client, where the server needs more than the plain average.

That is so for parameters that stay on their client, and for secret sharing.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch

from fedhpo.course.plan.client_settings import part_of
from fedhpo.course.secret_sharing import SharedSum
from fedhpo.engines.interface import Engine, LocalWork, Trained, Weights
from fedhpo.engines.streams import Purpose, key
from fedhpo.engines.transfer import upload

Kept = dict[int, Weights]  # a trial's local parameters by client, without a trial axis


def on_client(weights: Weights, kept: Sequence[Kept], client: int) -> Weights:
    """`weights` with the parameters that `client` has kept in each trial."""
    own = [trial.get(client, {}) for trial in kept]
    return weights | {
        name: torch.stack([local.get(name, weights[name][i]) for i, local in enumerate(own)])
        for name in {name for local in own for name in local}
    }


def _along(column: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return column.view(-1, *[1] * (like.dim() - 1))


def train_client_by_client(
    engine: Engine,
    weights: Weights,
    work: LocalWork,
    kept: Sequence[Kept],
    local: Collection[str],
    constant: Collection[str],
    secret: bool,
) -> Trained:
    """As `engine.train`, but the tensors named in `local` go to `kept` and are not averaged.

    Those named in `constant` are left as they are.
    """
    device = next(iter(weights.values())).device
    totals = {
        name: torch.zeros_like(w, dtype=torch.promote_types(w.dtype, torch.float32))
        for name, w in weights.items()
        if name not in local and name not in constant
    }
    sums = {}
    if secret:
        generator = torch.Generator(device).manual_seed(key(work.keys[0], Purpose.SHARES))
        sums = {name: SharedSum(total, generator) for name, total in totals.items()}
    steps = np.zeros(len(work.clients), dtype=np.int64)
    losses = torch.full(work.clients.shape, torch.nan, device=device)
    counted = torch.zeros(len(work.clients), device=device)  # the shares that were not dropped
    for client in np.unique(work.clients[work.clients >= 0]).tolist():
        trials, slots = np.nonzero(work.clients == client)
        rows = upload(trials, device)
        start = on_client(
            {name: w[rows] for name, w in weights.items()},
            [kept[i] for i in trials.tolist()],
            client,
        )
        alone = replace(
            work,
            clients=np.full((len(trials), 1), client),
            keys=work.keys[trials],
            shares=np.ones((len(trials), 1)),
            settings=part_of(work.settings, trials, slots),
            drop_diverged=None,
        )
        trained = engine.train(start, alone)
        steps[trials] += trained.steps
        share = upload(work.shares[trials, slots], device, np.float32)
        after = trained.average
        if trained.losses is not None:
            losses[rows, upload(slots, device)] = trained.losses[:, 0].float()
            if work.drop_diverged is not None:
                dropped = upload(work.drop_diverged[trials], device) & trained.losses[:, 0].isinf()
                share = share * ~dropped
                after = {n: torch.where(_along(dropped, w), start[n], w) for n, w in after.items()}
        counted.index_add_(0, rows, share)
        for name, total in totals.items():
            weighted = after[name] * _along(share, total)
            if secret:
                sums[name].add(rows, weighted)
            else:
                total.index_add_(0, rows, weighted)
        if local:
            for row, trial in enumerate(trials.tolist()):
                kept[trial][client] = {name: after[name][row].clone() for name in local}
    totals |= {name: shared.total() for name, shared in sums.items()}
    for name, total in totals.items():
        part = _along(counted, total)
        mean, old = total / part, weights[name]
        mean = mean if old.is_floating_point() else mean.round()
        totals[name] = torch.where(part > 0, mean.to(old.dtype), old)
    return Trained(weights | totals, steps, losses if work.report_losses else None)

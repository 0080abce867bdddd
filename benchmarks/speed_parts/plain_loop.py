"""The baseline: FedAvg as a careful person writes it in PyTorch, one client at a time.

The data are tensors already, one module and one optimiser serve all clients, weights are copied
in place, and evaluation is one forward pass over each pooled split.
"""

import numpy as np
import torch
from torch import nn


def pooled(data, split):
    return [torch.cat([client[split][k] for client in data.values()]) for k in (0, 1)]


def batches(rows, size, steps):
    """Row indices for `steps` batches, through as many shuffled epochs as it takes."""
    while True:
        for batch in torch.randperm(rows).split(size):
            yield batch
            steps -= 1
            if not steps:
                return


def size_and_steps(rows, params):
    size, steps = params.get("dataloader.batch_size", 16), params.get("train.local_update_steps", 5)
    return size, steps * (-(-rows // size) if params.get("train.batch_or_epoch") == "epoch" else 1)


def local_update(model, optimizer, x, y, params):
    """Train on one client under `params`, and return the number of steps."""
    optimizer.state.clear()
    optimizer.param_groups[0].update(
        lr=params["train.optimizer.lr"],
        weight_decay=params.get("train.optimizer.weight_decay", 0.0),
        momentum=params.get("train.optimizer.momentum", 0.0),
    )
    size, steps = size_and_steps(len(y), params)
    for batch in batches(len(y), size, steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        if "grad.grad_clip" in params:
            nn.utils.clip_grad_norm_(model.parameters(), params["grad.grad_clip"])
        optimizer.step()
    return steps


class PlainFedEx:
    """A local update under a drawn arm. After a round's last client it updates the odds."""

    def __init__(self, data, arms):
        self.val, self.arms = [client["val"] for client in data.values()], list(arms.values())
        rows = np.array([len(y) for _, y in self.val])
        self.shares, self.theta = rows / rows.sum(), np.full(len(arms), 1 / len(arms))
        self.rng, self.round, self.baseline, self.losses = np.random.default_rng(0), 0, 0.0, []

    @torch.no_grad()
    def loss(self, model):
        x, y = self.val[len(self.losses)]
        model.eval()
        loss = nn.functional.cross_entropy(model(x), y).item()
        model.train()
        return loss

    def __call__(self, model, optimizer, x, y, params):
        if not self.losses:
            self.drawn = self.rng.choice(len(self.arms), len(self.val), p=self.theta)
        before = self.loss(model)
        arm = self.arms[self.drawn[len(self.losses)]]
        steps = local_update(model, optimizer, x, y, params | arm)
        self.losses.append(self.loss(model) - before)
        if len(self.losses) == len(self.val):
            self.learn(np.array(self.losses))
        return steps

    def learn(self, scores):
        self.round += 1
        pulls = self.shares * (scores - self.baseline) / self.theta[self.drawn]
        step = np.sqrt(2 * np.log(len(self.arms)) / self.round)
        self.theta *= np.exp(-step * np.bincount(self.drawn, pulls, len(self.arms)))
        self.theta /= self.theta.sum()
        self.baseline, self.losses = self.shares @ scores, []


def plain_course(model, data, params, rounds, eval_every=10, update=local_update):
    """Run one course, and return its local steps and its last validation loss."""
    if "hpo.fedex.ss" in params:
        update = PlainFedEx(data, params["hpo.fedex.ss"])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    live = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    shared = [tensor.clone() for tensor in live]
    held_out = [pooled(data, "test"), pooled(data, "val")]
    rows = sum(len(client["train"][1]) for client in data.values())
    steps = 0
    for round in range(1, rounds + 1):
        average = [torch.zeros_like(tensor) for tensor in shared]
        model.train()
        for client in data.values():
            x, y = client["train"]
            for tensor, start in zip(live, shared, strict=True):
                tensor.copy_(start)
            steps += update(model, optimizer, x, y, params)
            for total, tensor in zip(average, live, strict=True):
                total.add_(tensor, alpha=len(y) / rows)
        shared = average
        if round % eval_every == 0 or round == rounds:
            model.eval()
            with torch.no_grad():
                for tensor, value in zip(live, shared, strict=True):
                    tensor.copy_(value)
                losses = [nn.functional.cross_entropy(model(x), y).item() for x, y in held_out]
    return steps, losses[-1]

"""pFedMe (Dinh, Tran and Nguyen 2020): personal models as Moreau envelopes.

On each batch a client moves its personal model theta towards the least of
loss + lambda/2 * |theta - u|^2, and then its copy u of the global model towards theta.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.hooks import Algorithm, Round
from fedhpo.kinds import Number, Whole
from fedhpo.limits import LOCAL_STEPS

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedhpo.hooks.algorithm import Batches, Loss


def declare_keys(cfg: CN) -> None:
    key = partial(declarer(cfg, "personalization"), varies="round", needs="federate.method=pFedMe")
    key("K", 5, "Steps of pFedMe's personal model on each batch.", Whole(1, LOCAL_STEPS.most))
    key("lr", 0.0, "Their learning rate; 0 is that of training.", Number(0))
    key("beta", 1.0, "pFedMe's factor on the server's update.", Number(0))


class PFedMe(Algorithm):
    def train_client(
        self, round: Round, index: int, model: nn.Module, batches: Batches, loss: Loss
    ) -> None:
        own, lr = self.cfg.personalization, float(round.lr[index])
        optimizer = round.optimizer(index, model, own.lr or lr)
        pairs = [
            (theta, theta.detach().clone()) for theta in model.parameters() if theta.requires_grad
        ]

        def backward(x: Tensor, y: Tensor) -> Tensor:
            optimizer.zero_grad()
            value = loss(model(x.clone()), y)
            value.backward()
            for theta, u in pairs:
                if theta.grad is not None:
                    theta.grad = (theta.data - u).mul_(own.regular_weight).add_(theta.grad)
            return value

        for x, y in batches:
            for _ in range(own.K):
                optimizer.step(partial(backward, x, y))
            for theta, u in pairs:
                u.sub_(u - theta.data, alpha=lr * own.regular_weight)
        round.score_with(index, model)
        for theta, u in pairs:
            theta.data.copy_(u)

    def apply(self, round: Round, update: Tensor) -> Tensor:
        return self.cfg.personalization.beta * update

"""Simulated faulty clients. The same ones fail in every trial, and they are not scored."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Round
from fedhpo.kinds import Kind, ListOf, Number, OneOf, Text

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn

    from fedhpo.hooks.algorithm import Batches, Loss

_STREAM = 0xFA17  # part of every result


class _Attack(OneOf):
    def convert(self, value: Any) -> str:
        return "" if Kind().convert(value) in (None, False, [], {}) else super().convert(value)


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "faults", affects="scores", needs="faults.kind")
    kinds = OneOf("", "noise", "negate", "scale", "labels")
    key("kind", "", "What faulty clients do: noise, negate, scale or labels.", kinds)
    key("share", 0.0, "Share of the clients that are faulty.", Number(0, 1, open_high=True))
    key("clients", [], "Or their names.", ListOf(Text()))
    text = "Factor on the fault; -1 is 1, or for scale the number of a round's clients."
    key("strength", -1.0, text, Number(0, off=-1), varies="round")
    key = declarer(cfg, "attack", affects="scores", needs="attack.attack_method")
    text = "FederatedScope's spelling: gaussian_noise is faults.kind noise."
    key("attack_method", "", text, _Attack("", "gaussian_noise"))
    key("attacker_id", -1, "The number of the faulty client, from 1, or a list of them.", Kind())


class Faults(Algorithm):
    enabled_by = "faults.kind"
    chain_order = 30
    kind: str
    share: float
    clients: list[str]
    strength: float

    @cached_property
    def faulty(self) -> frozenset[str]:
        if self.share and self.clients:
            raise ConfigError("faults.share and faults.clients both pick clients. Remove one.")
        names = self.course.clients
        drawn = np.random.default_rng([self.cfg.seed, _STREAM]).permutation(len(names))
        faulty = [names[index] for index in drawn[: int(self.share * len(names) + 0.5)]]
        faulty += [self.course.client(name, "faults.clients") for name in self.clients]
        if not faulty:
            self.course.warn("No client is faulty. Raise faults.share, or set faults.clients.")
        return frozenset(faulty)

    def _factor(self, usual: float = 1.0) -> float:
        return usual if self.strength < 0 else self.strength

    def unscored_clients(self) -> Collection[str]:
        return self.faulty

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        if self.kind not in ("negate", "scale"):
            return deltas
        # In a private course, no update may depend on who else has joined.
        count = round.sample_rate * round.population if self.cfg.privacy.use else len(deltas)
        factor = -self._factor() if self.kind == "negate" else self._factor(count)
        factors = [factor if name in self.faulty else 1.0 for name in round.clients]
        return deltas * deltas.new_tensor(factors)[:, None]

    def uses_train_client(self, round: Round) -> list[bool]:
        return [self.kind in ("noise", "labels") and name in self.faulty for name in round.clients]

    def train_client(
        self, round: Round, index: int, model: nn.Module, batches: Batches, loss: Loss
    ) -> None:
        optimizer, strength = round.optimizer(index, model), self._factor()

        def backward(x: Tensor, y: Tensor) -> Tensor:
            optimizer.zero_grad()
            outputs = model(x)
            if self.kind == "labels":
                y = _relabelled(y, outputs.numel() // len(y), strength, round.generator)
            value = loss(outputs, y)
            value.backward()
            if self.kind == "noise":
                _replace_gradients(model, strength, round.generator)
            return value

        for x, y in batches:
            optimizer.step(partial(backward, x, y))


class GaussianAttack(Faults):
    """The noise, under FederatedScope's keys."""

    enabled_by = "attack.attack_method"
    kind, strength = "noise", 1.0

    @cached_property
    def faulty(self) -> frozenset[str]:
        given = self.cfg.attack.attacker_id
        numbers = given if isinstance(given, list) else [given]
        if not numbers or any(type(number) is not int or number < 1 for number in numbers):
            raise ConfigError(f"attack.attacker_id: give clients' numbers from 1, not {given!r}.")
        return frozenset(self.course.client(f"client_{n}", "attack.attacker_id") for n in numbers)


def _relabelled(y: Tensor, outputs: int, share: float, generator: Generator) -> Tensor:
    """A `share` of `y` is drawn anew: among the classes, or else among the batch's targets."""
    import torch

    if y.ndim == 2 and not y.is_floating_point():  # of tokens, where a negative one is no label
        tokens = _relabelled(y.flatten(), outputs // y.shape[1], share, generator)
        return tokens.view_as(y).where(y >= 0, y)

    def draw(bound: int) -> Tensor:
        return torch.randint(bound, (len(y),), generator=generator, device=y.device)

    wrong = y[draw(len(y))] if y.is_floating_point() else draw(max(outputs, 2))
    kept = torch.rand(len(y), generator=generator, device=y.device) >= share
    wrong[kept] = y[kept]
    return wrong


def _replace_gradients(model: nn.Module, strength: float, generator: Generator) -> None:
    """By noise with the true entries' deviation, and their mean plus 0.1. Not batch norm's."""
    import torch

    layers = [layer for layer in model.modules() if "BatchNorm" not in type(layer).__name__]
    weights = dict.fromkeys(w for layer in layers for w in layer.parameters(recurse=False))
    gradients = {weight: weight.grad for weight in weights if weight.grad is not None}
    entries = torch.cat([gradient.to_dense().flatten().float() for gradient in gradients.values()])
    mean, deviation = entries.mean(), entries.std(correction=int(len(entries) > 1))
    for weight in gradients:
        noise = torch.randn(weight.shape, generator=generator, device=weight.device)
        weight.grad = (mean + strength * (0.1 + deviation * noise)).to(weight.dtype)

"""`Round`: what an algorithm's hooks are given."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Generator, Tensor, nn


class Round:
    """One round of one trial, with m clients and P shared parameters.

    Each hook of an `Algorithm` is given one. Tensors are on the training device, in float32 unless
    the model has float64 weights.

    Attributes:
        number: The round, from 1.
        clients: The names of its clients.
        population: How many clients can train.
        sample_rate: The chance that one of them is sampled.
        noise_multiplier: In a private course, the noise's deviation over the bound on a client's
            part, for which epsilon is counted. Otherwise 0.
        weights: The global weights, [P], in the order of `model.parameters()`.
        shares: Each client's weight in the average, [m]. They sum to 1.
        rows: Each client's training rows, [m].
        total_rows: The training rows of all clients that can train.
        lr: Each client's learning rate, with its decay, [m].
        steps: The batches that each client really takes, [m].
        mu: The sum of the chain's `Local.mu`, [m]; known after `local`.
        server: This algorithm's lasting tensors by name: [P] and zero at first. It takes other
            shapes, plain numbers and text by assignment. They are checkpointed, inherited by a
            child in PBT, and forgotten when a schedule turns the algorithm off.
        states: The same for the round's clients, [m, P]. A client takes memory once it has trained.
        generator: A `torch.Generator` on the training device, keyed by seed, repeat, round and
            algorithm.
    """

    number: int
    clients: tuple[str, ...]
    population: int
    sample_rate: float
    noise_multiplier: float
    weights: Tensor
    shares: Tensor
    rows: Tensor
    total_rows: int
    lr: Tensor
    steps: Tensor
    mu: Tensor
    server: MutableMapping[str, Any]
    states: MutableMapping[str, Tensor]
    generator: Generator

    def named(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of `vector`, [P] or [m, P], in the parameters' shapes and by their names."""
        raise NotImplementedError

    def losses(self) -> Tensor:
        """Each client's mean loss on its training rows, before it trains: [m].

        It is computed only if a hook asks for it.
        """
        raise NotImplementedError

    def val_losses(self, weights: Tensor, count: int) -> Tensor | None:
        """The mean validation loss of each row of `weights`, [k, P], on up to `count` clients.

        They are drawn from those that were not sampled, or if there are none, from the round's
        own. In `apply`, the models have the round's new buffers. The rows are counted as
        `server_val_rows` in `policy.jsonl`.

        Returns:
            A loss for each row, [k]; None if those clients have no validation rows.
        """
        raise NotImplementedError

    def setting(self, key: str) -> list[Any]:
        """Each client's value of the dotted `key`. None for an optimiser's argument not given."""
        raise NotImplementedError

    def draws(self, count: int) -> Tensor:
        """[m, `count`] uniform numbers. A client's do not depend on who else was sampled."""
        raise NotImplementedError

    def optimizer(self, index: int, model: nn.Module, lr: float | None = None) -> Any:
        """In `train_client`: the optimiser of client `index` for `model`, which also clips.

        It has `zero_grad()` and `step(closure=None)`. `lr` replaces the client's learning rate.
        """
        raise NotImplementedError

    def score_with(self, index: int, model: nn.Module) -> None:
        """In `train_client`: score client `index` with `model` as it now stands, from here on."""
        raise NotImplementedError

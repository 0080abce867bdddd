"""The `Round` that hooks are given, over what a cohort's trials have in common."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.config.takeover import is_read_by_built_in
from fedhpo.course.chain.lasting import ServerView, StatesView, describe
from fedhpo.course.chain.links import Link, voided
from fedhpo.course.chain.memory import Memory
from fedhpo.course.chain.private import ON_CLIENTS, server_unchanged
from fedhpo.course.chain.validating import mean_losses, validators
from fedhpo.course.plan.client_settings import ClientParams
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared
from fedhpo.course.scores.own_models import start_losses
from fedhpo.engines.batches import Pairs, list_pairs
from fedhpo.engines.interface import LocalWork, Weights
from fedhpo.engines.streams import Purpose, key, subkeys
from fedhpo.errors import ConfigError
from fedhpo.hooks import Round


@dataclass(eq=False)
class CohortRound:
    """One round of all trials. Each part is made when the first hook asks for it."""

    shared: Shared
    number: int
    weights: Weights
    segments: Sequence[Segment]
    repeats: Sequence[int]
    memories: Sequence[Memory]
    clients: np.ndarray  # [trials, slots]; -1 is an empty slot, and those come last
    chosen: Mapping[int, Sequence[ClientParams]]  # by a policy, for some trials
    make_work: Callable[[], LocalWork]
    averaged: Weights | None = None  # the round's average, once all clients have trained
    validated: Counter[int] = field(default_factory=Counter)  # by trial: rows that hooks evaluated
    judged: Counter[int] = field(default_factory=Counter)  # and the models that they sent for that

    @cached_property
    def work(self) -> LocalWork:
        return self.make_work()

    @cached_property
    def counts(self) -> list[int]:
        return (self.clients >= 0).sum(1).tolist()

    @cached_property
    def flat(self) -> torch.Tensor:
        return self.shared.vector.flat(self.weights)

    @cached_property
    def like(self) -> torch.Tensor:
        """[P], for its type and device."""
        return self.tensor(np.zeros(1)).expand(self.shared.vector.size)

    @cached_property
    def pairs(self) -> Pairs:
        return list_pairs(self.work, self.shared.task.splits["train"])

    @cached_property
    def steps(self) -> np.ndarray:
        """The batches of each pair, [trials, slots]. Hooks may change them."""
        steps = np.zeros(self.clients.shape, np.int64)
        steps[self.pairs.trial, self.pairs.slot] = self.pairs.steps
        return steps

    @cached_property
    def mu(self) -> np.ndarray:
        return np.zeros(self.clients.shape)

    @cached_property
    def losses(self) -> np.ndarray:
        return start_losses(self.shared, self.weights, self.memories, self.clients, "train")

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """A copy of `values` on the device, in the type of the vector."""
        is_double = self.shared.vector.dtype is torch.float64
        copy = torch.from_numpy(values.astype(np.float64 if is_double else np.float32))
        return (
            copy
            if self.shared.task.device.type == "cpu"
            else copy.to(self.shared.task.device, non_blocking=True)
        )


class TrialRound(Round):
    """The round of one trial, with the clients in `slots`. `call` hands it to a link's hook."""

    def __init__(self, cohort: CohortRound, trial: int, slots: np.ndarray | None = None) -> None:
        self.cohort, self.trial, self.number = cohort, trial, cohort.number
        self.slots = slice(cohort.counts[trial]) if slots is None else slots
        self.indices = cohort.clients[trial, self.slots]  # of the clients
        self.segment, self.memory = cohort.segments[trial], cohort.memories[trial]
        self.generators: dict[str, torch.Generator] = {}
        self.by_hand: Any = None  # the engine, while `train_client` runs
        self._states: dict[str, StatesView] = {}

    def call(self, link: Link, hook: str, *arguments: Any) -> Any:
        self._link, self._hook = link, hook
        if self.segment.noise and hook in ON_CLIENTS:
            with server_unchanged(link, hook, self.memory.server.setdefault(link.key, {})):
                return getattr(link.algorithm, hook)(self, *arguments)
        return getattr(link.algorithm, hook)(self, *arguments)

    def _require_on_client(self, name: str) -> None:
        """In a private course, the server gets nothing of a client but the noised sum."""
        if self.segment.noise and (self._hook == "apply" or name == "val_losses"):
            why = f"brings round.{name} to the server without noise"
            raise voided(f"the algorithm '{self._link.name}'", why)

    def passed(self, link: Link, hook: str, given: torch.Tensor, *shape: int) -> torch.Tensor:
        """What `hook` makes of `given`, which must be a tensor of `shape`."""
        result = self.call(link, hook, given)
        if not isinstance(result, torch.Tensor) or result.shape != shape:
            axes = "[clients, parameters]" if len(shape) > 1 else "[parameters]"
            wanted = f"It must return {axes}, here {list(shape)}"
            raise link.fault(hook, f"returned {describe(result)}. {wanted}")
        return result.to(given)

    def mask(self, link: Link, hook: str) -> np.ndarray:
        """The flag that `hook` gives for each client."""
        result = self.call(link, hook)
        flags = np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result)
        if flags.shape != self.indices.shape or flags.dtype != bool:
            wanted = f"It must return true or false for each of {len(self.indices)} clients"
            raise link.fault(hook, f"returned {describe(result)}. {wanted}")
        return flags

    def check(self) -> None:
        """Let each link refuse the settings."""
        for link in self.segment.chain.having["check"]:
            try:
                self.call(link, "check")
            except ConfigError as error:
                raise ConfigError(f"{link.name} cannot run: {error}") from None

    def close(self) -> None:
        """Store what the hooks have done to the clients' states."""
        for states in self._states.values():
            states.close()

    def forget(self, *names: str) -> None:
        """These attributes are out of date."""
        for name in names:
            vars(self).pop(name, None)

    def _own(self, table: np.ndarray) -> torch.Tensor:
        return self.cohort.tensor(table[self.trial, self.slots])

    @cached_property
    def clients(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(map(self.cohort.shared.task.data.names.__getitem__, self.indices.tolist()))

    @property
    def population(self) -> int:  # type: ignore[override]
        return len(self.segment.pool.trainable)

    @property
    def sample_rate(self) -> float:  # type: ignore[override]
        noise = self.segment.noise
        return noise.rate if noise else self.segment.sampled / self.population

    @property
    def noise_multiplier(self) -> float:  # type: ignore[override]
        return self.segment.noise.multiplier if self.segment.noise else 0.0

    @property
    def total_rows(self) -> int:  # type: ignore[override]
        return self.segment.pool.rows

    @cached_property
    def weights(self) -> torch.Tensor:  # type: ignore[override]
        return self.cohort.flat[self.trial].clone()

    @cached_property
    def shares(self) -> torch.Tensor:  # type: ignore[override]
        shares = self.cohort.work.shares[self.trial, self.slots]
        return self.cohort.tensor(shares / shares.sum())

    @cached_property
    def rows(self) -> torch.Tensor:  # type: ignore[override]
        return self.cohort.tensor(self.cohort.shared.task.splits["train"].sizes[self.indices])

    @cached_property
    def lr(self) -> torch.Tensor:  # type: ignore[override]
        return self._own(self.cohort.work.settings.lr)

    @cached_property
    def steps(self) -> torch.Tensor:  # type: ignore[override]
        return self._own(self.cohort.steps)

    @property
    def mu(self) -> torch.Tensor:  # type: ignore[override]
        return self._own(self.cohort.mu)

    @property
    def server(self) -> ServerView:  # type: ignore[override]
        held = self.memory.server.setdefault(self._link.key, {})
        return ServerView(self._link, held, self.cohort.like)

    @property
    def states(self) -> StatesView:  # type: ignore[override]
        link = self._link
        self._require_on_client("states")
        if link.key not in self._states:
            held = self.memory.states.setdefault(link.key, {})
            self._states[link.key] = StatesView(link, held, self.cohort.like, self.indices)
        return self._states[link.key]

    def _stream(self) -> int:
        seed, repeat = self.cohort.shared.task.seed, self.cohort.repeats[self.trial]
        own = [self.segment.noise.stream] if self.segment.noise else []
        return key(seed, repeat, Purpose.ALGORITHM, self.number, self._link.stream, *own)

    @property
    def generator(self) -> torch.Generator:  # type: ignore[override]
        if (name := self._link.key) not in self.generators:
            device = self.cohort.shared.task.device
            self.generators[name] = torch.Generator(device).manual_seed(self._stream())
        return self.generators[name]

    def draws(self, count: int) -> torch.Tensor:
        streams = subkeys(np.array([self._stream()], np.uint64), self.indices)
        bits = subkeys(streams[:, None], np.arange(count)) >> np.uint64(40)
        return self.cohort.tensor(bits * 2.0**-24)  # float32 holds these exactly

    def named(self, vector: torch.Tensor) -> Weights:
        return self.cohort.shared.vector.named(vector)

    def losses(self) -> torch.Tensor:
        self._require_on_client("losses")
        return self._own(self.cohort.losses)

    def val_losses(self, weights: torch.Tensor, count: int) -> torch.Tensor | None:
        cohort, shared, trial = self.cohort, self.cohort.shared, self.trial
        self._require_on_client("val_losses")
        is_matrix = isinstance(weights, torch.Tensor) and weights.shape[1:] == cohort.like.shape
        if not (is_matrix and len(weights) and isinstance(count, int | np.integer) and count > 0):
            raise ConfigError(
                f"The algorithm '{self._link.name}' gave round.val_losses {describe(weights)} and "
                f"{count!r:.20}. It takes weights [k, {len(cohort.like)}] and a number of clients."
            )
        repeat = cohort.repeats[trial]
        clients = validators(shared, self.segment, repeat, self.number, self.indices, count)
        if not len(clients):
            return None
        cohort.validated[trial] += len(weights) * int(
            shared.task.splits["val"].sizes[clients].sum()
        )
        cohort.judged[trial] += len(weights) * len(clients)
        models = {
            name: value[trial].expand(len(weights), *value.shape[1:])
            for name, value in (cohort.averaged or cohort.weights).items()
        }
        models |= shared.vector.weights(weights.to(cohort.like).contiguous())
        return mean_losses(shared, models, self.memory, clients).to(cohort.like)

    def only(self, slots: np.ndarray | None) -> "TrialRound":
        """Close this round, and go on in one with the clients in `slots`."""
        self.close()
        rest = TrialRound(self.cohort, self.trial, slots)
        rest.generators = self.generators
        return rest

    def setting(self, key: str) -> list[Any]:
        segment, chosen = self.segment, self.cohort.chosen.get(self.trial)
        usual = segment.value(key, is_read_by_built_in())
        if chosen is not None:
            each = [chosen[slot] for slot in np.arange(len(chosen))[self.slots].tolist()]
        elif segment.own:
            each = [segment.own.get(client, segment.client) for client in self.indices.tolist()]
        else:
            return [usual] * len(self.indices)
        return [params.changes.get(key, usual) for params in each]

    def _engine(self, method: str) -> Any:
        if self.by_hand is None:
            raise ConfigError(
                f"The algorithm '{self._link.name}' calls round.{method} outside train_client."
            )
        return self.by_hand

    def optimizer(self, index: int, model: nn.Module, lr: float | None = None) -> Any:
        slot = int(np.arange(self.cohort.clients.shape[1])[self.slots][index])
        settings = self.cohort.work.settings
        return self._engine("optimizer").optimizer_for(model, settings, (self.trial, slot), lr)

    def score_with(self, index: int, model: nn.Module) -> None:
        weights, names = self._engine("score_with").read(model), self.cohort.shared.task.changing
        self.memory.personal.put(self.indices[[index]], {n: weights[n][None] for n in names})

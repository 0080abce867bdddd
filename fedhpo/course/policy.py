"""The interface of a policy that chooses clients' params inside a course, and how one is used."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedhpo.errors import ConfigError
from fedhpo.register import POLICIES

Choice = Sequence[Mapping[str, Any]] | Mapping[str, Mapping[str, Any]]
_METHODS = ("choose", "update", "state_dict", "load_state_dict")
_NO_CHANGE: Mapping[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Feedback:
    """What a round's clients report, for `Policy.update`. Arrays have an entry for each client.

    Attributes:
        round: The round, from 1.
        clients: The names of its clients.
        params: Their params, as `choose` gave them.
        loss_before: The mean loss on a client's validation rows before it trained; NaN without any.
        loss_after: The same afterwards; infinite if the client diverged.
        val_size: The number of those rows.
    """

    round: int
    clients: tuple[str, ...]
    params: tuple[Mapping[str, Any], ...]
    loss_before: np.ndarray
    loss_after: np.ndarray
    val_size: np.ndarray


class Policy:
    """Picks hyperparameters for each sampled client, and may learn from what they report.

    Register a `fn(cfg, client_names)` that makes one with `register_policy`. At each entry of
    `train.schedule` it is built from the config then in force, and given its old state. It starts
    afresh if the entry has `restart_policy: true` or changes a key of the kind `Arms`.

    Attributes:
        drops_diverged: Whether a client that diverges is left out of the round's average.
            Otherwise it ends the trial.

    Examples:
        >>> @fedhpo.register_policy("cooling")
        ... class Cooling(fedhpo.Policy):
        ...     def __init__(self, cfg, client_names):
        ...         self.rate = cfg.train.optimizer.lr
        ...     def choose(self, round, clients, rng):
        ...         return [{"train.optimizer.lr": self.rate / round} for _ in clients]
        >>> scores = fedhpo.train({"data.type": "wine", "train.policy": "cooling"})
        >>> scores["client_summarized_weighted_avg.val_avg_loss"] < 0.8
        True
    """

    drops_diverged = False

    def choose(self, round: int, clients: Sequence[str], rng: np.random.Generator) -> Choice:
        """Params with dotted keys for each of `clients`: a list in their order, or by name.

        `round` counts from 1. Draw only from `rng`, so that a resumed course repeats the draws.
        """
        raise NotImplementedError(f"{type(self).__name__} must define choose().")

    def update(self, feedback: Feedback) -> None:
        """Learn from the round that has just ended.

        Args:
            feedback: It has the `round`, its `clients` and their `params`, and the arrays
                `loss_before`, `loss_after` and `val_size`. A loss is a client's mean over its
                validation rows, and NaN without any. `loss_after` is infinite if it diverged.
        """

    def state_dict(self) -> dict[str, Any]:
        """All that was learnt: JSON data, NumPy arrays and tensors, nested in any way."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up the `state` that `state_dict` gave."""

    def decision_record(self) -> dict[str, Any] | None:
        """JSON data on the round that has just ended, for the trial's `policy.jsonl`.

        A record with `clients`, `scores` and `params` is also a step of a trajectory. In place of
        `params` it may have `choices`: for each client, an index into each of the `factors`, the
        lists of params that this or an earlier record holds.
        """
        return None


def build_policy(name: str, cfg: Any, clients: Sequence[str], state: Any) -> Policy:
    """The policy `name`, going on from `state` unless that is None."""
    policy = POLICIES[name](cfg, list(clients))
    missing = [method for method in _METHODS if not callable(getattr(policy, method, None))]
    if missing:
        raise ConfigError(
            f"The policy '{name}' made a {type(policy).__name__} without {', '.join(missing)}. "
            "Return an instance of a subclass of fedhpo.Policy."
        )
    if state is not None:
        # Several trials may start from one state, and a policy may change its arrays in place.
        policy.load_state_dict(copy.deepcopy(state))
    return policy


def in_order(
    choice: Any, sampled: Sequence[str], known: Mapping[str, int], source: str
) -> Sequence[Mapping[str, Any]]:
    """What `choose` returned, as params for each of the clients `sampled`."""
    if isinstance(choice, Mapping):
        for name in choice:
            if name not in known:
                raise ConfigError(
                    f"{source} gave params for {name!r}, which is not a client. Return a dict of "
                    "params for each sampled client: a list in their order, or a mapping by name."
                )
        return [choice.get(name, _NO_CHANGE) for name in sampled]
    if not isinstance(choice, Sequence) or len(choice) != len(sampled):
        raise ConfigError(
            f"{source} returned {choice!r:.80} for {len(sampled)} clients. Return a dict of params "
            "for each sampled client: a list in their order, or a mapping by name."
        )
    return choice

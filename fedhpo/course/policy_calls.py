"""How a course builds its policy, and reads the policy's choice."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from fedhpo.course.policy import Policy
from fedhpo.errors import ConfigError
from fedhpo.register import POLICIES

_METHODS = ("choose", "update", "state_dict", "load_state_dict")
_NO_CHANGE: Mapping[str, Any] = {}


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

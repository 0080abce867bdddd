"""What makes no sense for a trial's algorithms is refused before it trains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fedhpo.config.kinds import Arms
from fedhpo.config.tree import keys_of_kind
from fedhpo.course.chain.memory import Memory, slices
from fedhpo.course.chain.play import reporting
from fedhpo.course.chain.private import require_private
from fedhpo.course.chain.rounds import CohortRound, TrialRound
from fedhpo.course.plan.client_settings import ClientParams
from fedhpo.course.plan.segments import Plan, Segment
from fedhpo.course.plan.shared import Shared, client_roles
from fedhpo.course.rounds import Rounds
from fedhpo.errors import ConfigError


def check_chains(plan: Plan) -> Plan:
    """`plan`, if the chain of each segment can serve its settings."""
    for segment in plan.segments:
        try:
            _require_same_roles(plan.shared, segment)
            _check_segment(plan.shared, segment)
        except ConfigError as error:
            if segment.first_round == 1:
                raise
            raise ConfigError(f"train.schedule, round {segment.first_round}: {error}") from None
    return plan


def _require_same_roles(shared: Shared, segment: Segment) -> None:
    roles = client_roles(segment.chain, shared.task)
    if roles != (shared.local, shared.unscored) or segment.chain.pooled != shared.pools_rows:
        raise ConfigError(
            "An algorithm's 'local_tensors', 'unscored_clients' and 'pools_data' must hold for a "
            "whole course. Declare the keys that decide it with affects='scores'."
        )


def _check_segment(shared: Shared, segment: Segment) -> None:
    chain = segment.chain
    if chain.private or segment.trial_cfg.privacy.use:
        require_private(shared, segment)
    if chain.pooled:
        causes = {f"The policy '{segment.policy}'": segment.policy, "clients": segment.own}
        for cause, is_set in (causes | {"federate.use_diff": shared.use_diff}).items():
            if is_set:
                name = next(link.name for link in chain.links if link.algorithm.pools_data)
                raise ConfigError(
                    f"{cause} needs clients that train, and '{name}' pools their rows."
                )
    if not chain.having["check"]:
        return
    clients = segment.pool.trainable[None, : segment.sampled]
    if chain.having["participates"] and not chain.private:  # whose empty rounds are played too
        clients = reporting(_trial_round(shared, segment, clients, {}))
    count = int((clients >= 0).sum())
    # All settings that a client may have are tried, as many at a time as a round has clients.
    variants = [segment.client, *segment.own.values(), *_arms(shared, segment)]
    for span in slices(len(variants), count) if count else ():
        chosen = variants[span] + [segment.client] * (count - len(variants[span]))
        own = {0: chosen} if len(variants) > 1 else {}
        TrialRound(_trial_round(shared, segment, clients, own), 0).check()


def _trial_round(
    shared: Shared,
    segment: Segment,
    clients: np.ndarray,
    chosen: Mapping[int, Sequence[ClientParams]],
) -> CohortRound:
    weights = {name: value[None] for name, value in shared.task.initial_weights(0).items()}
    number = segment.first_round
    return CohortRound(
        *(shared, number, weights, [segment], [0], [Memory()], clients, chosen),
        lambda: Rounds(shared, [segment], [0]).work(number, clients, chosen),
    )


def _arms(shared: Shared, segment: Segment) -> Iterator[ClientParams]:
    for key in keys_of_kind(segment.trial_cfg, Arms) if segment.policy else ():
        arms: Any = segment.values[key]
        for name, arm in arms.items() if isinstance(arms, Mapping) else ():
            for params in [arm] if isinstance(arm, Mapping) else [{name: value} for value in arm]:
                yield segment.chosen(-1, params, shared, key)

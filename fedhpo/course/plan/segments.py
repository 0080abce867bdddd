"""A trial's config as segments of rounds with fixed settings.

This is where the two fixed policies act: `train.schedule` cuts the course into segments, and
`clients` gives some clients settings of their own. A learning policy's choice goes on top of both.
"""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedhpo.config import CN, global_cfg
from fedhpo.config.kinds import Arms
from fedhpo.config.roles import policy_name
from fedhpo.config.sections.changes import client_params
from fedhpo.config.takeover import value_for
from fedhpo.config.tree import keys_of_kind, meta
from fedhpo.course.chain.links import Chain, implied_flags, read_chain
from fedhpo.course.plan.client_settings import ClientParams, Decay, Values, overlay, read_client
from fedhpo.course.plan.noise import Noise, read_noise
from fedhpo.course.plan.shared import Pool, Shared
from fedhpo.data.dataset import listing
from fedhpo.errors import ConfigError

_SECTIONS = ("train", "dataloader", "grad", "finetune", "federate")
_SINGLE_KEYS = ("hpo.scheduler", "clients", "model.dropout", "hpo.table.idx")
_MOST_CHOICES = 512  # that a segment remembers


@dataclass(frozen=True, eq=False)
class Segment:
    """The settings from `first_round` until the next segment."""

    first_round: int
    trial_cfg: CN
    changes: Values  # what the schedule has set so far
    values: Values  # the keys of a round, as they are in force
    client: ClientParams
    own_changes: dict[int, Values]  # of the clients named under `clients`, by index
    own: dict[int, ClientParams]
    finetune: ClientParams | None
    chain: Chain
    pool: Pool
    sampled: int  # with `noise`, about so many
    noise: Noise | None  # of a private course
    equal_shares: bool
    decay: Decay
    policy: str
    restarts_policy: bool
    group: int
    _chosen: dict[tuple[Any, ...], ClientParams] = field(default_factory=dict)

    def cfg(self) -> CN:
        """The config in force."""
        return _in_force(self.trial_cfg, self.changes)

    def value(self, key: str, built_in: bool) -> Any:
        """The value in force of the dotted `key`; None for an optimiser's argument not given."""
        if key in self.values or key.startswith("train.optimizer."):
            return self.values.get(key)
        return value_for(self.trial_cfg, key, built_in)

    def chosen(self, client: int, params: Any, shared: Shared, source: str) -> ClientParams:
        """The settings of `client` under the `params` that `source` chose for it."""
        who = client if client in self.own else -1
        try:
            key = (who, *params.items())
            found = self._chosen.get(key)
        except (AttributeError, TypeError):  # no mapping, or one that holds a list
            key = (who, repr(params))
            found = self._chosen.get(key)
        if found:
            return found
        if not isinstance(params, Mapping):
            raise ConfigError(f"{source} gave a client {params!r:.60}, not a dict of params.")
        try:
            layers = [self.own_changes.get(client, {}), client_params(params)]
            found = _read_own(self.values, self.decay, layers, shared)
        except ConfigError as error:
            raise ConfigError(f"{source} chose {dict(params)}: {error}") from None
        if len(self._chosen) >= _MOST_CHOICES:
            self._chosen.clear()
        self._chosen[key] = found
        return found


@dataclass(frozen=True, eq=False)
class Plan:
    """All the rounds of one trial, for any repeat."""

    shared: Shared
    segments: tuple[Segment, ...]

    def at(self, round: int) -> Segment:
        """The segment that holds `round`; the first for round 0."""
        place = bisect.bisect_right(self.segments, round, key=lambda s: s.first_round)
        return self.segments[max(place - 1, 0)]

    def describe(self) -> list[str]:
        """Lines on the task, the algorithms, the privacy and the clients that are left out."""
        shared, first = self.shared, self.at(1)
        lines, rounds = shared.task.describe(), first.trial_cfg.federate.total_round_num
        if links := [link.name for link in first.chain.links]:
            lines.append(f"Algorithms: {', '.join(links)}")
        if noise := self.at(rounds).noise:
            lines.append(noise.in_words(rounds))
        for role, clients in (("Unseen", shared.unseen), ("Not scored", shared.unscored)):
            if names := [shared.task.data.names[client] for client in sorted(clients)]:
                lines.append(f"{role}: {listing(names)}")
        return lines


def _in_force(cfg: CN, changes: Values) -> CN:
    return cfg.with_params(dict(changes), check=False) if changes else cfg


def _values(cfg: CN) -> dict[str, Any]:
    """What segments read of `cfg`, by dotted key. `flat` takes several times as long."""
    values = {key: cfg.lookup(key) for key in (*_SINGLE_KEYS, *meta(cfg).kinds)}
    nodes = [(name, cfg[name]) for name in _SECTIONS]
    for prefix, node in nodes:
        for name, value in node.items():
            if isinstance(value, CN):
                nodes.append((f"{prefix}.{name}", value))
            else:
                values[f"{prefix}.{name}"] = value
    return values


def read_plan(cfg: CN, shared: Shared, dropout_searched: bool) -> Plan:
    """The plan of the trial that `cfg` describes."""
    values = _values(cfg)
    dropout = shared.task.dropout
    if dropout.keeps_rates and not (dropout_searched and dropout.ignored_by_layers):
        values["model.dropout"] = None
    entries: dict[int, list[Mapping[str, Any]]] = {1: []}
    for entry in cfg.train.schedule:
        entries.setdefault(entry["round"], []).append(entry)
    segments: list[Segment] = []
    changes: dict[str, Any] = implied_flags(cfg)
    values |= changes
    for round in sorted(entries):
        previous = segments[-1] if segments else None
        try:
            for entry in entries[round]:
                values = overlay(values, entry["params"])
                changes = changes | dict(entry["params"])
            restart = any(entry.get("restart_policy") for entry in entries[round])
            segments.append(_segment(round, cfg, changes, values, restart, previous, shared))
        except ConfigError as error:
            if not entries[round]:
                raise
            raise ConfigError(f"train.schedule, round {round}: {error}") from None
    return Plan(shared, tuple(segments))


def _segment(
    round: int,
    cfg: CN,
    changes: Values,
    values: Values,
    restart: bool,
    previous: Segment | None,
    shared: Shared,
) -> Segment:
    policy, decay = policy_name(cfg, values), Decay()
    if previous:
        rounds = round - 1 - previous.decay.round
        factor = previous.decay.factor * previous.values["train.lr_decay"] ** rounds
        decay = Decay(factor * values["train.lr_decay"], round)
        restart |= policy != previous.policy
        restart |= any(values[key] != previous.values[key] for key in keys_of_kind(cfg, Arms))
    own_changes: dict[int, Values] = {}
    own = {}
    for name, params in values["clients"].items():
        client = shared.client(name, "clients")
        own_changes[client] = {**own_changes.get(client, {}), **params}
        try:
            own[client] = _read_own(values, decay, [own_changes[client]], shared)
        except ConfigError as error:
            raise ConfigError(f"clients, '{name}': {error}") from None
    tuning = _batched(values, shared)
    pool = shared.pool(tuple(values["federate.only_clients"]))
    finetunes, in_force = values["finetune.before_eval"], _in_force(cfg, changes)
    chain = read_chain(in_force, shared.course, [*own_changes.values()], bool(policy))
    sampled, noise = _sampled(values, pool, len(shared.task.data.names)), None
    if chain.private and cfg.privacy.use:
        earlier = previous.noise if previous else None
        noise = read_noise(in_force, round, len(pool.trainable), earlier, shared.notices)
    return Segment(
        first_round=round,
        trial_cfg=cfg,
        changes=changes,
        values=values,
        client=_read_own(values, decay, [], shared),
        own_changes=own_changes,
        own=own,
        finetune=read_client(tuning, Decay(), shared.notices, {}, "finetune")
        if finetunes
        else None,
        chain=chain,
        pool=pool,
        sampled=sampled,
        noise=noise,
        equal_shares=values["federate.ignore_weight"],
        decay=decay,
        policy=policy,
        restarts_policy=restart,
        group=values["hpo.table.idx"],
    )


def _read_own(values: Values, decay: Decay, layers: list[Values], shared: Shared) -> ClientParams:
    """A client's settings after each of `layers`. Its own lr_decay counts from round 1."""
    own: dict[str, Any] = {}
    for changes in layers:
        values = overlay(values, changes)
        own |= changes
        decay = Decay() if "train.lr_decay" in changes else decay
    if warning := shared.task.dropout.warning(values["model.dropout"], shared.task.model_name):
        shared.notices.warn(warning)
    return read_client(_batched(values, shared), decay, shared.notices, own)


def _batched(values: Values, shared: Shared) -> Values:
    """On a graph, every batch has all of a client's training nodes."""
    if not shared.task.is_graph:
        return values
    if values["dataloader.batch_size"] not in (1, global_cfg.dataloader.batch_size):
        shared.notices.warn("dataloader.batch_size has no effect: a batch is a client's subgraph.")
    nodes = len(shared.task.splits["train"].y)
    return {**values, "dataloader.batch_size": nodes, "dataloader.shuffle": False}


def _sampled(values: Values, pool: Pool, clients: int) -> int:
    rate, number = values["federate.sample_client_rate"], values["federate.sample_client_num"]
    available = len(pool.trainable)
    if rate > 0:
        # The margin keeps 0.29 of 100 from being rounded down to 28.
        return min(max(int(rate * pool.size + 1e-9), 1), available)
    if number > clients:
        raise ConfigError(
            f"federate.sample_client_num: {number} is more than the {clients} clients. "
            "Lower it, or leave it out to train all of them in each round."
        )
    return min(number, available) if number > 0 else available

"""The chain of algorithms that a config asks for."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fedhpo.config import CN
from fedhpo.config.conditions import ADD_ONS, METHOD, alternatives, holds, meets
from fedhpo.config.takeover import is_built_in, value_for
from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, CourseInfo
from fedhpo.hooks.placing import placed_as
from fedhpo.register import ALGORITHMS

_OF_A_COURSE = ("check", "local_tensors", "unscored_clients", "count_bytes")
_OF_A_ROUND = ("participates", "local", "personal", "train_client", "upload", "combine", "apply")
_ONE_ONLY = {"combine": "combine the clients' updates", "personal": "train a personal model"}


@dataclass(frozen=True)
class _Known:
    """What is read off a registered class, once."""

    name: str
    kind: type[Algorithm]
    switch: str
    order: float
    hooks: frozenset[str]
    built_in: bool  # else it may have keys of its own under built-in names


@dataclass(frozen=True, eq=False)
class Link:
    """One algorithm of a chain."""

    name: str
    algorithm: Algorithm
    hooks: frozenset[str]  # those that it defines
    key: str  # of its state, in checkpoints
    stream: int

    def fault(self, hook: str, problem: str) -> ConfigError:
        """The error for a hook that breaks the interface."""
        return ConfigError(f"The hook '{hook}' of the algorithm '{self.name}' {problem}.")


def voided(what: str, why: str, way_out: str = "Remove one of the two.") -> ConfigError:
    """The error for `what`, under which a private course would not keep to its epsilon."""
    return ConfigError(f"privacy.use cannot hold with {what}, which {why}. {way_out}")


def _require_no_leaks(chosen: Sequence[_Known]) -> None:
    mechanism = next((known for known in chosen if known.kind.privacy_mechanism), None)
    for known in chosen if mechanism else ():
        if known.kind.privacy_leak:
            raise voided(known.name, known.kind.privacy_leak)
        if known.kind.pools_data:
            raise voided(f"'{known.name}'", "pools the clients' rows")
        if "combine" in known.hooks and known is not mechanism:
            raise voided(known.name, "combines single updates by a rule of its own")


class Chain:
    """Links in the order in which they act."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.links = links
        self.pooled = any(link.algorithm.pools_data for link in links)
        self.private = next((link for link in links if link.algorithm.privacy_mechanism), None)
        self.having = {
            hook: [link for link in links if hook in link.hooks]
            for hook in (*_OF_A_COURSE, *_OF_A_ROUND)
        }
        self.acts = any(self.having[hook] for hook in _OF_A_ROUND)
        self.needs_deltas = bool(self.having["upload"] or self.having["combine"])
        for hook, job in _ONE_ONLY.items():
            if len(self.having[hook]) > 1:
                first, second, *_ = (link.name for link in self.having[hook])
                raise ConfigError(f"{first} and {second} would both {job}. Remove one.")


_EMPTY = Chain(())


@lru_cache(maxsize=1)
def _read_classes(entries: tuple[Any, ...]) -> dict[str, _Known]:
    known = {}
    for name, _ in entries:
        kind: Any = ALGORITHMS[name]
        placed = placed_as(name)
        hooks = [
            h for h in (*_OF_A_COURSE, *_OF_A_ROUND) if getattr(kind, h) != getattr(Algorithm, h)
        ]
        place = placed.enabled_by, placed.chain_order
        known[name.lower()] = _Known(name, kind, *place, frozenset(hooks), is_built_in(kind))
    return known


def _known() -> dict[str, _Known]:
    return _read_classes(tuple(ALGORITHMS.entries.values()))


def _named(cfg: CN) -> list[_Known]:
    names = dict.fromkeys(name.lower() for name in (cfg.lookup(METHOD), *cfg.lookup(ADD_ONS)))
    return [_known()[name] for name in names]


def _flag(known: _Known, cfg: CN) -> str:
    """The switch of `known`, if that is a key which is true or false."""
    key, value = (*alternatives(known.switch), ("", ""))[0]
    if not key or value:
        return ""
    return key if isinstance(value_for(cfg, key, known.built_in), bool) else ""


def choosing_keys() -> set[str]:
    """The keys that decide which algorithms a chain has."""
    switches = (alternatives(known.switch) for known in _known().values())
    return {METHOD, ADD_ONS, *(key for switch in switches for key, _ in switch)}


def implied_flags(cfg: CN) -> dict[str, bool]:
    """Naming an algorithm turns on its flag, which a schedule or a client may turn off again."""
    return {flag: True for known in _named(cfg) if (flag := _flag(known, cfg))}


def read_chain(
    cfg: CN, course: CourseInfo, by_client: Sequence[Mapping[str, Any]], has_policy: bool
) -> Chain:
    """The chain under the config in force. A switch counts if it may be on for any client."""
    seen: dict[tuple[str, bool], Any] = {}

    def is_on(known: _Known) -> bool:
        switch, view = known.switch, known.built_in

        def value_of(key: str) -> Any:
            if (key, view) not in seen:
                seen[key, view] = value_for(cfg, key, view)
            return seen[key, view]

        def has_effect(key: str) -> bool:
            needs = cfg.role_of(key).needs
            return not needs or holds(needs, value_of)

        if any(meets(*each, value_of) and has_effect(each[0]) for each in alternatives(switch)):
            return True
        if not (by_client or has_policy) or not switch:
            return False
        if has_policy:
            return any(cfg.role_of(key).varies == "client" for key, _ in alternatives(switch))
        return any(holds(switch, _over(own, value_of)) for own in by_client)

    chosen = [known for known in _named(cfg) if not _flag(known, cfg)]
    chosen += [known for known in _known().values() if is_on(known) and known not in chosen]
    _require_no_leaks(chosen)
    pooled = next((known.name for known in chosen if known.kind.pools_data), "")
    links = []
    for known in sorted(chosen, key=lambda known: known.order):
        hooks = known.hooks
        if pooled and hooks.intersection(_OF_A_ROUND):
            course.warn(f"{known.name} has no effect on '{pooled}', which has no federated rounds.")
            hooks &= {"unscored_clients"}
        if hooks or known.kind.pools_data:
            key = known.name.lower()
            algorithm = _build(known, cfg, course)
            links.append(Link(known.name, algorithm, hooks, key, zlib.crc32(key.encode())))
    return Chain(links) if links else _EMPTY


def _over(own: Mapping[str, Any], value_of: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda key: own[key] if key in own else value_of(key)


def _build(known: _Known, cfg: CN, course: CourseInfo) -> Algorithm:
    algorithm = known.kind()
    name = known.name if known.name in cfg else known.name.lower()
    section = value_for(cfg, name, known.built_in) if name in cfg else None
    if isinstance(section, CN):
        vars(algorithm).update({k: v for k, v in section.items() if not hasattr(Algorithm, k)})
    algorithm.cfg, algorithm.course = cfg, course
    return algorithm

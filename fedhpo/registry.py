"""`Registry`: things of one kind by name, in which plugins and built-in parts are alike."""

import pkgutil
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from fedhpo.errors import ConfigError, did_you_mean, logger
from fedhpo.method import Method


def same_definition(old: Any, new: Any) -> bool:
    """Whether `new` is `old` defined once more, as when a notebook cell is run again."""
    old, new = (thing.run if isinstance(thing, Method) else thing for thing in (old, new))
    if old is new:
        return True
    name = getattr(old, "__qualname__", None)
    if name is None or name != getattr(new, "__qualname__", None):
        return False
    if getattr(old, "__module__", None) != getattr(new, "__module__", None):
        return False
    # All lambdas have one name, so for them only the same code counts.
    return not name.endswith("<lambda>") or old.__code__ == new.__code__


class Registry:
    """Things of one kind, by a name in any letter case.

    Built-in things are given as 'module:attribute' under `fedhpo` and imported on first use, so
    that listing or checking names never imports torch. A plugin that is older than one of the
    `later` built-in names may have that name, so it takes it over without `override`. A name such
    as '@openml' also stands for all that end in it.
    """

    def __init__(self, kind: str, built_in: dict[str, str], later: Iterable[str] = ()) -> None:
        self.kind, self.built_in = kind, built_in
        self._later = {name.lower() for name in later}
        self.entries: dict[str, tuple[str, Any]] = {
            name.lower(): (name, place) for name, place in built_in.items()
        }

    def register(self, name: str, thing: Any = None, *, override: bool = False) -> Any:
        """Register `thing` under `name`; without a thing, return a decorator that does."""
        if not isinstance(name, str) or not name:
            raise ConfigError(f"A {self.kind} is registered under a name, not under {name!r}.")
        if thing is None:
            return lambda decorated: self.register(name, decorated, override=override)
        if not callable(thing):
            raise ConfigError(f"The {self.kind} '{name}' must be callable, and {thing!r} is not.")
        taken = self.entries.get(name.lower())
        if taken and name.lower() in self._later and isinstance(taken[1], str):
            logger.info("A plugin's %s '%s' takes the place of the built-in one.", self.kind, name)
        elif taken and not override and not same_definition(taken[1], thing):
            raise ConfigError(
                f"The {self.kind} '{name}' is already registered. "
                "Choose another name, or pass override=True."
            )
        self.entries[name.lower()] = (name, thing)
        return thing

    def took_over(self, name: str) -> bool:
        """Whether a plugin has one of the `later` names, and so may mean anything by it."""
        return name.lower() in self._later and not isinstance(self.entries[name.lower()][1], str)

    def names(self) -> list[str]:
        """The registered names, oldest first."""
        return [name for name, _ in self.entries.values()]

    def _key(self, name: str) -> str:
        return name.lower() if name.lower() in self.entries else _family(name)

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self.entries

    def spelling(self, name: str) -> str:
        """`name` as it was registered; an unknown name is an error that lists the known ones."""
        if name not in self:
            known = ", ".join(sorted(self.names())) or "none"
            hint = did_you_mean(name, self.names())
            raise ConfigError(f"unknown {self.kind} '{name}'.{hint} Known: {known}.")
        return self.entries.get(name.lower(), (name,))[0]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        _, thing = self.entries[self._key(self.spelling(name))]
        return resolve(thing) if isinstance(thing, str) else thing

    def original(self, name: str) -> Any:
        """The built-in thing of that name, even if it has been overridden; None without one."""
        place = self.built_in.get(name) or self.built_in.get(_family(name))
        return resolve(place) if place else None


def _family(name: str) -> str:
    return f"@{name.rpartition('@')[2].lower()}" if "@" in name else ""


@cache
def resolve(place: str) -> Any:
    return pkgutil.resolve_name(f"fedhpo.{place}")

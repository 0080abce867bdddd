"""`register_algorithm`, which also declares the algorithm's keys."""

import inspect
from typing import Any

from fedhpo.config import CN
from fedhpo.config.declaring import declare
from fedhpo.errors import ConfigError, did_you_mean, logger
from fedhpo.hooks.algorithm import Algorithm
from fedhpo.register import ALGORITHMS, CONFIGS

_TAKEN = {*dir(Algorithm), *Algorithm.__annotations__}
_HOOKS = [name for name, value in vars(Algorithm).items() if callable(value) and name[0] != "_"]


def register_algorithm(name: str, thing: Any = None, *, override: bool = False, **keys: Any) -> Any:
    """Register a federated algorithm; without `thing`, return a decorator that does.

    Args:
        name: Its value of `federate.method`, or in `federate.add_ons`.
        thing: A subclass of `Algorithm`.
        override: Whether another plugin's algorithm of that name is replaced. Otherwise that is a
            `ConfigError`. A built-in one gives way with a notice, since a release may add any name.
        keys: Its keys with their defaults. `alpha=0.1` declares `<name>.alpha`, which is read as
            `self.alpha` and can be searched and scheduled. The default's type is the key's, so
            write `1.0` for one that takes fractions.

    Returns:
        `thing`, or without it the decorator.

    Examples:
        >>> @fedhpo.register_algorithm("damped", factor=0.5)
        ... class Damped(fedhpo.Algorithm):
        ...     def apply(self, round, update):
        ...         return self.factor * update
        >>> cfg = {"data.type": "wine", "federate": {"method": "damped", "total_round_num": 5}}
        >>> fedhpo.tune(cfg | {"hpo.ss": {"damped.factor": [0.01, 1.0]}}).best_config
        {'damped.factor': 1.0}
    """
    if thing is None:
        return lambda decorated: register_algorithm(name, decorated, override=override, **keys)
    if not (isinstance(thing, type) and issubclass(thing, Algorithm)):
        raise ConfigError(
            f"The algorithm {name!r} must be a subclass of fedhpo.Algorithm, not {thing!r:.60}."
        )
    try:
        inspect.signature(thing).bind()
    except TypeError:
        raise ConfigError(
            f"The algorithm {name!r} is made without arguments. Give its settings to "
            "register_algorithm, as in alpha=0.1, and read them as self.alpha."
        ) from None
    for key in sorted(keys.keys() & _TAKEN):
        raise ConfigError(
            f"The algorithm {name!r} cannot have a key '{key}', which would hide "
            f"Algorithm.{key}. Choose another name."
        )
    if keys and "." in str(name):
        raise ConfigError(f"The algorithm {name!r} has keys, so its name cannot hold a dot.")
    for method in _idle_methods(thing):
        logger.warning(
            "The method '%s' of the algorithm '%s' is no hook, so it has no effect.%s The hooks "
            "are: %s.",
            *(method, name, did_you_mean(method, _HOOKS), ", ".join(_HOOKS)),
        )
    taken = ALGORITHMS.entries.get(str(name).lower())
    if taken and isinstance(taken[1], str) and taken[0] != "FedAvg" and not override:
        logger.info("The algorithm '%s' takes the place of the built-in %s.", name, taken[0])
        override = True
    ALGORITHMS.register(name, thing, override=override)
    if keys:

        def declare_keys(cfg: CN) -> None:
            _declare(name, keys, cfg)

        declare_keys.__module__ = thing.__module__  # so that it goes to workers as the class does
        CONFIGS.register(f"algorithm {name}", declare_keys, override=True)
    return thing


def _idle_methods(kind: type[Algorithm]) -> list[str]:
    """Its public methods that are no hooks, and that none of its code names."""
    members = [(name, value) for base in kind.__mro__ for name, value in vars(base).items()]
    wrapped = (getattr(value, "fget", getattr(value, "func", value)) for _, value in members)
    codes = [getattr(inspect.unwrap(value), "__code__", None) for value in wrapped]
    used = set(_TAKEN)
    for code in codes:  # which grows by the functions within each
        if inspect.iscode(code):
            used.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
            codes += code.co_consts
    public = (name for name, value in members if inspect.isfunction(value) and name[0] != "_")
    return sorted({*public} - used)


def _declare(name: str, keys: dict[str, Any], cfg: CN) -> None:
    role = {"varies": "round", "affects": "step", "needs": f"federate.method={name}"}
    for key, default in keys.items():
        declare(cfg, f"{name}.{key}", default, f"A key of the algorithm {name}.", None, **role)

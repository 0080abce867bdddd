"""Declaring a key: its default, its line of help, its range and its role."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fedhpo.config.kinds import Key, Kind, OneOf, PathOrMapping, Switch, kind_of
from fedhpo.config.node import CN, native
from fedhpo.config.places import at
from fedhpo.config.tree import copy_value, meta, require_mutable, role_at, set_meta
from fedhpo.errors import ConfigError

_VARIES = OneOf("never", "course", "round", "client")
_AFFECTS = OneOf("nothing", "step", "scores", "model", "data")


def declare(
    cfg: CN,
    key: str,
    default: Any,
    help: str = "",
    kind: Kind | None = None,
    *,
    varies: str | None = None,
    affects: str | None = None,
    needs: str | None = None,
) -> None:
    """Add a key to the config, in a function given to `register_config`.

    What is left out of `varies`, `affects` and `needs` is as for the rest of the key's section. In
    a new section that is 'course' and 'data', or 'step' for a key that varies within a course.

    Args:
        cfg: The config that the function was given.
        key: The dotted key. Missing sections are made.
        default: Its default, which also declares its type unless `kind` does.
        help: A line for `fedhpo options`.
        kind: One of `fedhpo.kinds`, which bounds its values.
        varies: How finely its value may differ. 'never': not within a search. 'course': between
            trials, so it can be searched. 'round': also by a schedule, or in PBT. 'client': also
            between the clients of a round.
        affects: What must be made anew when it differs. 'nothing': no result depends on it, so it
            may change on a resume. 'step': only what reads it in a round, such as a policy, so
            trials that differ in it train as one batch. 'scores': they train apart. 'model': the
            model is built for each value. 'data': the data is loaded for each value too.
        needs: A key without which it has no effect, or `key=value`; several are joined by ' or '.
            A user who sets it in vain is told.

    Examples:
        >>> @fedhpo.register_config("mine")
        ... def keys(cfg):
        ...     fedhpo.declare(cfg, "mine.alpha", 0.1, "A weight.", varies="client", affects="step")
        >>> fedhpo.load_config({}, ["mine.alpha=0.5"]).mine.alpha
        0.5
    """
    require_mutable(cfg)
    section, _, name = key.rpartition(".")
    node, role = _section(cfg, section), role_at(cfg, key)
    with at("", f"declare('{key}')"):
        if not name or isinstance(node.get(name), CN):
            raise ConfigError("that is a section. Name a key within it.")
        varies = varies or ("never" if affects == "nothing" else role.varies)
        with at("", "varies"):
            varies = _VARIES.check(str(varies))
        within_course = varies in ("round", "client")
        made_once = key.startswith(("data.", "model."))
        usual = "step" if within_course and not made_once else role.affects
        with at("", "affects"):
            affects = _AFFECTS.check(str(affects or usual))
        if within_course and affects not in ("step", "nothing"):
            raise ConfigError(f"a key that affects the {affects} cannot vary by {varies}.")
    role = replace(role, varies=varies, affects=affects, needs=needs or role.needs)
    default = native(default)
    declared = Key(default, help, kind or kind_of(default), role)
    set_meta(node, keys={**meta(node).keys, name: declared})
    if name not in meta(node).places:
        node[name] = copy_value(default)
    if isinstance(kind, Switch | PathOrMapping):
        set_meta(cfg, kinds={**meta(cfg).kinds, key: kind})


def declarer(cfg: CN, section: str, **role: str) -> Callable[..., None]:
    """`declare` for the keys of one section, which have `role` unless they say otherwise."""
    if role:
        set_meta(_section(cfg, section), role=replace(role_at(cfg, f"{section}."), **role))
    return lambda key, *more, **own: declare(cfg, f"{section}.{key}", *more, **own)


def _section(cfg: CN, path: str) -> CN:
    for name in filter(None, path.split(".")):
        cfg = cfg.setdefault(name, CN())
        if not isinstance(cfg, CN):
            raise ConfigError(f"declare: '{name}' in '{path}' is a key, and cannot hold others.")
    return cfg

"""Finding the trainable that `hpo.trainable` names."""

import functools
import sys
from pathlib import Path
from typing import Any

from fedhpo.config import CN
from fedhpo.config.plugins import load_plugins
from fedhpo.errors import ConfigError, did_you_mean


def find_trainable(cfg: CN) -> tuple[Any, str]:
    """The function or class, and a name under which it is found from any folder."""
    place, _, name = cfg.hpo.trainable.rpartition(":")
    try:
        (located,) = load_plugins([place], cfg.source_folder())
    except ConfigError as error:
        raise ConfigError(f"hpo.trainable: {error}".replace("the plugin", "the module")) from None
    module = sys.modules.get(located) or _module_of(Path(located))
    try:
        return functools.reduce(getattr, name.split("."), module), f"{located}:{name}"
    except AttributeError:
        hint = did_you_mean(name, vars(module))
        raise ConfigError(f"hpo.trainable: {located} has no '{name}'.{hint}") from None


def _module_of(path: Path) -> Any:
    files = (
        (module, vars(module).get("__file__")) for module in list(sys.modules.values()) if module
    )
    return next(
        module
        for module, file in files
        if isinstance(file, str)
        and file.endswith(path.name)
        and Path(file).resolve() == path.resolve()
    )

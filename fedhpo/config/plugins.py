"""Import plugins, once a process: installed ones, and those that a config names."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from fedhpo.config.paths import find_input, looked_in
from fedhpo.errors import ConfigError

ENTRY_POINT_GROUP = "fedhpo.plugins"

_loaded: set[str] = set()


def load_plugins(names: Iterable[str] = (), folder: Path | None = None) -> list[str]:
    """Import the installed plugins and the modules or `.py` files in `names`.

    Files and modules are looked up in `folder`, then in the current folder. The result is
    `names` with each of those as an absolute path, which any process can load.
    """
    _load_installed(tuple(sys.path))
    located = [_locate(str(name), folder) for name in names]
    for name in located:
        if name not in _loaded:
            with _loading(name):
                if name.endswith(".py"):
                    _import_file(Path(name))
                else:
                    importlib.import_module(name)
    return located


@lru_cache(maxsize=1)
def _load_installed(search_path: tuple[str, ...]) -> None:
    """Cached by `search_path`, since listing the installed packages is slow."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if entry.value not in _loaded:
            with _loading(entry.value):
                target = entry.load()
                if inspect.isfunction(target) and not inspect.signature(target).parameters:
                    target()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    # Marked first, so that a plugin which loads a config does not load itself.
    _loaded.add(name)
    try:
        yield
    except (Exception, SystemExit) as error:
        _loaded.discard(name)
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"the plugin '{name}' was not found. Install it, or give the path of its .py file."
            ) from None
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if frame.filename != __file__ and "importlib" not in frame.filename
        ]
        trace = "".join(report.format()).rstrip()
        if isinstance(error, ModuleNotFoundError) and error.name == "federatedscope":
            trace += "\nImport CN and the register_* functions from fedhpo instead."
        raise ConfigError(f"the plugin '{name}' failed to load:\n{trace}") from error


def _locate(name: str, folder: Path | None) -> str:
    if name.endswith(".py"):
        path = find_input(name, folder)
        if path is None or not path.is_file():
            raise ConfigError(f"the plugin '{name}' was not found{looked_in(name, folder)}.")
        return str(path)
    if not all(part.isidentifier() for part in name.split(".")):
        raise ConfigError(f"the plugin '{name}' is neither a module's name nor a .py file.")
    top = name.partition(".")[0]
    path = find_input(f"{top}.py", folder) or find_input(f"{top}/__init__.py", folder)
    if path and top == name:
        return str(path)
    if package := find_input(top, folder):
        _make_importable(package.parent)
    return name


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _import_file(path: Path) -> None:
    home = path.parent if path.name == "__init__.py" else path.with_suffix("")
    name = home.name.replace(".", "_")
    imported = getattr(sys.modules.get(name), "__file__", None)
    if imported and Path(imported).resolve() == path.resolve():
        return
    _make_importable(home.parent)
    # A file called data.py or random.py must not take the place of an installed module.
    other = None if name in sys.modules else importlib.util.find_spec(name)
    origin = other.origin if other else imported
    if (other or name in sys.modules) and origin not in _loaded:
        name = f"fedhpo_plugin_{name}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise

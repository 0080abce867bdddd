"""A worker's setup with the files that it refers to, for a worker on another machine."""

import functools
import importlib
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from fedhpo.config import CN
from fedhpo.course.runner import FederatedRunner
from fedhpo.execution.ray.task_files import Tree, read_tree, write_tree
from fedhpo.execution.worker import INSTALLED, WorkerSetup, module_name
from fedhpo.store.layout import clients_file
from fedhpo.trainables.runner import TrainableRunner
from fedhpo.trials.work import Runner


@dataclass(frozen=True)
class Bundle:
    """All that a worker needs to build the runner, without this machine's disk."""

    setup: WorkerSetup
    sources: dict[Path, bytes]  # the user's Python files, and that of federate.restore_from
    roots: list[Path]  # the folders from which the modules are imported
    restore: Tree | None  # the checkpoint from which a trainable's trials start

    @classmethod
    def pack(cls, cfg: CN, runner: Runner) -> "Bundle":
        """Take the plugins, the trainable's file, and what they import from beside them."""
        names = [*cfg.plugins, *map(module_name, runner.user_code)]
        homes = {home for name in names if (home := _home(sys.modules.get(name)))}
        for plugin in (Path(name) for name in cfg.plugins if name.endswith(".py")):
            homes.add(plugin.parent if plugin.name == "__init__.py" else plugin)
        roots = sorted({home.parent for home in homes})
        loaded = map(_home, list(sys.modules.values()))
        homes |= {home for home in loaded if home and home.parent in roots}
        files = (file for home in homes for file in (home, *home.rglob("*.py")))
        sources = {file: file.read_bytes() for file in files if file.is_file()}
        restore = None
        if isinstance(runner, TrainableRunner) and runner.restore:
            restore = read_tree(runner.restore)
        if isinstance(runner, FederatedRunner):
            if cfg.federate.restore_from:
                model = Path(cfg.federate.restore_from)
                own = (model, clients_file(model))
                sources |= {file: file.read_bytes() for file in own if file.is_file()}
            runner = cast(Runner, _Moving(runner))
        return cls(WorkerSetup.pack(cfg, runner), sources, roots, restore)

    def unpack(self) -> Runner:
        """Write the files, and build the runner from them."""
        for file, content in self.sources.items():
            _copy_of(file).parent.mkdir(parents=True, exist_ok=True)
            _copy_of(file).write_bytes(content)
        # If this worker can see the originals too, a module must not be loaded from both places.
        folders = [str(folder) for folder in (*map(_copy_of, self.roots), *self.roots)]
        sys.path[:] = [path for path in sys.path if os.path.abspath(path) not in folders] + folders
        importlib.invalidate_caches()
        plugins = [
            str(_copy_of(Path(name))) if Path(name) in self.sources else name
            for name in self.setup.plugins
        ]
        runner = replace(self.setup, plugins=plugins).unpack()
        if isinstance(runner, TrainableRunner) and runner.restore and self.restore is not None:
            restore = Path(tempfile.mkdtemp(dir=_scratch().name), runner.restore.name)
            write_tree(restore, self.restore)
            return replace(runner, restore=restore)
        return runner


class _Moving:
    """Pickles as a runner whose config names the worker's copies of files."""

    def __init__(self, runner: FederatedRunner) -> None:
        self._runner, self.user_code = runner, runner.user_code

    def __reduce__(self) -> tuple[Any, ...]:
        build, (cfg, *rest) = self._runner.__reduce__()
        cfg = cfg.clone()
        cfg.defrost()
        cfg.plugins = []  # unpickling a config would look for them at this machine's paths
        return _arrive, (build, cfg, rest)


def _arrive(build: type[FederatedRunner], cfg: CN, rest: list[Any]) -> FederatedRunner:
    if cfg.federate.restore_from:
        cfg.federate.restore_from = str(_copy_of(Path(cfg.federate.restore_from)))
    cfg.freeze()
    return build(cfg, *rest)


def _home(module: ModuleType | None) -> Path | None:
    """The file or top package of a module of the user's own; None for any other."""
    attributes = getattr(module, "__dict__", {})
    file, name = attributes.get("__file__"), str(attributes.get("__name__")).split(".")
    if not isinstance(file, str) or not file.endswith(".py"):
        return None
    if file.startswith(INSTALLED) or name[0] == "fedhpo":
        return None
    path = Path(file).absolute()
    depth = len(name) - (path.name != "__init__.py")
    return [path, *path.parents][depth] if depth < len(path.parents) else None


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """One for the process, so that a worker that serves several searches loads a plugin once."""
    return tempfile.TemporaryDirectory(prefix="fedhpo-")


def _copy_of(path: Path) -> Path:
    return Path(_scratch().name, *(part for part in path.parts if part not in (path.anchor, "..")))

"""What travels to a worker, and what it does there."""

import logging
import pickle
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from fedhpo import register
from fedhpo.config import CN
from fedhpo.config.kinds import Switch
from fedhpo.config.plugins import load_plugins
from fedhpo.config.tree import keys_of_kind
from fedhpo.errors import ConfigError, logger
from fedhpo.execution.executor import Assignment
from fedhpo.execution.pool import Done
from fedhpo.method import Method
from fedhpo.metrics.registry import SUPPORT_METRICS
from fedhpo.register import SCHEDULERS
from fedhpo.trials.work import Runner

# A worker only trains, so schedulers and searchers stay behind.
_REGISTRIES = ("CONFIGS", "DATA", "SPLITTERS", "MODELS", "CRITERIA", "POLICIES", "ALGORITHMS")
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs to build the runner. These pickles never reach the disk."""

    plugins: list[str]
    registered: list[bytes]  # each by itself, as one that cannot travel may not be needed
    runner: bytes
    methods: dict[str, Method]  # those that the config names, with only what a course reads

    @classmethod
    def pack(cls, cfg: CN, runner: Runner) -> "WorkerSetup":
        """Plugins go by name. What a script or a notebook has registered goes by value."""
        entries = [
            (kind, name, thing)
            for kind in _REGISTRIES
            for name, thing in getattr(register, kind).entries.values()
            if not isinstance(thing, str)
        ]
        entries += [("metric", name, entry) for name, entry in SUPPORT_METRICS.items()]
        registered = []
        for kind, name, thing in entries:
            code = thing[0] if kind == "metric" else thing
            if not module_name(code).startswith("fedhpo."):
                with suppress(Exception):
                    registered.append(_pickled((kind, name, thing), [code], cfg.plugins))
        try:
            packed = _pickled(runner, runner.user_code, cfg.plugins)
        except Exception as error:
            raise ConfigError(
                f"The trainable, the model or the data cannot be sent to a worker: {error}. "
                "Make it picklable, or run without hpo.num_workers and hpo.trial_timeout."
            ) from error
        names = [cfg.hpo.scheduler, *(kind.method for kind in keys_of_kind(cfg, Switch).values())]
        methods = {
            name: Method(
                _stays_behind, space_key=own.space_key, implies=own.implies, policy=own.policy
            )
            for name, own in zip(names, map(register.get_scheduler, names), strict=True)
            if not module_name(own.run).startswith("fedhpo.") or name not in SCHEDULERS.built_in
        }
        return cls(list(cfg.plugins), registered, packed, methods)

    def unpack(self) -> Runner:
        """Load the plugins, register the rest, and build the runner."""
        logger.propagate, logger.handlers = False, [_WARNINGS]
        load_plugins(self.plugins)
        for entry in self.registered:
            with suppress(Exception):
                kind, name, thing = pickle.loads(entry)
                if kind == "metric":
                    SUPPORT_METRICS[name] = thing
                else:
                    getattr(register, kind).register(name, thing, override=True)
        for name, method in self.methods.items():
            if name not in SCHEDULERS or name in SCHEDULERS.built_in:  # else a plugin brought it
                SCHEDULERS.register(name, method, override=True)
        runner = pickle.loads(self.runner)
        _WARNINGS.messages.clear()  # the parent gave these as it built its own runner
        return runner


def _stays_behind(study: object) -> None:
    raise RuntimeError("A scheduler runs where the search was started, not on a worker.")


def module_name(code: Any) -> str:
    return getattr(getattr(code, "func", code), "__module__", None) or ""


def _pickled(value: Any, code: list[Any], plugins: list[str]) -> bytes:
    """The user's own modules go by value where they can: a worker may be unable to import them."""
    modules = {
        sys.modules.get(name) for name in map(module_name, code) if not name.startswith("fedhpo.")
    }
    files = {module: getattr(module, "__file__", None) for module in modules if module}
    own = [
        m
        for m, file in files.items()
        if file and file not in plugins and not file.startswith(INSTALLED)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        with suppress(Exception):
            return cloudpickle.dumps(value)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return cloudpickle.dumps(value)


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


_WARNINGS = _Warnings()


def run_task(runner: Runner, task: Assignment) -> Done:
    """Run a task in a worker, and pass on the warnings for the parent to give."""
    outcomes = task.run(runner)
    messages, _WARNINGS.messages = _WARNINGS.messages, []
    return Done(outcomes, messages)

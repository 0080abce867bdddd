"""What the methods of an experiment add to its summary, its report and its trajectories."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.kinds import Switch
from fedhpo.config.plugins import load_plugins
from fedhpo.config.tree import keys_of_kind
from fedhpo.errors import ConfigError, logger
from fedhpo.method import Method
from fedhpo.register import find_scheduler
from fedhpo.store.encoding import flattened


def _methods(experiment: Experiment) -> list[Method]:
    """Its scheduler, and the methods that were switched on in any of its courses."""
    name = experiment.hpo["scheduler"]
    if not find_scheduler(name):
        with suppress(ConfigError):
            load_plugins()  # the installed ones only: reading a folder runs no file that it names
    if not (scheduler := find_scheduler(name)):
        logger.info("The scheduler %s is not loaded, so what it would add is left out.", name)
    config = flattened(experiment.config, ".")
    stages = [stage.params for group in experiment.groups for stage in group.stages]
    changes = [config, *stages, *(entry["params"] for entry in config.get("train.schedule", ()))]
    methods = [scheduler]
    for key, switch in keys_of_kind(frozen_defaults(), Switch).items():
        # A policy that is named as `train.policy` is not switched on, and runs all the same.
        if any(c.get(key) or c.get("train.policy") == switch.method for c in changes):
            methods.append(find_scheduler(switch.method))
    return list(filter(None, methods))


def contributions(
    experiment: Experiment, hook: str, given: Any = None, read: Callable[[Any], Any] = list
) -> list[Any]:
    """The items that each method's `hook` gives for the experiment, or for `given`, once `read`.

    One that raises is passed over with a warning: it must not hide the results of a search.
    """
    items = []
    for function in filter(None, dict.fromkeys(getattr(m, hook) for m in _methods(experiment))):
        try:
            items += read(function(given or experiment))
        except Exception as error:
            name = experiment.hpo["scheduler"]
            logger.warning("The %s of %s failed: %r.", hook, name, error, exc_info=True)
    return items


def method_lines(experiment: Experiment, summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The (label, text) lines in which the methods say what they found."""
    return contributions(
        experiment, "summary_lines", summary, lambda some: [(str(a), str(b)) for a, b in some]
    )

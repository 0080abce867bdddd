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


def _methods(experiment: Experiment) -> list[Method]:
    """Its scheduler and, where policies have run, the methods that can run beside a scheduler."""
    name = experiment.hpo["scheduler"]
    if not find_scheduler(name):
        with suppress(ConfigError):
            load_plugins()  # the installed ones only: reading a folder runs no file that it names
    if not (scheduler := find_scheduler(name)):
        logger.info("The scheduler %s is not loaded, so what it would add is left out.", name)
    beside = []
    if any(trial.decisions for group in experiment.groups for trial in group.trials):
        switches = keys_of_kind(frozen_defaults(), Switch).values()
        beside = [m for kind in switches if (m := find_scheduler(kind.method)) and m.policy]
    return [*([scheduler] if scheduler else []), *beside]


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

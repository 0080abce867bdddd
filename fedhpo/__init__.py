"""Tune the hyperparameters of federated learning from one YAML file.

`__all__` is the public interface. Its names load on first use, so that importing is quick.

Constants:
    global_cfg: A `CN` of the defaults, with every registered section. Clone it to build a config:
        a change to it does not reach `load_config`.
    SUPPORT_METRICS: Each metric's `(function, larger_better)`, by name. `register_metric` adds one.
    TRIAL_INDEX: The key under which a repeated trainable finds its repeat index in its config.
"""

import importlib
from typing import Any

__version__ = "0.2.0"

_PARTS = ["config", "criterion", "data", "model", "policy", "scheduler", "searcher", "splitter"]
_PUBLIC = {
    "analysis.analysis": ["ExperimentAnalysis"],
    "analysis.checkpoint": ["Checkpoint"],
    "analysis.report.drawing": ["Picture"],
    "analysis.trial": ["Trial"],
    "api.compare": ["compare"],
    "api.data": ["load_data"],
    "api.explain": ["explain"],
    "api.predict": ["TrainedModel", "load_model"],
    "api.run": ["run"],
    "api.train": ["train"],
    "api.tune": ["tune"],
    "config": ["CN", "global_cfg", "load_config"],
    "config.declaring": ["declare"],
    "errors": ["ConfigError", "DataError"],
    "course.policy": ["Policy"],
    "hooks": ["Algorithm", "Local", "Round", "Traffic"],
    "hooks.registering": ["register_algorithm"],
    "metrics.registry": ["SUPPORT_METRICS", "register_metric"],
    "method": ["Method"],
    "register": ["get_scheduler", *(f"register_{part}" for part in _PARTS)],
    "methods.pfedhpo.saved": ["params_for_client"],
    "search.domains": ["choice", "grid_search", "loguniform", "randint", "sample_from", "uniform"],
    "trials.group": ["TrialGroup"],
    "search.repeater": ["Repeater"],
    "search.searcher": ["Searcher"],
    "search.space": ["Space"],
    "trials.template": ["TRIAL_INDEX"],
    "study.probes": ["Probe"],
    "study.study": ["Study"],
    "trainables.functions": ["checkpoint_dir", "report"],
    "trainables.trainable": ["Trainable"],
}
_HOME = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name in ("kinds", "testing"):
        return importlib.import_module(f"fedhpo.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'fedhpo' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fedhpo.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

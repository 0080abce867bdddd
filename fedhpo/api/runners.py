"""The runner that a config asks for."""

from typing import Any

from fedhpo.api.tuned_on import require_passed, warn_of_changes
from fedhpo.config import CN, global_cfg, load_config
from fedhpo.config.model_keys import report_unused_model_keys
from fedhpo.errors import ConfigError, logger
from fedhpo.trainables.classes import Checkpointing
from fedhpo.trainables.runner import TrainableRunner, find_trainable, has_repeats
from fedhpo.trials.template import Template
from fedhpo.trials.work import Runner

_OF_COURSES = (
    *("data.", "dataloader.", "model.", "criterion.", "train.", "grad.", "fed", "eval."),
    *("finetune.", "personalization.", "early_stop.", "clients", "use_gpu", "device"),
    *("qfedavg.", "aggregator.", "faults.", "attack.", "compression.", "quantization."),
    "stragglers.",
)
_OF_BOTH = ("federate.total_round_num", "train.schedule")


def make_runner(cfg: CN, data: Any, model: Any) -> Runner:
    """The runner for courses, or for `hpo.trainable`."""
    if cfg.compare.methods:
        logger.warning("compare.methods has no effect here. `fedhpo compare` tunes each of them.")
        load_config(cfg, {"compare.methods": {}})  # which names the keys that only they would use
    if not cfg.hpo.trainable:
        from fedhpo.course.runner import FederatedRunner

        if model is None:
            report_unused_model_keys(cfg)
        require_passed(cfg, data, model)
        runner = FederatedRunner(cfg, data, model)
        if cfg.tuned_on.data:
            warn_of_changes(cfg, runner.data.fingerprint())
        return runner
    if data is not None or model is not None:
        raise ConfigError("hpo.trainable brings its own data and model. Do not pass them too.")
    defaults = global_cfg.flat()
    idle = [
        key
        for key, value in cfg.flat().items()
        if key.startswith(_OF_COURSES) and key not in _OF_BOTH and value != defaults.get(key)
    ]
    if idle:
        of_data = any(key.startswith(("data.", "federate.client_num")) for key in idle)
        unless = " It can read those of the data through fedhpo.load_data." * of_data
        logger.warning(
            "These keys have no effect with hpo.trainable: %s.%s", ", ".join(idle), unless
        )
    trainable, name = find_trainable(cfg)
    template = Template(indexed=has_repeats(cfg))
    checkpointing = Checkpointing(cfg.federate.total_round_num, at_end=True)
    return TrainableRunner(
        trainable, template, checkpointing, cfg.hpo.metric, name=name, seed=cfg.seed
    )

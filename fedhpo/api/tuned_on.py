"""What a written config says of the data and model behind it, and the check when it is used."""

import hashlib
from typing import Any

from fedhpo.config import CN
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.merging import INPUT_KEYS
from fedhpo.config.takeover import is_taken
from fedhpo.errors import ConfigError, logger
from fedhpo.store.files import digest
from fedhpo.trials.work import Stage


def for_retraining(cfg: CN, runner: Any, stages: tuple[Stage, ...]) -> CN:
    """The config of a course as it is written: it names its inputs, and replaces no model."""
    notes: dict[str, Any] = {"federate.save_to": ""}
    if not cfg.hpo.trainable:
        data, model = runner.passed
        notes |= {
            "tuned_on.data": f"{_data_settings(cfg)}-{runner.data_of(stages).fingerprint()}",
            "tuned_on.start": cfg.federate.restore_from and digest(cfg.federate.restore_from),
            "tuned_on.passed_data": "" if data is None else cfg.data.type,
            "tuned_on.passed_model": "" if model is None else cfg.model.type,
        }
    notes = {key: note for key, note in notes.items() if not is_taken(cfg, key)}
    return cfg.with_params(notes, check=False)


def require_passed(cfg: CN, data: Any, model: Any) -> None:
    """Refuse to train on the type that only stood in for what was passed from Python."""
    for part, given in (("data", data), ("model", model)):
        if given is None and cfg.tuned_on[f"passed_{part}"] == cfg[part].type:
            raise ConfigError(
                f"This config was tuned with {part}= passed from Python, not on {part}.type "
                f"'{cfg[part].type}'. Pass it again, as in fedhpo.train(config, {part}=...), or "
                f"name it in {part}.type. To go on as it is, set tuned_on.passed_{part} to ''."
            )


def warn_of_changes(cfg: CN, fingerprint: str) -> None:
    """Warn if the same settings now give other data, or other weights to start from."""
    settings, _, then = cfg.tuned_on.data.partition("-")
    if then and then != fingerprint and settings == _data_settings(cfg):
        logger.warning("The data has changed since this config was tuned, so scores will differ.")
    start = cfg.federate.restore_from
    if start and cfg.tuned_on.start not in ("", digest(start)):
        logger.warning("%s has changed since this config was tuned, so scores will differ.", start)


def _data_settings(cfg: CN) -> str:
    """Of the keys that are set, so that one which a later release adds changes nothing."""
    defaults = frozen_defaults().flat()
    settings = [
        (key, value)
        for key, value in sorted(cfg.flat().items())
        if (key == "seed" or cfg.role_of(key).affects == "data")
        and key not in INPUT_KEYS
        and value != defaults.get(key)
    ]
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:8]

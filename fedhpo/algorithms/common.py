"""What several algorithms require of the clients' settings."""

from typing import Any

from fedhpo.errors import ConfigError
from fedhpo.hooks import Round


def require_setting(round: Round, key: str, allowed: tuple[Any, ...], why: str) -> None:
    """Refuse a client whose `key` has another value."""
    for value in round.setting(key):
        if value not in allowed:
            raise ConfigError(f"{why}, so {key} must be {allowed[0]}, not {value}.")


def require_positive_rate(round: Round) -> None:
    """For a rule that divides by the learning rate."""
    if min(round.setting("train.optimizer.lr")) <= 0:
        raise ConfigError("it divides by train.optimizer.lr, which must be above 0.")

"""The outputs that are scored, among all that a model returns."""

from collections.abc import Mapping
from typing import Any


def logits_of(result: Any) -> Any:
    """What a model returned, or its attribute or key `logits` if it has one."""
    if isinstance(result, Mapping):
        return result.get("logits", result)
    return getattr(result, "logits", result)

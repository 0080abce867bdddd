"""The kinds of value that `declare` takes, where a key's default does not say enough."""

from fedhpo.config.kinds import (
    Arms,
    Kind,
    ListOf,
    Number,
    OneOf,
    PathOrMapping,
    Switch,
    Text,
    Whole,
)

__all__ = ["Arms", "Kind", "ListOf", "Number", "OneOf", "PathOrMapping", "Switch", "Text", "Whole"]

"""The kinds of value that `declare` takes, where a key's default does not say enough."""

from fedhpo.config.kinds import Arms, ListOf, Number, OneOf, PathOrMapping, Switch, Whole

__all__ = ["Arms", "ListOf", "Number", "OneOf", "PathOrMapping", "Switch", "Whole"]

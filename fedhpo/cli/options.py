"""`fedhpo options`: every key and every registered name."""

from fedhpo import register
from fedhpo.cli.terminal import printable
from fedhpo.config.defaults import describe_keys
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.metrics import SUPPORT_METRICS

_NAMED_BY = {
    "hpo.scheduler": register.SCHEDULERS,
    "hpo.searcher": register.SEARCHERS,
    "data.type": register.DATA,
    "data.splitter": register.SPLITTERS,
    "model.type": register.MODELS,
    "criterion.type": register.CRITERIA,
    "train.policy": register.POLICIES,
}


def print_options(prefix: str) -> None:
    """Print the keys that start with `prefix`, and the names that they can take."""
    described = describe_keys()
    keys = [row for row in described if row[0].startswith(prefix)]
    if not keys:
        hint = did_you_mean(prefix, [key for key, _, _ in described])
        raise ConfigError(f"No key starts with '{prefix}'.{hint}")
    lines = [f"{key} = {default!r}\n    {text}".rstrip() for key, default, text in keys]
    names = {key: registry.names() for key, registry in _NAMED_BY.items()}
    names["eval.metrics"] = list(SUPPORT_METRICS)
    known = [
        f"  {key}: {', '.join(names[key]) or 'none'}" for key in names if key.startswith(prefix)
    ]
    print(printable("\n".join(lines + (["", "Registered names:", *known] if known else []))))

"""What `check` and `options` print."""

from fedhpo import register
from fedhpo.api.tune import prepare
from fedhpo.cli.terminal import print_json, print_lines
from fedhpo.config import CN
from fedhpo.config.defaults import describe_keys
from fedhpo.config.plugins import load_plugins
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.metrics.registry import SUPPORT_METRICS

_NAMED_BY = {
    "hpo.scheduler": register.SCHEDULERS,
    "hpo.searcher": register.SEARCHERS,
    "data.type": register.DATA,
    "data.splitter": register.SPLITTERS,
    "model.type": register.MODELS,
    "criterion.type": register.CRITERIA,
    "train.policy": register.POLICIES,
    "federate.method": register.ALGORITHMS,
}


def print_plan(cfg: CN, as_json: bool) -> None:
    """Check the config, the space and the data, and print the plan."""
    search = prepare(cfg)
    cost = search.cost()
    if as_json:
        counts = {name: getattr(cost, name) for name in ("trials", "rounds", "client_updates")}
        runner = search.runner
        print_json(counts | {"clients": len(runner.clients), "samples": runner.samples})
        return
    hpo = cfg.hpo
    lines = [*search.runner.describe(), "", "Search space:"]
    for key, dimension in search.space.dimensions.items():
        scale = ", log scale" if dimension.log else ""
        values = f"{dimension.kind} from {dimension.lower} to {dimension.upper}{scale}"
        lines.append(f"  {key}: {list(dimension.choices) if dimension.kind == 'cate' else values}")
    lines += [
        "",
        f"Metric: {hpo.metric} ({'larger' if hpo.larger_better else 'smaller'} is better)",
        f"Plan: {hpo.scheduler}, {cost.trials:,} trials, {cost.rounds:,} rounds, "
        f"{cost.client_updates:,} client updates (fewer if trials end early)",
        f"Folder: {hpo.working_folder}",
    ]
    print_lines(lines)


def print_options(prefix: str) -> None:
    """Print the keys that start with `prefix`, and the names that they can take."""
    load_plugins()
    described = describe_keys()
    keys = [row for row in described if row[0].startswith(prefix)]
    if not keys:
        hint = did_you_mean(prefix, [key for key, _, _ in described])
        raise ConfigError(f"No key starts with '{prefix}'.{hint}")
    pairs = ([f"{key} = {default!r}", f"    {text}".rstrip()] for key, default, text in keys)
    lines = [line for pair in pairs for line in pair if line]
    names = {key: registry.names() for key, registry in _NAMED_BY.items()}
    names["eval.metrics"] = list(SUPPORT_METRICS)
    known = [f"  {key}: {', '.join(names[key])}" for key in names if key.startswith(prefix)]
    print_lines(lines + (["", "Registered names:", *known] if known else []))

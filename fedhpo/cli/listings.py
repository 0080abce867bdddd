"""What `check` and `options` print."""

from typing import Any, cast

import numpy as np

from fedhpo import register
from fedhpo.analysis.compared.index import Entry
from fedhpo.analysis.front import aims_in_words
from fedhpo.api.compare import plan_comparison
from fedhpo.api.search import Search
from fedhpo.api.tune import prepare
from fedhpo.cli.terminal import print_json, print_lines, printable
from fedhpo.config import CN
from fedhpo.config.defaults import describe_keys
from fedhpo.config.plugins import load_plugins
from fedhpo.config.space_spec import FORBIDDEN, Dimension
from fedhpo.data.dataset import SPLITS, FederatedData, listing
from fedhpo.errors import ConfigError, did_you_mean, logging_only
from fedhpo.metrics.registry import SUPPORT_METRICS
from fedhpo.metrics.tokens import counted
from fedhpo.search.space import Space
from fedhpo.trials.ledger import Spent
from fedhpo.trials.objectives import Objectives

_LISTED_SITES = 40
_COUNTS = ("trials", "rounds", "client_updates")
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
    with logging_only(lambda record: as_json or not record.getMessage().startswith("Engine:")):
        search = prepare(cfg)  # the plan names the engine
        cost = search.cost()
    if as_json:
        counts = {name: getattr(cost, name) for name in _COUNTS}
        runner = search.runner
        print_json(counts | {"clients": len(runner.clients), "samples": runner.samples})
        return
    hpo = cfg.hpo
    lines = [
        *_task(search),
        "Search space:",
        *_space(search.space),
        "",
        *_aims(cfg.hpo),
        f"Plan: {hpo.scheduler}, {_counts(cost)} (fewer if trials end early)",
        *["Then: each client fine-tunes the winner, 8 epochs at 3 to 10 rates"] * hpo.personalize,
        f"Folder: {hpo.working_folder}",
    ]
    print_lines(lines)


def print_plans(cfg: CN, as_json: bool) -> None:
    """The same for each method of a comparison. One that cannot run is an error at the end."""
    plan, costs = plan_comparison(cfg), dict[str, Spent]()
    index, task, sizes, lines = plan.index(), list[str](), dict[str, int](), list[str]()

    def price(entry: Entry, search: Search) -> None:
        cost = costs[entry.label] = search.cost()
        runner, own = search.runner, _task(search)
        if not task:
            task.extend(own)
            sizes.update(clients=len(runner.clients), samples=runner.samples)
        scheduler = search.cfg.hpo.scheduler if entry.tuned else "nothing to search"
        lines.append(f"{entry.label}: {scheduler}, {_counts(cost)}")
        lines.extend(f"  {line}" for line in runner.describe() if line not in task)
        lines.extend(_space(search.space) if entry.tuned else ())

    plan.checked(index, price)
    total = Spent(**{name: sum(getattr(one, name) for one in costs.values()) for name in _COUNTS})
    errors = {entry.label: entry.error for entry in index.methods if entry.error}
    if as_json:
        methods = {
            label: {name: getattr(costs.get(label, Spent()), name) for name in _COUNTS}
            | {"error": errors.get(label)}
            for label in cfg.compare.methods
        }
        print_json({name: getattr(total, name) for name in _COUNTS} | sizes | {"methods": methods})
    else:
        summed = f"Plan: {len(costs)} methods, {_counts(total)} (fewer if trials end early)"
        print_lines(
            [*task, *lines, "", *_aims(cfg.hpo), summed, f"Folder: {cfg.hpo.working_folder}"]
        )
    if errors:
        raise ConfigError(" ".join(f"Method '{label}': {text}" for label, text in errors.items()))


def _task(search: Search) -> list[str]:
    sites = [] if search.cfg.hpo.trainable else [*_sites(cast(Any, search.runner).data), ""]
    return [*search.runner.describe(), "", *sites]


def _aims(hpo: CN) -> list[str]:
    metric = f"Metric: {hpo.metric} ({'larger' if hpo.larger_better else 'smaller'} is better)"
    objectives = Objectives.of(hpo)
    return [metric, aims_in_words(objectives)] if objectives else [metric]


def _counts(cost: Spent) -> str:
    return f"{cost.trials:,} trials, {cost.rounds:,} rounds, {cost.client_updates:,} client updates"


def _space(space: Space) -> list[str]:
    lines = [
        f"  {key}: {_values(own)}"
        for key, dimension in space.dimensions.items()
        for own in dimension.branches or [dimension]
    ]
    forbidden = space.to_dict().get(FORBIDDEN, {}).get("combinations", ())
    return lines + [f"  forbidden: {_in_words(combination)}" for combination in forbidden]


def _values(dimension: Dimension) -> str:
    text = str(list(dimension.choices))
    if dimension.kind != "cate":
        text = f"{dimension.kind} from {dimension.lower} to {dimension.upper}"
        text += f" in steps of {dimension.step}" if dimension.step else ""
        text += ", log scale" if dimension.log else ""
    when = dimension.when.to_dict()
    return f"{text}, where {_in_words(when)}" if when else text


def _in_words(combination: dict[str, Any]) -> str:
    words = {"equal": "is", "not_equal": "is not", "less": "<", "greater": ">", "in": "is in"}
    return " and ".join(
        f"{key} {words[kind]} {value}"
        for key, tests in combination.items()
        for kind, value in (tests if isinstance(tests, dict) else {"equal": tests}).items()
    )


def _sites(data: FederatedData) -> list[str]:
    """A row for each client: its rows, its labels and its share of missing cells."""
    kind = (
        "mean label" if not data.classifies else "labels" if data.classes else "share of each label"
    )
    table = [["client", *SPLITS, *["missing"] * (data.missing_shares is not None), kind]]
    for index, name in enumerate(data.names[:_LISTED_SITES]):
        parts = [data.splits[split] for split in SPLITS]
        own = [part.y[part.offsets[index] : part.offsets[index + 1]] for part in parts]
        missing = [] if data.missing_shares is None else [f"{data.missing_shares[index]:.1%}"]
        counts = [f"{len(y):,}" for y in own]
        table.append(
            [printable(name), *counts, *missing, _label_mix(data, counted(np.concatenate(own)))]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), mix])
        for name, *numbers, mix in table
    ]
    more = len(data.names) - _LISTED_SITES
    return lines + [f"and {more:,} more clients"] * (more > 0)


def _label_mix(data: FederatedData, y: np.ndarray) -> str:
    if not len(y):
        return ""
    if data.classes:
        shares = np.bincount(y) / len(y)
        commonest = np.sort(np.argsort(-shares, kind="stable")[:5])
        told = [f"{data.classes[k]}: {shares[k]:.0%}" for k in commonest if shares[k]]
        return ", ".join(told + ["..."] * bool(np.count_nonzero(shares) > len(told)))
    y = data.targets.in_own_unit(y.astype(np.float64))
    if data.targets.pairs:
        return listing([f"{share:.0%}" for share in y.mean(0)], 8)
    return listing([f"{m:.4g} ± {s:.2g}" for m, s in zip(y.mean(0), y.std(0), strict=True)], 3)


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

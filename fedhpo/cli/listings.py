"""What `check` and `options` print."""

from typing import Any, cast

import numpy as np

from fedhpo import register
from fedhpo.api.tune import prepare
from fedhpo.cli.terminal import print_json, print_lines, printable
from fedhpo.config import CN
from fedhpo.config.defaults import describe_keys
from fedhpo.config.plugins import load_plugins
from fedhpo.config.space_spec import FORBIDDEN, Dimension
from fedhpo.data.dataset import SPLITS, FederatedData, listing
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.metrics.registry import SUPPORT_METRICS

_LISTED_SITES = 40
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
    lines = [*search.runner.describe(), ""]
    if not hpo.trainable:
        lines += [*_sites(cast(Any, search.runner).data), ""]
    lines.append("Search space:")
    for key, dimension in search.space.dimensions.items():
        lines += [f"  {key}: {_values(own)}" for own in dimension.branches or [dimension]]
    for combination in search.space.to_dict().get(FORBIDDEN, {}).get("combinations", ()):
        lines.append(f"  forbidden: {_in_words(combination)}")
    lines += [
        "",
        f"Metric: {hpo.metric} ({'larger' if hpo.larger_better else 'smaller'} is better)",
        f"Plan: {hpo.scheduler}, {cost.trials:,} trials, {cost.rounds:,} rounds, "
        f"{cost.client_updates:,} client updates (fewer if trials end early)",
        *["Then: each client fine-tunes the winner, 8 epochs at 3 to 10 rates"] * hpo.personalize,
        f"Folder: {hpo.working_folder}",
    ]
    print_lines(lines)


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
        table.append([printable(name), *counts, *missing, _label_mix(data, np.concatenate(own))])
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

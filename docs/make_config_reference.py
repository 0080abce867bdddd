"""Write docs/config-reference.md from the keys that fedhpo declares. `make docs` runs this."""

import itertools
import json
import math
from pathlib import Path
from typing import Any

from fedhpo.cli.listings import _NAMED_BY
from fedhpo.config import kinds
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.tree import leaves, meta
from fedhpo.metrics.registry import SUPPORT_METRICS

PAGE = Path(__file__).with_name("config-reference.md")
INTRODUCTION = """\
<!-- Written by docs/make_config_reference.py. Change a key's declaration, then run `make docs`. -->

# Config reference

Every built-in key. `fedhpo options [PREFIX]` prints the keys too, with those of installed plugins.
[Configs and search spaces](config.md) says how files are read, and how to write a search space.
A key [varies](plugins.md#config-keys) `never`, by `course` (it can be searched), by `round` (also
scheduled) or by `client` (also set for each client).
"""
HEADER = "| key | default | takes | varies | meaning |"
TOP_LEVEL = "Top level"


def reference() -> str:
    """The text of the page."""
    sections: dict[str, list[str]] = {}
    for key, node, name in leaves(frozen_defaults()):
        declared = meta(node).keys[name]
        takes = "[name](#registered-names)" if key in _NAMED_BY else _takes(declared.kind)
        takes = takes or ("list" if isinstance(node[name], list) else "mapping")
        varies = frozen_defaults().role_of(key).varies
        cells = _row(f"`{key}`", f"`{_as_yaml(node[name])}`", takes, varies, declared.help)
        sections.setdefault(_section(key), []).append(cells)
    tables = (
        [f"## {title}", "", HEADER, "|---|---|---|---|---|", *rows]
        for title, rows in sections.items()
    )
    parts = ("\n".join(lines) + "\n" for lines in itertools.chain(tables, [_registered_names()]))
    return "\n".join([INTRODUCTION, *parts])


def _section(key: str) -> str:
    """Each method under `hpo` has a table of its own."""
    path = key.split(".")[:-1]
    return f"`{'.'.join(path[: 2 if path[0] == 'hpo' else 1])}`" if path else TOP_LEVEL


def _registered_names() -> list[str]:
    names = {key: registry.names() for key, registry in _NAMED_BY.items()}
    names["eval.metrics"] = list(SUPPORT_METRICS)
    rows = [_row(f"`{key}`", _listed(known)) for key, known in names.items()]
    more = "[Plugins](plugins.md) add to these."
    return ["## Registered names", "", more, "", _row("key", "names"), "|---|---|", *rows]


def _takes(kind: kinds.Kind) -> str:
    match kind:
        case kinds.Flag():
            return "flag"
        case kinds.Number():
            return ("integer" if isinstance(kind, kinds.Whole) else "number") + _bounds(kind)
        case kinds.OneOf():
            return _listed(kind.names)
        case kinds.Text():
            return "text"
        case kinds.ListOf():
            return f"list: {item}" if (item := _takes(kind.item)) else "list"
        case kinds.Arguments():
            return "mapping"
        case kinds.PathOrMapping():
            return "mapping or path"
    return ""


def _bounds(kind: kinds.Number) -> str:
    bounds = []
    if kind.low > -math.inf:
        bounds.append(f" {'>' if kind.open_low else '≥'} {kind.low:g}")
    if kind.high < math.inf:
        bounds.append(f" {'<' if kind.open_high else '≤'} {kind.high:g}")
    return " and".join(bounds) + ("" if kind.off is None else f", or {kind.off:g}")


def _as_yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    return (value or "''") if isinstance(value, str) else json.dumps(value)


def _listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _row(*cells: str) -> str:
    # Markdown would take the <name> of wrap_<name> for a tag.
    escaped = (cell.replace("|", r"\|").replace("_<", r"_\<") for cell in cells)
    return f"| {' | '.join(escaped)} |"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

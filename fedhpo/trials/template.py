"""The config of a user's trainable: constants, with places for the params of a trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedhpo.store.encoding import loosely_stored, to_json
from fedhpo.trials.work import Params

TRIAL_INDEX = "__trial_index__"
PLACE = "__param__"  # {PLACE: key} stands where the value of the param `key` goes


@dataclass
class Template:
    """Params are JSON data. A value that is not, such as a tuple or a class, goes by a label."""

    tree: dict[str, Any] = field(default_factory=dict)
    indexed: bool = False  # whether a trial is told its repeat index
    _objects: dict[tuple[str, bytes], Any] = field(default_factory=dict)

    def label(self, key: str, value: Any) -> Any:
        """JSON data that stands for `value` as the param `key`."""
        label = loosely_stored(value)
        if type(label) is type(value) and not isinstance(value, list | dict):
            return label
        if getattr(value, "ndim", None) == 0:  # a NumPy number
            return label
        first, count = label, 1
        while not _same(self._objects.setdefault((key, to_json(label)), value), value):
            count += 1
            label = f"{first} #{count}"  # two lambdas read the same
        return label

    def fill(self, params: Params, repeat: int, missing: Any = None) -> dict[str, Any]:
        """A trial's config. Params that have no place are added at the top."""
        values = {k: self._objects.get((k, to_json(v)), v) for k, v in params.items()}
        unplaced = dict(values)

        def filled(node: Any) -> Any:
            if type(node) is dict and PLACE in node:
                unplaced.pop(node[PLACE], None)
                return values.get(node[PLACE], missing)
            if type(node) is dict:
                return {name: filled(child) for name, child in node.items()}
            return type(node)(map(filled, node)) if type(node) in (list, tuple) else node

        config = _merged(filled(self.tree), unplaced)
        return config | {TRIAL_INDEX: repeat} if self.indexed else config

    def stored(self) -> dict[str, Any]:
        """The arguments of an equal template, as JSON data, in which objects are their labels."""
        return {"tree": loosely_stored(self.tree), "indexed": self.indexed}


def _same(one: Any, other: Any) -> bool:
    plain = isinstance(one, list | tuple | dict) or hasattr(one, "tolist")
    return one is other or (plain and type(one) is type(other))


def _merged(base: dict[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in over.items():
        if isinstance(value, dict):
            inner = base.get(name)
            value = _merged(inner if isinstance(inner, dict) else {}, value)
        base[name] = list(value) if type(value) is list else value
    return base

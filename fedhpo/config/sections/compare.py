"""The keys of a comparison."""

from collections.abc import Mapping
from typing import Any

from fedhpo import limits
from fedhpo.config.declaring import declarer
from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.entries import entries_of
from fedhpo.config.kinds import Count, Kind, plain, refusal, structure
from fedhpo.config.merging import assign, slot
from fedhpo.config.node import CN
from fedhpo.config.places import at, place_of
from fedhpo.config.tree import value_at
from fedhpo.config.yaml_text import interpret
from fedhpo.errors import ConfigError

SPACE = "hpo.ss"
_SAME_REPEATS = "all methods train on the same random streams, so that their scores are paired"
_SHARED = {
    **dict.fromkeys(("seed", "hpo.trial_index", "hpo.repeat"), _SAME_REPEATS),
    "hpo.final_repeats": "compare.test_repeats sets it for all",
    "hpo.working_folder": "each method gets a subfolder of the comparison's",
    "plugins": "they are loaded before the methods are read",
    **dict.fromkeys(("compare.methods", "compare.test_repeats"), "it belongs to the comparison"),
}


def _overrides(value: Any) -> dict[str, Any]:
    """A method's keys, nested or dotted, as dotted keys with values of their types.

    The values' ranges are checked with the method's whole config, and fail that method alone.
    """
    mapping = {} if interpret(value) is None else structure(value)
    if not isinstance(mapping, Mapping):
        raise refusal(value, "a mapping such as {federate.method: SCAFFOLD}, or {} for no change")
    scratch, found = frozen_defaults().clone(), dict[str, Any]()
    for key, (item, place) in entries_of(scratch, mapping).items():
        if key in _SHARED:
            with at(place):
                raise ConfigError(f"{key} cannot be set for one method: {_SHARED[key]}.")
        assign(scratch, key, item, place)
        if key.startswith(f"{SPACE}."):
            found[SPACE] = scratch.lookup(SPACE)
        else:
            found[key] = (
                plain(value_at(scratch, key), exact=True) if slot(scratch, key) else plain(item)
            )
    return found


class Methods(Kind):
    """Overrides of the config for each label."""

    def convert(self, value: Any) -> dict[str, Any]:
        mapping = structure(value)
        if not isinstance(mapping, Mapping):
            raise refusal(value, "a mapping of labels to overrides, such as {FedAvg: {}}")
        methods: dict[str, Any] = {}
        for label, overrides in mapping.items():
            with at(place_of(mapping, label), f"method '{label}'"):
                if not str(label).strip() or str(label) in methods:
                    raise ConfigError("each method needs a label of its own.")
                methods[str(label)] = _overrides(overrides)
        return methods

    def with_member(self, held: Any, name: str, value: Any) -> dict[str, Any]:
        # A label may hold dots. A new one ends where a section's name starts.
        parts, defaults = name.split("."), frozen_defaults()
        ends = [end for end in range(len(parts), 0, -1) if ".".join(parts[:end]) in held]
        ends = [end for end in ends if end == len(parts) or parts[end] in defaults]
        ends += [end for end in range(1, len(parts)) if parts[end] in defaults]
        if not ends and not isinstance(structure(value), Mapping):  # then a key is misspelt
            ends = [1]
        end = ends[0] if ends else len(parts)
        label, key = ".".join(parts[:end]), ".".join(parts[end:])
        if key:
            value = {k: v for k, v in held.get(label, {}).items() if k != key} | {key: value}
        return {**held, **self.convert({label: value})}


def extend_compare(cfg: CN) -> None:
    key = declarer(cfg, "compare", varies="never", affects="nothing")
    text = "For `fedhpo compare`: each label's overrides. Its hpo.ss adds to the shared space."
    key("methods", {}, text, Methods())
    text = "Fresh repeats of each method's winner, the same for all."
    key("test_repeats", 5, text, Count(1, limits.REPEATS))

"""Find values that a space does not forbid, near wanted ones.

It is a backtracking search, parents first. A key has few values that the comparisons can tell
apart, and one of each kind is tried, so even a single allowed point of a range is found.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from fedhpo.config.space_spec import Combination, Condition, Dimension, SpaceSpec, same
from fedhpo.errors import ConfigError

ABSENT: Any = object()  # wanted for a key that is to have no value
_MOST_TRIES = 20_000

# (key, the values that it can take there) -> one of them
Wanted = Callable[[str, Dimension], Any]


class Forbidden:
    """The forbidden combinations of a space. Making one refuses those that leave nothing."""

    def __init__(self, space: SpaceSpec) -> None:
        self._space = space
        self._comparisons: dict[str, list[Condition]] = defaultdict(list)  # by the key compared
        self._naming: dict[str, list[Combination]] = defaultdict(list)
        for combination in space.forbidden:
            for comparison in combination.comparisons:
                self._comparisons[comparison.parent].append(comparison)
                self._naming[comparison.parent].append(combination)
        self._known = [(keys, self._any_allowed(keys)) for keys in self._entangled()]

    def _entangled(self) -> list[list[str]]:
        """The keys that decide what is forbidden, in sets that have no bearing on each other."""
        space = self._space
        links = [{each.parent for each in own.comparisons} for own in space.forbidden]
        for key in reversed(space.parents_first):
            if key in self._comparisons:
                links.append({key, *(each.parent for each in space.deciding(key))})
                for comparison in space.deciding(key):
                    self._comparisons[comparison.parent].append(comparison)
        sets: list[set[str]] = []
        for link in links:
            joined = link.union(*(keys for keys in sets if keys & link))
            sets = [keys for keys in sets if not keys & link] + [joined]
        return [[key for key in space.parents_first if key in keys] for keys in sets]

    def _any_allowed(self, keys: list[str]) -> dict[str, Any]:
        found, is_certain = self._search(keys, lambda key, dimension: dimension.nearest(None))
        if found is not None:
            return found
        if is_certain:
            raise ConfigError(
                f"every combination of {', '.join(keys)} is forbidden, so nothing is left to "
                "search. Forbid less."
            )
        raise ConfigError(
            f"{_MOST_TRIES:,} tries found no combination of {', '.join(keys)} that is allowed. "
            "Forbid less."
        )

    def allowed(self, wanted: Wanted) -> dict[str, Any]:
        """Values for the keys that decide. Earlier keys get what is wanted before later ones."""
        values: dict[str, Any] = {}
        for keys, known in self._known:
            found, _ = self._search(keys, wanted)
            values |= known if found is None else found
        return values

    def _search(self, keys: list[str], wanted: Wanted) -> tuple[dict[str, Any] | None, bool]:
        """Allowed values if any were found, and whether the search came to its end."""
        values: dict[str, Any] = {}
        untried = [self._options(keys[0], values, wanted)]
        for _ in range(_MOST_TRIES + 2 * len(keys)):
            key = keys[len(untried) - 1]
            values.pop(key, None)
            try:
                value = next(untried[-1])
            except StopIteration:
                untried.pop()
                if not untried:
                    return None, True
                continue
            if value is not ABSENT:
                values[key] = value
            if any(combination.holds(values) for combination in self._naming[key]):
                continue
            if len(untried) == len(keys):
                return values, True
            untried.append(self._options(keys[len(untried)], values, wanted))
        return None, False

    def _options(self, key: str, parents: dict[str, Any], wanted: Wanted) -> Iterator[Any]:
        """The wanted value, and then the nearest of each other kind."""
        dimension, comparisons = self._space.dimension_at(key, parents), self._comparisons[key]
        first = ABSENT if dimension is None else wanted(key, dimension)
        yield first
        if dimension is None or first is ABSENT:
            return
        seen = {tuple(each.accepts(first) for each in comparisons)}
        for value in _telling(dimension, comparisons, first):
            if (kind := tuple(each.accepts(value) for each in comparisons)) not in seen:
                seen.add(kind)
                yield value


def _telling(dimension: Dimension, comparisons: list[Condition], wanted: Any) -> list[Any]:
    """Values of every kind that `comparisons` tell apart, the nearest to `wanted` first."""
    if choices := dimension.choices:
        place = next((k for k, choice in enumerate(choices) if same(choice, wanted)), 0)
        return [choices[k] for k in sorted(range(len(choices)), key=lambda k: abs(k - place))]
    named = [value for c in comparisons for value in (c.value if c.kind == "in" else [c.value])]
    marks = sorted({dimension.lower, dimension.upper, *map(dimension.nearest, named)})
    if dimension.is_finite:
        beside = [dimension.after(dimension.steps_to(m) + side) for m in marks for side in (-1, 1)]
    else:
        beside = [a / 2 + b / 2 for a, b in pairwise(marks)]
    start = dimension.nearest(wanted)
    return sorted(marks + beside, key=lambda value: abs(value - start))

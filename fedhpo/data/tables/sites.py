"""Warnings of sites that disagree, and of rows that would flatter a test score."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from fedhpo.data.dataset import SPLITS, listing
from fedhpo.data.partition import Partition
from fedhpo.data.tables.encoding import Column
from fedhpo.errors import logger

_MOST_WARNINGS = 5  # of one kind
_JUDGED_SITES, _JUDGED_ROWS = 200, 20_000  # for spellings and scales
_LEAST_ROWS = 20  # of a site, for its values to say anything
_FEW_VALUES = 12


class Sites:
    """Compares a table's rows by client and by split. Simulated clients are not compared."""

    def __init__(self, source: str, dealt: Partition, are_real: bool) -> None:
        self._source, self._dealt, self._are_real = source, dealt, are_real
        self._rows = np.concatenate([dealt.rows[split] for split in SPLITS])
        sizes = [np.diff(dealt.offsets[split]) for split in SPLITS]
        self._owners = np.concatenate([np.repeat(np.arange(len(own)), own) for own in sizes])
        self._sizes = np.sum(sizes, 0)
        judged = np.argsort(-self._sizes, kind="stable")[: _JUDGED_SITES if are_real else 0]
        self._samples = {
            dealt.names[site]: self._sample(site, _JUDGED_ROWS // len(judged))
            for site in np.sort(judged)
        }

    def _sample(self, site: int, most: int) -> np.ndarray:
        dealt = self._dealt
        rows = np.concatenate([dealt.rows[s][slice(*dealt.offsets[s][site:][:2])] for s in SPLITS])
        return rows[:: max(len(rows) // most, 1)]

    def _count(self, flags: np.ndarray) -> np.ndarray:
        """[clients], from a flag for each row of the table."""
        return np.bincount(self._owners[flags[self._rows]], minlength=len(self._sizes))

    def _at(self, sites: Iterable[int]) -> str:
        names = [self._dealt.names[site] for site in sites]
        return f" at {_named(names)}" if self._are_real else ""

    def missing_shares(self, inputs: Sequence[Column]) -> np.ndarray:
        """The share of each client's cells that are missing."""
        counts = [self._count(missing) for column in inputs if (missing := column.missing).any()]
        return np.sum(counts, 0) / np.maximum(self._sizes * len(inputs), 1)

    def warn(
        self, labels: Sequence[Column], inputs: Sequence[Column], ids: Sequence[Column]
    ) -> None:
        """`ids` are the columns that name people or things, and are not the group column."""
        constant = [column.name for column in inputs if self._is_constant(column)]
        kinds = [
            (text for column in (*labels, *inputs) for text in self._spellings(column)),
            self._rare_classes(labels[0]),
            (text for column in (*labels, *inputs) for text in self._scales(column)),
            (text for column in inputs for text in self._emptiness(column)),
            (
                f"column '{name}': it is constant in the training rows, so it tells nothing. "
                "List it in data.drop_columns."
                for name in constant
            ),
            self._repeats([*labels, *inputs]),
            (text for column in ids for text in self._recurring(column)),
        ]
        for texts in kinds:
            for text in islice(texts, _MOST_WARNINGS):
                logger.warning("%s, %s", self._source, text)
            if more := sum(1 for _ in texts):
                logger.warning("%s: the same holds in %d more cases.", self._source, more)

    def warn_of_groups(self, name: str, groups: np.ndarray) -> None:
        """Of groups that lie at several sites, or that the data's own splits part."""
        own = groups[self._rows]
        sizes = [len(self._dealt.rows[split]) for split in SPLITS]
        spreads = {
            "at several sites. Each stays in one split at all of them; if the sites count their "
            "own, make the values distinct": self._owners,
            "in several of the data's own splits, so scores may be too good. Correct the split "
            "column, or leave it out": np.repeat(np.arange(len(SPLITS)), sizes),
        }
        for text, places in spreads.items():
            one_place = np.empty(own.max() + 1, places.dtype)
            one_place[own] = places
            if count := len(np.unique(own[places != one_place[own]])):
                logger.warning(
                    "%s, column '%s': %d groups have rows %s.", self._source, name, count, text
                )

    def _is_constant(self, column: Column) -> bool:
        train = self._dealt.rows["train"]
        first = column.values[train[:100]]
        if np.ptp(first) > 0:  # which is quick to see, and usual
            return False
        # A column of one value and blanks has a warning of its own.
        return len(np.unique(column.values[train])) == 1 and len(train) >= _LEAST_ROWS

    def _spellings(self, column: Column) -> Iterator[str]:
        """A site writes values that others do not, in place of values that they all have."""
        values, missing = column.values, column.missing
        counted = {}
        for site, rows in self._samples.items():
            if len(rows := rows[~missing[rows]]) >= _LEAST_ROWS / 2:
                distinct, counts = np.unique(values[rows], return_counts=True)
                if len(distinct) > _FEW_VALUES and column.categories is None:
                    return
                counted[site] = frozenset(distinct[counts >= 0.1 * len(rows)]), frozenset(distinct)
        # Sites whose usual values are the same are taken together, and set against the most.
        camps: dict[frozenset[float], list[str]] = {}
        for site, (usual, _) in counted.items():
            if len(usual) > 1:
                camps.setdefault(usual, []).append(site)
        if len(camps) < 2 or column.date_format:
            return
        common, agreeing = max(camps.items(), key=lambda camp: len(camp[1]))
        elsewhere = frozenset().union(*(counted[site][1] for site in agreeing))
        if 3 * len(agreeing) < len(counted):
            return
        for usual, sites in camps.items():
            own, lacking = usual - elsewhere, common.difference(*(counted[s][1] for s in sites))
            if own and len(own) == len(lacking):
                ours, theirs = (_quoted(column, sorted(some)) for some in (own, lacking))
                yield (
                    f"column '{column.name}': it has {ours} at {_named(sites)}, and {theirs} at "
                    f"{_named(agreeing)}. If they mean the same, align them with data.recode."
                )

    def _rare_classes(self, label: Column) -> Iterator[str]:
        classes, y = self._dealt.labels.classes or (), self._dealt.labels.y
        counts = np.bincount(y[self._rows]) if classes else np.zeros(0)
        for index in np.flatnonzero((counts > 0) & (counts <= 2) & (counts.sum() >= _LEAST_ROWS)):
            rows = "one row" if counts[index] == 1 else "two rows"
            yield (
                f"column '{label.name}': the class '{classes[index]}' has only {rows}"
                f"{self._at(np.flatnonzero(self._count(y == index)))}. If it is a slip, correct "
                "it, or align it with data.recode."
            )

    def _scales(self, column: Column) -> Iterator[str]:
        if column.categories is not None or column.date_format:
            return
        quartiles = {}
        for site, rows in self._samples.items():
            values = column.values[rows].astype(np.float64)
            if len(values := np.sort(values[~np.isnan(values)])) >= _LEAST_ROWS:
                quartiles[site] = values[len(values) * np.arange(1, 4) // 4]
        if len(quartiles) < 2:
            return
        low, usual, high = quartiles[
            sorted(quartiles, key=lambda s: quartiles[s][1])[len(quartiles) // 2]
        ]
        far = {}
        for site, (own_low, middle, own_high) in quartiles.items():
            narrow, wide = sorted([high - low, own_high - own_low])
            is_apart = abs(middle - usual) > 3 * (narrow or wide) and max(low, own_low) > min(
                high, own_high
            )
            if high > low and (is_apart or 0 < 10 * narrow < wide):
                far[site] = own_low, own_high
        # Where many sites differ by degrees, the column describes them.
        near = [own[1] for site, own in quartiles.items() if site not in far]
        gaps = {site: np.abs(np.subtract(near, quartiles[site][1])).min() for site in far}
        far = {site: own for site, own in far.items() if gaps[site] >= np.ptp(near)}
        if far and len(np.unique(column.values[self._rows[:_JUDGED_ROWS]])) > _FEW_VALUES:
            site, (own_low, own_high) = next(iter(far.items()))
            others = f" It is also far off at {_named(list(far)[1:])}." if len(far) > 1 else ""
            yield (
                f"column '{column.name}': its scale at {_named([site])} (half of the values from "
                f"{own_low:.4g} to {own_high:.4g}) is far from the other sites' ({low:.4g} to "
                f"{high:.4g}).{others} Check the unit, and any code for a missing value."
            )

    def _emptiness(self, column: Column) -> Iterator[str]:
        if self._are_real and (missing := column.missing).any() and not missing.all():
            is_empty = (self._count(missing) == self._sizes) & (self._sizes >= _LEAST_ROWS / 2)
            if is_empty.any():
                yield (
                    f"column '{column.name}': it is empty{self._at(np.flatnonzero(is_empty))}. "
                    "If it has another name there, align that with data.rename."
                )

    def _repeats(self, columns: Sequence[Column]) -> Iterator[str]:
        train, test = self._dealt.rows["train"], self._dealt.rows["test"]
        keys, by_chance = np.zeros((2, len(columns[0].values)), np.uint64)
        for column in columns:
            keys = _mixed(keys, column.values)
        repeated = test[np.isin(keys[test], keys[train])]
        if len(repeated) < max(0.01 * len(test), 2):
            return
        # Rows of a few coarse columns are alike by chance.
        rng = np.random.default_rng(0)
        for column in columns:
            by_chance = _mixed(by_chance, np.roll(column.values, rng.integers(len(keys))))
        if len(repeated) > 3 * np.isin(by_chance[test], by_chance[train]).sum():
            sites = np.flatnonzero(self._count(np.isin(np.arange(len(keys)), repeated)))
            yield (
                f"all columns: {len(repeated):,} of the {len(test):,} test rows repeat a training "
                f"row{self._at(sites)}. If they are copies, test scores are too good: remove them."
            )

    def _recurring(self, column: Column) -> Iterator[str]:
        rows, values = self._dealt.rows, column.values
        held_out = np.concatenate([rows["val"], rows["test"]])
        held_out = held_out[~column.missing[held_out]]
        if len(again := held_out[np.isin(values[held_out], values[rows["train"]])]):
            sites = np.flatnonzero(self._count(np.isin(np.arange(len(values)), again)))
            yield (
                f"column '{column.name}': the id of {len(again):,} validation and test rows recurs "
                f"in training rows{self._at(sites)}, so scores may be too good. To keep an id's "
                "rows in one split, name the column in data.group_column."
            )


def _mixed(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each row's hash, with one more cell in it."""
    keys = (keys ^ values.astype(np.float64, copy=False).view(np.uint64)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    return keys ^ (keys >> np.uint64(32))


def _named(sites: Sequence[str]) -> str:
    return ("site " if len(sites) == 1 else "sites ") + listing([f"'{site}'" for site in sites], 5)


def _quoted(column: Column, values: Iterable[float]) -> str:
    words = column.categories
    return listing([f"'{words[int(v)]}'" if words else f"'{v:g}'" for v in values], 5)

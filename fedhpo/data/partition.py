"""Which client and which split each row goes to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from fedhpo.data.arrays import generated_names
from fedhpo.data.dataset import SPLITS, FederatedData, Split
from fedhpo.data.holdout import TRAIN, VAL, Ties, draw_splits
from fedhpo.data.labels import Labels, scaled_labels
from fedhpo.data.settings import DEFAULT_CLIENTS, DataSettings
from fedhpo.errors import DataError, logger
from fedhpo.metrics.tokens import IGNORED
from fedhpo.register import SPLITTERS

_UNTIED = Ties()
Clients = tuple[tuple[str, ...], np.ndarray]  # names, and each row's index among them (-1: none)


@dataclass(frozen=True, eq=False)
class Partition:
    """For each split, the indices of its rows, client after client in their original order."""

    names: tuple[str, ...]
    labels: Labels
    rows: dict[str, np.ndarray]
    offsets: dict[str, np.ndarray]
    understood: tuple[str, ...]
    groups: np.ndarray | None = None
    local_encoding: str = ""

    def of_client(self, client: int) -> dict[str, np.ndarray]:
        """For each split, the indices of one client's rows."""
        spans = {name: slice(*self.offsets[name][client : client + 2]) for name in self.rows}
        return {name: rows[spans[name]] for name, rows in self.rows.items()}

    def fill(
        self, inputs: Callable[[np.ndarray], np.ndarray], understood: Iterable[str] = ()
    ) -> FederatedData:
        """The data, given a function from row indices to those rows' inputs."""
        labels, groups = self.labels, self.groups
        splits = {
            name: Split(
                inputs(rows),
                labels.y[rows],
                self.offsets[name],
                None if groups is None else groups[rows],
            )
            for name, rows in self.rows.items()
        }
        lines = (labels.understood, *self.understood, *understood)
        return FederatedData(
            self.names,
            splits,
            labels.classes,
            lines,
            characters=labels.characters,
            targets=labels.targets,
        )


def partition(
    labels: Labels,
    clients: Clients | None,
    splits: np.ndarray | None,
    settings: DataSettings,
    ties: Ties = _UNTIED,
) -> Partition:
    """Deal out the rows, keeping any `clients` and `splits` (indices in `SPLITS`) they have."""
    understood = []
    if clients is None:
        settings.without_effect(["subsample"], "the data has no clients of its own")
        splitter = SPLITTERS.spelling(settings.splitter or "iid")
        firsts, unit_of = ties.units(np.arange(len(labels.y)))
        names, owners = _run_splitter(splitter, labels.y[firsts], settings)
        owners = owners[unit_of]
        understood.append(f"rows were dealt to the clients by the splitter {splitter}")
    else:
        settings.without_effect(["splitter", "splitter_args"], "the data has its own clients")
        names, owners = _choose_clients(*clients, settings)

    rows = np.flatnonzero(owners >= 0)
    owners = owners[rows]
    train, val, test = settings.splits
    if splits is None:
        splits = draw_splits(rows, owners, labels, (train, val, test), settings, ties)
        if val > 0 and not (splits == VAL).any():
            count = f"{len(rows):,} rows"
            count += "" if ties.groups is None else f" in {len(ties.units(rows)[0]):,} groups"
            raise DataError(
                f"{count} for {len(names):,} clients leave no client a row to validate "
                "on. Use fewer clients (federate.client_num), or check data.client_column."
            )
    else:
        splits = splits[rows]
        training = splits == TRAIN
        if not training.any():
            raise DataError(f"None of the {len(rows):,} rows is for training. Mark some as train.")
        if (splits == VAL).any():
            settings.without_effect(["splits", "time_column"], "the data has its own splits")
        elif val > 0:
            shares = (train, val, 0.0)
            splits[training] = draw_splits(
                rows[training], owners[training], labels, shares, settings, ties
            )
            understood.append(f"val rows are {val / (train + val):.0%} of the data's train rows")

    by_client = np.argsort(owners, kind="stable")
    if labels.targets.positions:
        # So a client that has rows to be scored on has tokens too.
        is_idle = (labels.y[rows] == IGNORED).all(1) & (splits != TRAIN)
        by_client = by_client[~is_idle[by_client]]
        if is_idle.any():
            understood.append(f"{is_idle.sum():,} val and test rows without a label are left out")
    chosen = {name: by_client[splits[by_client] == code] for code, name in enumerate(SPLITS)}
    offsets = {
        name: np.searchsorted(owners[some], np.arange(len(names) + 1)).astype(np.int64)
        for name, some in chosen.items()
    }
    indices = {name: rows[some] for name, some in chosen.items()}
    alone = settings.local_encoding
    dealt = Partition(names, labels, indices, offsets, tuple(understood), ties.groups, alone)
    if alone:
        return replace(dealt, labels=_scaled_alone(dealt, settings))
    return replace(dealt, labels=scaled_labels(labels, indices["train"], settings))


def _scaled_alone(dealt: Partition, settings: DataSettings) -> Labels:
    """The labels, of which each client standardises its own. So errors have no common unit."""
    labels = dealt.labels
    if labels.classes or labels.targets.pairs or not settings.standardize_label:
        return labels
    y = (labels.y if labels.exact is None else labels.exact).astype(np.float64)
    for client in range(len(dealt.names)):
        rows = dealt.of_client(client)
        if len(known := y[rows["train"]]):
            own, std = np.concatenate(list(rows.values())), known.std(0)
            y[own] = (y[own] - known.mean(0)) / np.where(std > 0, std, 1.0)
    return replace(labels, y=y.astype(np.float32), exact=None)


def _run_splitter(name: str, y: np.ndarray, settings: DataSettings) -> Clients:
    count = settings.client_num or DEFAULT_CLIENTS
    if count > len(y):
        raise DataError(
            f"{len(y):,} rows cannot be dealt to {count:,} clients. Lower federate.client_num."
        )
    labels = (y[:, 0] if y.shape[1:] == (1,) else y).copy()
    parts = settings.call_with_args(
        SPLITTERS[name], f"The splitter '{name}'", labels, count, settings.rng("clients")
    )
    parts = [np.asarray(part) for part in parts] if isinstance(parts, Iterable) else []
    filled = [part for part in parts if part.size]
    problem = ""
    if len(parts) != count or not filled:
        problem = f"{len(parts)} parts, {len(filled)} of them with rows"
    elif any(part.ndim != 1 or part.dtype.kind not in "iu" for part in filled):
        problem = "a part that is not a list of integers"
    elif (rows := np.concatenate(filled, dtype=np.int64)).min() < 0 or rows.max() >= len(y):
        problem = f"rows from {rows.min()} to {rows.max()}"
    elif (uses := np.bincount(rows)).max() > 1:
        problem = f"row {uses.argmax()} more than once"
    if problem:
        raise DataError(
            f"The splitter '{name}' returned {problem}. It must return {count} disjoint arrays "
            f"of row indices from 0 to {len(y) - 1}."
        )
    if len(rows) < len(y):
        logger.info("The splitter '%s' left out %d of %d rows.", name, len(y) - len(rows), len(y))
    owners = np.full(len(y), -1)
    owners[rows] = np.repeat(np.arange(count), [part.size for part in parts])
    return generated_names(count), owners


def _choose_clients(names: tuple[str, ...], owners: np.ndarray, settings: DataSettings) -> Clients:
    kept = np.arange(len(names))
    if settings.subsample < 1:
        count = settings.subsampled(len(names))
        kept = np.sort(settings.rng("subsample").permutation(kept)[:count])
    wanted = settings.client_num or len(kept)
    if wanted > len(kept):
        after = " after data.subsample" if len(kept) < len(names) else ""
        raise DataError(
            f"federate.client_num is {wanted}, but the data has {len(kept)} clients{after}. "
            "Lower it, or set it to 0 for all of them."
        )
    if wanted < len(kept):
        logger.info("federate.client_num keeps the first %d of %d clients.", wanted, len(kept))
        kept = kept[:wanted]
    renumbered = np.full(len(names), -1)
    renumbered[kept] = np.arange(len(kept))
    return tuple(names[client] for client in kept.tolist()), renumbered[owners]

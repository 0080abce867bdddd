"""Scores of several models on the same rows, and how much those owe to the choice of rows.

Intervals come from a Poisson bootstrap: each row, or each group of rows, is taken a Poisson number
of times. All models see the same resamples, so their differences are paired.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedhpo.metrics.clients import client_metrics
from fedhpo.metrics.names import AVG, GLOBAL, MetricName
from fedhpo.metrics.predictions import Predictions, Reading
from fedhpo.metrics.registry import is_built_in, needs_classes
from fedhpo.metrics.targets import Targets
from fedhpo.metrics.tokens import by_token, counted, counted_offsets

Outputs = tuple[np.ndarray, np.ndarray]  # [models, rows, outputs], and losses [models, rows]

RESAMPLES = 200
_BLOCK = 1 << 20  # outputs that are resampled at once


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Some clients' rows of one split."""

    clients: tuple[str, ...]
    y: np.ndarray
    offsets: np.ndarray
    groups: np.ndarray | None
    reading: Reading
    targets: Targets

    @property
    def sizes(self) -> np.ndarray:
        """What each client's metrics count: its rows, or its labelled tokens."""
        return np.diff(counted_offsets(self.y, self.offsets))

    def by_client(
        self, metrics: Sequence[str], scored: Outputs, pooled: bool = False
    ) -> dict[str, np.ndarray]:
        """Each metric as [models, clients]; with `pooled`, all rows are one client's."""
        offsets = self.offsets[[0, -1]] if pooled else self.offsets
        return client_metrics(metrics, *scored, self.y, offsets, self.reading, self.targets)

    def scores(self, name: MetricName, scored: Outputs) -> np.ndarray:
        """[models, 1 + clients]: under the summary of `name`, and then for each client."""
        return self._scores([name], scored, np.ones((1, len(self.y)), np.int64), True)[0][0]

    def telling_rows(self, metric: str) -> list[int]:
        """The rows that a score rests on, of all and of each client: often the rarest class's."""
        parts = [counted(y) for y in (self.y, *np.split(self.y, self.offsets[1:-1]))]
        if not _is_share(metric) or metric == "acc" or metric.startswith("hits@"):
            return [len(y) for y in parts]
        return [min(np.unique(y, return_counts=True)[1].tolist(), default=0) for y in parts]

    def predicted(self, scored: Outputs) -> np.ndarray:
        """The classes that the first model predicts: [rows], or [rows, labels] of 0 and 1."""
        arguments = *by_token(scored[0][:1], scored[1][:1], self.y, self.offsets), self.reading
        if self.targets.pairs:
            return np.stack(
                [p.labels[0] for p in Predictions.of_several_labels(*arguments).by_label], 1
            )
        return Predictions(*arguments).labels[0]

    def noise(
        self, names: Sequence[MetricName], scored: Outputs, most: int, clients: bool = False
    ) -> list[np.ndarray]:
        """For each name, `scores` in each resample: [resamples, models, 1 + clients, if asked for].

        Beyond `most` outputs in all, resamples are thinned and their spread is scaled to match.
        """
        rate = min(most / (RESAMPLES * scored[0].size), 1.0)
        unit_of = np.arange(len(self.y))
        if self.groups is not None:
            _, unit_of = np.unique(self.groups, return_inverse=True)
        rate = min(max(rate, 200 / (unit_of.max() + 1)), 1.0)
        step = max(
            int(_BLOCK / (rate * scored[0].size + len(self.clients) * scored[0][:, 0].size)), 1
        )
        rng, blocks = np.random.default_rng(0), []
        for start in range(0, RESAMPLES, step):
            counts = rng.poisson(rate, (min(step, RESAMPLES - start), unit_of.max() + 1))
            blocks.append(self._scores(names, scored, counts[:, unit_of], clients))
        return [np.concatenate(parts) * np.sqrt(rate) for parts in zip(*blocks, strict=True)]

    def _scores(
        self, names: Sequence[MetricName], scored: Outputs, counts: np.ndarray, clients: bool
    ) -> list[np.ndarray]:
        """`counts` [resamples, rows] says how often each row is taken."""
        (resamples, width), models = counts.shape, len(scored[0])
        taken = np.repeat(np.tile(np.arange(width), resamples), counts.ravel())
        ends = np.concatenate([[0], counts.cumsum()])
        edges = ends[
            np.arange(resamples)[:, None] * width + self.offsets
        ]  # [resamples, clients + 1]
        sizes = np.diff(counted_offsets(self.y[taken], edges))[:, None]
        # With the rows innermost, metrics run along them.
        outputs = np.take(scored[0].swapaxes(1, 2), taken, 2).swapaxes(1, 2)
        rows = outputs, np.take(scored[1], taken, 1), self.y[taken]

        def values(wanted: list[str], starts: np.ndarray) -> dict[str, np.ndarray]:
            offsets = np.append(starts, len(taken))
            found = (
                client_metrics(wanted, *rows, offsets, self.reading, self.targets) if wanted else {}
            )
            return {n: v.reshape(models, resamples, -1).swapaxes(0, 1) for n, v in found.items()}

        pooled = values([n.metric for n in names if n.summary == GLOBAL], edges[:, 0])
        apart = values([n.metric for n in names if clients or n.summary != GLOBAL], edges[:, :-1])
        results = []
        for name in names:
            if name.summary == GLOBAL:
                overall = pooled[name.metric]
            else:
                own = apart[name.metric]
                weights = ~np.isnan(own) * (1 if name.summary == AVG else sizes)
                with np.errstate(all="ignore"):
                    overall = (np.nansum(own * weights, 2) / weights.sum(2))[..., None]
            results.append(np.concatenate([overall, apart[name.metric]], 2) if clients else overall)
        return results


def joined(parts: Sequence[Outputs]) -> Outputs:
    """The models of all parts."""
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def margins(resampled: np.ndarray) -> np.ndarray:
    """[2, ...]: what to add to a score for the ends of its 95% interval, from [resamples, ...]."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # about scores that are never defined
        low, middle, high = np.nanquantile(resampled, [0.025, 0.5, 0.975], axis=0)
    return np.array([low - middle, high - middle])


def lead_margins(metric: str, resampled: np.ndarray, rows: Any) -> np.ndarray:
    """`margins` for a difference of two scores, which a few rows may make up.

    The quantiles of so few are too narrow, so this is at least McNemar's test, with its correction.
    """
    low, high = margins(resampled)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        least = 1.96 * np.nanstd(resampled, 0)
    if _is_share(metric):
        least = least + 1 / np.maximum(rows, 1)
    return np.array([np.minimum(low, -least), np.maximum(high, least)])


def _is_share(metric: str) -> bool:
    return is_built_in(metric) and needs_classes(metric) is True


def interval(metric: str, score: float, margin: np.ndarray, rows: int) -> list[float]:
    """The ends of the interval, within the values that the metric can have.

    `rows` are those that the score rests on.
    """
    if _is_share(metric) and score in (0, 1):  # all resamples agree: Clopper and Pearson's bound
        bound = 0.025 ** (1 / max(rows, 1))
        return [bound, 1.0] if score else [0.0, 1 - bound]
    low, high = -np.inf, np.inf
    if is_built_in(metric) and (classes := needs_classes(metric)) is not None:
        low, high = (0, 1) if classes else (-np.inf, 1) if metric == "r2" else (0, np.inf)
    return np.clip(score + margin, low, high).tolist()

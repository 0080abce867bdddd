"""The personalised models' scores beside the shared model's, on the same rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fedhpo.course.scores.scoring import losses_of, rows_of
from fedhpo.course.trained import Trained
from fedhpo.metrics.held_out import HeldOut, Outputs, joined, lead_margins
from fedhpo.metrics.names import WEIGHTED_AVG, MetricName

_MOST_OUTPUTS = 1 << 20  # in all resamples together
_SHARED, _OWN = 0, 1


@dataclass(frozen=True, eq=False)
class _Part:
    """One split's rows of the scored clients, or of the unseen ones."""

    split: str
    unseen: bool
    clients: np.ndarray
    held: HeldOut
    scored: Outputs  # of `_SHARED` and `_OWN`; the latter changes in place

    def rows(self, clients: np.ndarray) -> np.ndarray:
        """bool [rows]: those of `clients`."""
        return np.isin(self.clients, clients).repeat(np.diff(self.held.offsets))

    def of(self, model: int) -> Outputs:
        return self.scored[0][model, None], self.scored[1][model, None]


class Judge:
    """Each client has the shared model's outputs until it is given others."""

    def __init__(self, trained: Trained) -> None:
        self._trained, self._shared, pool = trained, trained.plan.shared, trained.segment.pool
        self.clients = np.union1d(pool.scored, pool.unseen)
        self.splits = ["val", *["test"] * ("test" in self._shared.splits)]
        self._parts = [
            _Part(split, unseen, clients, held, joined([trained.outputs(split, clients)] * 2))
            for clients, unseen in ((pool.scored, False), (pool.unseen, True))
            for split in self.splits
            if len((held := trained.held_out(split, clients)).y)
        ]

    def gives_log_probabilities(self) -> bool:
        """Whether the outputs are those of a log-softmax, which a mix of two no longer is."""
        task = self._trained.task
        own = [torch.from_numpy(p.scored[0][_SHARED]) for p in self._parts if p.split == "val"]
        are_classes = bool(own and task.data.classes and task.outputs > 1)
        return are_classes and bool((torch.cat(own).logsumexp(1).abs() < 0.01).all())

    def take(self, split: str, clients: np.ndarray, outputs: torch.Tensor) -> None:
        """`outputs` [1, rows, outputs] become those of the clients' own models."""
        task, rows = self._trained.task, rows_of(self._trained.task, split, clients)
        if not rows.offsets[-1]:
            return
        y = rows.of(task.splits[split].y)
        given = outputs[0].numpy(force=True), losses_of(task, outputs, y)[0].numpy(force=True)
        for part in (part for part in self._parts if part.split == split):
            theirs = np.isin(clients, part.clients).repeat(np.diff(rows.offsets))
            for held, new in zip(part.scored, given, strict=True):
                held[_OWN, part.rows(clients)] = new[theirs]

    def fall_back(self, tuned: np.ndarray) -> np.ndarray:
        """Of the clients that are `tuned` (bool), those that keep their own models.

        All do, unless they validate worse than the shared model by the loss or by `hpo.metric`.
        Then those do that are no worse on their own rows; and if that is still worse, none.
        """
        names = (
            MetricName(WEIGHTED_AVG, "val", "avg_loss"),
            replace(self._shared.target, split="val"),
        )
        self._take_back(np.flatnonzero(~tuned))
        if not self._is_worse(names):
            return tuned
        kept = tuned.copy()
        for part in (part for part in self._parts if part.split == "val"):
            for name in (replace(name, suffix="") for name in names):
                shared, own = (
                    part.held.by_client([name.metric], part.of(model))[name.metric][0]
                    for model in (_SHARED, _OWN)
                )
                kept[part.clients[_worse(name, shared, own)]] = False
        self._take_back(np.flatnonzero(~kept))
        if self._is_worse(names):
            kept[:] = False
            self._take_back(self.clients)
        return kept

    def _take_back(self, clients: np.ndarray) -> None:
        for part in self._parts:
            rows = part.rows(clients)
            for held in part.scored:
                held[_OWN, rows] = held[_SHARED, rows]

    def _is_worse(self, names: tuple[MetricName, ...]) -> bool:
        shared, own = (self._results("val", model) for model in (_SHARED, _OWN))
        return any(_worse(n, shared[n.full], own[n.full]) for n in names if n.full in shared)

    def _results(self, split: str, model: int) -> dict[str, float]:
        found: dict[str, float] = {}
        for part in (part for part in self._parts if part.split == split):
            found |= self._trained.results(part.held, part.of(model), split, part.unseen)
        return found

    def scores(self) -> tuple[dict[str, Any], dict[int, dict[str, Any]]]:
        """The fields for all clients together, and for each that is scored."""
        own, shared = (
            {split: self._results(split, model) for split in ("test", "val")}
            for model in (_OWN, _SHARED)
        )
        by_client: dict[int, dict[str, Any]] = {}
        for part in self._parts:
            for model in (_OWN, _SHARED):
                values = part.held.by_client(self._shared.metrics, part.of(model))
                names = [f"{part.split}_{metric}" for metric in values]
                table = np.concatenate(list(values.values())).T.tolist()
                for client, row in zip(part.clients.tolist(), table, strict=True):
                    entry = by_client.setdefault(client, {})
                    entry = entry if model == _OWN else entry.setdefault("shared", {})
                    entry[part.split] = dict(zip(names, row, strict=True))
        return own | {"shared": shared} | self._gain(shared["test"], own["test"]), by_client

    def _gain(self, shared: dict[str, float], own: dict[str, float]) -> dict[str, Any]:
        """How much lower the mean test loss is, and the 95% interval of that."""
        name = MetricName(WEIGHTED_AVG, "test", "avg_loss")
        for part in (part for part in self._parts if part.split == "test" and not part.unseen):
            (noise,) = part.held.noise([name], part.scored, _MOST_OUTPUTS)
            ends = lead_margins(name.metric, noise[:, _SHARED, 0] - noise[:, _OWN, 0], 0)
            gain = shared[name.full] - own[name.full]
            return {"gain": gain, "gain_interval": (gain + ends).tolist()}
        return {"gain": None, "gain_interval": [None, None]}


def _worse(name: MetricName, shared: Any, own: Any) -> Any:
    """Undefined is worse, unless the shared model's score is so too."""
    holds = own >= shared if name.larger_better else own <= shared
    return np.logical_not(holds) & ~np.isnan(shared)

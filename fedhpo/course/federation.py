"""What a method may know of the clients of a search."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fedhpo.course.chain.links import voided
from fedhpo.course.plan.segments import Plan
from fedhpo.course.rounds import Rounds
from fedhpo.data.dataset import FederatedData
from fedhpo.metrics.tokens import counted


class Federation:
    """The clients under the config's own values. `Study.federation` gives one.

    Attributes:
        trainable: The names of the clients that take part and have rows to train on.
        tunable: Those of them that also have rows for `hpo.metric`.
        classes: The label of each class index; None for regression.
        is_table: Whether the inputs are columns of numbers, which `data.standardize` scales.
        model_takes_any_width: Whether the model is a built-in one that starts afresh, and so fits
            any number of inputs.
        fingerprint: JSON data that differs if the data or the model does.
    """

    def __init__(
        self, plan: Plan, fingerprint: dict[str, Any], unscaled: Callable[[], FederatedData]
    ) -> None:
        task, trainable = plan.shared.task, plan.at(1).pool.trainable
        self._plan, self._data, self._unscaled = plan, task.data, cache(unscaled)
        scored = task.splits[plan.shared.target.split].sizes
        self.trainable = tuple(task.data.names[client] for client in trainable)
        self._tunable = tuple(
            task.data.names[client]
            for client in trainable
            if scored[client] and client not in plan.shared.unscored
        )
        self.classes, self.is_table = task.data.classes, bool(task.data.number_columns)
        self.model_takes_any_width, self.fingerprint = task.takes_any_width, fingerprint

    @property
    def tunable(self) -> tuple[str, ...]:
        """Those of `trainable` that also have rows for `hpo.metric`."""
        self._require_not_private()
        return self._tunable

    def _require_not_private(self) -> None:
        if (first := self._plan.at(1)).noise:
            what = f"hpo.scheduler: {first.trial_cfg.hpo.scheduler}"
            raise voided(what, "tunes on what single clients report", "Choose another scheduler.")

    def rows(self, client: str | None = None, raw: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The training inputs and labels of `client`, or of all; `raw` ones are not scaled.

        Where inputs are no single array, each row's is one zero. With labels for each token, each
        labelled token is such a row. A private search refuses a single `client`.
        """
        if client is not None:
            self._require_not_private()
        train, span = (self._unscaled() if raw else self._data).splits["train"], slice(None)
        if client is not None:
            index = self._plan.shared.client(client, "federation.rows")
            span = slice(*train.offsets[index : index + 2])
        y = counted(train.y[span])
        if self._data.source or self._data.targets.positions:
            return np.zeros((len(y), 1), np.float32), y
        return train.x[span], y

    def sampled(self, round: int, repeat: int) -> list[str]:
        """The names of the clients that train in `round` of the repeat with the index `repeat`."""
        self._require_not_private()
        rounds = Rounds(self._plan.shared, [self._plan.at(round)], [repeat])
        return [self._data.names[client] for client in rounds.clients(round)[0]]

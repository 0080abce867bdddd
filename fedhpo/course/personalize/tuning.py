"""Fine-tuning many clients at once, in blocks of bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from fedhpo.course.personalize.choice import EPOCHS, MIXES
from fedhpo.course.plan.client_settings import SettingsTable
from fedhpo.course.scores.own_models import client_weights, fine_tuning, overlay_of
from fedhpo.course.scores.scoring import losses_of, of_trials, rows_of
from fedhpo.course.scores.tokens import row_width
from fedhpo.course.trained import Trained
from fedhpo.engines.device import upload
from fedhpo.engines.interface import LocalWork, Weights
from fedhpo.engines.streams import Purpose, key
from fedhpo.models.client_files import mixed

_OUTPUTS = 1 << 22  # that a block holds


class Tuner:
    """Trains with the winner's optimiser and batches. `clients` are sorted, and have training rows.

    To an engine, each copy of a client's model is a trial with one client.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained, self._task = trained, trained.task
        self._table = SettingsTable([trained.segment.client])
        self.spent = {"client_updates": 0, "local_steps": 0, "evaluations": 0}

    def blocks(self, clients: np.ndarray, copies: int) -> Iterator[np.ndarray]:
        """`clients` in parts whose models and outputs fit, with so many copies for each."""
        task = self._task
        rows = sum(split.sizes[clients] for split in task.splits.values())
        share = np.maximum(rows * row_width(task) / _OUTPUTS, 2 / task.copies_at_once) * copies
        cuts = np.flatnonzero(np.diff(np.floor(share.cumsum() - share))) + 1
        yield from np.split(clients, cuts) if len(clients) else ()

    def start(self, clients: np.ndarray) -> Weights:
        """The models that the winner's clients were scored with, [clients, *shape]."""
        trained = self._trained
        shared, segment, state = trained.plan.shared, trained.segment, trained.state
        weights = {name: w[None] for name, w in self._task.completed(state.weights).items()}
        overlay = overlay_of(shared, segment, trained.repeat, state.memory)
        own = client_weights(weights, [overlay], clients)
        tune = fine_tuning(shared, state.round, [segment], [trained.repeat])
        return tune(own, clients) if tune else own

    def outputs(self, weights: Weights, split: str, clients: np.ndarray) -> torch.Tensor:
        """[copies, rows, outputs], from weights [clients * copies, *shape]."""
        part = self._task.splits[split]
        if part.sizes[clients].any():
            return self._task.engine.predict_own(weights, part, clients)
        copies = len(next(iter(weights.values()))) // len(clients)
        return torch.zeros((copies, 0, row_width(self._task)), device=self._task.device)

    def summed_losses(self, outputs: torch.Tensor, split: str, clients: np.ndarray) -> np.ndarray:
        """[copies, clients], from `outputs`; 0 without rows."""
        task, rows = self._task, rows_of(self._task, split, clients)
        sums = np.zeros((len(outputs), len(clients)))
        if (filled := np.diff(rows.offsets) > 0).any():
            losses = losses_of(task, outputs, rows.of(task.splits[split].y)).numpy(force=True)
            with np.errstate(all="ignore"):
                sums[:, filled] = np.add.reduceat(losses, rows.offsets[:-1][filled], 1, np.float64)
        return sums

    def sweep(self, clients: np.ndarray, rates: Sequence[float], logs: bool) -> np.ndarray:
        """The summed validation losses of a block: [rates, epochs, mixes, clients]."""
        start = self.start(clients)
        shared = self.outputs(start, "val", clients)
        weights = {name: w.repeat_interleave(len(rates), 0) for name, w in start.items()}
        pairs, lr = clients.repeat(len(rates)), np.tile(rates, len(clients))
        losses = np.empty((len(rates), len(EPOCHS), len(MIXES), len(clients)))
        for stretch in range(len(EPOCHS)):
            weights = self._train(weights, pairs, lr, stretch)
            own = self.outputs(weights, "val", clients)
            for place, mix in enumerate(MIXES):
                both = mixed(shared, own, mix, logs)
                losses[:, stretch, place] = self.summed_losses(both, "val", clients)
        self.spent["client_updates"] += len(pairs)
        self.spent["evaluations"] += len(pairs) * len(EPOCHS)
        return losses

    def tuned(
        self, start: Weights, clients: np.ndarray, lr: np.ndarray, epochs: np.ndarray
    ) -> Weights:
        """Each client's model as `sweep` had it at that rate and after those epochs."""
        weights = {name: w.clone() for name, w in start.items()}
        for stretch, length in enumerate(EPOCHS):
            if len(going := np.flatnonzero(epochs >= length)):
                further = self._train(of_trials(weights, going), clients[going], lr[going], stretch)
                index = upload(going, self._task.device)
                for name in self._task.changing:
                    weights[name][index] = further[name].to(weights[name].dtype, copy=True)
        self.spent["client_updates"] += len(clients)
        return weights

    def _train(
        self, weights: Weights, clients: np.ndarray, lr: np.ndarray, stretch: int
    ) -> Weights:
        """The epochs up to `EPOCHS[stretch]`, from those before. Copies share their batches."""
        round, shape = self._trained.state.round, (len(clients), 1)
        settings = replace(
            self._table.at(np.zeros(shape, np.int64), round),
            lr=lr[:, None],
            steps=np.full(shape, np.diff([0, *EPOCHS])[stretch]),
            epochs=np.ones(shape, bool),
        )
        stream = key(self._task.seed, self._trained.repeat, Purpose.FINETUNING, round, stretch)
        keys = np.full(len(clients), stream, np.uint64)
        result = self._task.engine.train(
            weights, LocalWork(clients[:, None], keys, np.ones(shape), settings)
        )
        self.spent["local_steps"] += int(result.steps.sum())
        return result.average

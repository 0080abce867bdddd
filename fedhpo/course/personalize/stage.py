"""The stage: try the grid, choose, train the chosen models again, and judge them."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fedhpo.course.personalize.choice import Choices, Grid
from fedhpo.course.personalize.judging import Judge
from fedhpo.course.personalize.tuning import Tuner
from fedhpo.course.scores.scoring import counts_of, rows_of
from fedhpo.course.trained import Trained
from fedhpo.engines.device import reproducible, upload
from fedhpo.engines.interface import Weights
from fedhpo.engines.threads import one_torch_thread
from fedhpo.errors import logger
from fedhpo.models.client_files import MixedModelsWriter, mixed

_RATE_IF_NONE = 0.01  # where the winner's own is 0
_QUIET_SECONDS = 15.0


@torch.no_grad()
def personalize(trained: Trained, writer: MixedModelsWriter) -> dict[str, Any]:
    """Give the clients' models to `writer`, and return their choices, scores and cost."""
    with reproducible(trained.task.device), one_torch_thread(trained.task.is_small):
        return _Stage(trained).run(writer)


class _Stage:
    """Arrays have an entry for each client of the data."""

    def __init__(self, trained: Trained) -> None:
        self._trained, self._task, pool = trained, trained.task, trained.segment.pool
        self._tuner, self._judge = Tuner(trained), Judge(trained)
        self._logs = self._judge.gives_log_probabilities()
        self._told_at = time.monotonic()
        everyone = np.arange(len(self._task.data.names))
        self._able = np.isin(everyone, self._judge.clients) & (self._task.splits["train"].sizes > 0)
        self._validated = self._task.splits["val"].sizes > 0
        self._pools = self._able & self._validated & np.isin(everyone, pool.scored)

    def run(self, writer: MixedModelsWriter) -> dict[str, Any]:
        grid = self._grid()
        choices = self._train_chosen(grid.choices().only(self._able), writer)
        tuned = choices.mix > 0
        choices = choices.only(self._judge.fall_back(tuned))
        names, kept = self._task.data.names, np.flatnonzero(choices.mix)
        writer.finish(dict(zip(names, choices.mix.tolist(), strict=True)))
        scores, by_client = self._judge.scores()
        per_client = {
            name: {"lr": choices.lr[c], "epochs": choices.epochs[c], "mix": choices.mix[c]}
            | by_client.get(c, {})
            for c, name in enumerate(names)
        }
        return scores | {
            "fell_back": not len(kept),
            "clients_fell_back": int(tuned.sum()) - len(kept),
            "learning_rates": sorted(grid.losses),
            "spent": self._tuner.spent,
            "per_client": per_client,
        }

    def _grid(self) -> Grid:
        """Only validation rows are scored here."""
        everyone = np.arange(len(self._task.data.names))
        rows = counts_of(self._task, rows_of(self._task, "val", everyone))
        clients = np.flatnonzero(self._able & self._validated)
        shared = np.zeros(len(rows))
        for block in self._tuner.blocks(clients, 1):
            outputs = self._tuner.outputs(self._tuner.start(block), "val", block)
            shared[block] = self._tuner.summed_losses(outputs, "val", block)[0]
        centre = self._trained.segment.values["train.optimizer.lr"] or _RATE_IF_NONE
        grid = Grid(centre, shared, rows, self._pools & np.isfinite(shared))
        while len(clients) and (rates := grid.next_rates()):
            for block in self._tuner.blocks(clients, len(rates)):
                self._tell(f"rates up to {max(rates):.3g}", block, clients)
                losses = self._tuner.sweep(block, rates, self._logs)
                for rate, own in zip(rates, losses, strict=True):
                    if rate not in grid.losses:
                        grid.losses[rate] = np.zeros((*own.shape[:2], len(rows)))
                    grid.losses[rate][..., block] = own
        return grid

    def _train_chosen(self, choices: Choices, writer: MixedModelsWriter) -> Choices:
        """Keeping every candidate's model until the choice is made would take unbounded memory."""
        task, tuner, clients = self._task, self._tuner, np.flatnonzero(choices.mix)
        like = {name: w for name, w in task.initial_weights(0).items() if name in task.changing}
        writer.begin(
            dict(zip(task.data.names, choices.mix.tolist(), strict=True)), like, self._logs
        )
        mix = choices.mix.copy()
        for block in tuner.blocks(clients, 2):
            self._tell("the chosen models", block, clients)
            start = tuner.start(block)
            tuned = tuner.tuned(start, block, choices.lr[block], choices.epochs[block])
            writer.add(tuned)
            for split in self._judge.splits:
                both = self._mixed(start, tuned, split, block, mix[block])[1]
                self._judge.take(split, block, both)
            # A model that diverged may get a few validation rows right, but not the training rows.
            outputs = torch.cat(self._mixed(start, tuned, "train", block, mix[block]))
            before, after = tuner.summed_losses(outputs, "train", block)
            mix[block] *= after <= before
        return replace(choices, mix=mix).only(mix > 0)

    def _mixed(
        self, start: Weights, tuned: Weights, split: str, clients: np.ndarray, mix: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs without fine-tuning, and those mixed with the fine-tuned models'."""
        shared, own = (self._tuner.outputs(each, split, clients) for each in (start, tuned))
        by_row = upload(mix.repeat(self._task.splits[split].sizes[clients]), shared.device)
        return shared, mixed(shared, own, by_row.to(shared.dtype)[:, None], self._logs)

    def _tell(self, what: str, block: np.ndarray, clients: np.ndarray) -> None:
        if time.monotonic() - self._told_at >= _QUIET_SECONDS:
            done = int(np.searchsorted(clients, block[0]))
            logger.info("Personalising, %s: %d of %d clients.", what, done, len(clients))
            self._told_at = time.monotonic()

"""From validation losses to each client's rate, epochs and mixing weight."""

from dataclasses import dataclass, field

import numpy as np

EPOCHS = (1, 2, 4, 8)
MIXES = (0.25, 0.5, 0.75, 1.0)  # the weight of the fine-tuned model's outputs
STEP = 3.0  # between neighbouring rates
MOST_RATES = 10
POOLED_ROWS = 100  # that the pooled loss is worth to a client
_SLIGHT = 1e-3  # a change of the pooled loss, as a share of the shared model's


@dataclass(frozen=True, eq=False)
class Choices:
    """Each is [clients], and 0 for a client that keeps the shared model."""

    lr: np.ndarray
    epochs: np.ndarray
    mix: np.ndarray

    def only(self, kept: np.ndarray) -> "Choices":
        """The others keep the shared model."""
        return Choices(self.lr * kept, self.epochs * kept, self.mix * kept)


@dataclass(eq=False)
class Grid:
    """Clients' validation losses, summed over their rows, under each candidate so far."""

    centre: float  # the winner's rate
    shared: np.ndarray  # [clients], without fine-tuning
    rows: np.ndarray  # [clients]
    pools: np.ndarray  # bool [clients]: whose rows make up the pooled loss
    losses: dict[float, np.ndarray] = field(default_factory=dict)  # [epochs, mixes, clients]

    def next_rates(self) -> list[float]:
        """The winner's rate and two below it; then one beyond an end, while that end is best."""
        rates = sorted(self.losses)
        if not rates:
            return [self.centre / STEP**2, self.centre / STEP, self.centre]
        if len(rates) >= MOST_RATES:
            return []
        best = np.array([self._pooled(self.losses[rate]).min() for rate in rates])
        shared = self._pooled(self.shared)
        slight = _SLIGHT * abs(shared)
        if best.min() > shared + slight or best[0] < best[1:].min() - slight:
            return [rates[0] / STEP]
        return [rates[-1] * STEP] if best[-1] < best[:-1].min() else []

    def choices(self) -> Choices:
        """By a client's own loss plus some rows' worth of the pooled loss.

        Among equals the first wins: no fine-tuning, and then the gentlest.
        """
        rates = sorted(self.losses)
        least = self.shared + POOLED_ROWS * self._pooled(self.shared)
        lr, epochs, mix = np.zeros((3, len(self.shared)))
        for rate in rates:
            losses = self.losses[rate]
            scores = np.where(np.isfinite(losses), losses, np.inf)
            scores = (scores + POOLED_ROWS * self._pooled(losses)[..., None]).reshape(-1, len(lr))
            length, weight = np.unravel_index(scores.argmin(0), losses.shape[:2])
            better = scores.min(0) < least
            least = np.where(better, scores.min(0), least)
            lr[better] = rate
            epochs[better] = np.take(EPOCHS, length[better])
            mix[better] = np.take(MIXES, weight[better])
        return Choices(lr, epochs.astype(np.int64), mix)

    def _pooled(self, losses: np.ndarray) -> np.ndarray:
        """The mean loss of a row, from [..., clients].

        A client that diverges will not take that candidate, and must not spoil it for all others.
        So its loss counts only up to the shared model's plus the mean of that.
        """
        rows, shared = self.rows[self.pools], self.shared[self.pools]
        count = max(rows.sum(), 1)
        cap = shared + rows * np.abs(shared).sum() / count
        own = losses[..., self.pools]
        return np.where(np.isfinite(own), np.minimum(own, cap), cap).sum(-1) / count

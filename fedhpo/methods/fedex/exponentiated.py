"""FedEx's update (Khodak et al. 2021): exponentiated gradient steps on the arms' probabilities.

It needs only NumPy and knows nothing of courses, so any federated loop can drive it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedhpo.methods.fedex.arms import draw, usable_reports


class ExponentiatedGradient:
    """One distribution for each factor, shared by all clients. Smaller scores are better."""

    def __init__(
        self,
        sizes: Sequence[int],
        eta0: float = -1.0,
        sched: str = "auto",
        gamma: float = 0.0,
        cutoff: float = 0.0,
    ) -> None:
        self._eta0, self._sched, self._gamma, self._cutoff = eta0, sched, gamma, cutoff
        self._round = 0
        self._squares = [0.0] * len(sizes)  # of each factor's largest gradient entries
        self._past, self._past_weight = 0.0, 0.0  # the baseline's discounted sums
        self._take([np.full(size, -math.log(size)) for size in sizes])

    def _take(self, logs: list[np.ndarray]) -> None:
        self._logs, self.theta = logs, [np.exp(log) for log in logs]
        self.entropy = abs(sum(float(p @ log) for p, log in zip(self.theta, logs, strict=True)))

    def likeliest(self) -> list[int]:
        """The most likely choice of each factor."""
        return [int(log.argmax()) for log in self._logs]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The choices of `count` clients: [clients, factors]."""
        if self.entropy < self._cutoff:
            return np.tile(self.likeliest(), (count, 1))
        return np.array([draw(theta, count, rng) for theta in self.theta]).T

    def update(self, choices: np.ndarray, scores: np.ndarray, val_size: np.ndarray) -> None:
        """Learn from a round: `choices` [clients, factors], `scores` and `val_size` [clients]."""
        self._round += 1
        usable, shares = usable_reports(scores, val_size)
        if self.entropy < self._cutoff or not shares.any():
            return
        baseline = self._past / self._past_weight if self._past_weight else 0.0
        advantages, logs = shares * (usable - baseline), []
        for factor, (log, theta) in enumerate(zip(self._logs, self.theta, strict=True)):
            gradient = np.bincount(choices[:, factor], advantages, len(theta))
            np.divide(gradient, theta, out=gradient, where=theta > 0)
            if largest := float(np.abs(gradient).max()):
                self._squares[factor] += largest * largest
                log = log - self._step(factor, largest) * gradient
                log -= log.max()
                log -= math.log(np.exp(log).sum())
            logs.append(log)
        self._take(logs)
        finite = shares * np.isfinite(scores)
        self._past = self._gamma * self._past + float(finite @ usable / finite.sum())
        self._past_weight = self._gamma * self._past_weight + 1

    def _step(self, factor: int, largest: float) -> float:
        natural = math.sqrt(2 * math.log(len(self.theta[factor])))
        base = self._eta0 if self._eta0 > 0 else natural
        match self._sched:
            case "auto":
                return base / math.sqrt(self._round)
            case "constant":
                return base
            case "aggressive":
                return base / largest
            case "adaptive":
                return base / (math.sqrt(self._squares[factor]) or largest)
            case "scale":
                return base * natural
        raise ValueError(f"Unknown step schedule '{self._sched}'.")

    def state_dict(self) -> dict[str, Any]:
        """All that was learnt."""
        return {
            "round": self._round,
            "logs": list(self._logs),
            "squares": list(self._squares),
            "past": [self._past, self._past_weight],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what `state_dict` gave."""
        self._round, self._squares = state["round"], list(state["squares"])
        self._past, self._past_weight = state["past"]
        self._take(list(state["logs"]))

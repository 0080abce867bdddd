"""FedEx (Khodak et al. 2021): each client tries an arm, and the server learns which are good."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedhpo.config import CN
from fedhpo.course.policy import Choice, Feedback, Policy
from fedhpo.errors import logger
from fedhpo.methods.fedex.arms import read_factors, require_arms
from fedhpo.methods.fedex.exponentiated import ExponentiatedGradient
from fedhpo.methods.fedex.psn import PersonalNetwork
from fedhpo.trials.work import chosen

_NETWORK_STREAM = 0x9541
_DECIMALS = 6


class FedEx(Policy):
    """Draws arms from shared probabilities, or with `hpo.fedex.psn` from each client's own."""

    drops_diverged = True

    def __init__(self, cfg: CN, clients: Sequence[str]) -> None:
        own = cfg.hpo.fedex
        self._diff = own.diff
        self._factors = read_factors(require_arms(own.ss), own.flatten_ss)
        sizes = [len(factor) for factor in self._factors]
        self._form = [own.psn, sizes]
        self._learner: ExponentiatedGradient | PersonalNetwork
        if own.psn:
            rng = np.random.default_rng([cfg.seed, _NETWORK_STREAM])
            self._learner = PersonalNetwork(sizes, len(clients), own.pi_lr, own.cutoff, rng)
        else:
            self._learner = ExponentiatedGradient(sizes, own.eta0, own.sched, own.gamma, own.cutoff)
        self._index = {name: index for index, name in enumerate(clients)}
        self._rounds = 0

    def choose(self, round: int, clients: Sequence[str], rng: np.random.Generator) -> Choice:
        """The params of an arm for each of `clients`."""
        if isinstance(self._learner, PersonalNetwork):
            self._sampled = np.array([self._index[name] for name in clients])
            self._choices = self._learner.draw(self._sampled, rng)
        else:
            self._choices = self._learner.draw(len(clients), rng)  # [clients, factors]
        if len(self._factors) == 1:
            return [self._factors[0][choice] for choice in self._choices[:, 0].tolist()]
        return [chosen(self._factors, choices) for choices in self._choices.tolist()]

    def update(self, feedback: Feedback) -> None:
        """Move the probabilities towards the arms whose clients reported low losses."""
        self._rounds += 1
        self._clients, self._scores = feedback.clients, feedback.loss_after
        self._val_rows = int(feedback.val_size.sum()) * (2 if self._diff else 1)
        if self._diff:
            with np.errstate(invalid="ignore"):
                self._scores = feedback.loss_after - feedback.loss_before
        if self._rounds == 1 and not feedback.val_size.any():
            logger.warning(
                "FedEx learns nothing in rounds whose clients have no validation rows. "
                "Give them some, for example with data.splits."
            )
        if isinstance(self._learner, PersonalNetwork):
            self._learner.update(self._sampled, self._choices, self._scores, feedback.val_size)
        else:
            self._learner.update(self._choices, self._scores, feedback.val_size)

    def state_dict(self) -> dict[str, Any]:
        """All that was learnt."""
        return {"form": self._form, "rounds": self._rounds, "learner": self._learner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`, unless a schedule has changed `psn` or `flatten_ss` since."""
        if state["form"] == self._form:
            self._rounds = state["rounds"]
            self._learner.load_state_dict(state["learner"])

    def decision_record(self) -> dict[str, Any]:
        learner = self._learner
        decision: dict[str, Any] = {
            "clients": list(self._clients),
            "choices": self._choices.tolist(),
            "scores": _rounded(self._scores),
            "entropy": round(learner.entropy, _DECIMALS),
            "val_rows": self._val_rows,
        }
        if self._rounds == 1:
            decision["factors"] = self._factors
        if isinstance(learner, ExponentiatedGradient):
            return decision | {"theta": [_rounded(theta) for theta in learner.theta]}
        if self._rounds == 1:
            decision["all_clients"] = list(self._index)
        return decision | {
            "theta": [_rounded(theta.mean(0)) for theta in learner.theta],
            "client_theta": [theta[self._sampled].round(3).tolist() for theta in learner.theta],
            "likeliest": learner.likeliest().tolist(),
        }


def _rounded(values: np.ndarray) -> list[float]:
    return values.round(_DECIMALS).tolist()

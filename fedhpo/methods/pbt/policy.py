"""FedPop's local search (Chen et al. 2025): a small population of client params in one course.

Slots are dealt to the sampled clients at random in each round. In a fixed order, a slot's score
would tell how hard its client's data is, and little about its params.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedhpo.config import CN
from fedhpo.course.policy import Feedback, Policy
from fedhpo.search.perturb import Spread, client_keys, nearby, within
from fedhpo.search.space import Space
from fedhpo.trials.work import Params

INTERVAL, DISCOUNT, REPLACED = 5, 0.9, 0.3


class FedPop(Policy):
    """One slot for each sampled client, near the member's own params."""

    drops_diverged = True

    def __init__(self, cfg: CN, client_names: Sequence[str]) -> None:
        self._space = Space(cfg.hpo.ss)
        table = cfg.hpo.table
        self._spread = Spread(table.eps, table.lr_decades, table.always_move)
        self._member = table.idx
        values = cfg.flat()
        known = self._space.active({key: values[key] for key in self._space.keys if key in values})
        self._keys = client_keys(cfg, self._space)
        self._centre = {key: value for key, value in known.items() if self._holds(key, value)}
        self._slots: list[Params] = []
        self._losses, self._weights = np.zeros(0), np.zeros(0)  # discounted sums, for each slot
        self._dealt, self._record = np.zeros(0, dtype=int), dict[str, Any]()

    def _holds(self, key: str, value: Any) -> bool:
        """A user's schedule can set a value that is not among the choices; that one stays."""
        dimension = self._space.dimensions[key]
        return dimension.kind != "cate" or value in dimension.choices

    def _perturbed(self, params: Params, rng: np.random.Generator) -> Params:
        moved = nearby(self._space, self._centre | params, self._keys, rng, self._spread)
        moved = within(self._space, moved, self._centre, self._spread)
        return {key: moved[key] for key in self._keys if key in moved}

    def choose(self, round: int, clients: Sequence[str], rng: np.random.Generator) -> list[Params]:
        if len(self._slots) != len(clients):
            self._slots = [self._perturbed({}, rng) for _ in clients]
            self._losses, self._weights = np.zeros((2, len(clients)))
        elif (round - 1) % INTERVAL == 0:
            self._replace_the_worst(rng)
        self._dealt = rng.permutation(len(clients))
        return [self._slots[slot] for slot in self._dealt]

    def _replace_the_worst(self, rng: np.random.Generator) -> None:
        scored = np.flatnonzero(self._weights)
        ranked = scored[np.argsort(self._losses[scored] / self._weights[scored], kind="stable")]
        if len(ranked) > 1:
            count = max(int(REPLACED * len(ranked) + 1e-9), 1)
            for slot in ranked[-count:]:
                self._slots[slot] = self._perturbed(self._slots[rng.choice(ranked[:count])], rng)
        # Losses fall as the course goes on, so only scores from the same rounds can be compared.
        self._losses, self._weights = np.zeros((2, len(self._slots)))

    def update(self, feedback: Feedback) -> None:
        self._losses, self._weights = self._losses * DISCOUNT, self._weights * DISCOUNT
        reported = feedback.val_size > 0
        losses = np.nan_to_num(feedback.loss_after[reported], nan=np.inf, posinf=np.inf)
        self._losses[self._dealt[reported]] += losses
        self._weights[self._dealt[reported]] += 1
        self._record = {
            "clients": list(feedback.clients),
            "params": list(feedback.params),
            "scores": feedback.loss_after.tolist(),
            "val_rows": int(feedback.val_size.sum()),
        }

    def decision_record(self) -> dict[str, Any]:
        return self._record

    def state_dict(self) -> dict[str, Any]:
        sums = {"losses": self._losses, "weights": self._weights}
        return {"member": self._member, "centre": self._centre, "slots": self._slots, **sums}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # A member that has copied another draws new slots.
        if (state["member"], state["centre"]) == (self._member, self._centre):
            self._slots, self._losses = state["slots"], state["losses"]
            self._weights = state["weights"]

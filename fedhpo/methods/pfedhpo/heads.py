"""How the network's outputs [clients, width] stand for a distribution over params.

A draw is an array [clients, keys]. Slopes are those of the search's loss along the outputs.
"""

from typing import Any

import numpy as np

from fedhpo.search.scales import scale_of
from fedhpo.search.space import Space
from fedhpo.trials.work import Params

CUTS, ENTROPY_BONUS = 10, 0.1
FIRST_DEVIATION, LAST_DEVIATION = 0.2, 0.02
HEAD_START = 2.0  # what the logit of the anchor's value has over the others at first
MARGIN = 0.1  # a Gaussian starts so far from the cube's faces, where the sigmoid is flat


class SoftmaxHeads:
    """A softmax for each key, over its choices or over its range cut into values."""

    # Of the network's first weights. With less, all clients settle on one value before it can tell
    # them apart.
    first_scale = 1.0

    def __init__(self, space: Space) -> None:
        self.space = space
        self._values = {key: _values(space, key) for key in space.keys}
        sizes = [len(values) for values in self._values.values()]
        self.width, self._edges = sum(sizes), np.cumsum(sizes)[:-1]

    def _log_probabilities(self, outputs: np.ndarray) -> list[np.ndarray]:
        heads = np.split(outputs, self._edges, axis=1)
        return [head - np.logaddexp.reduce(head, axis=1, keepdims=True) for head in heads]

    def around(self, params: Params) -> np.ndarray:
        """Outputs [width] that favour the values nearest to `params`."""
        heads, known = [], _known(self.space, params)
        for key, values in self._values.items():
            scale = scale_of(key, self.space.dimensions[key])
            unit = scale.to_unit(known[key]) if key in known else 0.5
            distances = np.array([abs(scale.to_unit(value) - unit) for value in values])
            heads.append(HEAD_START * (distances == distances.min()))
        return np.concatenate(heads)

    def draw(self, outputs: np.ndarray, noise: np.ndarray, progress: float) -> np.ndarray:
        """The index of a value for each client and key, given standard normal `noise`."""
        from scipy.special import log_ndtr

        return self.mode(outputs - np.log(-log_ndtr(noise)))  # Gumbel noise

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        """The most likely draw."""
        return np.stack([head.argmax(1) for head in np.split(outputs, self._edges, axis=1)], 1)

    def params(self, drawn: np.ndarray) -> Params:
        """One client's draw as params, without the inactive keys."""
        pairs = zip(self._values.items(), drawn.tolist(), strict=True)
        return self.space.active({key: values[index] for (key, values), index in pairs})

    def slope(
        self, outputs: np.ndarray, drawn: np.ndarray, credit: np.ndarray, progress: float
    ) -> np.ndarray:
        """Of -credit * log pi(drawn), less the entropy bonus, as a mean over the clients."""
        slopes = []
        for key, log in enumerate(self._log_probabilities(outputs)):
            probability = np.exp(log)  # [clients, values]
            entropy = -(probability * log).sum(1, keepdims=True)
            chosen = drawn[:, key, None] == np.arange(log.shape[1])
            bonus = ENTROPY_BONUS * probability * (log + entropy)
            slopes.append(credit[:, key, None] * (probability - chosen) + bonus)
        return np.hstack(slopes) / len(outputs)


class GaussianHeads:
    """A Gaussian on the unit cube around a sigmoid, which narrows as `progress` goes to 1."""

    first_scale = 0.1  # with more, the sampling noise in an encoding shows in the params

    def __init__(self, space: Space) -> None:
        self.space, self.width = space, len(space)

    def around(self, params: Params) -> np.ndarray:
        """Outputs [width] whose mode is `params`, or near it."""
        point = self.space.to_unit(_known(self.space, params)).clip(MARGIN, 1 - MARGIN)
        return np.log(point / (1 - point))

    def draw(self, outputs: np.ndarray, noise: np.ndarray, progress: float) -> np.ndarray:
        """A point for each client, maybe outside the cube, given standard normal `noise`."""
        return self.mode(outputs) + _deviation(progress) * noise

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        """The most likely draw."""
        return (1 + np.tanh(outputs / 2)) / 2

    def params(self, drawn: np.ndarray) -> Params:
        """One client's draw as params, clipped to the space and without the inactive keys."""
        return self.space.from_unit(drawn)

    def slope(
        self, outputs: np.ndarray, drawn: np.ndarray, credit: np.ndarray, progress: float
    ) -> np.ndarray:
        """Of -credit * log pi(drawn), as a mean over the clients."""
        mean = self.mode(outputs)
        along_mean = credit * (mean - drawn) / _deviation(progress) ** 2
        return along_mean * mean * (1 - mean) / len(outputs)


Heads = SoftmaxHeads | GaussianHeads


def heads_for(space: Space, discrete: bool) -> Heads:
    """The heads that `hpo.pfedhpo.discrete` asks for."""
    return SoftmaxHeads(space) if discrete else GaussianHeads(space)


def _known(space: Space, params: Params) -> Params:
    """Those of `params` that the space has. The config's own values may lie outside it."""

    def is_known(key: str) -> bool:
        own = space.dimensions[key]
        return params[key] in own.choices if own.choices else own.lower <= params[key] <= own.upper

    return {key: params[key] for key in params if is_known(key)}


def _deviation(progress: float) -> float:
    return FIRST_DEVIATION + progress * (LAST_DEVIATION - FIRST_DEVIATION)


def _values(space: Space, key: str) -> list[Any]:
    dimension = space.dimensions[key]
    if dimension.kind == "cate":
        return list(dimension.choices)
    units = np.linspace(0, 1, CUTS).tolist()
    return list(dict.fromkeys(scale_of(key, dimension).from_unit(unit) for unit in units))

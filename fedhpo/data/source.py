"""Inputs that are no single array: a mapping of arrays, rows that are read when needed, a graph.

A split's `x` then holds a handle for each row, int64 [rows, 1]. So batching, splitting and scoring
treat such rows as any others, and only the call of the model turns handles into inputs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.errors import ConfigError

if TYPE_CHECKING:
    from torch import Tensor

    from fedhpo.data.dataset import Split


class Source:
    """Hands out the inputs of rows. It never changes, so all copies of a model share one."""

    kind = ""  # for messages: 'a graph'
    input_shape: tuple[int, ...] = ()  # what a model's factory is told
    tokens = False  # whether the inputs are an array of whole numbers
    rows_at_once = 256  # in one forward pass of `predict`
    # Where the rows are a graph's nodes: the splits as the server scores them, with all edges.
    uncut: Mapping[str, Split] | None = None

    def inputs(self, handles: Tensor, training: bool) -> Any:
        """What a model takes for the rows `handles`, int64 [rows], on their device.

        In `training` it may draw from torch's global generator, which the course has seeded.
        """
        raise NotImplementedError

    def outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        """What a model's `forward` gives for those rows. A mapping goes to it as keywords."""
        inputs = self.inputs(handles, training)
        if isinstance(inputs, Mapping):
            return call_with_keywords(forward, inputs)
        return forward(inputs)

    def fingerprint(self) -> bytes:
        """Differs if the inputs do."""
        raise NotImplementedError

    def stored(self) -> dict[str, Any]:
        """Further fields of a model file, as JSON data: see `fedhpo.data.readers`."""
        return {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Source:
        return self


def call_with_keywords(forward: Callable[..., Any], inputs: Mapping[str, Any]) -> Any:
    """`forward(**inputs)`, with an error that names any key which does not fit."""
    try:
        return forward(**inputs)
    except TypeError:
        signature = inspect.signature(getattr(forward, "forward", forward))
        try:
            signature.bind_partial(**inputs)
            signature.bind(**inputs)
        except TypeError as error:
            raise ConfigError(
                f"The inputs go to the model as the keywords {', '.join(inputs)}, but its forward "
                f"takes {', '.join(signature.parameters) or 'nothing'}: {error}. Change the keys "
                "or the model."
            ) from None
        raise


def handles_of(rows: np.ndarray) -> np.ndarray:
    """The `x` of the rows with these indices."""
    return rows.astype(np.int64)[:, None]

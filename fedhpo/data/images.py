"""Images as the models take them, and `data.transform`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fedhpo.data.settings import DataSettings
from fedhpo.errors import ConfigError

_CHANNELS = (1, 3, 4)
_EXAMPLE = "[[ToTensor], [Normalize, {mean: [0.5], std: [0.5]}]]"
SCALED = "inputs: images, scaled from 0..255 to 0..1"


def are_pixels(x: np.ndarray) -> bool:
    """Whether the rows are uint8 images. Rows of one axis may be tokens."""
    return x.dtype == np.uint8 and x.ndim in (3, 4)


def from_pixels(pixels: np.ndarray) -> np.ndarray:
    """uint8 images, with channels first, last or absent, as [rows, channels, height, width]."""
    if pixels.ndim == 3:
        pixels = pixels[:, None]
    elif pixels.shape[3] in _CHANNELS and pixels.shape[1] not in _CHANNELS:
        pixels = pixels.transpose(0, 3, 1, 2)
    images = pixels.astype(np.float32, order="C")
    images /= 255
    return images


def transform(x: np.ndarray, settings: DataSettings) -> None:
    """Apply `data.transform` in place, if `x` is float32 [rows, channels, height, width]."""
    if x.ndim != 4 or x.dtype != np.float32:
        settings.without_effect(["transform"], f"inputs of shape {x.shape[1:]} are not images")
        return
    apply_steps(x, settings.transform)


def apply_steps(x: np.ndarray, steps: Iterable[Any]) -> None:
    """The steps of a `data.transform`, in place."""
    for step in steps:
        name, *args = step if isinstance(step, list | tuple) and step else [step]
        if name == "Normalize":
            mean, std = _mean_and_std(args, x.shape[1])
            x -= mean
            x /= std
        elif name != "ToTensor":
            raise ConfigError(
                f"data.transform: {name!r} is not supported. The steps are those of {_EXAMPLE}."
            )


def _mean_and_std(args: list[Any], channels: int) -> list[np.ndarray]:
    given = args[0] if len(args) == 1 and isinstance(args[0], Mapping) else {}
    try:
        both = [np.array(given[key], np.float32).reshape(-1, 1, 1) for key in ("mean", "std")]
    except (KeyError, TypeError, ValueError):
        both = []
    fits = all(len(values) in (1, channels) and np.isfinite(values).all() for values in both)
    if len(given) != 2 or not both or not fits or (both[1] <= 0).any():
        raise ConfigError(
            "data.transform: Normalize takes a mean and a positive std, one for all channels or "
            f"for each of the {channels}, as in {_EXAMPLE}."
        )
    return both

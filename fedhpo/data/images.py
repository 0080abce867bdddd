"""Images as the models take them, and `data.transform`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fedhpo.config.places import at
from fedhpo.config.sections.lazy import CROP, FLIP, random_step
from fedhpo.data.settings import DataSettings
from fedhpo.errors import ConfigError

_CHANNELS = (1, 3, 4)
_EXAMPLE = "[[ToTensor], [Normalize, {mean: [0.5], std: [0.5]}]]"
SIZING = ("Resize", "CenterCrop")  # steps for image files, taken as they are decoded
SCALED = "inputs: images, scaled from 0..255 to 0..1"


def are_pixels(x: np.ndarray) -> bool:
    """Whether the rows are uint8 images. Rows of one axis may be tokens."""
    return x.dtype == np.uint8 and x.ndim in (3, 4)


def has_channels_last(shape: Sequence[int]) -> bool:
    """Whether an image of this shape is [height, width, channels]."""
    return shape[2] in _CHANNELS and shape[0] not in _CHANNELS


def from_pixels(pixels: np.ndarray) -> np.ndarray:
    """uint8 images, with channels first, last or absent, as [rows, channels, height, width]."""
    if pixels.ndim == 3:
        pixels = pixels[:, None]
    elif has_channels_last(pixels.shape[1:]):
        pixels = pixels.transpose(0, 3, 1, 2)
    images = pixels.astype(np.float32, order="C")
    images /= 255
    return images


def transform(x: np.ndarray, settings: DataSettings) -> None:
    """Apply `data.transform` in place, if `x` is float32 [rows, channels, height, width]."""
    if x.ndim != 4 or x.dtype != np.float32:
        settings.without_effect(["transform"], f"inputs of shape {x.shape[1:]} are not images")
        return
    for name, arguments in steps_of(settings.transform):
        if name in (FLIP, CROP):
            with at("", "data.transform"):
                random_step(name, arguments[0] if arguments else {})
    apply_steps(x, settings.transform, passed_over=())


def steps_of(transform: Iterable[Any]) -> list[tuple[Any, list[Any]]]:
    """Each step's name, and what follows that."""
    steps = (step if isinstance(step, list | tuple) and step else [step] for step in transform)
    return [(name, arguments) for name, *arguments in steps]


def apply_steps(x: np.ndarray, steps: Iterable[Any], passed_over: Collection[str] = SIZING) -> None:
    """The steps of a `data.transform`, in place. Its random ones are left to training."""
    for name, args in steps_of(steps):
        if name == "Normalize":
            mean, std = _mean_and_std(args, x.shape[1])
            x -= mean
            x /= std
        elif name not in ("ToTensor", FLIP, CROP, *passed_over):
            raise ConfigError(
                f"data.transform: {name!r} is not supported. The steps are those of {_EXAMPLE}, "
                f"{FLIP} and {CROP}, and for data.type imagefolder {' and '.join(SIZING)}."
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

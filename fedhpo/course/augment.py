"""Random flips and crops of training images, as the first step of the model's forward pass.

Their randomness is that of dropout, whose masks each engine keys by the course's streams. So the
loop and the fused engine see the same images, whatever the cohort.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.config import CN
from fedhpo.config.places import at
from fedhpo.config.sections.lazy import CROP, FLIP, random_step
from fedhpo.course.cache import Notices
from fedhpo.data import images
from fedhpo.data.dataset import FederatedData
from fedhpo.errors import ConfigError

_BITS = 16  # of a random number


@dataclass(frozen=True)
class Augmentation:
    """The steps with their checked arguments, for images of one shape."""

    steps: tuple[tuple[str, dict[str, Any]], ...]
    black: tuple[float, ...]  # in each channel, after normalising
    channels_last: bool

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        shape = x.shape
        x = x.movedim(3, 1) if self.channels_last else x if x.ndim == 4 else x[:, None]
        for name, given in self.steps:
            if name == FLIP:
                x = torch.where((_uniforms(x) < given["p"])[:, None, None, None], x.flip(3), x)
            else:
                left, top, right, bottom = given["padding"]
                x = self._shifted(self._shifted(x, 2, top, bottom), 3, left, right)
        return (x.movedim(1, 3) if self.channels_last else x.reshape(shape)).contiguous()

    def _shifted(self, x: torch.Tensor, axis: int, before: int, after: int) -> torch.Tensor:
        """A crop along `axis` of the padded images [rows, channels, height, width]."""
        length = x.shape[axis]
        starts = (_uniforms(x) * (before + after + 1)).long() - before
        places = starts[:, None] + torch.arange(length, device=x.device)
        places = places[:, None, :, None] if axis == 2 else places[:, None, None, :]
        within = places.clamp(0, length - 1)
        black = torch.tensor(self.black, dtype=x.dtype, device=x.device)[:, None, None]
        return torch.where(places == within, x.gather(axis, within.expand(x.shape)), black)


def _uniforms(x: torch.Tensor) -> torch.Tensor:
    """A number in [0, 1) for each row, whose binary digits are a mask of dropout."""
    halves = 0.5 ** torch.arange(2, _BITS + 2, dtype=torch.float32, device=x.device)
    return nn.functional.dropout(halves.expand(len(x), -1), 0.5, training=True).sum(1)


def augmentation_of(cfg: CN, data: FederatedData, notices: Notices) -> Augmentation | None:
    """What `data.augment` and the random steps of `data.transform` ask for, if anything."""
    transform = data.preparation.get("transform") or data.preparation.get("transformed", ())
    shape = data.input_shape
    listed = {
        "transform": [step for step in images.steps_of(transform) if step[0] in (FLIP, CROP)],
        "augment": images.steps_of(cfg.data.augment),
    }
    if not any(listed.values()):
        return None
    are_floats = data.splits["train"].x.dtype.kind == "f" or getattr(data.source, "floats", False)
    if len(shape) not in (2, 3) or not are_floats:
        notices.warn(f"data.augment has no effect: inputs of shape {shape} are not images.")
        return None
    channels_last = len(shape) == 3 and images.has_channels_last(shape)
    size, steps = list(shape[:2] if channels_last else shape[-2:]), {}
    for key, own in listed.items():
        for name, arguments in own:
            with at("", f"data.{key}"):
                if name in steps:
                    raise ConfigError(f"{name} is there twice, with data.transform. Keep one.")
                steps[name] = random_step(name, arguments[0] if arguments else {})
                if steps[name].get("size", size) != size:
                    raise ConfigError(
                        f"{name}'s size must be the images' own, {size}, at which they are "
                        "evaluated. Leave it out."
                    )
    black = np.zeros((1, 1 if channels_last or len(shape) == 2 else shape[0], 1, 1), np.float32)
    images.apply_steps(black, transform)
    return Augmentation(tuple(sorted(steps.items())), tuple(black.ravel().tolist()), channels_last)


def augmenting(factory: Callable[..., Any], augment: Augmentation | None) -> Callable[..., Any]:
    """`factory`, whose models augment their inputs in training mode."""
    if augment is None:
        return factory

    def build(model_cfg: Any, input_shape: tuple[int, ...]) -> Any:
        model = factory(model_cfg, input_shape)
        if isinstance(model, torch.jit.ScriptModule):
            raise ConfigError(
                "data.augment cannot reach into a model in TorchScript. Pass the plain module, or "
                "one that holds it: torch.nn.Sequential(model)."
            )
        if isinstance(model, nn.Module):
            model.forward = functools.partial(_forward, model, model.forward, augment)
        return model

    return build


def _forward(
    model: nn.Module, forward: Callable[..., Any], augment: Augmentation, x: torch.Tensor
) -> Any:
    return forward(augment(x) if model.training else x)

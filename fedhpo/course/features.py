"""Where only a model's head trains, each row's features are computed once for a search."""

import random
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedhpo.course.cache import Cache
from fedhpo.data.source import Source
from fedhpo.engines.calling import outputs_of
from fedhpo.engines.device import DeviceSplit
from fedhpo.engines.dropout import KeyedDropout
from fedhpo.engines.habits import shaken_copy
from fedhpo.engines.plain_steps import sample_of
from fedhpo.errors import InputError
from fedhpo.models.copies import copy_model
from fedhpo.models.generators import all_seeded
from fedhpo.models.head import Cut, Head, cuts
from fedhpo.models.state import carried_state, dense_state, widened

_MOST_BYTES = 1 << 29  # of all rows' features
_ROWS_AT_ONCE = 32
_ROWS_OF_SOURCE = 256  # that are read again, to see whether they are augmented
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 3e-2

Splits = dict[str, DeviceSplit]
# By the data, the frozen weights and the cut: each split's features, on the CPU. There are several
# where models differ in something else, such as their pooling.
Computed = Cache[list[dict[str, Tensor]]]


@dataclass(frozen=True)
class ShortCut:
    """A head, and splits of its inputs, on which a course gives what the whole model's gives."""

    head: nn.Module
    splits: Splits


def short_cut(
    model: nn.Module, splits: Splits, source: Source | None, computed: Computed, key: Hashable
) -> ShortCut | None:
    """None unless the rest of `model` gives each row the same features, whatever its batch.

    `key` stands for the data and the frozen weights.
    """
    x = sample_of(splits["train"]).x
    try:
        with all_seeded(0, x.device):
            cut = next(_sound_cuts(model, x, source), None)
            if cut is None or (source and _is_augmented(source, splits["train"].x)):
                return None
            known = computed.get((key, str(cut.steps[0]), cut.pooled_later), list)
            at_once = source.rows_at_once if source else _ROWS_AT_ONCE
            features = _features(cut, copy_model(model).eval(), splits, known, at_once)
    except InputError:
        raise
    except Exception:  # whatever the user's code makes of this; the whole model then trains
        return None
    if features is None:
        return None
    parts = {name: replace(part, x=features[name].to(x.device)) for name, part in splits.items()}
    return ShortCut(Head(copy_model(model), cut.steps), parts)


def _sound_cuts(model: nn.Module, x: Tensor, source: Source | None) -> Iterator[Cut]:
    with torch.no_grad():
        found = list(cuts(copy_model(model), x))
    for cut in found:
        head = Head(model, cut.steps)
        if dense_state(head).keys() != carried_state(model).keys():
            continue
        try:
            if _are_fixed(cut, shaken_copy(model), x, source) and _trains_alike(cut, model, x):
                yield cut
        except RuntimeError:  # the head does not fit its features
            continue


def _are_fixed(cut: Cut, model: nn.Module, x: Tensor, source: Source | None) -> bool:
    """Whether the features depend on no trained weight, random number, mode or other row."""
    states: list[Any] = [] if source else [_random_state(x.device)]

    def note(layer: nn.Module, inputs: Any) -> None:
        if not states:  # a source may draw a seed that it then has no use for
            states.append(_random_state(x.device))

    for layer in model.children():
        if not isinstance(layer, torch.jit.ScriptModule):
            layer.register_forward_pre_hook(note)
    with torch.enable_grad():
        training = cut.features(model.train(), x)
    if training.requires_grad or states != [_random_state(x.device)] or len(training) != len(x):
        return False
    with torch.no_grad():
        apart = torch.cat([cut.features(model.eval(), rows) for rows in (x[:3], x[3:])])
    return _close(training, apart, _tolerance(model))


def _random_state(device: torch.device) -> list[Any]:
    of_torch = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    own = [torch.get_rng_state().tolist(), None if of_torch is None else of_torch.tolist()]
    of_numpy: Any = np.random.get_state()
    return [*own, of_numpy[1].tolist(), of_numpy[2], random.getstate()]


def _trains_alike(cut: Cut, model: nn.Module, x: Tensor) -> bool:
    """Whether the head gives the whole model's outputs and gradients, on a batch of a new size."""
    x, whole = x[:3], shaken_copy(model)
    head = Head(copy_model(whole), cut.steps)
    with torch.no_grad():
        features = cut.features(whole.eval(), x)
    names = [name for name, _ in head.named_parameters()]
    pairs = zip(_passes(whole, x, names), _passes(head, features, names), strict=True)
    return all(_close(*pair, _tolerance(model)) for pair in pairs)


def _passes(model: nn.Module, x: Tensor, names: list[str]) -> list[Tensor]:
    masks, found = KeyedDropout(model), []
    seed = torch.tensor(0x2545F491, dtype=torch.int32, device=x.device)
    for rate in (None, 0.25):
        with all_seeded(0, x.device), torch.enable_grad(), masks.step(seed, rate):
            outputs = outputs_of(model.train(), x.clone())
        with torch.enable_grad():
            outputs.sin().sum().backward()
        found.append(outputs.detach())
    gradients = [model.get_parameter(name).grad for name in names]
    found.append(torch.cat([widened(g).flatten() for g in gradients if g is not None]))
    with all_seeded(0, x.device), torch.no_grad():
        return [*found, outputs_of(model.eval(), x.clone())]


def _tolerance(model: nn.Module) -> float:
    is_half = any(parameter.itemsize < 4 for parameter in model.parameters())
    return _HALF_TOLERANCE if is_half else _TOLERANCE


def _close(first: Tensor, second: Tensor, tolerance: float) -> bool:
    if first.shape != second.shape:
        return False
    first, second = first.detach().double(), second.detach().to(first.device).double()
    return bool((first - second).norm() <= tolerance * first.norm())


def _is_augmented(source: Source, x: Tensor) -> bool:
    rows = np.linspace(0, len(x) - 1, _ROWS_OF_SOURCE).astype(np.int64)
    for handles in x[torch.from_numpy(rows), 0].split(_ROWS_AT_ONCE):
        usual, *drawn = (source.inputs(handles, training) for training in (False, True, True))
        if not all(_equal(usual, other) for other in drawn):
            return True
    return False


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping):
        return all(_equal(value, second[name]) for name, value in first.items())
    if isinstance(first, list | tuple):
        return all(map(_equal, first, second))
    return bool(torch.equal(first, second) if torch.is_tensor(first) else first == second)


@torch.no_grad()
def _features(
    cut: Cut, model: nn.Module, splits: Splits, known: list[dict[str, Tensor]], at_once: int
) -> dict[str, Tensor] | None:
    """Of all rows, from `known` or added to it. None if they are too many or of unlike shapes."""
    like = cut.features(model, sample_of(splits["train"]).x)
    for features in known:
        if _close(like, features["sample"], _TOLERANCE):
            return features
    if like[0].nbytes * sum(len(part.x) for part in splits.values()) > _MOST_BYTES:
        return None
    features = {"sample": like.cpu().clone()}
    for name, part in splits.items():
        own = features[name] = torch.empty((len(part.x), *like.shape[1:]), dtype=like.dtype)
        for start in range(0, len(own), at_once):
            # Never one row alone, whose axis a `.squeeze()` would take.
            batch = torch.arange(start, min(start + at_once, len(own)))
            batch = batch.repeat(2) if len(batch) == 1 else batch
            found = cut.features(model, part.x[batch])
            if found.shape[1:] != like.shape[1:]:
                return None
            own[batch] = found.cpu()
    known.append(features)
    return features

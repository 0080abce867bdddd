"""The quickest engine on which a user's model trains as it does in plain torch."""

import traceback
from collections.abc import Callable, Generator
from pathlib import Path

import torch
from torch import nn

from fedhpo.engines import Maker, candidates
from fedhpo.engines.calling import first_sentence
from fedhpo.engines.device import DeviceSplit
from fedhpo.engines.habits import Habits, habits_of
from fedhpo.engines.interface import Criterion
from fedhpo.engines.plain_steps import difference, engine_steps, plain_steps, sample_of
from fedhpo.errors import ConfigError, InputError, logger
from fedhpo.models.generators import generators_spared
from fedhpo.models.state import HELD, ModelState

_ANY_RATE = 0.01


def raised_by_torch(error: Exception) -> bool:
    """Whether torch refused the model. What the model's own code raises fails only its trial."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    is_full = isinstance(error, torch.OutOfMemoryError)
    return raised_in.is_relative_to(Path(torch.__file__).parent) and not is_full


def checked_maker(
    choice: str,
    model: nn.Module,
    own: nn.Module,
    criterion: Criterion,
    train: DeviceSplit,
) -> tuple[Maker, Habits]:
    """The first of `candidates` that holds to the steps of `own`, which `model` copies."""
    with generators_spared(own), generators_spared(model):
        return _choose(choice, model, own, criterion, train)


def _choose(
    choice: str, model: nn.Module, own: nn.Module, criterion: Criterion, train: DeviceSplit
) -> tuple[Maker, Habits]:
    sample, habits = sample_of(train), Habits()
    few, place = {"train": sample, "val": sample}, f"The model '{type(own).__name__}'"
    start, held = ModelState(model, {}).read(), HELD.get(model, ())
    try:
        habits = habits_of(model, sample.x)
        start |= habits.unsaved
        plain = plain_steps(own, criterion, sample, habits, held)
    except InputError:
        raise
    except Exception as error:  # whatever the user's code raises
        # Written-out passes can train what autograd cannot, such as dropout in place after ReLU.
        make = next(candidates(choice, model, criterion, train, habits))
        try:
            engine_steps(make(few), start, sample, _ANY_RATE)
        except Exception:
            if raised_by_torch(error):
                raise ConfigError(
                    f"{place} cannot take a step in plain torch: {first_sentence(error)}. Mend it, "
                    "so that criterion(model(x), y).mean().backward() runs in training mode."
                ) from error
        return make, habits

    def fault(make: Maker) -> str:
        try:
            trials = engine_steps(make(few), start, sample, plain.lr)
        except Exception as error:  # whatever the user's code raises on this engine
            return f"a step fails ({first_sentence(error)})"
        found = next(filter(None, (difference(start, plain, t, habits) for t in trials)), "")
        return found and f"after two steps, {found} than in plain torch"

    make, cause = _first_sound(candidates(choice, model, criterion, train, habits), fault)
    again = plain_steps(own, criterion, sample, habits, held) if cause else plain
    if cause and not difference(start, plain, again, habits):
        raise ConfigError(
            f"{place} does not train here as it does by itself: {cause}. Each client trains a "
            "copy from the state_dict, so keep all that training changes in parameters and "
            "buffers, and reach them through `self`, not through a global name."
        )
    if cause:
        logger.warning(
            "%s gives other results each time from the same weights, rows and seeds. So its "
            "training cannot be checked, and a resume is not exact.",
            place,
        )
    return make, habits


def _first_sound(
    makers: Generator[Maker, str, None], fault: Callable[[Maker], str]
) -> tuple[Maker, str]:
    """The first engine without a fault; or else the last, and its fault."""
    make = next(makers)
    while cause := fault(make):
        try:
            make = makers.send(cause)
        except StopIteration:
            break
    return make, cause

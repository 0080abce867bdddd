"""The criterion that a config asks for, and what it takes a model's outputs for."""

import logging
from typing import Any

import numpy as np
import torch

from fedhpo.course.cache import Notices
from fedhpo.data.arrays import value_key
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.engines.calling import as_outputs
from fedhpo.engines.interface import Criterion
from fedhpo.errors import ConfigError
from fedhpo.metrics.logits import logits_of
from fedhpo.metrics.predictions import Reading
from fedhpo.metrics.tokens import IGNORED, counted
from fedhpo.models import criteria
from fedhpo.models.generators import all_seeded
from fedhpo.models.readings import reading_of
from fedhpo.register import CRITERIA

_CPU = torch.device("cpu")
# The same loss, with the last step of the model in it.
_ON_LOGITS = {"NLLLoss": "CrossEntropyLoss", "BCELoss": "BCEWithLogitsLoss"}


def criterion_name(given: str, data: FederatedData, is_built_in: bool, notices: Notices) -> str:
    """The registered name for `criterion.type`. Built-in models give logits."""
    usual = "BCEWithLogitsLoss" if data.targets.pairs else "MSELoss"
    name = CRITERIA.spelling(given or ("CrossEntropyLoss" if data.classes else usual))
    is_ours = not CRITERIA.took_over(name)
    if is_ours and name in ("CrossEntropyLoss", "NLLLoss") and not data.classes:
        found, fitting = "regression targets", "MSELoss or L1Loss"
        if data.targets.pairs:
            found, fitting = "several for a row", "BCEWithLogitsLoss"
        raise ConfigError(
            f"criterion.type: {name} needs classes, but the labels are {found}. Use {fitting}."
        )
    if is_ours and is_built_in and name in _ON_LOGITS:
        text = f"A built-in model gives logits, so {name} is computed as {_ON_LOGITS[name]}."
        notices.warn(text, level=logging.INFO)
        return _ON_LOGITS[name]
    return name


def weighted(plain: Criterion, given: Any, data: FederatedData, device: torch.device) -> Criterion:
    """`plain` under `criterion.class_weight`."""
    if not given:
        return plain
    if not data.classes:
        found = "several for a row" if data.targets.pairs else "regression targets"
        raise ConfigError(
            f"criterion.class_weight needs one class for a row, but the labels are {found}. "
            "Leave it out."
        )
    weights = _class_weights(given, data.classes, counted(data.splits["train"].y))
    if not any(weights):
        raise ConfigError("criterion.class_weight: every class has the weight 0. Raise one.")
    return criteria.Weighted(plain, weights).to(_CPU, device)


def _class_weights(given: Any, classes: tuple[str, ...], y: np.ndarray) -> list[float]:
    if given == "balanced":
        counts = np.bincount(y, minlength=len(classes))
        return np.where(
            counts, len(y) / np.count_nonzero(counts) / np.maximum(counts, 1), 1
        ).tolist()
    if isinstance(given, list):
        if len(given) != len(classes):
            raise ConfigError(
                f"criterion.class_weight has {len(given)} weights, but there are {len(classes)} "
                f"classes: {listing(classes)}. Give one for each, in that order."
            )
        return given
    by_class = {value_key(name): weight for name, weight in given.items()}
    if unknown := [name for name in given if value_key(name) not in map(value_key, classes)]:
        raise ConfigError(
            f"criterion.class_weight: there is no class '{unknown[0]}'. "
            f"The classes: {listing(classes)}."
        )
    return [by_class.get(value_key(name), 1.0) for name in classes]


def by_label(
    result: Any, y: torch.Tensor, data: FederatedData, is_own: bool, place: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """What a model returned for the rows of `y`, and `y`, with a row for each row or token.

    A criterion that `is_own` to the user may read several outputs for a target.
    """
    output, shape = as_outputs(result, len(y)), logits_of(result).shape
    is_per_position = len(shape) == 3 and shape[:2] == y.shape
    if not data.targets.positions:
        if is_per_position and shape[2] > 1 and not data.classes and not is_own:
            raise ConfigError(
                f"{place} has {shape[2]} outputs for each of {shape[1]} positions, but the labels "
                f"were taken as {shape[1]} targets for a row. If they are a class for each token, "
                "give whole numbers, and set criterion.type to CrossEntropyLoss."
            )
        return output, y
    if not is_per_position:
        raise ConfigError(
            f"{place} returned the shape {list(shape)} for {len(y)} rows, but each of their "
            f"{y.shape[1]} tokens has a label. Return [rows, positions, classes], as an "
            "AutoModelForTokenClassification given as model= does; or if the labels are several "
            "numbers for a row, set criterion.type to MSELoss."
        )
    return output.reshape(y.numel(), -1), y.flatten().where(y.flatten() != IGNORED, 0)


def reading_for(plain: Criterion, data: FederatedData, output: torch.Tensor, place: str) -> Reading:
    """How metrics must read the model that gave `output`, if the criterion can take that."""
    if plain is criteria.of_probabilities:
        if ((output < 0) | (output > 1)).any():
            raise ConfigError(
                f"{place} gives outputs outside 0 to 1, and BCELoss needs probabilities. End it "
                "with a sigmoid, or set criterion.type to BCEWithLogitsLoss."
            )
        return "probabilities" if data.classifies else "logits"
    if plain is criteria.of_log_probabilities and (output.logsumexp(1).abs() > 0.01).any():
        raise ConfigError(
            f"{place} gives no log-probabilities, which NLLLoss needs. End it with log_softmax, "
            "or set criterion.type to CrossEntropyLoss."
        )
    on_logits = criteria.cross_entropy, criteria.binary_cross_entropy, criteria.of_log_probabilities
    if not data.classifies or plain in on_logits:
        return "logits"
    with all_seeded(0, _CPU):
        return reading_of(plain, output, several_labels=bool(data.targets.pairs))

"""The keys that a built-in model does not use. Only a run knows whether `model=` replaces it."""

import itertools
import logging

from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.kinds import Arms
from fedhpo.config.loading import searched_space
from fedhpo.config.node import CN
from fedhpo.config.sections.text import pretrained_name
from fedhpo.config.spaces import landmarks
from fedhpo.config.tree import keys_of_kind, say
from fedhpo.register import MODELS

_OF_TRANSFORMERS = ("model.lora.rank", "model.lora.alpha", "model.lora.targets")
_MODELS_WITHOUT = {
    "model.hidden": ("lr",),
    "model.layer": ("lr", "convnet2"),
    "model.dropout": ("lr",),
    "model.embed_size": ("lr", "mlp", "convnet2"),
    "model.use_bias": (),
    **dict.fromkeys(_OF_TRANSFORMERS, ()),
}


def _why_unused(key: str, model: str, layers: int) -> str | None:
    if MODELS[model] is not MODELS.original(model):
        return None
    if pretrained_name(model):
        is_used = key in (*_OF_TRANSFORMERS, "model.dropout")
        return None if is_used else "a pretrained model has its own layers"
    if key in _OF_TRANSFORMERS:
        return "it is for a model of the type <name>@transformers"
    if model in _MODELS_WITHOUT[key]:
        return f"the model '{model}' does not use it"
    if key in ("model.hidden", "model.dropout") and (model, layers) == ("mlp", 1):
        return "an mlp of one layer has no hidden layer"
    return None


def report_unused_model_keys(cfg: CN) -> None:
    """Name the keys that are searched or set in vain for each model that may be trained."""
    space = searched_space(cfg)
    searched = set(space)
    for arms in filter(None, map(cfg.lookup, keys_of_kind(cfg, Arms))):
        searched.update(arms, *(arm for arm in arms.values() if isinstance(arm, dict)))
    tried = [
        landmarks(space[key]) if key in space else [cfg.lookup(key)]
        for key in ("model.type", "model.layer")
    ]
    idle = []
    for key in _MODELS_WITHOUT:
        reasons = [_why_unused(key, *model) for model in itertools.product(*tried)]
        if all(reasons) and key in searched:
            say(cfg, logging.WARNING, f"Searching {key} has no effect: {reasons[0]}.")
        if all(reasons) and cfg.lookup(key) != frozen_defaults().lookup(key):
            idle.append(f"{key} ({reasons[0]})")
    if idle:
        say(cfg, logging.INFO, f"These keys have no effect in this config: {'; '.join(idle)}.")

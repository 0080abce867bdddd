"""The keys of text columns and of pretrained models."""

import os
from dataclasses import replace
from typing import Any

from fedhpo import limits
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import Count, ListOf, Number, Text, Whole
from fedhpo.config.node import CN
from fedhpo.config.paths import absolute_input, find_input
from fedhpo.config.tree import meta, set_meta

_FAMILY = "@transformers"


def extend_text(cfg: CN) -> None:
    key = declarer(cfg, "data")
    key("max_length", 0, "Tokens kept of a text; 0 is as many as the model takes.", Whole(0))
    text = "Inputs that the words of a text column are hashed to, unless a transformer reads it."
    key("text_features", 2**14, text, Count(1, limits.UNITS))
    key = declarer(cfg, "model.lora")
    key("rank", 0, "Rank of LoRA on a transformer; 0 is off.", Count(0, limits.UNITS))
    text = "LoRA's update is scaled by alpha / rank."
    key("alpha", 8.0, text, Number(0, open_low=True), needs="model.lora.rank")
    text = "The layers that get LoRA, by the ends of their names; [] is the usual ones."
    key("targets", [], text, ListOf(Text()), needs="model.lora.rank")


def pretrained_name(model_type: str) -> str:
    """The hub name or the folder in `<name>@transformers`; empty for any other model."""
    return model_type[: -len(_FAMILY)] if model_type.lower().endswith(_FAMILY) else ""


def settle_pretrained(cfg: CN, space: dict[str, Any]) -> None:
    """Make models' folders absolute, and let a searched `model.type` choose how text is read."""

    def settled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: settled(member) for key, member in value.items()}
        if isinstance(value, list):
            return [settled(member) for member in value]
        if not (name := pretrained_name(value) if isinstance(value, str) else ""):
            return value
        names.append(name)
        found = find_input(name, cfg.source_folder())
        if (found and os.path.isdir(found)) or name.startswith((".", "~")):
            return absolute_input(name, cfg.source_folder()) + _FAMILY
        return value

    names: list[str] = []
    cfg.model["type"] = settled(cfg.model.type)
    if "model.type" in space:
        space["model.type"] = settled(space["model.type"])
        if names:
            keys = meta(cfg.model).keys
            role = replace(cfg.role_of("model.type"), affects="data")
            set_meta(cfg.model, keys={**keys, "type": replace(keys["type"], role=role)})

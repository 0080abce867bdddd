"""`<hub name or folder>@transformers`: a pretrained model with a new head, and LoRA if asked."""

import copy
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fedhpo.config.sections.text import pretrained_name
from fedhpo.errors import ConfigError
from fedhpo.models.size import uncounted
from fedhpo.store import hub

_USUAL_DEVIATION = 0.02  # of a new layer's weights, where the model's configuration names none


@dataclass(frozen=True, eq=False)
class _Loaded:
    """A model as its files hold it. Models are built as copies of it."""

    model: Any
    new: frozenset[str]  # the parameters that the files lack

    def versions(self) -> list[int]:
        """These rise when a weight is written to, also through a copy that shares it."""
        return [weight._version for weight in self.model.parameters()]  # noqa: SLF001


_KEPT: dict[tuple[str, int], tuple[Any, _Loaded]] = {}
_MOST_KEPT = 4


def pretrained(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """A transformer for classes or regression. It takes its tokenizer's outputs as keywords."""
    if not (name := pretrained_name(model_cfg.type)):
        raise ConfigError("model.type: put a hub name or a folder before @transformers.")
    loaded, lora = _loaded(name, model_cfg.out_channels), model_cfg.lora
    is_frozen = bool(lora.rank) or "backbone" in model_cfg.get("freeze", ())
    backbone = {id(weight) for weight in loaded.model.base_model.parameters()}
    weights = {}
    for path, weight in loaded.model.named_parameters():
        if is_frozen and id(weight) in backbone:
            weights[id(weight)] = nn.Parameter(weight.detach(), requires_grad=not lora.rank)
            continue
        own = weights[id(weight)] = nn.Parameter(weight.detach().to(torch.float32, copy=True))
        if path in loaded.new and id(weight) not in backbone and own.ndim > 1:
            deviation = getattr(loaded.model.config, "initializer_range", _USUAL_DEVIATION)
            nn.init.normal_(own, std=deviation)
    model = copy.deepcopy(loaded.model, dict(weights)).train()
    pretrained_ones = {id(weight) for weight in model.base_model.parameters()}
    if model.base_model.dtype != torch.float32:
        for layer in model.modules():
            if any(id(own) not in pretrained_ones for own in layer.parameters(recurse=False)):
                layer.register_forward_pre_hook(_in_float32)
    if lora.rank:
        _add_lora(model.base_model, lora)
    model.backbone_names = tuple(
        path for path, weight in model.named_parameters() if id(weight) in pretrained_ones
    )
    return model


def _in_float32(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(x.float() for x in inputs)


def _add_lora(backbone: Any, lora: Any) -> None:
    peft = hub.library("peft")
    usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
    targets = list(lora.targets) or usual.get(backbone.config.model_type) or "all-linear"
    layers = [f".{path}" for path, _ in backbone.named_modules()]
    for target in lora.targets:
        if not any(path.endswith(f".{target}") for path in layers):
            ends = {
                path.rpartition(".")[2]
                for path, layer in backbone.named_modules()
                if getattr(getattr(layer, "weight", None), "ndim", 0) == 2
            }
            raise ConfigError(
                f"model.lora.targets: the backbone has no layer '{target}'. "
                f"It has {', '.join(sorted(ends))}."
            )
    config = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets)
    try:
        with hub.quietly():
            peft.inject_adapter_in_model(config, backbone)
    except ValueError as error:
        told = " ".join(str(error).split())[:200]
        raise ConfigError(f"model.lora: {told} Name linear layers in model.lora.targets.") from None
    for weight in backbone.parameters():
        if weight.requires_grad:  # small steps would be lost in 16 bits
            weight.data = weight.data.float()


def _loaded(name: str, outputs: int) -> _Loaded:
    """The model, read anew only if its files or its weights have changed."""
    stamps = hub.stamps(name)
    state, loaded = _KEPT.pop((name, outputs), (None, None))
    if loaded is None or state != (stamps, loaded.versions()):
        loaded = _load(name, outputs)
    _KEPT[name, outputs] = (stamps, loaded.versions()), loaded
    if len(_KEPT) > _MOST_KEPT:
        del _KEPT[next(iter(_KEPT))]
    return loaded


def _load(name: str, outputs: int) -> _Loaded:
    config = hub.config_of(name)
    config.num_labels, config.use_cache = outputs, False
    load = functools.partial(
        hub.library("transformers").AutoModelForSequenceClassification.from_pretrained,
        config=config,
        dtype="auto",
        weights_only=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    # What a build draws must not depend on whether it is the one that reads the files.
    with uncounted(), torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(0)
        model, report = hub.fetch(name, "weights", load)
    resized = (key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])
    new = frozenset([*report["missing_keys"], *resized])
    # A model that was trained on masked words has no pooler.
    inner = f"{model.base_model_prefix}."
    if lacking := sorted(key for key in new if key.startswith(inner) and ".pooler." not in key):
        raise ConfigError(
            f"model.type: the weights of {name} do not fit its configuration: {len(lacking)} are "
            f"missing or have another shape, such as '{lacking[0]}'. Save the model again."
        )
    return _Loaded(model, new)

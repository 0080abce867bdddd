"""`<hub name or folder>@transformers`: a pretrained model with a new head, and LoRA if asked."""

import copy
import functools
from typing import Any

import torch
from torch import nn

from fedhpo.config.sections.text import pretrained_name
from fedhpo.errors import ConfigError
from fedhpo.models.sharing import lazy_copy
from fedhpo.models.size import uncounted
from fedhpo.store import hub

_USUAL_DEVIATION = 0.02  # of a new layer's weights, where the model's configuration names none


def pretrained(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """A transformer for classes or regression. It takes its tokenizer's outputs as keywords."""
    if not (name := pretrained_name(model_cfg.type)):
        raise ConfigError("model.type: put a hub name or a folder before @transformers.")
    original, new = _load(name, model_cfg.out_channels, hub.stamps(name))
    lora = model_cfg.lora
    is_frozen = bool(lora.rank) or "backbone" in model_cfg["freeze"]
    backbone = {id(weight) for weight in original.base_model.parameters()}
    deviation = getattr(original.config, "initializer_range", _USUAL_DEVIATION)
    weights = {}
    for path, weight in original.named_parameters():
        values, is_head = lazy_copy(weight), id(weight) not in backbone
        if is_head and path in new and weight.ndim > 1:
            values = torch.empty(weight.shape).normal_(std=deviation)
        weights[id(weight)] = nn.Parameter(values if is_frozen and not is_head else values.float())
    model = copy.deepcopy(original, weights).train()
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


@functools.lru_cache(maxsize=4)
def _load(name: str, outputs: int, _: hub.Stamps) -> tuple[Any, frozenset[str]]:
    """The model as its files hold it, and the names of the parameters that they lack."""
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
    for weight in model.parameters():  # off the file's own memory, which copies could not share
        weight.data = weight.data.clone()
    return model, new

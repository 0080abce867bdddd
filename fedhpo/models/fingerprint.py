"""A hash by which a resume knows its model again, under any release of torch or fedhpo.

Folders keep the hash, so what goes into it is fixed with their format. It takes nothing from the
way torch prints a layer, or from what torch's and fedhpo's layers are built of.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

# By a pattern for a class of torch.nn: its arguments that the shapes of its weights do not show.
# They are listed, and not read from the class, because a later torch may give it more.
_ARGUMENTS = {
    r"(Feature)?(Alpha)?Dropout(\dd)?": "p",
    r"Conv(Transpose)?\dd": "stride padding output_padding dilation groups padding_mode",
    r"MaxPool\dd": "kernel_size stride padding dilation ceil_mode",
    r"AvgPool\dd": "kernel_size stride padding ceil_mode count_include_pad",
    r"LPPool\dd": "norm_type kernel_size stride ceil_mode",
    r"Adaptive(Avg|Max)Pool\dd": "output_size",
    r"(Reflection|Replication|Circular)Pad\dd": "padding",
    r"(Constant|Zero)Pad\dd": "padding value",
    r"(Batch|Instance)Norm\dd": "eps momentum",
    r"(Layer|RMS)Norm": "normalized_shape eps",
    r"GroupNorm": "num_groups eps",
    r"LocalResponseNorm": "size alpha beta k",
    r"LeakyReLU": "negative_slope",
    r"C?ELU": "alpha",
    r"GELU": "approximate",
    r"RReLU": "lower upper",
    r"Hardtanh": "min_val max_val",
    r"(Hard|Soft)shrink": "lambd",
    r"Softplus": "beta threshold",
    r"Threshold": "threshold value",
    r"GLU|(Log)?Softmax|Softmin": "dim",
    r"Flatten": "start_dim end_dim",
    r"Unflatten": "dim unflattened_size",
    r"Upsample": "size scale_factor mode align_corners",
    r"Embedding": "padding_idx max_norm",
    r"EmbeddingBag": "padding_idx max_norm mode",
    r"LSTM|GRU": "dropout batch_first",
    r"RNN": "dropout batch_first nonlinearity",
    r"RNNCell": "nonlinearity",
    r"MultiheadAttention": "num_heads dropout batch_first",
    r"Transformer(En|De)coderLayer": (
        "self_attn.num_heads self_attn.batch_first dropout.p norm1.eps norm_first activation"
    ),
}


def model_fingerprint(model: nn.Module) -> str:
    """A hash of the weights' names, shapes and types, and of the layers' classes and arguments."""
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    weights = [
        [name, list(weight.shape), weight.is_floating_point() and weight.itemsize, name in frozen]
        for name, weight in sorted(model.state_dict().items())
        if isinstance(weight, Tensor)
    ]
    return hashlib.sha256(json.dumps([weights, list(_layers(model))]).encode()).hexdigest()[:16]


def _layers(layer: nn.Module, name: str = "") -> Iterator[list[Any]]:
    if _package(type(layer)) == "fedhpo":  # the config says all about a built-in model
        return
    base = next(c for c in type(layer).__mro__ if vars(nn).get(c.__name__) is c).__name__
    if isinstance(getattr(layer, "original_name", None), str):  # TorchScript hides the class
        base = str(layer.original_name)
    listed = next((keys for kind, keys in _ARGUMENTS.items() if re.fullmatch(kind, base)), "")
    own = _package(type(layer)) != "torch"
    arguments = [_argument(layer, key) for key in listed.split()]
    yield [name, base, arguments, *([type(layer).__name__, _own_words(layer)] if own else [])]
    if own or not listed:
        # Unlike `named_children`, this has a layer at each place where it is used.
        for inner, child in layer._modules.items():  # noqa: SLF001
            if child is not None:
                yield from _layers(child, f"{name}.{inner}")


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _argument(layer: nn.Module, path: str) -> Any:
    value: Any = layer
    for name in path.split("."):
        value = getattr(value, name, None)
    return _plain(value)


def _plain(value: Any) -> Any:
    """JSON data in which 2, 2.0 and (2, 2) are alike, since a layer may keep any of them."""
    if isinstance(value, tuple | list):
        items = [_plain(item) for item in value]
        return items[0] if items and items.count(items[0]) == len(items) else items
    if value is None or isinstance(value, str):
        return value
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    try:
        return float(value)
    except (TypeError, ValueError):
        return type(value).__name__


def _own_words(layer: nn.Module) -> str:
    """What a user's layer says of itself in `extra_repr`, unless torch's wording may be in that."""
    writers = [c for c in type(layer).__mro__ if "extra_repr" in vars(c) and c is not nn.Module]
    if not writers or "torch" in map(_package, writers):
        return ""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", layer.extra_repr())

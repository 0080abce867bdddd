"""The keys of data that is read batch by batch, and of augmentation."""

from collections.abc import Mapping
from typing import Any

from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import Kind, Number, Whole, plain, refusal, structure
from fedhpo.config.node import CN
from fedhpo.config.places import at
from fedhpo.errors import ConfigError, did_you_mean

FLIP, CROP = "RandomHorizontalFlip", "RandomCrop"
_ARGUMENTS = {FLIP: ("p",), CROP: ("size", "padding")}
_AS_IT_IS = {"fill": 0, "padding_mode": "constant", "pad_if_needed": False}
_EXAMPLE = f"[[{FLIP}], [{CROP}, {{padding: 4}}]]"
_MOST_PIXELS = 1 << 14  # of a side


def pixels(value: Any, counts: tuple[int, ...], least: int) -> list[int]:
    """A size or a padding as torchvision takes it: one number, or one of `counts` of them."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) not in counts:
        raise refusal(value, f"{' or '.join(map(str, counts))} numbers of pixels")
    kind = Whole(least, _MOST_PIXELS)
    return [int(kind.check(kind.convert(each))) for each in values]


def random_step(name: str, given: Any) -> dict[str, Any]:
    """The checked arguments of a step of augmentation. A padding is left, top, right, bottom."""
    if name not in _ARGUMENTS:
        raise ConfigError(
            f"'{name}' is not supported.{did_you_mean(name, _ARGUMENTS)} The steps are those of "
            f"{_EXAMPLE}."
        )
    if not isinstance(given, Mapping):
        raise refusal(given, f"the arguments of {name} by name, as in {_EXAMPLE}")
    for key, value in given.items():
        if key not in _ARGUMENTS[name] and (key, value) not in list(_AS_IT_IS.items()):
            raise ConfigError(f"{name} takes {' and '.join(_ARGUMENTS[name])}, not {key}: {value}.")
    if name == FLIP:
        with at("", f"{name}'s p"):
            return {"p": Number(0, 1).check(Number().convert(given.get("p", 0.5)))}
    if given.get("padding") is None:
        raise ConfigError(f"{name} needs a padding to shift an image within, as in {_EXAMPLE}.")
    with at("", f"{name}'s padding"):
        checked = {"padding": (4 * pixels(given["padding"], (1, 2, 4), 0))[:4]}
    with at("", f"{name}'s size"):
        sized = {"size": (2 * pixels(given["size"], (1, 2), 1))[:2]} if "size" in given else {}
    return checked | sized


class _Steps(Kind):
    """Steps as FederatedScope writes them, [name, arguments], or as a name or {name: arguments}."""

    def convert(self, value: Any) -> list[list[Any]]:
        steps: list[list[Any]] = []
        for item in self._items(plain(structure(value)) or []):
            if isinstance(item, str):
                steps.append([item])
            elif steps and len(steps[-1]) == 1:
                steps[-1].append(item)
            else:
                raise refusal(value, f"steps such as {_EXAMPLE}")
        for name, *given in steps:
            random_step(name, given[0] if given else {})
        return steps

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, list):
            return [item for each in value for item in self._items(each)]
        if isinstance(value, Mapping) and value and all(key[:1].isupper() for key in value):
            return [item for name, given in value.items() for item in (name, given or {})]
        return [value]


def extend_lazy(cfg: CN) -> None:
    key = declarer(cfg, "data")
    key("lazy", False, "Read a Dataset's rows, or a folder's images, batch by batch.")
    key("augment", [], f"Random changes to training images: {_EXAMPLE}.", _Steps())

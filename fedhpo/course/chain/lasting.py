"""`round.server` and `round.states`: one algorithm's view of a trial's memory."""

from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np
import torch

from fedhpo.course.chain.links import Link
from fedhpo.course.chain.memory import ClientRows
from fedhpo.errors import ConfigError


def describe(value: object) -> str:
    """Words for what a hook gave."""
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


class _Lasting(MutableMapping[str, Any]):
    """A name that is read for the first time holds zeros. Only `in` and `get` make none."""

    def __init__(self, link: Link, held: dict[str, Any], like: torch.Tensor) -> None:
        self._link, self._held, self._like = link, held, like  # `like` is [P]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._held))

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, name: object) -> bool:
        return name in self._held

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _refusal(self, part: str, name: str, value: object, wanted: str) -> ConfigError:
        return ConfigError(
            f"The algorithm '{self._link.name}' set round.{part}[{name!r}] to {describe(value)}. "
            f"It takes {wanted}."
        )


class ServerView(_Lasting):
    def __getitem__(self, name: str) -> Any:
        if name not in self._held:
            self._held[name] = torch.zeros_like(self._like)
        return self._held[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            if value is not self._held.get(name):
                self._held[name] = value.detach().to(self._like.device).clone().contiguous()
        elif isinstance(value, bool | int | float | str | np.number):
            self._held[name] = value.item() if isinstance(value, np.number) else value
        else:
            raise self._refusal("server", name, value, "a tensor, a number or text")

    def __delitem__(self, name: str) -> None:
        del self._held[name]


class StatesView(_Lasting):
    """Gathers the rows of `clients` when they are asked for. `close` writes them back."""

    def __init__(
        self, link: Link, held: dict[str, ClientRows], like: torch.Tensor, clients: np.ndarray
    ) -> None:
        super().__init__(link, held, like)
        self._clients = clients
        self._open: dict[str, torch.Tensor] = {}
        self._in_place: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return name in self._held or name in self._open

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self._open:
            rows = self._held.get(name)
            if rows is None:
                self._open[name] = self._like.new_zeros((len(self._clients), len(self._like)))
            elif rows.are(self._clients):
                self._open[name] = rows.tensor("")
                self._in_place.add(name)
            else:
                held = rows.tensor("")
                self._open[name] = held.new_zeros((len(self._clients), *held.shape[1:]))
                rows.lay_over({"": self._open[name]}, self._clients)
        return self._open[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._open and value is self._open[name]:
            return
        shape = [len(self._clients)]
        if not isinstance(value, torch.Tensor) or list(value.shape[:1]) != shape:
            raise self._refusal("states", name, value, f"a row for each of {shape[0]} clients")
        if name in self._held:
            held = self._held[name].tensor("")
            shape += held.shape[1:]
            if list(value.shape) != shape or not torch.can_cast(value.dtype, held.dtype):
                wanted = f"the shape and the type that it has, {shape} and {held.dtype}"
                raise self._refusal("states", name, value, wanted)
        self._open[name] = value.detach().to(self._like.device).clone()
        self._in_place.discard(name)

    def __delitem__(self, name: str) -> None:
        self._open.pop(name, None)
        self._in_place.discard(name)
        self._held.pop(name, None)

    def close(self) -> None:
        for name, value in self._open.items():
            if name not in self._in_place:
                self._held.setdefault(name, ClientRows()).put(self._clients, {"": value})

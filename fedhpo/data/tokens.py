"""Texts as the tokens of a transformer."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.data.source import Source
from fedhpo.errors import ConfigError
from fedhpo.metrics.logits import logits_of
from fedhpo.store import hub

if TYPE_CHECKING:
    from torch import Tensor

_TEXTS_AT_ONCE = 1000  # a tokenizer's own record of a text is large
_TOKENS_AT_ONCE = 1024  # in a forward pass that does not train
_ENDLESS = 10**6  # a tokenizer without a limit names a huge one
_USUAL_LENGTH = 512


@dataclass(frozen=True, eq=False)
class Tokens(Source):
    """The rows' tokens, one row after the other. A batch is padded to its longest row."""

    values: dict[str, np.ndarray]  # input_ids, and token_type_ids if used: int32 [tokens]
    offsets: np.ndarray  # int64 [rows + 1]
    padding: int
    input_shape: tuple[int, ...]  # the most tokens that a row may have

    kind = "text"
    rows_at_once = 4096

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def inputs(self, handles: Tensor, training: bool) -> dict[str, Tensor]:
        import torch

        rows = handles.numpy(force=True)
        starts, ends = self.offsets[rows, None], self.offsets[rows + 1, None]
        places = starts + np.arange((ends - starts).max(initial=1))  # [rows, positions]
        mask = places < ends
        batch = {
            name: np.where(mask, flat.take(places, mode="clip"), self._filler(name))
            for name, flat in self.values.items()
        }
        return {
            name: torch.from_numpy(array.astype(np.int64)).to(handles.device)
            for name, array in (batch | {"attention_mask": mask}).items()
        }

    def _filler(self, name: str) -> int:
        return self.padding if name == "input_ids" else 0

    def outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        """Outside training, rows of like length go together, which saves most of the padding."""
        import torch

        rows = handles.numpy(force=True)
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        if training or len(rows) * lengths.max(initial=0) <= _TOKENS_AT_ONCE:
            return super().outputs(forward, handles, training)
        order = np.argsort(-lengths, kind="stable")
        results = (forward(**self.inputs(handles[some], False)) for some in _runs(order, lengths))
        return torch.cat([*map(logits_of, results)])[order.argsort()]

    def fingerprint(self) -> bytes:
        digest = hashlib.sha256()
        for array in (self.offsets, *self.values.values()):
            digest.update(array.data)
        return digest.digest()


def _runs(order: np.ndarray, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """`order`, in which the longest row comes first, cut into batches."""
    while len(order):
        count = max(_TOKENS_AT_ONCE // lengths[order[0]], 1)
        yield order[:count]
        order = order[count:]


def length_limit(name: str, wanted: int, is_pair: bool) -> int:
    """The most tokens of a row, under `data.max_length`."""
    config, tokenizer = hub.config_of(name).get_text_config(), hub.tokenizer_of(name)
    positions = getattr(config, "max_position_embeddings", None) or _ENDLESS
    if "roberta" in config.model_type or config.model_type in ("mpnet", "camembert"):
        positions -= config.pad_token_id + 1  # they count on from there
    most = int(min(tokenizer.model_max_length, positions if positions > 0 else _ENDLESS, _ENDLESS))
    least = tokenizer.num_special_tokens_to_add(is_pair) + 1 + is_pair
    if wanted and not least <= wanted <= most:
        raise ConfigError(
            f"data.max_length is {wanted:,}, but {name} takes from {least} to {most:,} tokens."
        )
    return wanted or (_USUAL_LENGTH if most == _ENDLESS else most)


def vocabulary_digest(name: str) -> str:
    """Differs if the tokenizer's words or their numbers do."""
    words = sorted(hub.tokenizer_of(name).get_vocab().items())
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]


def tokenize(name: str, columns: Sequence[Sequence[str]], limit: int) -> Tokens:
    """The tokens of one column of texts, or of two as pairs."""
    config, tokenizer = hub.config_of(name).get_text_config(), hub.tokenizer_of(name)
    has_types = getattr(config, "type_vocab_size", 0) > 1 and len(columns) > 1
    fillers = {"input_ids": config.pad_token_id} | ({"token_type_ids": 0} if has_types else {})
    pieces: dict[str, list[np.ndarray]] = {key: [] for key in fillers}
    lengths = [0]
    for start in range(0, len(columns[0]), _TEXTS_AT_ONCE):
        with hub.quietly():
            encoded = tokenizer(
                *(list(column[start : start + _TEXTS_AT_ONCE]) for column in columns),
                truncation=True,
                max_length=limit,
                return_attention_mask=False,
                return_token_type_ids=has_types,
            )
        for key, filler in fillers.items():
            rows = [row or [filler] for row in encoded[key]]  # a decoder has none for ''
            pieces[key].append(np.fromiter(itertools.chain.from_iterable(rows), np.int32))
        lengths += map(len, rows)
    values = {key: np.concatenate(own) for key, own in pieces.items()}
    if (highest := values["input_ids"].max()) >= getattr(config, "vocab_size", highest + 1):
        raise ConfigError(
            f"model.type: the tokenizer of {name} gives the token {highest:,}, but the model has "
            f"only {config.vocab_size:,}. Save the model's own tokenizer beside it."
        )
    return Tokens(values, np.cumsum(lengths), config.pad_token_id, (limit,))

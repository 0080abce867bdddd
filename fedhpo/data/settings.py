"""What the config says about the data."""

import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.config.defaults import frozen_defaults
from fedhpo.config.sections.objectives import named_scores
from fedhpo.config.sections.text import pretrained_name
from fedhpo.errors import ConfigError, DataError, did_you_mean, logger
from fedhpo.metrics.names import parse_metric
from fedhpo.metrics.registry import needs_classes
from fedhpo.register import CRITERIA

DEFAULT_CLIENTS = 10
DEFAULT_SPLITS = (0.8, 0.1, 0.1)

# The keys that only some types of data read.
TABLE_KEYS = (
    *("label_column", "client_column", "split_column", "group_column", "time_column"),
    *("drop_columns", "column_types", "missing", "missing_values", "rename", "recode"),
    *("skip_unlabelled", "standardize", "max_length", "text_features"),
)
PARTITION_KEYS = ("standardize_label", "splits", "splitter", "splitter_args", "subsample")
_OPTIONAL = ("root", "file_path", "sheet", *TABLE_KEYS, *PARTITION_KEYS, "transform")
_FOR_CLASSES = ("crossentropyloss", "bcewithlogitsloss", "nllloss", "bceloss")
_FOR_NUMBERS = ("mseloss", "l1loss")


@dataclass(frozen=True)
class DataSettings:
    """The `data` section, and the keys of other sections that bear on the data."""

    type: str
    seed: int
    client_num: int
    root: str
    file_path: str
    sheet: str
    label_column: str | tuple[str, ...]
    client_column: str
    split_column: str
    group_column: str
    time_column: str
    drop_columns: tuple[str, ...]
    column_types: dict[str, str]
    missing: str
    missing_values: tuple[str, ...]
    rename: dict[str, str]
    recode: dict[str, dict[str, str]]
    skip_unlabelled: bool
    standardize: bool
    max_length: int
    text_features: int
    standardize_label: bool
    splits: tuple[float, ...]
    independent_splits: bool
    local_encoding: str
    splitter: str
    splitter_args: dict[str, Any]
    subsample: float
    transform: tuple[Any, ...]
    criterion: str
    model: str
    pretrained: str  # the transformer whose tokenizer reads text, if there is one
    out_channels: int
    metrics: tuple[str, ...]  # the tuned one first

    @classmethod
    def read(cls, cfg: Any) -> "DataSettings":
        data, deciding = cfg.data, [cfg.hpo.metric, *named_scores(cfg.hpo)]
        if cfg.hpo.trainable:  # whose metrics have names of its own
            deciding = []
        return cls(
            type=data.type,
            seed=data.seed if data.seed >= 0 else cfg.seed,
            client_num=cfg.federate.client_num,
            **{key: _frozen(data[key]) for key in _OPTIONAL},
            independent_splits=data.independent_splits,
            local_encoding=data.local_encoding,
            criterion="" if CRITERIA.took_over(cfg.criterion.type) else cfg.criterion.type,
            model=cfg.model.type.lower(),
            pretrained=pretrained_name(cfg.model.type),
            out_channels=cfg.model.out_channels,
            metrics=(*(parse_metric(name).metric for name in deciding), *cfg.eval.metrics),
        )

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream that follows the data's seed alone."""
        return np.random.default_rng([self.seed % 2**64, *purpose.encode()])

    def wants_classes(self) -> tuple[bool | None, str]:
        """Whether the criterion or a metric asks for classes (True) or regression, and which."""
        criterion = self.criterion.lower()
        if criterion in (*_FOR_CLASSES, *_FOR_NUMBERS):
            return criterion in _FOR_CLASSES, f"criterion.type {self.criterion}"
        for metric in self.metrics:
            if (classes := needs_classes(metric)) is not None:
                return classes, f"the metric {metric}"
        return None, ""

    def subsampled(self, count: int) -> int:
        """How many of `count` things `data.subsample` keeps: their share, rounded up."""
        # Rounded first, as 0.07 * 100 is just above 7 in floating point.
        return max(1, math.ceil(round(self.subsample * count, 9)))

    def path(self) -> Path:
        """`data.file_path`, for a type that cannot do without it."""
        if not self.file_path:
            raise ConfigError(f"data.type '{self.type}' reads a file. Name it in data.file_path.")
        return Path(self.file_path)

    def file(self) -> Path:
        """The one file that `data.file_path` names."""
        path = self.path()
        if path.is_file():
            return path
        if path.is_dir() or "*" in self.file_path:
            raise DataError(f"data.file_path '{path}' is a folder or a pattern. Name one file.")
        raise no_such_file(path)

    def changed(self) -> list[str]:
        """The optional keys that are set to something other than their default."""
        values, defaults = {key: getattr(self, key) for key in _OPTIONAL}, frozen_defaults().data
        values["root"] = Path(self.root).name  # the default may have been made absolute
        return [key for key, value in values.items() if value != _frozen(defaults[key])]

    def reads_only(self, *keys: str) -> None:
        """Give notice of the optional keys that are set but not among `keys`."""
        unread = [key for key in _OPTIONAL if key not in keys]
        self.without_effect(unread, f"data.type '{self.type}' has no use for it")

    def without_effect(self, keys: Collection[str], why: str) -> None:
        """Give notice of those of `keys` that are set."""
        for key in self.changed():
            if key in keys:
                logger.info("data.%s has no effect: %s.", key, why)

    def call_with_args(self, fn: Callable[..., Any], owner: str, *fixed: Any) -> Any:
        """`fn(*fixed, **data.splitter_args)`, refusing arguments that do not fit."""
        signature = inspect.signature(fn)
        try:
            signature.bind(*fixed, **self.splitter_args)
        except TypeError as error:
            known = ", ".join(list(signature.parameters)[len(fixed) :]) or "no arguments"
            raise ConfigError(f"data.splitter_args: {error}. {owner} takes {known}.") from None
        return fn(*fixed, **self.splitter_args)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def no_such_file(path: Path) -> DataError:
    """The error for a `data.file_path` that names nothing."""
    hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
    return DataError(f"data.file_path: there is no file '{path}'.{hint}")


def number_arg(name: str, value: Any, *, zero_allowed: bool = False) -> float:
    """An entry of `data.splitter_args` that must be a positive number."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not zero_allowed):
        bound = "of at least 0" if zero_allowed else "above 0"
        raise ConfigError(f"data.splitter_args: {name} must be a number {bound}, not {value!r}.")
    return float(value)


def count_arg(name: str, value: Any, least: int = 1) -> int:
    """An entry of `data.splitter_args` that must be a whole number."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < least:
        raise ConfigError(
            f"data.splitter_args: {name} must be a whole number of at least {least}, not {value!r}."
        )
    return int(value)

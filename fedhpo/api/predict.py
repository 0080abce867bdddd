"""`load_model`: a trained model that takes rows as they were before training."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from fedhpo.api.saved_model import Saved, open_model
from fedhpo.config.paths import require_path
from fedhpo.data.dataset import listing
from fedhpo.data.new_arrays import array_inputs, read_arrays
from fedhpo.data.readers import NewInputs, read_new
from fedhpo.data.source import Source
from fedhpo.data.tables.new_rows import NewRows, as_table, same_texts
from fedhpo.engines.calling import outputs_of
from fedhpo.engines.threads import one_torch_thread
from fedhpo.errors import ConfigError, DataError, did_you_mean, logger
from fedhpo.metrics.logits import logits_of
from fedhpo.metrics.predictions import Predictions
from fedhpo.metrics.targets import Targets
from fedhpo.models.build import first_outputs
from fedhpo.models.client_files import mixed
from fedhpo.models.copies import copy_model
from fedhpo.models.state import widened

_FLAT_CELLS, _DEEP_ROWS = 1 << 17, 256  # of the inputs in one forward pass
_TOKEN_OUTPUTS = 1 << 22  # of one forward pass, with a label for each token
_SMALL = 1 << 28  # parameters times rows, up to which torch's threads do not pay
_Keep = Callable[[np.ndarray], np.ndarray]  # what is kept of some rows' outputs


def load_model(path: str | os.PathLike[str], model: Any = None) -> "TrainedModel":
    """Load the winner of a search, or the model of a course, to predict with.

    It needs no training data and runs no pickle. If the model's type is not registered, the
    `plugins` of the folder's config are imported.

    Args:
        path: An experiment folder, a folder of `train`, or a safetensors file that either wrote.
            Of a search with `hpo.repeat`, it holds the winner's first repeat.
        model: As for `tune`, if the model was passed to that.

    Returns:
        The model, with the encoding of its training rows.

    Raises:
        ValueError: `path` holds no model.
        ConfigError: The model's type is not registered, or `model` is missing or does not fit.

    Examples:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"age": range(20, 80), "label": ["young"] * 30 + ["old"] * 30})
        >>> hpo = {"scheduler": "grid", "ss": {"train.optimizer.lr": [0.1, 1.0]}}
        >>> _ = fedhpo.tune({"federate.client_num": 2, "hpo": hpo}, data=rows)
        >>> fedhpo.load_model("hpo").predict(pd.DataFrame({"age": [25, 75]})).tolist()
        ['young', 'old']
    """
    return _Loaded(open_model(path, model))


class TrainedModel:
    """A model with the encoding of its training rows. `load_model` makes one.

    Rows pass through the reader and the encoding of training, so the test rows give the reported
    score. The `rows` of each method are of the kind that the model was trained on:

    | trained on | `rows` |
    |---|---|
    | a table | A path, a DataFrame, or a mapping of sites to DataFrames. |
    | a table of one text column | Also a list of texts. |
    | arrays | An array, or an npz file with `x`. |
    | mappings | A mapping of arrays, or an npz file of their keys. |
    | a folder of images | A folder, an image's path, or a list of paths. |
    | a graph's nodes | `(nodes, edges)`; or the nodes of training alone. |
    | a set of graphs | A folder of TU files. |

    A table's columns go by name. Others are ignored, and a missing one is a `DataError`. A category
    that training never saw counts as none of the known ones, with a warning.

    Attributes:
        module: The global `torch.nn.Module`, on the CPU and in evaluation mode. It takes what
            `encode` gives, and its outputs are those of training.
        classes_: The classes, in the order of `predict_proba`: whole numbers or truth values if
            all are written so, else texts. With several labels, their names. None for regression.
    """

    module: nn.Module
    classes_: np.ndarray | None
    _use: "InUse"

    def predict(self, rows: Any, client: Any = None) -> np.ndarray:
        """Each row's label as it was written, or its value in the label's own unit.

        Args:
            rows: The rows to predict for.
            client: Whose model to use, where clients have their own: a name, or one for each row.
                By default the table's client column says. Rows of a client without a model of its
                own get the global one, with a warning.

        Returns:
            An array of the shape (rows,). With several label columns it is (rows, labels), and
                with a label for each token (rows, positions).
        """
        return self._use.apply(rows, client).predictions()

    def predict_proba(self, rows: Any, client: Any = None) -> np.ndarray:
        """Each row's probability of each of `classes_`.

        Under `criterion.class_weight` these are the weighted model's, and overstate rare classes.

        Args:
            rows: The rows to predict for.
            client: As for `predict`.

        Returns:
            An array of the shape (rows, classes). With a label for each token it is
                (rows, positions, classes).

        Raises:
            ConfigError: The model is one of regression.
        """
        if self.classes_ is None:
            raise ConfigError(
                "This model predicts numbers, which have no probability. Use predict."
            )
        return self._use.apply(rows, client, with_probabilities=True).probabilities()

    def encode(self, rows: Any) -> Any:
        """The inputs of `module`, and of its ONNX export.

        Args:
            rows: The rows to encode.

        Returns:
            A tensor, or a mapping of tensors for a model that takes keywords.
        """
        new = self._use.read(rows)
        x = torch.from_numpy(new.x)
        return new.source.inputs(x[:, 0], False) if new.source else x


class _Loaded(TrainedModel):
    def __init__(self, saved: Saved) -> None:
        self._use = InUse(saved)
        self.module, self.classes_ = saved.module, self._use.classes


def _typed(texts: list[str]) -> np.ndarray:
    """As pandas would read a column of them."""
    if set(texts) <= {"False", "True"}:
        return np.array([text == "True" for text in texts])
    are_whole = all(
        t.removeprefix("-").isdecimal() and len(t) < 19 and str(int(t)) == t for t in texts
    )
    return np.array([*map(int, texts)]) if are_whole else np.array(texts, object)


class InUse:
    """Reads rows, picks each one's model and runs it."""

    def __init__(self, saved: Saved) -> None:
        self.saved, self.about = saved, saved.about
        self._has_own = bool(saved.clients or saved.owners)
        self.targets = Targets(**self.about.get("labels", {}))
        self.class_texts = list(self.targets.written or self.about["classes"] or ())
        self.classes = _typed(self.class_texts) if self.class_texts else None
        if self.targets.pairs:
            self.classes = np.array(self.targets.names or range(len(self.targets.pairs)))

    def read(self, rows: Any) -> NewInputs:
        """The inputs, the table that they are of, and any clients that the rows name."""
        if isinstance(rows, str | os.PathLike):
            require_path(rows, DataError)
            rows = Path(os.path.expanduser(rows))
        new = read_new(rows, self.about) if "reader" in self.about else self._read_plain(rows)
        if self._has_own and new.table and new.clients is None:
            return replace(new, clients=new.table.clients())
        return new

    def _read_plain(self, rows: Any) -> NewInputs:
        stored = self.about.get("columns")
        if not stored and isinstance(rows, Path):
            x, table, clients = read_arrays(rows, self.about)
            return NewInputs(x, table=table, clients=clients)
        if not stored:
            return NewInputs(array_inputs(rows, "rows", self.about))
        table = NewRows(as_table(rows, [column["name"] for column in stored]), self.about)
        return NewInputs(table.inputs(), table=table)

    def apply(self, rows: Any, client: Any, with_probabilities: bool = False) -> "Applied":
        """Of each token, only the predicted class is kept, unless `with_probabilities`."""
        new = self.read(rows)
        x = new.x
        if client is not None and not self._has_own:
            logger.info("client has no effect: all clients have the same model.")
        outputs: np.ndarray | None = None
        most = len(x)
        keep: _Keep = np.asarray
        if self.targets.positions:
            most = max(_TOKEN_OUTPUTS // (self.targets.positions * len(self.class_texts)), 1)
            keep = np.asarray if with_probabilities else self._classes_of_tokens
        for module, index in self._modules(len(x), new.clients, client):
            own = _forward(module, x[index], new.source, most, keep)
            outputs = np.empty((len(x), own.shape[1]), own.dtype) if outputs is None else outputs
            outputs[index] = own
        assert outputs is not None
        return Applied(self, outputs, new.table, new.names)

    def by_token(self, outputs: np.ndarray) -> Predictions:
        """The outputs of some rows, with each of their tokens as a row."""
        flat = outputs.reshape(1, -1, self.about["model"]["token_outputs"])
        nothing, offsets = np.zeros(flat.shape[1], np.int64), np.array([0, flat.shape[1]])
        return Predictions(flat, nothing, nothing, offsets, self.about["model"]["outputs"])

    def _classes_of_tokens(self, outputs: np.ndarray) -> np.ndarray:
        return self.by_token(outputs).labels[0].reshape(len(outputs), -1)

    def module_of(self, client: str | None) -> nn.Module:
        """The model of one client."""
        return next(self._modules(1, None, client))[0]

    def _modules(self, count: int, named: Any, client: Any) -> Iterator[tuple[nn.Module, Any]]:
        saved, owners = self.saved, self.saved.owners
        if not self._has_own or (client is None and named is None):
            if self._has_own:
                self._lacks_client(owners)
            yield saved.module, slice(None)
            return
        given = named if client is None else [client] if np.ndim(client) == 0 else client
        codes, distinct = pd.factorize(pd.Series(given), use_na_sentinel=False)
        if np.ndim(client) and len(codes) != count:
            raise DataError(
                f"client has {len(codes):,} names for {count:,} rows. Give one for each."
            )
        codes, names = np.broadcast_to(codes, count), same_texts(distinct, owners)
        known, counts = set(owners), np.bincount(codes)
        if unknown := [code for code, name in enumerate(names) if name not in known]:
            shown = listing([f"'{names[code]}'" for code in unknown], 5)
            is_client = names[0] in self.about["model"].get("other_clients", ())
            is_named = client is not None and np.ndim(client) == 0 and not is_client
            hint = did_you_mean(names[0], known) if is_named else ""
            # The global model of a personalised search is whole, and is there for strangers.
            if is_named and (not saved.personalized or self.about["model"]["partial"]):
                raise DataError(
                    f"The client {shown} has no model of its own.{hint} "
                    f"These have: {listing(owners)}."
                )
            partial = ", whose local parts were never trained" * self.about["model"]["partial"]
            logger.warning(
                "%s rows are of clients without a model of their own (%s). They get the global "
                "model%s.%s",
                *(f"{counts[unknown].sum():,}", shown, partial, hint),
            )
        module, shared = copy_model(saved.module).eval(), saved.module.state_dict()
        tuned, personalized = copy_model(module), saved.personalized
        for name, rows in zip(
            names, np.split(np.argsort(codes, kind="stable"), counts.cumsum()), strict=False
        ):
            weights = shared | (saved.clients.of(name) if saved.clients else {})
            module.load_state_dict(weights, strict=False)
            if personalized and (mix := personalized.mix.get(name)):
                tuned.load_state_dict(weights | personalized.of(name), strict=False)
                yield _Mixed(module, tuned, mix, personalized.logs).eval(), rows
            else:
                yield module, rows

    def _lacks_client(self, names: list[str]) -> None:
        column = self.about.get("client_column")
        way_out = f"Add the column '{column}', or name" if column else "Name"
        way_out += f" the client with --client or client=: {listing(names)}."
        if self.about["model"]["partial"]:
            raise DataError(f"Each client keeps parts of this model, and none is named. {way_out}")
        logger.warning(
            "No client is named, so the global model predicts, and not the clients' own that "
            "were scored. %s",
            way_out,
        )


class _Mixed(nn.Module):
    """A client's model under `hpo.personalize`."""

    def __init__(self, shared: nn.Module, own: nn.Module, mix: float, logs: bool) -> None:
        super().__init__()
        self.shared, self.own, self.mix, self.logs = shared, own, mix, logs

    def forward(self, *inputs: Any, **named: Any) -> torch.Tensor:
        def outputs_by(model: nn.Module) -> torch.Tensor:
            given, by_name = tree_map_only(torch.Tensor, torch.clone, (inputs, named))
            return widened(logits_of(model(*given, **by_name)))  # which may work in place

        both = map(outputs_by, (self.shared, self.own))
        shared, own = (outputs.flatten(1) if outputs.ndim > 2 else outputs for outputs in both)
        return mixed(shared, own, self.mix, self.logs)


@torch.no_grad()
def _forward(
    module: nn.Module, x: np.ndarray, source: Source | None, most: int, keep: _Keep
) -> np.ndarray:
    """What is kept of the outputs, from passes of at `most` so many rows."""
    rows = torch.from_numpy(x)
    if source:

        def fed(handles: torch.Tensor) -> Any:
            return source.outputs(module, handles[:, 0], False)

        parts = rows.split(min(source.rows_at_once, most))
        return np.concatenate([keep(outputs_of(fed, part).numpy()) for part in parts])
    is_flat = x.ndim == 2 and x.dtype.kind == "f"
    step = max(_FLAT_CELLS // x.shape[1], _DEEP_ROWS) if is_flat else _DEEP_ROWS
    with one_torch_thread(sum(p.numel() for p in module.parameters()) * len(x) <= _SMALL):
        _, dtype = first_outputs(module, rows[[0, 0]])
        chunks = (chunk.to(dtype, copy=True) for chunk in rows.split(min(step, most)))
        return np.concatenate([keep(outputs_of(module, chunk).numpy()) for chunk in chunks])


@dataclass(frozen=True, eq=False)
class Applied:
    """The outputs for some rows."""

    model: InUse
    outputs: np.ndarray  # [rows, outputs], or the class of each token
    table: NewRows | None
    names: dict[str, list[str]]  # columns that tell the rows apart

    def _read(self) -> list[Predictions]:
        """One for the classes, or one for each of several labels."""
        about, rows = self.model.about, len(self.outputs)
        columns = np.ascontiguousarray(self.outputs.T)
        count = len(self.model.targets.pairs)
        parts = np.split(columns[:count], count) if count else [columns[: len(about["classes"])]]
        nothing, offsets = np.zeros(rows, np.int64), np.array([0, rows])
        reading = about["model"]["outputs"]
        return [Predictions(part.T[None], nothing, nothing, offsets, reading) for part in parts]

    def choices(self) -> list[tuple[list[str], np.ndarray]]:
        """For each label column: the texts that it can have, and each row's index among them."""
        texts = self.model.targets.pairs or [self.model.class_texts]
        return [(list(own), p.labels[0]) for own, p in zip(texts, self._read(), strict=True)]

    def predictions(self) -> np.ndarray:
        targets = self.model.targets
        if targets.positions:
            return self.outputs
        if self.model.classes is None:
            count = self.model.about["model"].get("targets", self.outputs.shape[1])
            values = targets.in_own_unit(self.outputs[:, :count].astype(np.float64))
        else:
            columns = [_typed(texts)[index] for texts, index in self.choices()]
            are_alike = len({column.dtype for column in columns}) == 1
            values = np.stack(columns, 1, dtype=None if are_alike else object)
        return values[:, 0] if values.shape[1] == 1 else values

    def probabilities(self) -> np.ndarray:
        if self.model.targets.positions:
            logs = self.model.by_token(self.outputs).log_probabilities[0]
            return np.exp(logs).reshape(len(self.outputs), -1, logs.shape[1])
        each = [np.exp(p.log_probabilities[0]) for p in self._read()]
        return np.stack([own[:, 1] for own in each], 1) if self.model.targets.pairs else each[0]

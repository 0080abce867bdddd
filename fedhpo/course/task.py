"""What is to be learnt: the data, the model and the criterion, on a device and with an engine."""

import copy
import logging
import traceback
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedhpo.config import CN, global_cfg
from fedhpo.course.cache import Cache, Notices
from fedhpo.data.dataset import FederatedData
from fedhpo.engines import cohort_limit, make_engine
from fedhpo.engines.average import frozen_names, unbounded_names
from fedhpo.engines.calling import as_outputs, row_losses
from fedhpo.engines.device import to_device
from fedhpo.engines.interface import Weights
from fedhpo.engines.streams import Purpose, key
from fedhpo.errors import ConfigError
from fedhpo.models.build import build_model, model_factory
from fedhpo.models.files import read_model
from fedhpo.models.lstm import lstm, vocabulary_size
from fedhpo.register import CRITERIA, MODELS

_ODD_RATE = 0.3125  # a dropout rate that no model has unless it reads model.dropout


def pick_device(use_gpu: bool, index: int, notices: Notices) -> torch.device:
    """The device that `use_gpu` and `device` ask for, or the nearest that exists."""
    if not use_gpu:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        notices.warn("use_gpu is set, but torch finds no GPU. Training on the CPU.")
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        notices.warn(f"device: there is no GPU {index}. Training on GPU 0.")
        index = 0
    return torch.device("cuda", max(index, 0))


def _rates(model: nn.Module) -> set[float]:
    return {layer.p for layer in model.modules() if isinstance(layer, nn.Dropout)}


class Task:
    """Everything about a trial that is the same in all its rounds and costly to build."""

    def __init__(self, cfg: CN, data: FederatedData, model: Any, notices: Notices) -> None:
        self.data, self.seed = data, cfg.seed
        self.client_index = {name: index for index, name in enumerate(data.names)}
        self.device = pick_device(cfg.use_gpu, cfg.device, notices)
        self.splits = to_device(data, self.device)
        self.criterion_name = CRITERIA.spelling(
            cfg.criterion.type or ("CrossEntropyLoss" if data.classes else "MSELoss")
        )
        self.criterion = CRITERIA[self.criterion_name]
        self._factory = model_factory(model, cfg.model.type)
        self._model_cfg = cfg.with_params({"model.out_channels": self._width(cfg)}).model
        self.model = self._build(self._model_cfg, repeat=0)
        self.model_name = cfg.model.type if model is None else type(self.model).__name__
        self._read_dropout(cfg)
        self.parameters = tuple(
            name
            for name, parameter in self.model.named_parameters(remove_duplicate=False)
            if parameter.requires_grad
        )
        if not self.parameters:
            raise ConfigError(f"The model '{self.model_name}' has no parameter to train.")
        self.outputs, self.activations = self._try_on_data()
        self.dtypes = {name: tensor.dtype for name, tensor in self.model.state_dict().items()}
        # Frozen parameters, and buffers that are infinite on purpose, as attention masks are.
        self.constant = frozen_names(self.model) | unbounded_names(self.model)
        self._restored: Weights | None = None
        if cfg.federate.restore_from:
            self._restored = read_model(Path(cfg.federate.restore_from), self.model.state_dict())
        self._initial: Cache[Weights] = Cache(8)
        self.cohort_limit = cohort_limit(self.model, data.input_shape)
        self.engine = make_engine(
            cfg.federate.engine, self.model.to(self.device), self.criterion, self.splits
        )
        notices.warn(self.describe()[-1], level=logging.INFO)

    def _width(self, cfg: CN) -> int:
        """The number of outputs that the model is asked for."""
        data = self.data
        if self.criterion_name == "CrossEntropyLoss" and not data.classes:
            raise ConfigError(
                "criterion.type: CrossEntropyLoss needs classes, but the labels are regression "
                "targets. Use MSELoss or L1Loss."
            )
        if self._factory is lstm:
            inputs = [split.x for split in data.splits.values() if split.x.size]
            return vocabulary_size(inputs, len(data.classes or ()), cfg.model.out_channels)
        one_logit = self.criterion_name == "BCEWithLogitsLoss" and len(data.classes or ()) == 2
        return cfg.model.out_channels or (1 if one_logit else data.outputs)

    def _build(self, model_cfg: CN, repeat: int) -> nn.Module:
        seed, rows = key(self.seed, repeat, Purpose.INITIAL_WEIGHTS), self.data.splits["train"].x
        return build_model(self._factory, model_cfg, rows[:2], seed)

    def _read_dropout(self, cfg: CN) -> None:
        """Find out how `model.dropout` reaches the model.

        `takes_dropout`: the key only sets the rate of nn.Dropout layers, so one model serves every
        rate. `keeps_rates`: the layers' own rates hold, unless a schedule, a client or a policy
        sets one. A model that ignores the key gets any value but the default forced on it.
        """
        self.takes_dropout, self.keeps_rates = True, False
        if self._factory is MODELS.original(cfg.model.type):
            return
        odd = {"model.out_channels": self._model_cfg.out_channels, "model.dropout": _ODD_RATE}
        probe = self._build(cfg.with_params(odd).model, repeat=0)
        if _rates(probe) == {_ODD_RATE} and _rates(self.model) == {cfg.model.dropout}:
            return
        self.takes_dropout = False
        reads_key = _rates(probe) != _rates(self.model)
        self.keeps_rates = reads_key or cfg.model.dropout == global_cfg.model.dropout

    def _try_on_data(self) -> tuple[int, int]:
        """Refuse a model that does not fit. For one row: its outputs, and its widest layer's."""
        train, data = self.data.splits["train"], self.data
        x, y = torch.from_numpy(train.x[:2].copy()), torch.from_numpy(train.y[:2].copy())
        model, widths = copy.deepcopy(self.model).eval(), [x.numel()]

        def note_width(layer: nn.Module, inputs: Any, output: Any) -> None:
            first = output[0] if isinstance(output, tuple) else output
            widths.append(first.numel() if torch.is_tensor(first) else 0)

        for layer in model.modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                layer.register_forward_hook(note_width)
        place = f"The model '{self.model_name}'"
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                output = model(x)
        except (RuntimeError, ValueError, IndexError) as error:
            # What the model's own code raises is a failure of the trial, not a misfit.
            raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            if not raised_in.is_relative_to(Path(torch.__file__).parent):
                raise
            raise ConfigError(
                f"{place} does not fit the data, whose rows have the shape "
                f"{list(data.input_shape)}: {error}. Change the model or the data."
            ) from error
        output = as_outputs(output, len(x))
        self._check_outputs(output.shape[1], place)
        row_losses(self.criterion, output, y)
        return output.shape[1], max(widths) // len(x)

    def _check_outputs(self, outputs: int, place: str) -> None:
        needed, way_out = self.data.outputs, "Set model.out_channels to that, or leave it out."
        if not self.data.classes:
            # A criterion of the user's may read further outputs, such as a variance.
            own = not self.criterion.__module__.startswith("fedhpo.")
            if outputs < needed or (outputs > needed and not own):
                raise ConfigError(
                    f"{place} has {outputs} outputs, but the data has {needed} targets. {way_out}"
                )
        elif outputs < needed and not (needed == 2 and self.criterion_name != "CrossEntropyLoss"):
            raise ConfigError(
                f"{place} has {outputs} outputs, but the data has {needed} classes. {way_out}"
            )

    def initial_weights(self, repeat: int) -> Weights:
        """The weights before round 1, without a trial axis."""

        def build() -> Weights:
            state = self._restored
            if state is None:
                model = self._build(self._model_cfg, repeat) if repeat else self.model
                state = model.state_dict()
            return {name: w.to(self.device, self.dtypes[name]) for name, w in state.items()}

        return self._initial.get(repeat if self._restored is None else 0, build)

    def describe(self) -> list[str]:
        """Lines on the model, the criterion and the engine."""
        size = sum(parameter.numel() for parameter in self.model.parameters())
        return [
            f"Model: {self.model_name}, {size:,} parameters, {self.outputs} outputs",
            f"Criterion: {self.criterion_name}",
            f"Engine: {self.engine.name} on {self.device} ({self.engine.reason})",
        ]

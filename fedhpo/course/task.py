"""What is to be learnt: the data, the model and the criterion, on a device and with an engine."""

import hashlib
import logging
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedhpo.config import CN, global_cfg
from fedhpo.config.sections.text import pretrained_name
from fedhpo.course.cache import Cache, Notices
from fedhpo.course.dropout_key import DropoutKey, read_dropout_key
from fedhpo.course.objective import criterion_name, reading_for, weighted
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.engines import Maker, candidates, cohort_limit, is_small
from fedhpo.engines.average import frozen_names, unbounded_names
from fedhpo.engines.calling import as_outputs, row_losses
from fedhpo.engines.checked import checked_maker, raised_by_torch
from fedhpo.engines.device import reproducible, to_device
from fedhpo.engines.fused.engine import budget_of
from fedhpo.engines.habits import Habits
from fedhpo.engines.interface import Weights
from fedhpo.engines.loop.by_hand import ByHandEngine
from fedhpo.engines.plain_steps import sample_of
from fedhpo.engines.streams import Purpose, key
from fedhpo.errors import ConfigError
from fedhpo.metrics.predictions import Reading
from fedhpo.models.build import build_model, first_outputs, lazy_names, model_factory
from fedhpo.models.client_files import ClientModels, read_client_models
from fedhpo.models.copies import copy_model
from fedhpo.models.criteria import Weighted, of_log_probabilities, of_probabilities
from fedhpo.models.feeding import fed_factory
from fedhpo.models.files import load_weights
from fedhpo.models.generators import all_seeded
from fedhpo.models.lstm import lstm, vocabulary_size
from fedhpo.models.state import ModelState, dense_state, tied_names
from fedhpo.register import CRITERIA, MODELS
from fedhpo.store.layout import clients_file

_CPU = torch.device("cpu")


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


class Task:
    """Everything about a trial that is the same in all its rounds and costly to build."""

    def __init__(self, cfg: CN, data: FederatedData, model: Any, notices: Notices) -> None:
        self.data, self.seed = data, cfg.seed
        self.client_index = {name: index for index, name in enumerate(data.names)}
        self.device = pick_device(cfg.use_gpu, cfg.device, notices)
        self.splits = to_device(data, self.device)
        self._factory = model_factory(model, cfg.model.type)
        self._is_built_in = self._factory is MODELS.original(cfg.model.type)
        self._is_lstm, self._factory = (
            self._factory is lstm,
            fed_factory(self._factory, data.source),
        )
        self.takes_any_width = self._is_built_in and not cfg.federate.restore_from
        self.criterion_name = criterion_name(cfg.criterion.type, data, self._is_built_in, notices)
        self._plain = CRITERIA[self.criterion_name]
        self.criterion = weighted(self._plain, cfg.criterion.class_weight, data, self.device)
        self.model_cfg = cfg.with_params({"model.out_channels": self._width(cfg)}).model
        self.model = self._build(self.model_cfg, repeat=0)
        self.model_name = cfg.model.type if model is None else type(self.model).__name__
        self.parameters = tuple(
            name
            for name, parameter in self.model.named_parameters(remove_duplicate=False)
            if parameter.requires_grad
        )
        if not self.parameters:
            raise ConfigError(f"The model '{self.model_name}' has no parameter to train.")
        self.tied = tied_names(self.model)
        with reproducible(self.device):
            self.outputs, self.activations, self.reading = self._try_on_data()
            self.dropout = self._read_dropout(cfg)
            restored = self._restore(cfg.federate.restore_from)
            self._template = self.model
            self.make_engine, self._habits = self._choose_engine(cfg.federate.engine, model)
            if restored is not None and len(restored.state_dict()) > len(self.tied):
                # Sparse buffers and extra state reach an engine only in its template.
                self._template = restored
                self.make_engine, self._habits = self._choose_engine(cfg.federate.engine, None)
            self.engine, self._unsaved = self.make_engine(self.splits), self._habits.unsaved
        self._restored = None if restored is None else dense_state(restored)
        entries = dense_state(self.model) | self._unsaved
        self.dtypes = {name: tensor.dtype for name, tensor in entries.items()}
        self.frozen = frozen_names(self.model)
        # With the buffers that are infinite on purpose, as attention masks are.
        self.constant = self.frozen | unbounded_names(self.model)
        self.constant |= {name for name, v in self._unsaved.items() if not v.isfinite().all()}
        self.changing = tuple(name for name in entries if name not in self.frozen)
        buffers = {*self.changing} - {*self.parameters, *self.constant}
        self.buffer_sizes = {name: entries[name].numel() for name in buffers}
        self.parameter_count = sum(parameter.numel() for parameter in self.model.parameters())
        floats = sum(tensor.numel() for tensor in entries.values())
        self.copies_at_once = max(4 * budget_of(self.device).floats // max(floats, 1), 1)
        self.restored_clients = self._restore_clients(cfg.federate.restore_from, entries, notices)
        self._initial: Cache[Weights] = Cache(8)
        self.is_small = self.engine.name == "native" or is_small(self.model, data.input_shape)
        self.cohort_limit = cohort_limit(self.model, data.input_shape)
        notices.warn(self.describe()[-1], level=logging.INFO)

    def _width(self, cfg: CN) -> int:
        """The number of outputs that the model is asked for."""
        data = self.data
        if self._is_lstm:
            inputs = [split.x for split in data.splits.values() if split.x.size]
            return vocabulary_size(inputs, len(data.classes or ()), cfg.model.out_channels)
        is_binary = self.criterion_name == "BCEWithLogitsLoss" or self._plain is of_probabilities
        one_logit = is_binary and len(data.classes or ()) == 2
        return cfg.model.out_channels or (1 if one_logit else data.outputs)

    def _build(self, model_cfg: CN, repeat: int) -> nn.Module:
        seed, rows = key(self.seed, repeat, Purpose.INITIAL_WEIGHTS), self.data.splits["train"].x
        return build_model(self._factory, model_cfg, rows[:2], seed)

    def _restore(self, path: str) -> nn.Module | None:
        if not path:
            return None
        restored = copy_model(self.model)
        way_out = "Use the model settings that it was trained with."
        load_weights(Path(path), restored, f"federate.restore_from: {path}", way_out)
        return restored

    def _restore_clients(self, path: str, like: Weights, notices: Notices) -> ClientModels | None:
        if not path or not os.path.isfile(file := clients_file(Path(path))):
            return None
        saved = read_client_models(file)
        fits = all(n in like and like[n].shape == t.shape[1:] for n, t in saved.tensors.items())
        if fits and saved.model == hashlib.sha256(Path(path).read_bytes()).hexdigest():
            return saved
        notices.warn(f"{file} was saved with another model than {path}, and is left out.")
        return None

    @cached_property
    def by_hand(self) -> ByHandEngine:
        """The engine for an algorithm's `train_client`."""
        return ByHandEngine(self._template, self.criterion, self.splits, habits=self._habits)

    def _choose_engine(self, choice: str, given: Any) -> tuple[Maker, Habits]:
        model, train = self._template.to(self.device), self.splits["train"]
        if self._is_built_in and self._plain is CRITERIA.original(self.criterion_name):
            return next(candidates(choice, model, self.criterion, train, Habits())), Habits()
        # A copy may lack something of the module that was given, so that is the measure.
        is_alike = isinstance(given, nn.Module) and not (lazy_names(given) or self.data.source)
        own = given if is_alike and next(given.parameters()).device == self.device else model
        return checked_maker(choice, model, own, self.criterion, train)

    def _read_dropout(self, cfg: CN) -> DropoutKey:
        if self._is_built_in and pretrained_name(cfg.model.type):  # its layers have their own rates
            is_unset = cfg.model.dropout == global_cfg.model.dropout
            return DropoutKey(cfg.model.dropout, keeps_rates=is_unset, ignored_by_layers=True)
        if self._is_built_in:
            return DropoutKey(cfg.model.dropout)

        def build(rate: float) -> nn.Module:
            params = {"model.out_channels": self.model_cfg.out_channels, "model.dropout": rate}
            return self._build(cfg.with_params(params).model, repeat=0)

        x = sample_of(self.splits["train"]).x.cpu()
        return read_dropout_key(self.model, cfg.model.dropout, build, x)

    def _try_on_data(self) -> tuple[int, int, Reading]:
        """Refuse a model that does not fit, and give the inputs the type that it takes.

        Returns the outputs of a row, those of the widest layer, and what the outputs are.
        """
        train, data = self.data.splits["train"], self.data
        x, y = torch.from_numpy(train.x[:2].copy()), torch.from_numpy(train.y[:2].copy())
        if len(x) == 1:
            x, y = torch.cat([x, x]), torch.cat([y, y])
        model, widths = copy_model(self.model).eval(), [x.numel()]

        def note_width(layer: nn.Module, inputs: Any, output: Any) -> None:
            first = output[0] if isinstance(output, tuple) else output
            widths.append(first.numel() if torch.is_tensor(first) else 0)

        for layer in model.modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                layer.register_forward_hook(note_width)
        place = f"The model '{self.model_name}'"
        try:
            with torch.no_grad(), all_seeded(0, _CPU):
                output, dtype = first_outputs(model, x)
        except (RuntimeError, ValueError, IndexError) as error:
            if not raised_by_torch(error):
                raise
            raise ConfigError(
                f"{place} does not fit the data, whose rows have the shape "
                f"{list(data.input_shape)}: {error}. Change the model or the data."
            ) from error
        output = as_outputs(output, len(x))
        self._check_outputs(output.shape[1], place)
        reading = reading_for(self._plain, data, output, place)
        row_losses(self._plain, output, y)
        if dtype != x.dtype:
            self.splits = {n: replace(part, x=part.x.to(dtype)) for n, part in self.splits.items()}
        return output.shape[1], max(widths) // len(x), reading

    def _check_outputs(self, outputs: int, place: str) -> None:
        needed, way_out = self.data.outputs, "Set model.out_channels to that, or leave it out."
        needs_each = (
            self.criterion_name == "CrossEntropyLoss" or self._plain is of_log_probabilities
        )
        if not self.data.classes:
            # A criterion of the user's may read further outputs, such as a variance.
            own = not self.criterion.__module__.startswith("fedhpo.")
            if outputs < needed or (outputs > needed and not own):
                raise ConfigError(
                    f"{place} has {outputs} outputs, but the data has {needed} targets. {way_out}"
                )
        elif outputs < needed and (needed != 2 or needs_each):
            raise ConfigError(
                f"{place} has {outputs} outputs, but the data has {needed} classes. {way_out}"
            )

    def initial_weights(self, repeat: int) -> Weights:
        """The weights before round 1, without a trial axis."""

        repeat = repeat if self._restored is None else 0

        def build() -> Weights:
            model = self._build(self.model_cfg, repeat) if repeat else self.model
            state = (self._restored or dense_state(model)) | self._unsaved
            return {name: w.to(self.device, self.dtypes[name]) for name, w in state.items()}

        return self._initial.get(repeat, build)

    def completed(self, weights: Weights) -> Weights:
        """A checkpoint's `weights` in the model's types. An older one may lack what is unsaved."""
        weights = self._unsaved | weights
        return {name: weights[name].to(dtype) for name, dtype in self.dtypes.items()}

    def state_dict(self, weights: Weights) -> dict[str, Any]:
        """What the model's own `state_dict` would give under a checkpoint's `weights`."""
        weights, model = self.completed(weights), self._template
        if self._unsaved:  # its extra state may be made of them
            model = copy_model(model)
            ModelState(model, self._unsaved).load(weights)
        return {name: weights.get(name, value) for name, value in model.state_dict().items()}

    def describe(self) -> list[str]:
        """Lines on the model, the criterion and the engine."""
        size = sum(parameter.numel() for parameter in self.model.parameters())
        weights = self.criterion.weights if isinstance(self.criterion, Weighted) else []
        shown = listing([f"{weight:.3g}" for weight in weights])
        return [
            f"Model: {self.model_name}, {size:,} parameters, {self.outputs} outputs",
            f"Criterion: {self.criterion_name}"
            + (f", with class weights {shown}" if shown else ""),
            f"Engine: {self.engine.name} on {self.device} ({self.engine.reason})",
        ]

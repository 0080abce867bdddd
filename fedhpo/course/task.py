"""What is to be learnt: the data, the model and the criterion, on a device and with an engine."""

import hashlib
import logging
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.config import CN, global_cfg
from fedhpo.config.sections.text import pretrained_name
from fedhpo.course.augment import augmentation_of, augmenting
from fedhpo.course.cache import Cache, Notices
from fedhpo.course.dropout_key import DropoutKey, read_dropout_key
from fedhpo.course.features import short_cut
from fedhpo.course.objective import by_label, criterion_name, reading_for, weighted
from fedhpo.course.stock import Stock
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.row_source import Rows
from fedhpo.engines import Maker, candidates, cohort_limit, is_small
from fedhpo.engines.average import frozen_names, unbounded_names
from fedhpo.engines.calling import row_losses
from fedhpo.engines.checked import checked_maker, raised_by_torch
from fedhpo.engines.device import reproducible, to_device
from fedhpo.engines.fused.engine import budget_of
from fedhpo.engines.habits import Habits
from fedhpo.engines.interface import Weights
from fedhpo.engines.loop.by_hand import ByHandEngine
from fedhpo.engines.plain_steps import sample_of
from fedhpo.engines.streams import Purpose, key
from fedhpo.engines.unchanging import unchanging_names
from fedhpo.errors import ConfigError, InputChangedError
from fedhpo.metrics.predictions import Reading
from fedhpo.models.build import build_model, first_outputs, lazy_names, model_factory
from fedhpo.models.client_files import ClientModels, read_client_models
from fedhpo.models.copies import copy_model
from fedhpo.models.criteria import Weighted, of_log_probabilities, of_probabilities
from fedhpo.models.feeding import fed_factory
from fedhpo.models.files import load_weights
from fedhpo.models.frozen import freezing
from fedhpo.models.generators import all_seeded
from fedhpo.models.lstm import lstm, vocabulary_size
from fedhpo.models.sharing import same_values
from fedhpo.models.state import ModelState, carried_state, dense_state, tied_names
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
    """Everything about a trial that is the same in all its rounds and costly to build.

    It has the frozen weights of `repeat`. They stay in its models, and are no part of `Weights`.
    """

    def __init__(
        self,
        cfg: CN,
        data: FederatedData,
        model: Any,
        notices: Notices,
        stock: Stock,
        repeat: int = 0,
    ) -> None:
        self.data, self.seed, self._stock, self._repeat = data, cfg.seed, stock, repeat
        self.is_graph = bool(data.source and data.source.uncut)  # its rows are a graph's nodes
        self.client_index = {name: index for index, name in enumerate(data.names)}
        self.device = pick_device(cfg.use_gpu, cfg.device, notices)
        self.splits = to_device(data, self.device)
        self._factory = model_factory(model, cfg.model.type)
        self._is_built_in = self._factory is MODELS.original(cfg.model.type)
        self._is_lstm, self.augment = self._factory is lstm, augmentation_of(cfg, data, notices)
        augmented = augmenting(freezing(self._factory, cfg.model.freeze), self.augment)
        self._factory = fed_factory(augmented, data.source)
        self.takes_any_width = self._is_built_in and not cfg.federate.restore_from
        self.criterion_name = criterion_name(cfg.criterion.type, data, self._is_built_in, notices)
        self._plain = CRITERIA[self.criterion_name]
        self.criterion = weighted(self._plain, cfg.criterion.class_weight, data, self.device)
        self.model_cfg = cfg.with_params({"model.out_channels": self._width(cfg)}).model
        self.model = self._build(self.model_cfg, repeat)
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
            self._template, self.inputs = self.model.to(self.device), self.splits
            names = unchanging_names(self.model, sample_of(self.splits["train"]).x)
            self.held = stock.tensors.hold(self.model, names)
            given = None if cfg.model.freeze or self.augment else model
            if restored is not None and (names or len(restored.state_dict()) > len(self.tied)):
                # Frozen weights, sparse buffers and extra state reach an engine in its template.
                self._choose_engine("loop", given)
                self._template, given = restored.to(self.device), None
                self.held = stock.tensors.hold(restored, names)
            self._head: nn.Module | None = None
            self.make_engine, self._habits = self._take_short_cut(
                cfg.federate.engine, given
            ) or self._choose_engine(cfg.federate.engine, given)
            self.engine, self._unsaved = self.make_engine(self.splits), self._habits.unsaved
        self._restored = None if restored is None else carried_state(restored)
        entries = carried_state(self.model) | self._unsaved
        self.tensors = tuple(dense_state(self.model) | self._unsaved)  # with the held ones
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
        self.restored_clients = self._restore_clients(
            cfg.federate.restore_from, entries | self.held.tensors, notices
        )
        self._starts: Cache[tuple[Weights, str]] = Cache(8)
        stepped, shape = self.model, data.input_shape
        if self._head is not None:
            stepped, shape = self._head, tuple(self.splits["train"].x.shape[1:])
        self.is_small = self.engine.name == "native" or is_small(stepped, shape)
        self.cohort_limit = cohort_limit(stepped, shape)
        notices.warn(self.describe()[-1], level=logging.INFO)

    def _width(self, cfg: CN) -> int:
        """The number of outputs that the model is asked for."""
        data = self.data
        if self._is_lstm:
            inputs = [split.x for split in data.splits.values() if split.x.size]
            if isinstance(data.source, Rows) and data.source.tokens:
                inputs = [np.array([data.source.token_range])]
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
        return ByHandEngine(self._template, self.criterion, self.inputs, habits=self._habits)

    def _take_short_cut(self, choice: str, given: Any) -> tuple[Maker, Habits] | None:
        """An engine for the head alone, if that will do. `splits` then holds the rows' features."""
        if choice == "loop" or self.augment or not self.held.tensors:
            return None
        name = self.data.fingerprint(), self.held.digest
        cut = short_cut(self._template, self.inputs, self.data.source, self._stock.features, name)
        if cut is None or (habits := self._choose_engine("loop", given)[1]).needs_loop():
            return None
        self._head, self.splits, train = cut.head, cut.splits, cut.splits["train"]
        widths = (side for weight in cut.head.parameters() for side in weight.shape)
        self.activations = max(train.x[0].numel(), self.outputs, *widths)
        return checked_maker(choice, cut.head, cut.head, self.criterion, train)[0], habits

    def _choose_engine(self, choice: str, given: Any) -> tuple[Maker, Habits]:
        model, train = self._template, self.inputs["train"]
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
            return self._build(cfg.with_params(params).model, self._repeat)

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
        is_own = not self.criterion.__module__.startswith("fedhpo.")
        output, y = by_label(output, y, data, is_own, place)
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
        return self._start(repeat)[0]

    def serves(self, repeat: int) -> bool:
        """Whether `repeat` has this task's frozen weights. Random ones differ by repeat."""
        return not self.held.tensors or self._start(repeat)[1] == self.held.digest

    def _start(self, repeat: int) -> tuple[Weights, str]:
        repeat = repeat if self._restored is None else self._repeat

        def build() -> tuple[Weights, str]:
            model, held = self.model, self.held
            if repeat != self._repeat:
                model = self._build(self.model_cfg, repeat)
                held = self._stock.tensors.hold(model, held.tensors)
            state = (self._restored or carried_state(model)) | self._unsaved
            return {n: w.to(self.device, self.dtypes[n]) for n, w in state.items()}, held.digest

        return self._starts.get(repeat, build)

    def require_same_frozen(self, digest: str | None, weights: Weights, checkpoint: Path) -> None:
        """Refuse a checkpoint of other frozen weights. One of 0.1.0 has them among `weights`."""
        named = self.frozen & weights.keys() & self.held.tensors.keys()
        pairs = ((weights[name], self.held.tensors[name]) for name in named)
        if digest not in (None, self.held.digest) or not all(
            same_values(then.to(now), now) for then, now in pairs
        ):
            raise InputChangedError(
                f"{checkpoint} was trained on other frozen weights than the model has now. Put "
                "them back and run the same command again, or start anew with --overwrite."
            )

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
        trained = sum(p.numel() for p in self.model.parameters() if p.requires_grad)
        frozen = f" ({trained:,} of them train)" * (trained < size)
        weights = self.criterion.weights if isinstance(self.criterion, Weighted) else []
        shown = listing([f"{weight:.3g}" for weight in weights])
        return [
            f"Model: {self.model_name}, {size:,} parameters{frozen}, {self.outputs} outputs",
            f"Criterion: {self.criterion_name}"
            + (f", with class weights {shown}" if shown else ""),
            f"Engine: {self.engine.name} on {self.device} ({self.engine.reason})"
            + "; only the head trains, on features that are computed once"
            * (self._head is not None),
        ]

"""The structs and enums of `kernel/jobs.h`. Arrays of structs are NumPy records."""

import ctypes
from enum import IntEnum
from typing import Any

import numpy as np

Kind = IntEnum(
    "Kind", "LINEAR ADD DROPOUT SCALE RELU LEAKY_RELU ELU TANH SIGMOID SILU GELU", start=0
)
Flow = IntEnum("Flow", "NO_ERROR SETS_ERROR ADDS_ERROR", start=0)
Loss = IntEnum("Loss", "CROSS_ENTROPY SQUARED_ERROR ABSOLUTE_ERROR LOGISTIC", start=0)
Rule = IntEnum("Rule", "SGD ADAM ADAGRAD RMSPROP", start=0)

_POINTER, _INDEX = ctypes.c_void_p, ctypes.c_int64


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


OPERATION = np.dtype(
    _each("i8", "kind source other target source_flow other_flow number is_tuned")
    + _each("f8", "constant")
)
LAYER = np.dtype(_each("i8", "inputs outputs has_bias"))
TENSOR = np.dtype(_each("u8", "first stride"))
OPTIMIZER = np.dtype(
    _each("i8", "rule variant is_decoupled")
    + _each("f8", "beta1 beta2 eps dampening lr_decay initial_sum")
)
PAIR = np.dtype(
    _each("f8", "lr weight_decay momentum dropout grad_clip mu share")
    + _each("i8", "client steps epochs batch_size shuffle drop_last optimizer")
)
SPAN = np.dtype(_each("i8", "first_row rows model models first_output"))


class Struct(ctypes.Structure):
    """Takes arrays and other structs for its pointers, and keeps them alive."""

    def __init__(self, **fields: Any) -> None:
        self._held = fields
        super().__init__(**{name: _as_field(value) for name, value in fields.items()})


def _as_field(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.flags.aligned):
            raise ValueError("The kernel takes only contiguous, aligned arrays.")
        return value.ctypes.data
    return ctypes.addressof(value) if isinstance(value, Struct) else value


class Network(Struct):
    _fields_ = _each(_POINTER, "operations layers units class_weights") + _each(
        _INDEX, "operation_count layer_count buffer_count output loss"
    )


class Split(Struct):
    _fields_ = _each(_POINTER, "x classes numbers offsets")


class Job(Struct):
    """Both jobs begin with their `Deal`."""

    _fields_ = _each(_INDEX, "count parts next is_cancelled")


class TrainingJob(Job):
    _fields_ = [
        *_each(_POINTER, "network train val optimizers pairs keys order drops"),
        *_each(_POINTER, "weights shift average steps losses"),
        *_each(_INDEX, "slots largest_batch most_rows"),
        *_each(_POINTER, "flat_places pair_shifts deltas"),
        *_each(_INDEX, "flat_size"),
    ]


class PredictionJob(Job):
    _fields_ = _each(_POINTER, "network split spans weights outputs") + _each(_INDEX, "all_rows")


STRUCT_BYTES = sum(
    record.itemsize for record in (OPERATION, LAYER, TENSOR, OPTIMIZER, PAIR, SPAN)
) + sum(map(ctypes.sizeof, (Network, Split, TrainingJob, PredictionJob)))

"""A trained network as an ONNX file."""

import json
import logging
import warnings
from importlib.util import find_spec
from typing import Any

import torch

from fedhpo.api.predict import InUse
from fedhpo.errors import ConfigError, RunError, logger
from fedhpo.metrics.logits import logits_of
from fedhpo.models.build import first_outputs
from fedhpo.models.copies import copy_model
from fedhpo.models.files import METADATA_KEY

_OF_ONE_ARRAY = (None, "imagefolder", "lazy", "words")  # readers


class _Logits(torch.nn.Module):
    """A model with one named input, and without what else it returns."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return logits_of(self.model(x))


def _without_bfloat16(module: torch.nn.Module, example: torch.Tensor) -> torch.nn.Module:
    """ONNX Runtime has few operations for that type, and float32 holds its values exactly."""
    if all(t.dtype != torch.bfloat16 for t in (*module.parameters(), *module.buffers())):
        return module
    wide = copy_model(module).float()
    try:
        with torch.no_grad():
            wide(example.clone())
    except RuntimeError:  # its forward pass casts to bfloat16
        return module
    logger.info("The model has bfloat16 weights, and is exported in float32.")
    return wide


def onnx_bytes(model: InUse, client: str | None) -> bytes:
    """The network from encoded `inputs` to raw `outputs`, with the model file's metadata."""
    if "keys" in model.about or model.about.get("reader") not in _OF_ONE_ARRAY:
        raise ConfigError(
            f"Export needs a model that takes one array, but this one takes inputs of the kind "
            f"'{model.about['reader']}'. Give `module` and `encode(rows)` of fedhpo.load_model "
            "to torch.onnx.export."
        )
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ConfigError("Export needs onnx and onnxscript. pip install 'fedhpo[onnx]'")
    example = model.saved.example()
    module = _without_bfloat16(model.module_of(client), example)
    with torch.no_grad():
        _, dtype = first_outputs(module, example)
    example = example.to(dtype)
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)  # it tells of every library that is not installed
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                _Logits(module).eval(),
                (example,),
                input_names=["inputs"],
                output_names=["outputs"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"torch.onnx cannot export this model: {error.__cause__ or error}") from None
    finally:
        exporter.setLevel(level)
    assert program is not None
    shape = program.model.graph.inputs[0].shape
    if shape is not None and isinstance(shape[0], int):
        raise RunError(
            "torch.onnx can export this model only for a fixed number of rows. In its forward "
            "pass, write x.shape[0] for len(x), and do not branch on that number."
        )
    nodes = list(program.model.graph.all_nodes())
    if any(str(value.dtype) == "BFLOAT16" for node in nodes for value in node.outputs):
        logger.warning(
            "The model's forward pass computes in bfloat16, so ONNX Runtime may not load the "
            "file. For one that it loads, cast to a weight's dtype, and not to torch.bfloat16."
        )
    for node in nodes:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props[METADATA_KEY] = json.dumps(model.about)
    return bytes(program.model_proto.SerializeToString())

"""Finding and rebuilding a trained model, without its data and without running a pickle."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.analysis.experiment import Experiment
from fedhpo.config import CN, global_cfg
from fedhpo.config.kinds import plain
from fedhpo.config.paths import require_path
from fedhpo.config.plugins import load_plugins
from fedhpo.config.yaml_text import read_mapping
from fedhpo.course.state import load_course
from fedhpo.errors import ConfigError, FolderError, logger
from fedhpo.models.build import build_model, lazy_names, model_factory
from fedhpo.models.client_files import ClientModels, read_client_models
from fedhpo.models.files import METADATA_KEY, is_torch_file, load_weights
from fedhpo.models.readings import reading_of
from fedhpo.register import CRITERIA, MODELS
from fedhpo.store import layout

_CONFIGS = {layout.BEST_MODEL: layout.BEST_CONFIG, "model.safetensors": "config.yaml"}
_WRITE_AGAIN = "Run `fedhpo tune` on its config again, which trains nothing and writes it anew."


@dataclass(frozen=True)
class Saved:
    """`about` is the file's metadata, with all that docs/folder.md lists under `model`."""

    path: Path
    about: dict[str, Any]
    module: nn.Module
    clients: ClientModels | None
    personalized: ClientModels | None = None  # whose outputs are mixed with those of the above

    @property
    def owners(self) -> list[str]:
        """The clients that have a model of their own, or have chosen the shared one for that."""
        tuned = self.personalized
        if self.clients:
            return list(dict.fromkeys([*self.clients.names, *(tuned.names if tuned else ())]))
        return list(tuned.mix) if tuned and tuned.names else []

    @property
    def files(self) -> list[Path]:
        """All that the model may be read from."""
        beside = (layout.clients_file(self.path, kind) for kind in ("clients", "personalized"))
        return [self.path, *beside]

    def example(self) -> torch.Tensor:
        """Two rows of zeros."""
        return torch.from_numpy(_zeros(self.about))


def _zeros(about: dict[str, Any]) -> np.ndarray:
    return np.zeros(
        (2, *about["input_shape"]), np.int64 if about["model"]["tokens"] else np.float32
    )


def open_model(where: str | os.PathLike[str], model: Any) -> Saved:
    """The model in a folder of `tune` or `train`, or in a file of theirs."""
    path = _model_file(where)
    about, shapes = _read_about(path)
    beside = path.with_name(_CONFIGS.get(path.name, path.name))
    is_old = "model" not in about
    is_foreign = not is_old and model is None and about["model"]["config"]["type"] not in MODELS
    config: dict[str, Any] = {}
    if (is_old or is_foreign) and beside != path and beside.is_file():
        config = plain(read_mapping(beside), exact=True)
    if is_old:
        about = _as_of_today(about, config, shapes, model is not None, path)
    factory = _factory(about["model"], model, config.get("plugins", ()), path)
    if "reader" in about:
        factory = _with_shapes(factory, path)
    module = build_model(factory, _model_cfg(about["model"]["config"]), _zeros(about), 0).eval()
    load_weights(path, module, str(path), "Pass the model that it was trained with as model=.")
    if is_old:
        about["model"]["outputs"] = _old_reading(about, config, module, path)
    clients = _clients(path, about["model"], is_old)
    return Saved(path, about, module, clients, _personalized(path, about["model"]))


def _model_file(where: str | os.PathLike[str]) -> Path:
    require_path(where, FolderError)
    path = Path(os.path.expanduser(where))
    if not path.exists():
        raise FolderError(f"{path}: there is no such folder or model file.")
    if not path.is_dir():
        return path
    for name in _CONFIGS:
        if (path / name).is_file():
            return path / name
    experiment = Experiment.open(path)
    cause = f"{layout.BEST_MODEL} is missing. {_WRITE_AGAIN}"
    if not experiment.federated:
        cause = "its trials ran training code of your own, which saves its models itself."
    elif experiment.status != "finished":
        cause = f"its search is {experiment.status}. Let `fedhpo tune` finish it."
    elif experiment.winner is None:
        cause = "its search has no winner."
    raise FolderError(f"{path} holds no model: {cause}")


def _read_about(path: Path) -> tuple[dict[str, Any], dict[str, list[int]]]:
    import safetensors

    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()[METADATA_KEY])
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        if isinstance(about["input_shape"], list):
            return about, shapes
    except (OSError, LookupError, TypeError, ValueError, safetensors.SafetensorError):
        pass
    damaged = "damaged, or is " * (path.suffix.lower() == ".safetensors")
    of_torch = " A file of torch.save does not say how to read rows." * is_torch_file(path)
    raise FolderError(
        f"{path} is {damaged}no model file of fedhpo's. As the model, name an experiment folder, "
        f"or a safetensors file that `tune` or `train` wrote.{of_torch}"
    )


def _factory(described: dict[str, Any], model: Any, plugins: Any, path: Path) -> Any:
    name = described["config"]["type"]
    if model is None and described["passed"]:
        raise ConfigError(
            f"{path} was trained with model= passed from Python. Pass it again, as in "
            "fedhpo.load_model(path, model=...)."
        )
    if model is None and name not in MODELS:
        load_plugins(plugins, path.parent)
        if name not in MODELS:
            raise ConfigError(
                f"{path} holds a model of the type '{name}', which is not registered. Install or "
                "import its plugin, or pass it to fedhpo.load_model as model=."
            )
    return model_factory(model, name)


def _with_shapes(factory: Any, path: Path) -> Any:
    """`factory`, whose lazy layers get their shapes from the file: zeros are no rows of theirs."""
    import safetensors.torch

    def build(model_cfg: CN, input_shape: tuple[int, ...]) -> Any:
        model = factory(model_cfg, input_shape)
        if isinstance(model, nn.Module) and lazy_names(model):
            with suppress(RuntimeError):  # `load_weights` says what does not fit
                model.load_state_dict(safetensors.torch.load_file(path), strict=False)
        return model

    return build


def _model_cfg(stored: Mapping[str, Any]) -> CN:
    section = global_cfg.model.clone()  # which knows the names that a plugin has taken over
    section.defrost()
    section.update(CN(stored))
    return section


def _as_of_today(
    about: dict[str, Any],
    config: dict[str, Any],
    shapes: dict[str, list[int]],
    is_given: bool,
    path: Path,
) -> dict[str, Any]:
    """A file of 0.1.0 does not describe its model, but the config or the tensors do."""
    model = dict(config.get("model") or _dense_config(shapes))
    if not (model or is_given):
        raise ConfigError(
            f"{path} was written by fedhpo 0.1.0, and does not say what model it holds. Name its "
            "folder instead, or pass the model to fedhpo.load_model as model=."
        )
    classes, criterion = about["classes"] or (), config.get("criterion", {}).get("type")
    if not model.get("out_channels"):
        matrices = [
            name
            for name in ("fc", "fc2", "decoder", f"linears.{model.get('layer', 2) - 1}")
            if f"{name}.weight" in shapes
        ]
        width = 1 if criterion == "BCEWithLogitsLoss" and len(classes) == 2 else len(classes) or 1
        model["out_channels"] = (
            shapes[f"{matrices[-1]}.weight"][0] if matrices and not is_given else width
        )
    is_local = bool(config.get("personalization", {}).get("local_param"))
    is_tuned = bool(config.get("finetune", {}).get("before_eval"))
    described = {
        "config": {"type": ""} | model,
        "passed": False,
        "tokens": model.get("type") == "lstm" or _has_embedding(shapes, about),
        "personal": is_local or is_tuned,
        "partial": is_local,
        "finetuned": is_tuned,
    }
    data = config.get("data", {})
    further = {key: data[key] for key in ("client_column", "transform") if data.get(key)}
    return about | further | {"model": described}


def _has_embedding(shapes: dict[str, list[int]], about: dict[str, Any]) -> bool:
    return (
        "columns" not in about
        and len(about["input_shape"]) == 1
        and any("emb" in n.lower() for n in shapes)
    )


def _dense_config(shapes: dict[str, list[int]]) -> dict[str, Any]:
    """The config of `lr` or `mlp` that has these tensors; empty if there is none."""
    weights = {
        name.removesuffix(".weight"): s for name, s in shapes.items() if name.endswith(".weight")
    }
    bias = {"use_bias": len(shapes) > len(weights)}
    if list(weights) == ["fc"]:
        return {"type": "lr"} | bias
    if weights and weights.keys() == {f"linears.{k}" for k in range(len(weights))}:
        return {"type": "mlp", "layer": len(weights), "hidden": weights["linears.0"][0]} | bias
    return {}


def _old_reading(
    about: dict[str, Any], config: dict[str, Any], module: nn.Module, path: Path
) -> str:
    name = config.get("criterion", {}).get("type", "")
    if not about["classes"] or name in ("", "CrossEntropyLoss", "BCEWithLogitsLoss"):
        return "logits"
    if name not in CRITERIA:
        load_plugins(config.get("plugins", ()), path.parent)
    with torch.no_grad():
        outputs = module(torch.from_numpy(_zeros(about))).reshape(2, -1)
    return reading_of(CRITERIA[name], outputs) if name in CRITERIA else "logits"


def _clients(path: Path, described: dict[str, Any], is_old: bool) -> ClientModels | None:
    if not described["personal"]:
        return None
    found, file = None, layout.clients_file(path)
    if file.is_file():
        found = read_client_models(file)
        if found.model != hashlib.sha256(path.read_bytes()).hexdigest():
            raise FolderError(f"{file} was saved with another model than {path}. Remove one.")
    elif is_old and described["partial"]:
        found = _kept_in_checkpoint(path)
    elif described["partial"] or not described["finetuned"]:
        raise FolderError(f"{path} needs {file.name} beside it, which holds its clients' models.")
    if described["finetuned"] and not (found and found.tuned):
        logger.warning(
            "%s was scored after fine-tuning on each client, and those models are not saved. It "
            "predicts without fine-tuning, so its scores will differ.%s",
            *(path, f" {_WRITE_AGAIN}" * is_old),
        )
    return found


def _personalized(path: Path, described: dict[str, Any]) -> ClientModels | None:
    file = layout.clients_file(path, "personalized")
    if file.is_file():
        found = read_client_models(file)
        if found.model == hashlib.sha256(path.read_bytes()).hexdigest():
            return found
        logger.warning("%s was saved with another model than %s, and is left out.", file, path)
    elif described.get("personalized"):
        logger.warning(
            "%s is missing, so the shared model predicts, and not the clients' personalised ones. "
            "Copy that file along with the model, or run `fedhpo tune` on its config again, which "
            "repeats only the stage of hpo.personalize.",
            file,
        )
    return None


def _kept_in_checkpoint(path: Path) -> ClientModels:
    """0.1.0 left what clients keep in the winner's checkpoint, by the clients' indices."""
    if path.name == layout.BEST_MODEL:
        experiment = Experiment.open(path.parent)
        trial = experiment.winner.sound()[0] if experiment.winner else None
        config = experiment.config
        are_all = not config["federate"]["only_clients"] and config["eval"]["sample_client_num"] < 0
        if trial and are_all and (names := experiment.client_table(trial).get("client")):
            checkpoint = experiment.path / trial.checkpoints[trial.round]
            state = load_course(checkpoint, torch.device("cpu"))
            rows = {names[client]: row for row, client in enumerate(state.memory.kept.clients)}
            return ClientModels(rows, state.memory.kept.tensors)
    raise FolderError(
        f"{path} was written by fedhpo 0.1.0, and lacks the parts that its clients keep. Run the "
        "`fedhpo tune` or `fedhpo train` that wrote it again."
    )

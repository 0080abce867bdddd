"""A trained model's file, and that of its clients' own models beside it."""

import hashlib
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fedhpo.course.client_models import client_models
from fedhpo.course.trained import Trained
from fedhpo.engines.interface import Weights
from fedhpo.models.files import model_pieces
from fedhpo.store.atomic import update_file
from fedhpo.store.encoding import loosely_stored
from fedhpo.store.layout import clients_file

_LARGE_BACKBONE = 1 << 20  # bytes


def write_model(
    trained: Trained,
    weights: Weights,
    is_passed: bool,
    path: Path,
    saved: tuple[Path, str] | None = None,
    personalized: bool = False,
) -> None:
    """Write `weights`, the global model's `state_dict`, to `path`, and what clients keep beside it.

    `saved` is another model's file, with the digest of its frozen weights. A large backbone that
    it holds too is left out. With `personalized`, the file says that it has such models beside it.
    """
    own, held = client_models(trained), trained.task.held
    about = _about(trained, is_passed, own.names if own else [])
    about["model"] |= {"personalized": True} if personalized else {}
    is_large = sum(tensor.nbytes for tensor in held.tensors.values()) >= _LARGE_BACKBONE
    if saved and is_large and saved[1] == held.digest:
        weights = {name: w for name, w in weights.items() if name not in held.tensors}
        file = Path(os.path.relpath(saved[0], path.parent)).as_posix()
        about["model"]["frozen"] = {"file": file, "names": [*held.tensors], "digest": held.digest}
    content = partial(model_pieces, weights, about, path)
    if own:
        digest = hashlib.sha256()
        for piece in content():
            digest.update(piece)
        tagged = replace(own, model=digest.hexdigest()).to_bytes()
        update_file(clients_file(path), lambda: [tagged])
    update_file(path, content)
    if own is None and os.path.isfile(clients_file(path)):
        clients_file(path).unlink()  # an earlier model's


def _about(trained: Trained, is_passed: bool, owners: list[str]) -> dict[str, Any]:
    """What a model file says beside the weights, so that it can be used on its own.

    `owners` are the clients whose own models are saved.
    """
    task, shared, source = trained.task, trained.plan.shared, trained.task.data.source
    model = {
        "config": loosely_stored(task.model_cfg.to_dict()),
        "passed": is_passed,
        "tokens": source.tokens if source else task.data.splits["train"].x.dtype.kind == "i",
        "outputs": task.reading,
        "targets": task.data.outputs,
        "personal": bool(owners) or trained.segment.finetune is not None,
        "partial": bool(owners and shared.local),
        "finetuned": trained.segment.finetune is not None,
    }
    if owners and (others := sorted(set(task.data.names) - set(owners))):
        model["other_clients"] = others
    encoding = task.data.encoding()
    if task.data.targets.positions:  # a vocabulary may have tokens that no label has
        encoding["classes"] = [*map(str, range(max(task.outputs, task.data.outputs)))]
        model["token_outputs"] = task.outputs
    return encoding | {"model": model}

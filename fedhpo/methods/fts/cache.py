"""What the clients found alone, kept in the experiment folder for runs with other targets."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedhpo.errors import logger
from fedhpo.methods.manifests import DamagedError, Manifest, changed

FOLDER, MANIFEST = "fts", "manifest.json"
# Each file's arrays, and whose they are.
FILES = {
    "omegas.safetensors": (("omegas",), "what each client sends"),
    "clients_own.safetensors": (("points", "scores"), "each client's own; never sent"),
}


def save(folder: Path, arrays: dict[str, np.ndarray], depends_on: dict[str, Any]) -> None:
    """Write the arrays."""
    contents = [
        safetensors.numpy.save({key: arrays[key] for key in keys}, {"holds": whose})
        for keys, whose in FILES.values()
    ]
    Manifest(folder / FOLDER / MANIFEST, list(FILES)).write({"depends_on": depends_on}, contents)


def load(folder: Path, depends_on: dict[str, Any]) -> dict[str, np.ndarray] | None:
    """The saved arrays; None if there are none, or with a warning if they are damaged or stale."""
    cache = folder / FOLDER
    if not any((cache / name).exists() for name in (MANIFEST, *FILES)):
        return None
    try:
        notes, arrays = Manifest(cache / MANIFEST, list(FILES)).read()
    except DamagedError as error:
        logger.warning("%s. The clients search alone again.", error)
        return None
    if stale := changed(notes, depends_on):
        changes = "; ".join(f"{key}: {was} -> {now}" for key, (was, now) in stale.items())
        logger.warning("%s is stale (%s). The clients search alone again.", cache, changes)
        return None
    logger.info("The clients' searches alone are taken from %s.", cache)
    return arrays

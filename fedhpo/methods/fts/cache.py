"""What the clients found alone, kept in the experiment folder for runs with other targets."""

import logging
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import safetensors.numpy

from fedhpo.store.atomic import write_atomically
from fedhpo.store.changes import changed_keys
from fedhpo.store.encoding import as_stored, to_json

logger = logging.getLogger("fedhpo")

FOLDER, MANIFEST = "fts", "manifest.json"
# Each file's arrays, and whose they are.
FILES = {
    "omegas.safetensors": (("omegas",), "what each client sends"),
    "clients_own.safetensors": (("points", "scores"), "each client's own; never sent"),
}


def save(folder: Path, arrays: dict[str, np.ndarray], depends_on: dict[str, Any]) -> None:
    """Write the arrays, and last the manifest that vouches for them."""
    (folder / FOLDER).mkdir(exist_ok=True)
    checksums = {}
    for name, (keys, whose) in FILES.items():
        content = safetensors.numpy.save({key: arrays[key] for key in keys}, {"holds": whose})
        write_atomically(folder / FOLDER / name, content)
        checksums[name] = zlib.crc32(content)
    manifest = {"crc32": checksums, "depends_on": depends_on}
    write_atomically(folder / FOLDER / MANIFEST, to_json(manifest, indent=True))


def load(folder: Path, depends_on: dict[str, Any]) -> dict[str, np.ndarray] | None:
    """The saved arrays; None if there are none, or with a warning if they are damaged or stale."""
    cache = folder / FOLDER
    arrays: dict[str, np.ndarray] = {}
    if not any((cache / name).exists() for name in (MANIFEST, *FILES)):
        return None
    path = cache / MANIFEST
    try:
        manifest = orjson.loads(path.read_bytes())
        changed = changed_keys(dict(manifest["depends_on"]), as_stored(depends_on))
        for name, checksum in [(name, manifest["crc32"][name]) for name in FILES]:
            path = cache / name
            if zlib.crc32(content := path.read_bytes()) != checksum:
                raise ValueError("its checksum is wrong")
            arrays |= safetensors.numpy.load(content)
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        logger.warning("%s is damaged (%s). The clients search alone again.", path, error)
        return None
    if changed:
        changes = "; ".join(f"{key}: {was} -> {now}" for key, (was, now) in changed.items())
        logger.warning("%s is stale (%s). The clients search alone again.", cache, changes)
        return None
    logger.info("The clients' searches alone are taken from %s.", cache)
    return arrays

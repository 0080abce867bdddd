"""`hpo.personalize` in a search's folder: its checks, its files, and when it need not train."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from fedhpo.analysis.assessment import stamp
from fedhpo.analysis.experiment import Experiment
from fedhpo.config import CN
from fedhpo.errors import ConfigError, is_trials_fault, logger
from fedhpo.store import layout
from fedhpo.store.atomic import PARTIAL, copy_atomically, replacing, write_atomically
from fedhpo.store.encoding import to_json
from fedhpo.store.files import digest
from fedhpo.trials.group import Group


def require_personalizable(cfg: CN, runner: Any) -> None:
    """Refuse a search that the stage could not close."""
    if cfg.hpo.trainable:
        raise ConfigError(
            "hpo.personalize fine-tunes a federated model on its clients, and hpo.trainable has "
            "neither. Remove one."
        )
    if not len(runner.data.splits["val"].y):
        raise ConfigError(
            "hpo.personalize chooses by validation rows, and the data has none. Give them a share "
            "in data.splits."
        )


def write_personalized(experiment: Experiment, winner: Group, runner: Any) -> None:
    """Personalise the model that has just been saved, unless a run in this folder has done so.

    A user's model or metric that raises here must not cost the search's results.
    """
    path, start = experiment.path, _start(experiment, winner)
    earlier = [path, path / layout.SUPERSEDED, *sorted(path.glob(f"{layout.PREVIOUS}/*"))]
    for folder in earlier:
        if found := _stored(folder, start):
            copy_atomically(folder / layout.BEST_PERSONALIZED, path / layout.BEST_PERSONALIZED)
            break
    else:
        for name in (layout.PERSONALIZED, layout.BEST_PERSONALIZED):
            (path / name).unlink(missing_ok=True)
        try:
            found = _trained(experiment, winner, runner) | {"start": start}
        except BaseException as error:
            if not is_trials_fault(error) or isinstance(error, OSError):
                raise
            (path / f"{layout.BEST_PERSONALIZED}{PARTIAL}").unlink(missing_ok=True)
            logger.warning("hpo.personalize failed, so all have the shared model: %r.", error)
            return
    content = to_json(found | {"winner": stamp(winner)}, indent=True) + b"\n"
    file = path / layout.PERSONALIZED
    if not file.is_file() or file.read_bytes() != content:
        write_atomically(file, content, sync=True)


def copy_personalized(folder: Path, model: Path) -> None:
    """Put the folder's personalised models beside the copy `model`, or remove earlier ones."""
    source, target = folder / layout.BEST_PERSONALIZED, layout.clients_file(model, "personalized")
    if source.is_file() and digest(model) == digest(folder / layout.BEST_MODEL):
        copy_atomically(source, target)
    elif target.is_file():
        target.unlink()


def _start(experiment: Experiment, winner: Group) -> str:
    """A fingerprint of all that the stage follows from."""
    models = [digest(experiment.path / name) for name in (layout.BEST_MODEL, layout.BEST_CLIENTS)]
    trial = winner.sound()[0]
    settings = [models, trial.repeat, trial.round, winner.params, experiment.metric]
    return hashlib.sha256(to_json(settings)).hexdigest()[:16]


def _stored(folder: Path, start: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        found = orjson.loads((folder / layout.PERSONALIZED).read_bytes())
        if (found["start"], found["models"]) == (start, digest(folder / layout.BEST_PERSONALIZED)):
            return found
    return None


def _trained(experiment: Experiment, winner: Group, runner: Any) -> dict[str, Any]:
    from fedhpo.course.personalize.stage import personalize  # which needs torch
    from fedhpo.models.client_files import MixedModelsWriter

    path, trial = experiment.path, winner.sound()[0]
    trained = runner.trained(winner.stages, trial.repeat, path / trial.checkpoints[trial.round])
    model = hashlib.sha256((path / layout.BEST_MODEL).read_bytes()).hexdigest()
    logger.info("Personalising the winner on each client.")
    with replacing(path / layout.BEST_PERSONALIZED, sync=True) as file:
        found = personalize(trained, MixedModelsWriter(file, model))
    return found | {"models": digest(path / layout.BEST_PERSONALIZED)}

"""TensorBoard logs in a trial's folder."""

import importlib.util
import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedhpo.errors import ConfigError
from fedhpo.store.atomic import write_atomically
from fedhpo.store.encoding import flattened

EVENT_FILES = "events.out.tfevents.*.fedhpo"


def require_tensorboard() -> None:
    """Refuse `hpo.tensorboard` where the package is missing."""
    if importlib.util.find_spec("tensorboard") is None:
        raise ConfigError("hpo.tensorboard needs the extra 'tensorboard': pip install tensorboard")


def write_events(logdir: Path, first: int, results: Sequence[dict[str, Any]]) -> None:
    """Log the numbers of `results`. The file is named by `first`, so a resume replaces it."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    for result in results:
        event = Event(wall_time=time.time(), step=result["training_iteration"])
        for name, value in flattened(result).items():
            if isinstance(value, int | float) and name != "training_iteration":
                event.summary.value.add(tag=name.replace(".", "/"), simple_value=value)
        writer.write(event.SerializeToString())
    write_atomically(logdir / EVENT_FILES.replace("*", f"{first:09d}"), content.getvalue())

"""A course's clients by name, and those of them that never train."""

import numpy as np

from fedhpo.config import CN
from fedhpo.course.cache import Notices
from fedhpo.course.task import Task
from fedhpo.engines.streams import Purpose, generator
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.hooks import CourseInfo


def client_index(task: Task, name: str, place: str) -> int:
    """The index of the client called `name`, or else `client_N` counting from 1."""
    known = task.client_index
    if name in known:
        return known[name]
    number = name.removeprefix("client_")
    if number != name and number.isdecimal() and 1 <= int(number) <= len(known):
        return int(number) - 1
    names = task.data.names
    listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
    hint = "" if number != name else did_you_mean(name, names[:1000])
    raise ConfigError(
        f"{place}: there is no client '{name}' among the {len(names)} clients.{hint} "
        f"Use a name ({listed}), or client_1 to client_{len(names)}."
    )


def unseen_clients(cfg: CN, task: Task) -> np.ndarray:
    """The sorted clients that are only scored. They are the same in every trial and repeat."""
    names, rate = cfg.federate.unseen_clients, cfg.federate.unseen_clients_rate
    count = len(task.data.names)
    if names and rate:
        raise ConfigError(
            "federate.unseen_clients and unseen_clients_rate both pick clients. Remove one."
        )
    unseen = np.array([client_index(task, name, "federate.unseen_clients") for name in names], int)
    if rate:
        drawn = generator(task.seed, Purpose.UNSEEN).permutation(count)
        unseen = drawn[: max(int(rate * count + 1e-9), 1)]
    unseen = np.unique(unseen)
    if len(unseen) == count:
        raise ConfigError(f"All {count} clients are unseen, so none would train. Hold out fewer.")
    return unseen


class KnownCourse(CourseInfo):
    def __init__(self, task: Task, unseen: np.ndarray, notices: Notices) -> None:
        self._task, self._notices = task, notices
        able = np.setdiff1d(np.flatnonzero(task.splits["train"].sizes), unseen, assume_unique=True)
        self.clients = tuple(map(task.data.names.__getitem__, able.tolist()))
        self.rows = tuple(task.splits["train"].sizes[able].tolist())
        self.tensors = task.tensors

    def client(self, name: str, key: str) -> str:
        return self._task.data.names[client_index(self._task, name, key)]

    def warn(self, message: str) -> None:
        self._notices.warn(message)

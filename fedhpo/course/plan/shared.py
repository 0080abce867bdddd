"""What the trials of a cohort share: a task, how it is evaluated, and how the server sums."""

from dataclasses import dataclass, field

import numpy as np

from fedhpo.config import CN
from fedhpo.course.cache import Cache, Notices
from fedhpo.course.scores.early_stop import EarlyStop
from fedhpo.course.task import Task
from fedhpo.engines.streams import Purpose, generator
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.metrics.names import GLOBAL, MetricName, parse_metric
from fedhpo.metrics.registry import check_metrics


@dataclass(frozen=True)
class Pool:
    """The clients that a course may use, as sorted indices. Trials that share one share a draw."""

    only: tuple[str, ...]  # federate.only_clients
    members: np.ndarray = field(compare=False)
    trainable: np.ndarray = field(compare=False)  # the members with training rows
    scorable: np.ndarray = field(compare=False)  # those with rows in the split of `hpo.metric`


def draw(
    clients: np.ndarray, count: int, seed: int, repeat: int, purpose: Purpose, round: int
) -> np.ndarray:
    """`count` of `clients` without replacement, sorted, at a cost that follows `count`."""
    if count >= len(clients):
        return clients
    rng = generator(seed, repeat, purpose, round)
    return clients[np.sort(rng.choice(len(clients), count, replace=False, shuffle=False))]


@dataclass(frozen=True, eq=False)
class Shared:
    """The part of a config that holds for a whole course."""

    task: Task
    target: MetricName  # hpo.metric
    metrics: tuple[str, ...]
    splits: tuple[str, ...]  # that are evaluated
    freq: int
    scored_clients: int  # not positive: all
    pooled: bool
    early_stop: EarlyStop | None
    use_diff: bool
    secret: bool
    local: tuple[str, ...]  # the tensors that stay on their client
    notices: Notices
    _pools: Cache[Pool] = field(default_factory=lambda: Cache(1024))

    def client(self, name: str, place: str) -> int:
        """The index of the client called `name`, or else `client_N` counting from 1."""
        known = self.task.client_index
        if name in known:
            return known[name]
        number = name.removeprefix("client_")
        if number != name and number.isdecimal() and 1 <= int(number) <= len(known):
            return int(number) - 1
        names = self.task.data.names
        listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        hint = "" if number != name else did_you_mean(name, names[:1000])
        raise ConfigError(
            f"{place}: there is no client '{name}' among the {len(names)} clients.{hint} "
            f"Use a name ({listed}), or client_1 to client_{len(names)}."
        )

    def pool(self, only: tuple[str, ...]) -> Pool:
        """The clients of a course under `federate.only_clients`."""
        return self._pools.get(only, lambda: self._make_pool(only))

    def _make_pool(self, only: tuple[str, ...]) -> Pool:
        members = np.arange(len(self.task.data.names))
        if only:
            members = np.unique([self.client(name, "federate.only_clients") for name in only])
        trainable, scorable = (
            members[self.task.splits[split].sizes[members] > 0]
            for split in ("train", self.target.split)
        )
        whose = f"the clients {', '.join(only)} have" if only else "the data has"
        if not len(trainable):
            raise ConfigError(f"Nothing can be trained: {whose} no training rows.")
        if not len(scorable):
            raise ConfigError(
                f"hpo.metric: '{self.target.full}' cannot be computed, since {whose} no "
                f"'{self.target.split}' rows. Give that split a larger share in data.splits, "
                "or choose a metric of the training rows."
            )
        return Pool(only, members, trainable, scorable)


def read_shared(cfg: CN, task: Task, notices: Notices) -> Shared:
    """The settings that `cfg` asks for, if they fit the task."""
    target = parse_metric(cfg.hpo.metric)
    metrics = tuple(dict.fromkeys(["loss", "avg_loss", "total", *cfg.eval.metrics, target.metric]))
    check_metrics(metrics, task.data.classes is not None)
    splits = []
    for split in dict.fromkeys([*cfg.eval.split, target.split]):
        if len(task.splits[split].y):
            splits.append(split)
        elif split != target.split:
            notices.warn(f"eval.split: the data has no '{split}' rows, so none are evaluated.")
    if cfg.eval.sample_client_num > len(task.data.names):
        raise ConfigError(
            f"eval.sample_client_num: {cfg.eval.sample_client_num} is more than the "
            f"{len(task.data.names)} clients. Lower it, or leave it out to evaluate on all."
        )
    early_stop = None
    if cfg.early_stop.patience > 0:
        by_mean = cfg.early_stop.improve_indicator_mode == "mean"
        early_stop = EarlyStop(
            cfg.early_stop.patience, cfg.early_stop.delta, by_mean, target.larger_better
        )
    parts = cfg.personalization.local_param
    for part in parts:
        if not any(part in name for name in task.dtypes):
            notices.warn(
                f"personalization.local_param: '{part}' has no effect, since it is in none of "
                f"the model's names ({', '.join(task.dtypes)})."
            )
    pooled = cfg.federate.make_global_eval or target.summary == GLOBAL
    scored = metrics, tuple(splits), cfg.eval.freq, cfg.eval.sample_client_num, pooled, early_stop
    # A tied weight stays on its client under all its names.
    aliases = {name: task.tied.get(name, [name]) for name in task.dtypes}
    local = tuple(n for n in aliases if any(part in a for part in parts for a in aliases[n]))
    return Shared(task, target, *scored, cfg.federate.use_diff, cfg.federate.use_ss, local, notices)

"""What the trials of a cohort share: a task, how it is evaluated, and its clients' roles."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from fedhpo.config import CN
from fedhpo.config.sections.objectives import named_scores
from fedhpo.course.cache import Cache, Notices
from fedhpo.course.chain.links import Chain, implied_flags, read_chain
from fedhpo.course.chain.vector import Vector
from fedhpo.course.plan.clients import KnownCourse, client_index, unseen_clients
from fedhpo.course.scores.early_stop import EarlyStop
from fedhpo.course.scores.tokens import require_scorable
from fedhpo.course.task import Task
from fedhpo.engines.device import DeviceSplit, upload
from fedhpo.engines.interface import Engine
from fedhpo.engines.streams import Purpose, generator
from fedhpo.errors import ConfigError
from fedhpo.hooks import CourseInfo
from fedhpo.metrics.names import GLOBAL, UNSEEN, MetricName, parse_metric
from fedhpo.metrics.registry import check_metrics


@dataclass(frozen=True)
class Pool:
    """The clients that a course may use, as sorted indices. Trials that share one share a draw."""

    only: tuple[str, ...]  # federate.only_clients
    size: int = field(compare=False)  # without the unseen ones
    rows: int = field(compare=False)  # for training
    trainable: np.ndarray = field(compare=False)
    scored: np.ndarray = field(compare=False)
    scorable: np.ndarray = field(compare=False)  # of those, with rows in the split of `hpo.metric`
    unseen: np.ndarray = field(compare=False)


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
    unseen: np.ndarray
    unscored: frozenset[int]
    local: tuple[str, ...]  # the tensors that stay on their client
    vector: Vector  # of the other trained parameters
    pools_rows: bool
    course: CourseInfo
    notices: Notices
    _pools: Cache[Pool] = field(default_factory=lambda: Cache(1024))
    _pooled: Cache[Engine] = field(default_factory=lambda: Cache(2))

    def client(self, name: str, place: str) -> int:
        """The index of the client called `name`, or else `client_N` counting from 1."""
        return client_index(self.task, name, place)

    def pool(self, only: tuple[str, ...]) -> Pool:
        """The clients of a course under `federate.only_clients`."""
        return self._pools.get(only, lambda: self._make_pool(only))

    def _make_pool(self, only: tuple[str, ...]) -> Pool:
        members, splits = np.arange(len(self.task.data.names)), self.task.splits
        if only:
            members = np.unique([self.client(name, "federate.only_clients") for name in only])
        is_unseen = np.isin(members, self.unseen)
        members, unseen = members[~is_unseen], members[is_unseen]
        scored = members[~np.isin(members, sorted(self.unscored))]
        trainable = members[splits["train"].sizes[members] > 0]
        has_rows = splits[self.target.split].sizes > 0
        whose = f"the clients {', '.join(only)} have" if only else "the data has"
        if len(scored) < len(is_unseen):
            whose = "the clients that are neither unseen nor faulty have"
        if not len(trainable):
            raise ConfigError(f"Nothing can be trained: {whose} no training rows.")
        lacks_unseen = self.target.summary == UNSEEN and not has_rows[unseen].any()
        if lacks_unseen and not len(unseen):
            raise ConfigError(
                f"hpo.metric: '{self.target.full}' needs unseen clients. Set "
                "federate.unseen_clients_rate or federate.unseen_clients."
            )
        if lacks_unseen or not has_rows[scored].any():
            whose = "the unseen clients have" if lacks_unseen else whose
            raise ConfigError(
                f"hpo.metric: '{self.target.full}' cannot be computed, since {whose} no "
                f"'{self.target.split}' rows. Give that split a larger share in data.splits, "
                "or choose a metric of the training rows."
            )
        rows, scorable = int(splits["train"].sizes[trainable].sum()), scored[has_rows[scored]]
        return Pool(only, len(members), rows, trainable, scored, scorable, unseen)

    def pooled_engine(self, pool: Pool) -> Engine:
        """An engine whose only client has the training rows of all of `pool`."""

        def build() -> Engine:
            train, rows = self.task.splits["train"], np.array([0, pool.rows])
            x, y = train.x, train.y
            if pool.rows < len(y):
                is_in = np.isin(np.arange(len(train.sizes)), pool.trainable).repeat(train.sizes)
                x, y = (part[upload(np.flatnonzero(is_in), x.device)] for part in (x, y))
            one = DeviceSplit(x, y, rows, rows[1:])
            return self.task.make_engine(self.task.splits | {"train": one})

        return self._pooled.get(pool, build)


def client_roles(chain: Chain, task: Task) -> tuple[tuple[str, ...], frozenset[int]]:
    """The tensors that `chain` keeps on their clients, and the clients that it leaves unscored."""

    def given(hook: str, known: Collection[str], what: str) -> set[str]:
        names: set[str] = set()
        for link in chain.having[hook]:
            own = getattr(link.algorithm, hook)()
            if not isinstance(own, Collection) or not all(name in known for name in own):
                raise link.fault(hook, f"returned {own!r:.60}. It must list names of {what}")
            names.update(own)
        return names

    local: tuple[str, ...] = ()
    if kept := given("local_tensors", task.tensors, "self.course.tensors"):
        # A tied weight stays on its client under all its names.
        local = tuple(n for n in task.changing if not kept.isdisjoint(task.tied.get(n, [n])))
    unscored = given("unscored_clients", task.client_index, "self.course.clients")
    return local, frozenset(map(task.client_index.__getitem__, unscored))


def read_shared(cfg: CN, task: Task, notices: Notices) -> Shared:
    """The settings that `cfg` asks for, if they fit the task."""
    target = parse_metric(cfg.hpo.metric)
    deciding = [target, *map(parse_metric, named_scores(cfg.hpo))]
    asked = [*cfg.eval.metrics, *(name.metric for name in deciding)]
    metrics = tuple(dict.fromkeys(["loss", "avg_loss", "total", *asked]))
    check_metrics(metrics, task.data.classifies, bool(task.data.targets.pairs))
    require_scorable(task, metrics, cfg.hpo.personalize)
    splits = []
    for split in dict.fromkeys([*cfg.eval.split, *(name.split for name in deciding)]):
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
    if (rule := cfg.early_stop).patience > 0 or rule.keep_best:
        by_mean = rule.improve_indicator_mode == "mean"
        early_stop = EarlyStop(
            rule.patience, rule.delta, by_mean, target.larger_better, rule.keep_best
        )
    pooled = cfg.federate.make_global_eval or any(name.summary == GLOBAL for name in deciding)
    scored = metrics, tuple(splits), cfg.eval.freq, cfg.eval.sample_client_num, pooled, early_stop
    unseen = unseen_clients(cfg, task)
    course = KnownCourse(task, unseen, notices)
    chain = read_chain(cfg.with_params(implied_flags(cfg), check=False), course, [], False)
    local, unscored = client_roles(chain, task)
    roles = unseen, unscored, local, Vector(task.model, local), chain.pooled
    return Shared(task, target, *scored, cfg.federate.use_diff, *roles, course, notices)

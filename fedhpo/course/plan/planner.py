"""From a trial's stages to its plan. What trials have in common is built once for them all."""

from typing import Any

from fedhpo.config import CN
from fedhpo.config.roles import is_round_key
from fedhpo.course.cache import Cache
from fedhpo.course.notices import Notices
from fedhpo.course.plan.lineage import export_stages
from fedhpo.course.plan.segments import Plan, read_plan
from fedhpo.course.plan.shared import Shared, read_shared
from fedhpo.course.task import Task
from fedhpo.data import load_data
from fedhpo.data.dataset import FederatedData
from fedhpo.trials.work import Stage

Shape = tuple[tuple[str, str], ...]  # a trial's overrides that hold for its whole course

_KEPT_TRIALS = 4096  # beyond these, a trial's config is read a second time as it starts
# What each kind of part does not depend on. Any other key may matter to it, a plugin's too.
_NOT_OF_SETTING = ("clients", "train.schedule", "hpo.table.idx")
_NOT_OF_TASK = (
    *("eval.", "early_stop.", "finetune.", "personalization.", "hpo.", "train.", "fedopt."),
    *("federate.use_", "federate.make_global_eval", "federate.total_round_num"),
)
_NOT_OF_DATA = (*_NOT_OF_TASK, "model.", "criterion.", "federate.engine", "federate.restore_from")


def _without(shape: Shape, prefixes: tuple[str, ...]) -> Shape:
    return tuple(item for item in shape if not item[0].startswith(prefixes))


class Planner:
    """`loaded` is the data under `cfg` itself. `data` and `model` are as the user gave them."""

    def __init__(self, cfg: CN, loaded: FederatedData, data: Any, model: Any) -> None:
        self._cfg, self._loaded, self._given_data, self._given_model = cfg, loaded, data, model
        self._usual, self._notices = cfg.flat(), Notices()
        self._data: Cache[FederatedData] = Cache(2)
        self._tasks: Cache[Task] = Cache(8)
        # Plans are kept beside their shared settings, so that none keeps discarded data alive.
        self._settings: Cache[tuple[Shared, Cache[Plan]]] = Cache(8)
        self._configs: Cache[tuple[CN, Shape]] = Cache(_KEPT_TRIALS)

    def plan(self, stages: tuple[Stage, ...]) -> Plan:
        """The rounds of the trial with these stages."""
        name = repr(stages)
        cfg, shape = self._configs.get(name, lambda: self._read(stages))
        shared, plans = self._settings.get(
            shape,
            lambda: (read_shared(cfg, self._task(cfg, shape), self._notices), Cache(_KEPT_TRIALS)),
        )
        return plans.get(name, lambda: read_plan(cfg, shared))

    def shape(self, stages: tuple[Stage, ...]) -> Shape:
        """Equal for trials that share their settings."""
        return self._configs.get(repr(stages), lambda: self._read(stages))[1]

    def _read(self, stages: tuple[Stage, ...]) -> tuple[CN, Shape]:
        overrides = export_stages(self._cfg, stages)
        cfg = self._cfg.with_params(overrides)
        fixed = [k for k in overrides if not is_round_key(k) and not k.startswith(_NOT_OF_SETTING)]
        if cfg.federate.use_diff != self._cfg.federate.use_diff:
            fixed.append("federate.use_diff")  # a scheduler among the overrides switches it
        shape: Shape = ()
        if fixed:
            changed = {key: cfg.lookup(key) for key in sorted(fixed)}
            shape = tuple((k, repr(v)) for k, v in changed.items() if self._usual.get(k, ...) != v)
        if cfg.model.dropout != self._cfg.model.dropout:
            usual = cfg.with_params({"model.dropout": self._cfg.model.dropout}, check=False)
            if not self._task(usual, shape).takes_dropout:
                shape += (("model.dropout", repr(cfg.model.dropout)),)
        return cfg, shape

    def _task(self, cfg: CN, shape: Shape) -> Task:
        def build() -> Task:
            data = self._loaded
            if changed := _without(shape, _NOT_OF_DATA):
                data = self._data.get(changed, lambda: load_data(cfg, self._given_data))
            return Task(cfg, data, self._given_model, self._notices)

        return self._tasks.get(_without(shape, _NOT_OF_TASK), build)

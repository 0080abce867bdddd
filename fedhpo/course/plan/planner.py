"""From a trial's stages to its plan. What trials have in common is built once for them all."""

from contextlib import suppress
from typing import Any

from fedhpo.config import CN, global_cfg
from fedhpo.config.loading import searched_space
from fedhpo.config.takeover import is_built_in, value_for
from fedhpo.config.tree import value_at
from fedhpo.course.cache import Cache, Notices
from fedhpo.course.chain.checks import check_chains
from fedhpo.course.chain.links import choosing_keys
from fedhpo.course.inputs import Inputs
from fedhpo.course.plan.combinations import require_sensible_space
from fedhpo.course.plan.largest import require_largest_model
from fedhpo.course.plan.lineage import export_stages, with_dropout_forced
from fedhpo.course.plan.segments import Plan, read_plan
from fedhpo.course.plan.shared import Shared, read_shared
from fedhpo.course.stock import Stock
from fedhpo.course.task import Task
from fedhpo.data.dataset import FederatedData
from fedhpo.hooks.placing import rounds_key
from fedhpo.register import get_scheduler
from fedhpo.trials.work import Params, Stage

# The overrides that keep a trial from training with others: key, value, and what the key affects.
Shape = tuple[tuple[str, str, str], ...]

_KEPT_TRIALS = 4096  # beyond these, a trial's config is read a second time as it starts


class _Silence(Notices):
    def warn(self, *message: Any, **options: Any) -> None:
        """What holds for a trial that may never be proposed is not worth a warning."""


class Planner:
    """`model` is as the user gave it."""

    def __init__(self, cfg: CN, inputs: Inputs, model: Any, stock: Stock) -> None:
        self._stock = stock
        self._cfg, self._inputs, self._given_model = cfg, inputs, model
        self._usual, self._notices = cfg.flat(), Notices()
        self._implied = get_scheduler(cfg.hpo.scheduler).implies
        self._data: Cache[FederatedData] = Cache(2)
        self._tasks: Cache[Task] = Cache(8)
        # Plans are kept beside their shared settings, so that none keeps discarded data alive.
        self._settings: Cache[tuple[Shared, Cache[Plan]]] = Cache(8)
        self._configs: Cache[tuple[CN, Shape]] = Cache(_KEPT_TRIALS)
        self._repeats: Cache[int] = Cache(_KEPT_TRIALS)
        require_largest_model(cfg, inputs.data, model)

    def plan(self, stages: tuple[Stage, ...], repeat: int = 0) -> Plan:
        """The rounds of the trial with these stages, on the frozen weights of `repeat`."""
        name, own = repr(stages), self.frozen_repeat(stages, repeat)
        cfg, shape = self._configs.get(name, lambda: self._read(stages))

        def share() -> tuple[Shared, Cache[Plan]]:
            task = self._task(cfg, shape, own)
            return read_shared(cfg, task, self._notices), Cache(_KEPT_TRIALS)

        shared, plans = self._settings.get((shape, own), share)

        def read() -> Plan:
            dropout_searched = "model.dropout" in export_stages(self._cfg, stages)
            return check_chains(read_plan(cfg, shared, dropout_searched))

        return plans.get(name, read)

    def frozen_repeat(self, stages: tuple[Stage, ...], repeat: int) -> int:
        """`repeat` if it has frozen weights of its own, as a random backbone does; else 0."""

        def find() -> int:
            return 0 if self.plan(stages).shared.task.serves(repeat) else repeat

        return repeat and self._repeats.get((self.shape(stages), repeat), find)

    def check_space(self, base: Plan) -> None:
        """Refuse a space in which an algorithm meets settings that it cannot serve."""
        task, keys = base.shared.task, searched_space(self._cfg).keys()
        checks = any(segment.chain.having["check"] for segment in base.segments)
        if checks or not keys.isdisjoint(choosing_keys()):
            require_sensible_space(
                self._cfg,
                lambda cfg: check_chains(read_plan(cfg, read_shared(cfg, task, _Silence()), False)),
            )

    def shape(self, stages: tuple[Stage, ...]) -> Shape:
        """Equal for trials that share their settings."""
        return self._configs.get(repr(stages), lambda: self._read(stages))[1]

    def export(self, stages: tuple[Stage, ...]) -> Params:
        """Dotted overrides on the config, under which a fresh course is exactly this trial."""
        overrides = export_stages(self._cfg, stages) | self._planned_lengths(stages)
        if overrides.get("model.dropout") == global_cfg.model.dropout:
            with suppress(Exception):  # a model that cannot be built has no layers to set
                if self.plan(stages).shared.task.dropout.ignored_by_layers:
                    return with_dropout_forced(self._cfg, overrides)
        return overrides

    def _planned_lengths(self, stages: tuple[Stage, ...]) -> Params:
        """Algorithms keep their plan, though a winner is retrained for the rounds that it had."""
        lengths: Params = {}
        with suppress(Exception):  # a trial that cannot be planned has no algorithms
            for segment in self.plan(stages).segments:
                for link in segment.chain.links:
                    cfg = link.algorithm.cfg
                    if key := rounds_key(link.name, cfg, cfg.lookup):
                        planned = value_for(cfg, key, is_built_in(link.algorithm))
                        lengths[key] = planned or cfg.federate.total_round_num
        return lengths

    def _read(self, stages: tuple[Stage, ...]) -> tuple[CN, Shape]:
        overrides = export_stages(self._cfg, stages)
        cfg = self._cfg.with_params(overrides)
        # A scheduler among the overrides changes what is implied.
        keys = {*overrides, *self._implied, *get_scheduler(cfg.hpo.scheduler).implies}
        shape = tuple(
            (key, repr(value), affects)
            for key in sorted(keys)
            if (affects := cfg.role_of(key).affects) not in ("nothing", "step")
            and (value := value_at(cfg, key)) != self._usual.get(key, ...)
        )
        if cfg.model.dropout != self._cfg.model.dropout:
            usual = cfg.with_params({"model.dropout": self._cfg.model.dropout}, check=False)
            if not self._task(usual, shape).dropout.serves_all:
                shape += (("model.dropout", repr(cfg.model.dropout), "model"),)
        return cfg, shape

    def _task(self, cfg: CN, shape: Shape, repeat: int = 0) -> Task:
        def build() -> Task:
            data = self._inputs.data
            if changed := tuple(item for item in shape if item[2] == "data"):
                data = self._data.get(changed, lambda: self._inputs.data_under(cfg))
            self._inputs.require_same_start(cfg)
            return Task(cfg, data, self._given_model, self._notices, self._stock, repeat)

        return self._tasks.get((repeat, *(item for item in shape if item[2] != "scores")), build)

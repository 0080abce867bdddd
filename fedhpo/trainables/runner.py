"""The runner whose trials are a user's function or class. An iteration stands for a round."""

import functools
import inspect
import math
import sys
import time
import traceback
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedhpo.config import CN
from fedhpo.config.plugins import load_plugins
from fedhpo.errors import ConfigError, did_you_mean, is_trials_fault, logger
from fedhpo.seeding import seeded_globals
from fedhpo.store.encoding import flattened
from fedhpo.trainables.classes import Checkpointing, run_class, saves
from fedhpo.trainables.functions import resumes, run_function
from fedhpo.trainables.session import Session, read_notes
from fedhpo.trainables.trainable import Trainable
from fedhpo.trials.template import Template
from fedhpo.trials.work import ENDLESS, Job, Outcome, Params, Stage


@dataclass(frozen=True)
class TrainableRunner:
    """Runs each trial by itself, from its latest checkpoint or else from its start."""

    trainable: Any
    template: Template
    checkpointing: Checkpointing
    metric: str = ""
    stop: Mapping[str, float] = field(default_factory=dict)  # all but the last iteration
    restore: Path | None = None
    name: str = ""  # as `hpo.trainable` would give it
    seed: int = 0
    clients: tuple[str, ...] = ()
    federation: None = None
    samples: int = 0
    _warned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        trainable = self.trainable
        if not callable(trainable) or (self._is_class and not issubclass(trainable, Trainable)):
            raise ConfigError(
                "A trainable is a function of `config` or a subclass of fedhpo.Trainable, "
                f"not {trainable!r:.60}."
            )
        if not self._is_class and not inspect.signature(trainable).parameters:
            raise ConfigError("A function trainable must take the argument `config`.")
        if self.restore and not self._resumes:
            raise ConfigError(f"restore: the trainable cannot load a checkpoint. {self._advice}")
        if self._is_class and not self._resumes and self.checkpointing.freq:
            raise ConfigError(f"checkpoint_freq: the class cannot be saved. {self._advice}")

    @property
    def _is_class(self) -> bool:
        return isinstance(self.trainable, type)

    @property
    def _resumes(self) -> bool:
        return saves(self.trainable) if self._is_class else resumes(self.trainable)

    @property
    def _advice(self) -> str:
        if self._is_class:
            return "Define save_checkpoint and load_checkpoint."
        return "Save with fedhpo.checkpoint_dir, and take a `checkpoint_dir` argument to load from."

    @property
    def user_code(self) -> list[Any]:
        """The trainable."""
        return [self.trainable]

    def describe(self) -> list[str]:
        """A line on the trainable."""
        return [f"Trainable: {self.name}"]

    def header(self) -> dict[str, Any]:
        """What the folder's header says of this runner."""
        arguments = {"stop": self.stop, "restore": self.restore and str(self.restore)}
        return {"kind": "generic", "template": self.template.stored(), "arguments": arguments}

    def check(self, stages: tuple[Stage, ...]) -> None:
        """Refuse what a trainable cannot do."""
        if any(stage.clients for stage in stages):
            raise ConfigError("This scheduler needs clients, and a trainable has none.")
        if len(stages) > 1 and not self._resumes:
            raise ConfigError(
                f"This scheduler starts trials from the state of others. {self._advice}"
            )

    def cohort(self, job: Job) -> tuple[Hashable, int]:
        """Each trial is a cohort."""
        return None, 1

    def client_updates(self, stages: tuple[Stage, ...], start: int, stop: int) -> int:
        """There are no clients."""
        return 0

    def least_costs(self, stages: tuple[Stage, ...], rounds: int) -> dict[str, float]:
        """Nothing is known of a trainable before it runs."""
        return {}

    def usable(self, checkpoint: Path | None) -> bool:
        """A trainable without its checkpoint catches up as part of its next advance."""
        return True

    def export(self, stages: tuple[Stage, ...]) -> Params:
        """Overrides under which `fedhpo train` runs this trial: a space of one point."""
        first, *later = stages
        schedule = [{"round": stage.after_round + 1, "params": stage.params} for stage in later]
        point = {key: [value] for key, value in first.params.items()}
        return {"hpo.ss": point or "", "train.schedule": schedule, "hpo.trainable": self.name}

    def advance(
        self,
        jobs: Sequence[Job],
        to_round: int,
        seconds: float = math.inf,
        on_rounds: Callable[[int], None] | None = None,
    ) -> list[Outcome]:
        """Run each job up to the iteration `to_round`, or on to its first value of the metric."""
        outcomes = [Outcome(job.round) for job in jobs]
        deadline = time.monotonic() + seconds
        not_the_trials: list[Exception] = []

        def tell(rounds: int) -> None:
            try:
                if on_rounds:
                    on_rounds(rounds)
            except Exception as error:  # it passes through the user's code, which may catch it
                not_the_trials.append(error)
                raise

        for job, outcome in zip(jobs, outcomes, strict=True):
            try:
                self._run(job, outcome, to_round, deadline, tell)
            except BaseException as error:
                if not is_trials_fault(error):
                    raise
                outcome.status, outcome.error = "failed", traceback.format_exc()
            if not_the_trials:
                raise not_the_trials[0]
            arrived = outcome.status == "ok" and outcome.round >= to_round
            if not job.scored and (arrived or outcome.status == "stopped"):
                self._look_for_metric(outcome)
        return outcomes

    def _start(self, job: Job) -> tuple[int, Path | None]:
        """The latest state at hand, and its iteration."""
        for iteration, checkpoint in (job.round, job.checkpoint), job.earlier:
            if self._resumes and checkpoint and checkpoint.is_dir():
                return iteration, checkpoint
        return (read_notes(self.restore)["iteration"], self.restore) if self.restore else (0, None)

    def _run(
        self,
        job: Job,
        outcome: Outcome,
        to_round: int,
        deadline: float,
        on_rounds: Callable[[int], None],
    ) -> None:
        if job.logdir is None:
            raise ConfigError("This scheduler probes clients, and a trainable has none.")
        job.logdir.mkdir(exist_ok=True)
        if job.round >= to_round:
            return
        iteration, checkpoint = self._start(job)
        outcome.repeated = max(job.round - iteration, 0)
        if not job.round:
            # A restored trial takes a step even if it is past the target, to have a result.
            outcome.restored, to_round = iteration, max(to_round, iteration + 1)
            outcome.round = iteration
        last = self.checkpointing.last_iteration
        last = to_round if last >= ENDLESS else max(last, to_round)
        ends = [*(stage.after_round for stage in job.stages[1:]), last]
        awaited, seed = "" if job.scored else self.metric, (self.seed, job.repeat)
        for stage, end in zip(job.stages, ends, strict=True):
            if iteration >= (until := min(end, to_round)):
                continue
            config = self.template.fill(stage.params, job.repeat)
            session = Session(
                job,
                outcome,
                job.logdir,
                config,
                checkpoint,
                iteration,
                until,
                self.stop,
                on_rounds,
                seed,
                awaited,
                min(end, last),
            )
            with seeded_globals(*seed):
                if self._is_class:
                    run_class(self.trainable, session, self.checkpointing, deadline)
                else:
                    run_function(self.trainable, session)
            if outcome.status != "ok" or session.iteration < until or until == to_round:
                return
            awaited = session.awaited
            if session.checkpoint is not checkpoint:
                checkpoint = session.checkpoint
                iteration = max(outcome.checkpoints)

    def _look_for_metric(self, outcome: Outcome) -> None:
        names = {name for result in outcome.results for name in flattened(result)}
        if self.metric and names and self.metric not in names | self._warned:
            self._warned.add(self.metric)
            logger.warning(
                "A trial has no score, since it did not report '%s'. It reported: %s.",
                self.metric,
                ", ".join(sorted(names)),
            )


def has_repeats(cfg: CN) -> bool:
    """Whether any trial has a repeat index other than 0."""
    return cfg.hpo.repeat > 1 or cfg.hpo.trial_index > 0 or cfg.hpo.final_repeats > 0


def find_trainable(cfg: CN) -> tuple[Any, str]:
    """The function or class, and a name under which it is found from any folder."""
    place, _, name = cfg.hpo.trainable.rpartition(":")
    try:
        (located,) = load_plugins([place], cfg.source_folder())
    except ConfigError as error:
        raise ConfigError(f"hpo.trainable: {error}".replace("the plugin", "the module")) from None
    module = sys.modules.get(located) or _module_of(Path(located))
    try:
        return functools.reduce(getattr, name.split("."), module), f"{located}:{name}"
    except AttributeError:
        hint = did_you_mean(name, vars(module))
        raise ConfigError(f"hpo.trainable: {located} has no '{name}'.{hint}") from None


def _module_of(path: Path) -> Any:
    files = (
        (module, vars(module).get("__file__")) for module in list(sys.modules.values()) if module
    )
    return next(
        module
        for module, file in files
        if isinstance(file, str)
        and file.endswith(path.name)
        and Path(file).resolve() == path.resolve()
    )

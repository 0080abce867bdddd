"""The runner whose trials are federated courses."""

import itertools
import math
import os
import sysconfig
import time
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from fedhpo import errors
from fedhpo.config import CN
from fedhpo.course.advance import advance_cohort
from fedhpo.course.cache import Cache
from fedhpo.course.chain.private import require_covered
from fedhpo.course.cohort import Cohort
from fedhpo.course.costs import least_costs, noised
from fedhpo.course.federation import Federation
from fedhpo.course.inputs import Inputs, Seen
from fedhpo.course.plan.noise import Noise
from fedhpo.course.plan.planner import Planner, Shape
from fedhpo.course.plan.segments import Plan
from fedhpo.course.policy import build_policy
from fedhpo.course.saving import write_model
from fedhpo.course.state import Best, CheckpointChecks, CourseState, load_course, save_course
from fedhpo.course.stock import Stock
from fedhpo.course.trained import Trained
from fedhpo.data.dataset import FederatedData
from fedhpo.engines.interface import Weights
from fedhpo.errors import FolderError, InputError, is_trials_fault
from fedhpo.models.fingerprint import model_fingerprint
from fedhpo.models.frozen import pretrained_digest
from fedhpo.store.checkpoints import checkpoint_name
from fedhpo.trials.work import Job, Outcome, Params, Stage

T = TypeVar("T")
Winner = tuple[tuple[Stage, ...], int, Path]  # its stages, its repeat and its model's file


@dataclass(frozen=True)
class _Outline:
    """What a study asks about a trial again and again, without the model and the data."""

    shape: Shape
    limit: int  # of its cohort
    sampled: tuple[tuple[int, int], ...]  # after which round, how many clients in a round
    noise: Noise | None  # of its first round


class FederatedRunner:
    """Trains each trial as the fresh course that `export` describes, a cohort at a time.

    `data` is in-memory data for `load_data`. `model` is a factory as for `register_model`, one
    without arguments, or a module to copy. A worker is given `loaded`, `seen` and `stock`.
    """

    def __init__(
        self,
        cfg: CN,
        data: Any = None,
        model: Any = None,
        loaded: FederatedData | None = None,
        seen: Seen | None = None,
        stock: Stock | None = None,
    ) -> None:
        self._cfg, self._given_model = cfg, model
        self.passed, self._inputs = (data, model), Inputs(cfg, data, loaded, seen)
        self.data = self._inputs.data
        self._stock = stock or Stock()
        self._planner = Planner(cfg, self._inputs, model, self._stock)
        self._checkpoints = CheckpointChecks()
        self._outlines: Cache[_Outline] = Cache(16384)
        self._base = (Stage(0, cfg.hpo.table.idx, {}),)
        if self._outline(self._base):
            self._planner.check_space(self.plan(self._base))

    @property
    def clients(self) -> tuple[str, ...]:
        """The names of the clients."""
        return self.data.names

    @cached_property
    def federation(self) -> Federation:
        """What a method may know of the clients."""
        return Federation(self.plan(self._base), self.header(), self._unscaled)

    def _unscaled(self) -> FederatedData:
        if not self._cfg.data.standardize:
            return self.data
        return self._inputs.data_under(self._cfg.with_params({"data.standardize": False}))

    @property
    def samples(self) -> int:
        """The rows of data, in all splits."""
        return sum(len(split.y) for split in self.data.splits.values())

    def header(self) -> dict[str, Any]:
        """For the folder's header: a resume compares the data, the layers and the start."""
        task = self.plan(self._base).shared.task
        model, data = model_fingerprint(task.model), self.data.fingerprint()
        header = {"kind": "federated", "data_fingerprint": data, "model_fingerprint": model}
        if task.held.digest:
            header["frozen_fingerprint"] = task.held.digest
        starts = "-".join(filter(None, [*self._inputs.seen.starts, pretrained_digest(task.model)]))
        return header | ({"start_fingerprint": starts} if starts else {})

    @property
    def engine(self) -> str:
        """The engine under the config's own values, with all else that decides its rounding."""
        task = self.plan(self._base).shared.task
        return f"{task.engine.name} ({getattr(task.engine, 'instructions', task.device.type)})"

    @property
    def user_code(self) -> list[Any]:
        """The model that was given in memory."""
        return [self._given_model]

    def __reduce__(self) -> tuple[Any, ...]:
        return FederatedRunner, (self._cfg, *self.passed, self.data, self._inputs.seen, self._stock)

    def describe(self) -> list[str]:
        """Lines on the data, the model, the criterion, the engine and the algorithms."""
        return [*self.data.describe(), *self.plan(self._base).describe()]

    def export(self, stages: tuple[Stage, ...]) -> Params:
        """Dotted overrides on the config, under which a fresh course is exactly this trial."""
        return self._planner.export(stages)

    def plan(self, stages: tuple[Stage, ...], repeat: int = 0) -> Plan:
        """The rounds of the trial with these stages, from which a `Cohort` is made."""
        return self._planner.plan(stages, repeat)

    def _outline(self, stages: tuple[Stage, ...]) -> _Outline | None:
        """None if the user's own code raises: `advance` then reports that trial as failed."""

        def build() -> _Outline:
            plan = self.plan(stages)
            return _Outline(
                self._planner.shape(stages),
                self._cfg.hpo.cohort_size or plan.shared.task.cohort_limit,
                tuple((segment.first_round - 1, segment.sampled) for segment in plan.segments),
                plan.at(1).noise,
            )

        return _unless_it_raises(self._outlines.get, repr(stages), build)

    def check(self, stages: tuple[Stage, ...]) -> None:
        """Raise an `InputError` if a trial with these stages cannot be trained."""
        self._outline(stages)

    def check_policy(self, stages: tuple[Stage, ...]) -> None:
        """Let the policy of the first round refuse its config."""
        if (first := self.plan(stages).at(1)).policy:
            build_policy(first.policy, first.cfg(), self.clients, None)

    def cohort(self, job: Job) -> tuple[Hashable, int]:
        """A key, equal for jobs that can advance together, and the most that should."""
        outline = self._outline(job.stages)
        if outline is None or (frozen := self._frozen_repeat(job)) is None:
            return job.trial_id, 1
        return (outline.shape, job.round, frozen), outline.limit

    def _frozen_repeat(self, job: Job) -> int | None:
        """None if the user's own code raises, as for `_outline`."""
        return _unless_it_raises(self._planner.frozen_repeat, job.stages, job.repeat)

    def client_updates(self, stages: tuple[Stage, ...], start: int, stop: int) -> int:
        """How many client updates the rounds after `start`, up to `stop`, take."""
        outline, total = self._outline(stages), 0
        if outline and outline.noise:
            outline.noise.require_within(stop)
        for after_round, sampled in reversed(outline.sampled if outline else ()):
            total += sampled * max(stop - max(after_round, start), 0)
            stop = min(stop, after_round)
        return total

    def least_costs(self, stages: tuple[Stage, ...], rounds: int) -> dict[str, float]:
        """What a course of so many `rounds` costs at least, by the costs' names."""
        return least_costs(self.plan(stages), rounds) if self._outline(stages) else {}

    def advance(
        self,
        jobs: Sequence[Job],
        to_round: int,
        seconds: float = math.inf,
        on_rounds: Callable[[int], None] | None = None,
    ) -> list[Outcome]:
        """Train one cohort up to `to_round`, or until `seconds` have passed, and checkpoint."""
        deadline = time.monotonic() + seconds
        done = told = 0
        of_listener: BaseException | None = None

        def count(rounds: int) -> None:
            # Rounds that are trained again after a failure are not told twice.
            nonlocal done, told, of_listener
            done += rounds
            if on_rounds and done > told:
                try:
                    on_rounds(done - told)
                except Exception as error:
                    of_listener = error
                    raise
                told = done

        def attempt(some: Sequence[Job]) -> list[tuple[Outcome, CourseState | None]]:
            nonlocal done
            done_before = done
            try:
                cohort, bests = self._gather(some)
                return advance_cohort(cohort, to_round, deadline, count, bests)
            except InputError:
                raise
            except BaseException as fault:
                if fault is of_listener or not is_trials_fault(fault):
                    raise
                done, error = done_before, _users_traceback(fault)
            if len(some) == 1:
                return [(Outcome(some[0].round, "failed", error=error), None)]
            return [ended for job in some for ended in attempt([job])]

        private = [self._cfg.privacy.use and self._outline(job.stages) for job in jobs]
        for job in itertools.compress(jobs, private):
            require_covered(self.plan(job.stages), job, to_round)
        # Repeats with frozen weights of their own cannot train together.
        runs = itertools.groupby(jobs, self._frozen_repeat)
        ended = [each for _, some in runs for each in attempt([*some])]
        for job, is_private, (outcome, state) in zip(jobs, private, ended, strict=True):
            if is_private:
                outcome.noised = noised(self.plan(job.stages), job.round, outcome.round)
            if job.logdir is not None and state is not None and state.round > 0:
                name = outcome.checkpoints[state.round] = checkpoint_name(state.round)
                save_course(job.logdir / name, state)
                self._checkpoints.written(job.logdir / name)
        return [outcome for outcome, _ in ended]

    def _gather(self, jobs: Sequence[Job]) -> tuple[Cohort, list[Best | None]]:
        plans = [self.plan(job.stages, job.repeat) for job in jobs]
        states = [_load(job.checkpoint, plans[0]) if job.checkpoint else None for job in jobs]
        for job, state in zip(jobs, states, strict=True):
            if job.round != (state.round if state else 0):
                raise FolderError(
                    f"{job.checkpoint}: not the checkpoint of {job.trial_id} at round {job.round}."
                )
        bests = [state.best if state else None for state in states]
        return Cohort(plans, [job.repeat for job in jobs], states), bests

    def usable(self, checkpoint: Path | None) -> bool:
        """Whether a checkpoint is there and whole."""
        return checkpoint is not None and self._checkpoints.whole(checkpoint)

    def weights(self, stages: tuple[Stage, ...], checkpoint: Path, repeat: int = 0) -> Weights:
        """The global model in a checkpoint, as a `state_dict`; what has trained is on the CPU."""
        plan = self.plan(stages, repeat)
        state = _load(checkpoint, plan, torch.device("cpu"))
        return plan.shared.task.state_dict(state.scored.weights)

    def trained(self, stages: tuple[Stage, ...], repeat: int, checkpoint: Path) -> Trained:
        """The models in a checkpoint; under `keep_best`, those of its best evaluation."""
        plan = self.plan(stages, repeat)
        return Trained(plan, repeat, _load(checkpoint, plan).scored)

    def data_of(self, stages: tuple[Stage, ...]) -> FederatedData:
        """A trial's own data, which a searched key may change."""
        return self.plan(stages).shared.task.data

    def save_model(
        self,
        stages: tuple[Stage, ...],
        repeat: int,
        checkpoint: Path,
        path: Path,
        winner: Winner | None = None,
        personalized: bool = False,
    ) -> None:
        """Write the global model in a checkpoint to `path`, and what its clients keep beside it.

        A large backbone is left out if the file of `winner` holds the same.
        """
        saved = winner and (winner[2], self.plan(*winner[:2]).shared.task.held.digest)
        trained, is_passed = self.trained(stages, repeat, checkpoint), self._given_model is not None
        weights = self.weights(stages, checkpoint, repeat)
        write_model(trained, weights, is_passed, path, saved, personalized)


def _unless_it_raises(call: Callable[..., T], *arguments: Any) -> T | None:
    """None for a fault of the user's own code, which fails only its trial."""
    try:
        return call(*arguments)
    except InputError:
        raise
    except BaseException as error:
        if not is_trials_fault(error):
            raise
        return None


def _users_traceback(error: BaseException) -> str:
    """From the first frame that is neither fedhpo's nor a library's; whole if there is none."""
    folders = Path(errors.__file__).parent, *map(sysconfig.get_path, ("stdlib", "purelib"))
    others = "<", *(f"{folder}{os.sep}" for folder in folders)
    report = traceback.TracebackException.from_exception(error)
    own = [*itertools.dropwhile(lambda frame: frame.filename.startswith(others), report.stack)]
    report.stack[:] = own or report.stack
    return "".join(report.format())


def _load(checkpoint: Path, plan: Plan, device: torch.device | None = None) -> CourseState:
    state = load_course(checkpoint, device or plan.shared.task.device)
    plan.shared.task.require_same_frozen(state.frozen, state.weights, checkpoint)
    return state

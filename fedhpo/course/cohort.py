"""The courses of several trials, advanced together round by round, in memory."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from fedhpo.accounting import NOISE_MULTIPLIER
from fedhpo.course.chain.memory import Memory
from fedhpo.course.chain.play import play, reporting
from fedhpo.course.chain.pooled import play_pooled
from fedhpo.course.chain.rounds import CohortRound
from fedhpo.course.client_models import first_memory
from fedhpo.course.costs import Meter, Totals, as_metrics, recounted
from fedhpo.course.plan.client_settings import ClientParams
from fedhpo.course.plan.segments import Plan, Segment
from fedhpo.course.policy import Feedback, Policy, build_policy, in_order
from fedhpo.course.rounds import Rounds
from fedhpo.course.scores.early_stop import Patience
from fedhpo.course.scores.evaluation import Evaluation, evaluate
from fedhpo.course.scores.own_models import start_losses
from fedhpo.course.state import CourseState
from fedhpo.engines.interface import LocalWork, Trained, Weights
from fedhpo.engines.streams import Purpose, generator
from fedhpo.models.state import widened


@dataclass(frozen=True, eq=False)
class RoundReport:
    """What happened in one round."""

    clients: np.ndarray  # [trials, slots]; -1 is an empty slot
    updates: np.ndarray  # [trials]: clients that trained
    steps: np.ndarray  # [trials]: local steps
    loss_before: np.ndarray | None = None  # [trials, slots], where they were measured
    loss_after: np.ndarray | None = None
    decisions: dict[int, dict[str, Any]] = field(default_factory=dict)  # by trial


@dataclass
class _Course:
    """What a cohort holds for one trial, apart from the tensors that it batches."""

    plan: Plan
    repeat: int
    segment: Segment
    memory: Memory
    progress: Patience
    policy_state: Any  # until `policy` is built
    policy: Policy | None = None

    def learnt(self) -> Any:
        return self.policy_state if self.policy is None else self.policy.state_dict()


class Cohort:
    """Trials that share their settings and their round, given by their states or at round 0."""

    def __init__(
        self,
        plans: Sequence[Plan],
        repeats: Sequence[int],
        states: Sequence[CourseState | None] | None = None,
    ) -> None:
        self.shared = plans[0].shared
        self._task = task = self.shared.task
        starts = [
            state
            or CourseState(0, task.initial_weights(repeat), first_memory(self.shared, plan.at(1)))
            for state, plan, repeat in zip(
                states or [None] * len(plans), plans, repeats, strict=True
            )
        ]
        self.round = starts[0].round
        if any(start.round != self.round for start in starts):
            raise ValueError("The trials of a cohort must stand at the same round.")
        if not all(map(task.serves, set(repeats))):
            raise ValueError("The trials of a cohort must have the same frozen weights.")
        each = [task.completed(start.weights) for start in starts]
        self.weights: Weights = {name: torch.stack([w[name] for w in each]) for name in task.dtypes}
        self._courses = [
            _Course(plan, repeat, plan.at(s.round), self._own(s.memory), s.progress, s.policy)
            for plan, repeat, s in zip(plans, repeats, starts, strict=True)
        ]
        self._totals = np.array(  # [trials, costs]
            [
                start.totals or (recounted(plan, repeat, self.round) if self.round else Totals())
                for plan, repeat, start in zip(plans, repeats, starts, strict=True)
            ]
        )
        self._next_change = 0.0  # the round from which the cohort must be arranged anew

    def __len__(self) -> int:
        return len(self._courses)

    def _own(self, memory: Memory) -> Memory:
        """A copy to change. Vectors that a checkpoint of 0.1.0 holds by parameter become flat."""
        memory = memory.copy()
        for held in memory.server.values():
            for name, value in held.items():
                if isinstance(value, dict):
                    held[name] = self.shared.vector.flat({n: v[None] for n, v in value.items()})[0]
        return memory

    def _arrange(self, round: int) -> None:
        """Take up each trial's segment for `round`."""
        task, courses = self._task, self._courses
        for course in courses:
            segment = course.plan.at(round)
            if segment is not course.segment:
                course.policy_state = None if segment.restarts_policy else course.learnt()
                if segment.pool.only != course.segment.pool.only:
                    course.progress = Patience()  # other clients' scores are no mark to beat
                course.segment, course.policy = segment, None
            course.memory.keep_only({link.key for link in segment.chain.links})
            if segment.policy and course.policy is None:
                course.policy = build_policy(
                    segment.policy, segment.cfg(), task.data.names, course.policy_state
                )
        segments, repeats, _ = self._trials = self._columns()
        self._rounds = Rounds(self.shared, segments, repeats)
        self._meter = Meter(self.shared, segments)
        self._has_hooks = bool(self.shared.local) or any(s.chain.acts for s in segments)
        self._policies = {i: c.policy for i, c in enumerate(courses) if c.policy is not None}
        drops = np.array([getattr(c.policy, "drops_diverged", False) for c in courses])
        self._drops = drops if drops.any() else None
        self._next_change = min(
            (s.first_round for c in courses for s in c.plan.segments if s.first_round > round),
            default=math.inf,
        )

    def _columns(self) -> tuple[list[Segment], list[int], list[Memory]]:
        courses = self._courses
        return (
            [c.segment for c in courses],
            [c.repeat for c in courses],
            [c.memory for c in courses],
        )

    def _round(
        self, clients: np.ndarray, chosen: Mapping[int, Sequence[ClientParams]], report: bool
    ) -> CohortRound:
        number = self.round + 1

        def work() -> LocalWork:
            plain = self._rounds.work(number, clients, chosen)
            return (
                replace(plain, report_losses=True, drop_diverged=self._drops) if report else plain
            )

        return CohortRound(self.shared, number, self.weights, *self._trials, clients, chosen, work)

    def step(self, measure: bool = False) -> RoundReport:
        """Train one more round.

        With `measure`, a course with `use_diff` also returns the clients' validation losses.
        """
        round, shared = self.round + 1, self.shared
        if round >= self._next_change:
            self._arrange(round)
        clients, counts = self._rounds.clients(round), self._rounds.sampled
        if self._rounds.thins:
            clients = reporting(self._round(clients, {}, False))
        if self._rounds.thins or self._rounds.poisson:
            counts = (clients >= 0).sum(1)
        learners = {trial: policy for trial, policy in self._policies.items() if counts[trial]}
        picks = {i: self._choose(i, round, clients[i, : counts[i]].tolist()) for i in learners}
        # An engine may take another path to report losses, so `measure` must not decide that.
        report = shared.use_diff or bool(self._policies)
        this = self._round(clients, {i: pick[2] for i, pick in picks.items()}, report)
        before = None
        if learners or (measure and shared.use_diff):
            before = start_losses(shared, self.weights, this.memories, clients, "val")
        trained = self._train(this)
        self.weights, self.round = trained.average, round
        self._meter.add(self._totals, this, counts, trained.steps)
        decisions = {
            trial: {"round": round, "server_val_rows": rows}
            for trial, rows in this.validated.items()
        }
        if before is None or trained.losses is None:
            return RoundReport(clients, counts, trained.steps, decisions=decisions)
        after = trained.losses.numpy(force=True).astype(np.float64)
        sizes = self._task.splits["val"].sizes[clients]
        for trial, policy in learners.items():
            names, params, _ = picks[trial]
            reports = (values[trial, : len(names)].copy() for values in (before, after, sizes))
            policy.update(Feedback(round, names, params, *reports))
            if isinstance(policy, Policy) and (decision := policy.decision_record()) is not None:
                decisions[trial] = {"round": round, **decision, **decisions.get(trial, {})}
        return RoundReport(clients, counts, trained.steps, before, after, decisions)

    def _choose(
        self, trial: int, round: int, clients: list[int]
    ) -> tuple[tuple[str, ...], tuple[Mapping[str, Any], ...], list[ClientParams]]:
        """The names of a trial's clients, the params chosen for them, and their settings."""
        task, course = self._task, self._courses[trial]
        segment, known = course.segment, task.data.names
        names = tuple([known[client] for client in clients])
        source = f"The policy '{segment.policy}'"
        rng = generator(task.seed, course.repeat, Purpose.POLICY, round, segment.group)
        choice = self._policies[trial].choose(round, list(names), rng)
        params = tuple(in_order(choice, names, task.client_index, source))
        settings = [
            segment.chosen(client, own, self.shared, source)
            for client, own in zip(clients, params, strict=True)
        ]
        return names, params, settings

    def _train(self, this: CohortRound) -> Trained:
        if self.shared.pools_rows:
            return play_pooled(this)
        return play(this) if self._has_hooks else self._task.engine.train(self.weights, this.work)

    def evaluate(self) -> list[Evaluation]:
        """Each trial's metrics as it stands, and its costs so far."""
        evaluations = evaluate(self.shared, self.round, self.weights, *self._columns())
        for trial, now in enumerate(evaluations):
            now.result.update(self.costs(trial))
        return evaluations

    def costs(self, trial: int) -> dict[str, float]:
        """What a trial has cost so far, and the noise of a private one, by their names."""
        plan = self._courses[trial].plan
        costs = as_metrics(plan, self._totals[trial].tolist(), self.round)
        noise = plan.at(self.round).noise
        return costs | ({NOISE_MULTIPLIER: noise.multiplier} if noise else {})

    def finite(self) -> np.ndarray:
        """Whether each trial's weights are finite: bool [trials]."""
        sums = [
            widened(w)[..., None].flatten(1).sum(1)
            for name, w in self.weights.items()
            if name not in self._task.constant
        ]
        return np.isfinite(sum(sums[1:], sums[0]).numpy(force=True))

    def stalls(self, trial: int, score: float) -> bool:
        """Show `score` to the trial's early stopping: whether that ends the course."""
        if self.shared.early_stop is None:
            return False
        course = self._courses[trial]
        course.progress, stalled = self.shared.early_stop.watch(course.progress, score)
        return stalled

    def keep(self, trials: np.ndarray) -> None:
        """Go on with only the sorted `trials`, which are then numbered from 0."""
        self._next_change = 0
        self._courses = [self._courses[trial] for trial in trials]
        self._totals = self._totals[trials]
        index = torch.from_numpy(trials)
        self.weights = {name: w[index] for name, w in self.weights.items()}

    def state(self, trial: int) -> CourseState:
        """All that a trial needs to go on from here. Later rounds leave it as it is."""
        course = self._courses[trial]
        return CourseState(
            self.round,
            {name: w[trial] for name, w in self.weights.items()},
            course.memory.copy(),
            copy.deepcopy(course.learnt()),
            course.progress,
            tuple(self._totals[trial].tolist()),
            frozen=self._task.held.digest or None,
        )

"""The courses of several trials, advanced together round by round, in memory."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from fedhpo.course.fedopt import Server, ServerState
from fedhpo.course.local_params import Kept, on_client, train_client_by_client
from fedhpo.course.plan.client_settings import ClientParams
from fedhpo.course.plan.segments import Plan, Segment
from fedhpo.course.policy import Feedback, Policy, build_policy, in_order
from fedhpo.course.rounds import Rounds, trials_alike
from fedhpo.course.scores.early_stop import Patience
from fedhpo.course.scores.evaluation import Evaluation, evaluate
from fedhpo.course.scores.scoring import mean_losses, of_trials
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
    server: ServerState
    kept: Kept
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
            state or CourseState(0, task.initial_weights(repeat))
            for state, repeat in zip(states or [None] * len(plans), repeats, strict=True)
        ]
        self.round = starts[0].round
        if any(start.round != self.round for start in starts):
            raise ValueError("The trials of a cohort must stand at the same round.")
        each = [task.completed(start.weights) for start in starts]
        self.weights: Weights = {name: torch.stack([w[name] for w in each]) for name in task.dtypes}
        self._courses = [
            _Course(plan, repeat, plan.at(s.round), s.server, dict(s.kept), s.progress, s.policy)
            for plan, repeat, s in zip(plans, repeats, starts, strict=True)
        ]
        self._server: Server | None = None  # None: the next round arranges the cohort anew
        self._next_change = math.inf

    def __len__(self) -> int:
        return len(self._courses)

    def _disband(self) -> None:
        if self._server is not None:
            for trial, course in enumerate(self._courses):
                course.server = self._server.state(trial)
            self._server = None

    def _arrange(self, round: int) -> Server:
        """Take up each trial's segment for `round`."""
        self._disband()
        task, courses = self._task, self._courses
        for course in courses:
            segment = course.plan.at(round)
            if segment is not course.segment:
                course.policy_state = None if segment.restarts_policy else course.learnt()
                if segment.pool.only != course.segment.pool.only:
                    course.progress = Patience()  # other clients' scores are no mark to beat
                course.segment, course.policy = segment, None
            if segment.policy and course.policy is None:
                course.policy = build_policy(
                    segment.policy, segment.cfg(), task.data.names, course.policy_state
                )
        segments = [course.segment for course in courses]
        self._rounds = Rounds(self.shared, segments, [course.repeat for course in courses])
        self._policies = {i: c.policy for i, c in enumerate(courses) if c.policy is not None}
        drops = np.array([getattr(c.policy, "drops_diverged", False) for c in courses])
        self._drops = drops if drops.any() else None
        self._next_change = min(
            (s.first_round for c in courses for s in c.plan.segments if s.first_round > round),
            default=math.inf,
        )
        return Server(
            [segment.server for segment in segments],
            [course.server for course in courses],
            self.weights,
            [name for name in task.parameters if name not in self.shared.local],
        )

    def step(self, measure: bool = False) -> RoundReport:
        """Train one more round.

        With `measure`, a course with `use_diff` also returns the clients' validation losses.
        """
        round, shared = self.round + 1, self.shared
        if self._server is None or round >= self._next_change:
            self._server = self._arrange(round)
        clients = self._rounds.clients(round)
        learners = self._policies
        picks = {trial: self._choose(trial, round, clients[trial]) for trial in learners}
        work = self._rounds.work(round, clients, {i: pick[2] for i, pick in picks.items()})
        # An engine may take another path to report losses, so `measure` must not decide that.
        if shared.use_diff or learners:
            work = replace(work, report_losses=True, drop_diverged=self._drops)
        measured = bool(learners) or (measure and shared.use_diff)
        before = self._losses(clients) if measured else None
        trained = self._train(work)
        self.weights, self.round = self._server.step(self.weights, trained.average), round
        if before is None or trained.losses is None:
            return RoundReport(clients, self._rounds.sampled, trained.steps)
        after = trained.losses.numpy(force=True).astype(np.float64)
        sizes, decisions = self._task.splits["val"].sizes[clients], {}
        for trial, policy in learners.items():
            names, params, _ = picks[trial]
            reports = (values[trial, : len(names)].copy() for values in (before, after, sizes))
            policy.update(Feedback(round, names, params, *reports))
            if isinstance(policy, Policy) and (decision := policy.decision_record()) is not None:
                decisions[trial] = {"round": round, **decision}
        return RoundReport(clients, self._rounds.sampled, trained.steps, before, after, decisions)

    def _choose(
        self, trial: int, round: int, slots: np.ndarray
    ) -> tuple[tuple[str, ...], tuple[Mapping[str, Any], ...], list[ClientParams]]:
        """The names of a trial's clients, the params chosen for them, and their settings."""
        task, course = self._task, self._courses[trial]
        segment, known = course.segment, task.data.names
        clients = slots[: segment.sampled].tolist()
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

    def _train(self, work: LocalWork) -> Trained:
        if not self.shared.local and not self.shared.secret:
            return self._task.engine.train(self.weights, work)
        kept = [course.kept for course in self._courses]
        return train_client_by_client(self.shared, self.weights, work, kept)

    def _losses(self, clients: np.ndarray) -> np.ndarray:
        """The validation loss of each pair under the weights that it starts from."""
        losses = np.full(clients.shape, np.nan)
        for trials in trials_alike(row.tobytes() for row in clients):
            row, weights = clients[trials[0]], of_trials(self.weights, trials)
            row = row[row >= 0]
            if not self.shared.local:
                losses[trials, : len(row)] = mean_losses(self._task, weights, row)
                continue
            kept = [self._courses[trial].kept for trial in trials]
            for slot, client in enumerate(row.tolist()):
                own = on_client(weights, kept, client)
                losses[trials, slot] = mean_losses(self._task, own, row[slot : slot + 1])[:, 0]
        return losses

    def evaluate(self) -> list[Evaluation]:
        """Each trial's metrics as it stands."""
        segments, repeats, kept = zip(
            *[(c.segment, c.repeat, c.kept) for c in self._courses], strict=True
        )
        return evaluate(self.shared, self.round, self.weights, segments, repeats, kept)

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
        self._disband()
        self._courses = [self._courses[trial] for trial in trials]
        index = torch.from_numpy(trials)
        self.weights = {name: w[index] for name, w in self.weights.items()}

    def state(self, trial: int) -> CourseState:
        """All that a trial needs to go on from here. Later rounds leave it as it is."""
        course = self._courses[trial]
        return CourseState(
            self.round,
            {name: w[trial] for name, w in self.weights.items()},
            course.server if self._server is None else self._server.state(trial),
            dict(course.kept),
            copy.deepcopy(course.learnt()),
            course.progress,
        )

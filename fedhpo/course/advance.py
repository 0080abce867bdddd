"""One advance of a cohort: when it evaluates, which trials leave it, and what each reports."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedhpo.course.cohort import Cohort, RoundReport
from fedhpo.course.plan.shared import Shared
from fedhpo.course.scores.best import BestSoFar
from fedhpo.course.scores.evaluation import Evaluation
from fedhpo.course.state import Best, CourseState
from fedhpo.engines.device import reproducible
from fedhpo.engines.threads import one_torch_thread
from fedhpo.metrics.names import WEIGHTED_AVG
from fedhpo.trials.work import Outcome, Status


def advance_cohort(
    cohort: Cohort,
    to_round: int,
    deadline: float,
    on_rounds: Callable[[int], None],
    kept: Sequence[Best | None] = (),
) -> list[tuple[Outcome, CourseState | None]]:
    """Train up to `to_round`, or to the first round that ends after `deadline` (monotonic time).

    Each trial's outcome comes with its last state, unless it diverged. `kept` has the `best` of
    each state that the cohort was made from.
    """
    shared = cohort.shared
    outcomes = [Outcome(cohort.round) for _ in range(len(cohort))]
    states: dict[int, CourseState] = {}
    latest: dict[int, Evaluation] = {}
    costs: dict[int, dict[str, float]] = {}  # of the whole course, where its best is kept
    names: list[str] = []  # of the metrics, once a diverged trial needs them
    diverged: set[int] = set()
    rule = shared.early_stop
    bests = BestSoFar(rule, shared.target.full, kept) if rule and rule.keeps_best else None
    live = np.arange(len(cohort))  # the outcome of each trial still in the cohort
    spent = np.zeros((2, len(cohort)), dtype=np.int64)  # client updates, local steps
    with reproducible(shared.task.device), one_torch_thread(shared.task.is_small):
        while len(live):
            last: RoundReport | None = None
            watched = False
            if cohort.round < to_round:
                watched = (cohort.round + 1) % shared.freq == 0
                last = cohort.step(measure=watched or cohort.round + 1 == to_round)
                spent[:, live] += last.updates, last.steps
                for trial, decision in last.decisions.items():
                    outcomes[live[trial]].decisions.append(decision)
                on_rounds(len(live))
            arrived = cohort.round >= to_round
            ends: dict[int, Status] = {}
            # On a GPU, looking at the weights would make the host wait for every round.
            if watched or arrived or shared.task.device.type == "cpu":
                ends = dict.fromkeys(np.flatnonzero(~cohort.finite()).tolist(), "diverged")
            if watched or arrived:
                diffs = _diffs(shared, last)
                for trial, (job, now) in enumerate(
                    zip(live.tolist(), cohort.evaluate(), strict=True)
                ):
                    if trial in ends or not now.finite:
                        ends[trial] = "diverged"
                        continue
                    latest[job] = now
                    now.result.update({name: values[trial] for name, values in diffs.items()})
                    outcomes[job].results.append(now.result)
                    if bests:
                        seen = Best(cohort.state(trial), now.result, _client_table(now, shared))
                        bests.see(job, seen, watched)
                    if watched and cohort.stalls(trial, now.result[shared.target.full]):
                        ends[trial] = "stopped"
            if arrived or time.monotonic() >= deadline:
                ends = dict.fromkeys(range(len(live)), "ok") | ends  # type: ignore[assignment]
            for trial, status in ends.items():
                job = int(live[trial])
                outcomes[job].round, outcomes[job].status = cohort.round, status
                if status == "diverged":
                    diverged.add(job)
                    names = names or list((latest.get(job) or cohort.evaluate()[0]).result)
                if bests:
                    states[job] = bests.closed(job, outcomes[job], cohort.state(trial))
                    costs[job] = cohort.costs(trial)
                elif status != "diverged":
                    states[job] = cohort.state(trial)
            if ends:
                staying = np.delete(np.arange(len(live)), list(ends))
                live = live[staying]
                if len(live):
                    cohort.keep(staying)
    for job, outcome in enumerate(outcomes):
        outcome.client_updates, outcome.local_steps = spent[:, job].tolist()
        if job in diverged:
            outcome.results.append(
                dict.fromkeys(names, math.nan) | {"training_iteration": outcome.round}
            )
        if outcome.status == "diverged":
            states.pop(job, None)
        elif outcome.results and (best := states[job].best) and not states[job].is_best:
            outcome.best = best.result | costs[job]
            _add_clients(outcome, best.client_table, shared)
        elif job in latest:
            _add_clients(outcome, _client_table(latest[job], shared), shared)
    return [(outcome, states.get(job)) for job, outcome in enumerate(outcomes)]


def _diffs(shared: Shared, last: RoundReport | None) -> dict[str, list[float]]:
    """For each trial, the mean validation loss of a round's clients before and after training."""
    if not shared.use_diff or last is None or last.loss_before is None or last.loss_after is None:
        return {}
    rows = shared.task.splits["val"].sizes[last.clients] * (last.clients >= 0)  # [trials, slots]
    with np.errstate(invalid="ignore"):
        return {
            f"{WEIGHTED_AVG}.val_avg_loss_{when}": (
                (np.where(rows > 0, losses, 0.0) * rows).sum(1) / rows.sum(1)
            ).tolist()
            for when, losses in (("before", last.loss_before), ("after", last.loss_after))
        }


def _client_table(evaluation: Evaluation, shared: Shared) -> dict[str, list[Any]]:
    known = shared.task.data.names
    names = [known[client] for client in evaluation.clients.tolist()]
    return {"client": names, **evaluation.by_client()}


def _add_clients(outcome: Outcome, table: dict[str, list[Any]], shared: Shared) -> None:
    scores = table[f"{shared.target.split}_{shared.target.metric}"]
    outcome.client_table = table
    outcome.client_scores = dict(zip(table["client"], scores, strict=True))

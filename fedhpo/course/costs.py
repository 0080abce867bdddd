"""What a course has cost so far: bytes, local steps, and seconds on a simulated clock."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedhpo.accounting import Noised
from fedhpo.config import CN
from fedhpo.course.chain.rounds import CohortRound
from fedhpo.course.plan.segments import Plan, Segment
from fedhpo.course.plan.shared import Shared
from fedhpo.course.rounds import Rounds
from fedhpo.engines.batches import Pairs, list_pairs
from fedhpo.hooks import Traffic
from fedhpo.metrics import costs

NUMBER = 4  # bytes


class Totals(NamedTuple):
    """The costs that add up over the rounds."""

    bytes_up: float = 0.0
    bytes_down: float = 0.0
    local_steps: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True)
class Clock:
    """FedHPO-Bench's model of a round's time (Wang et al. 2023). Rates are in bytes a second."""

    work: float
    rows: float
    server: float
    client_up: float
    client_down: float
    server_up: float

    @classmethod
    def of(cls, cfg: CN) -> "Clock":
        cost, rates = cfg.cost, cfg.cost.bandwidth
        server_up = math.inf if cost.cross_device else rates.server_up
        per_second = (NUMBER * rate for rate in (rates.client_up, rates.client_down, server_up))
        return cls(cost.c, cost.rows_per_c, cost.time_server, *per_second)


def _traffic(shared: Shared, segment: Segment) -> tuple[int, int]:
    """The bytes that one client of a round sends and receives."""
    if shared.pools_rows:
        return 0, 0
    task, vector = shared.task, shared.vector
    update = NUMBER * vector.size
    others = NUMBER * sum(n for name, n in task.buffer_sizes.items() if name not in shared.local)
    if not segment.chain.having["count_bytes"]:
        return update + others, update + others
    traffic = Traffic(dict(vector.sizes), update, update, others, others)
    for link in segment.chain.having["count_bytes"]:
        link.algorithm.count_bytes(traffic)
        sizes = traffic.update, traffic.weights, traffic.other_up, traffic.other_down
        if not all(isinstance(size, int | float) and 0 <= size < math.inf for size in sizes):
            raise link.fault("count_bytes", f"left {sizes!r:.60}. Each must be a number of bytes")
    up, down = traffic.update + traffic.other_up, traffic.weights + traffic.other_down
    return math.ceil(up), math.ceil(down)


class Meter:
    """Prices the rounds of some trials, for as long as their segments hold."""

    def __init__(self, shared: Shared, segments: Sequence[Segment]) -> None:
        self._pooled, self._clock = shared.pools_rows, Clock.of(segments[0].trial_cfg)
        self._up, self._down = np.array([_traffic(shared, s) for s in segments], float).T
        self._last: tuple[np.ndarray | None, np.ndarray] = (None, self._up)

    def price(
        self, counts: np.ndarray, rows: np.ndarray | float = 0.0, more_down: np.ndarray | float = 0
    ) -> np.ndarray:
        """`Totals` of a round without its steps, [trials, 4].

        It has `counts` clients, which process `rows` and receive `more_down` bytes, all together.
        """
        clock, some = self._clock, np.maximum(counts, 1)
        up, down = counts * self._up, counts * self._down + more_down
        work = clock.work * (rows / some / clock.rows if clock.rows else 1.0)
        # The slowest of m exponential times is expected at 1 + 1/2 + ... + 1/m times their mean.
        slowest = np.append(0.0, np.cumsum(1 / np.arange(1, some.max() + 1)))[counts]
        waits = counts if self._pooled else slowest
        sending = np.maximum(down / clock.server_up, down / some / clock.client_down)
        seconds = up / some / clock.client_up + sending + work * waits + clock.server
        return np.column_stack([up, down, np.zeros(len(up)), seconds])

    def add(
        self, totals: np.ndarray, round: CohortRound, counts: np.ndarray, steps: np.ndarray
    ) -> None:
        """Add to `totals` a round in which `counts` clients took `steps`."""
        if self._clock.rows or round.validated:
            rows = _rows(round.pairs, steps) if self._clock.rows else 0.0
            judged = np.array([round.judged[trial] for trial in range(len(counts))])
            totals += self.price(counts, rows, NUMBER * round.shared.vector.size * judged)
        else:
            if counts is not self._last[0]:  # where no client is left out, it is the same array
                self._last = counts, self.price(counts)
            totals += self._last[1]
        totals[:, 2] += steps


def _rows(pairs: Pairs, steps: np.ndarray) -> np.ndarray:
    """The rows that each trial processes in `steps`, which hooks may have made more or fewer."""
    epochs, batches = np.divmod(pairs.steps, pairs.per_epoch)
    each = epochs * np.minimum(pairs.rows, pairs.per_epoch * pairs.batch) + batches * pairs.batch
    rows, planned = (np.bincount(pairs.trial, own, len(steps)) for own in (each, pairs.steps))
    return rows * steps / np.maximum(planned, 1)


def as_metrics(plan: Plan, totals: Sequence[float], rounds: int) -> dict[str, float]:
    """The costs of a course of so many `rounds`, by their names."""
    up, down, steps, seconds = totals
    noise = plan.at(rounds).noise
    return {
        costs.BYTES_UP: int(up),
        costs.BYTES_DOWN: int(down),
        costs.LOCAL_STEPS: steps if math.isnan(steps) else int(steps),
        costs.SECONDS: seconds,
        costs.PARAMETERS: plan.shared.task.parameter_count,
    } | ({costs.EPSILON: noise.epsilon(rounds)} if noise else {})


def _spans(plan: Plan, rounds: int) -> Iterator[tuple[Segment, range]]:
    """Each segment with those of the first `rounds` that it holds."""
    ends = [*(segment.first_round for segment in plan.segments[1:]), rounds + 1]
    for segment, end in zip(plan.segments, ends, strict=True):
        if span := range(segment.first_round, min(end, rounds + 1)):
            yield segment, span


def noised(plan: Plan, start: int, stop: int) -> list[Noised]:
    """The private rounds after `start`, up to `stop`."""
    return [
        (segment.noise.rate, segment.noise.multiplier, span.stop - max(span.start, start + 1))
        for segment, span in _spans(plan, stop)
        if segment.noise and span.stop > start + 1
    ]


def least_costs(plan: Plan, rounds: int) -> dict[str, float]:
    """A lower bound of each cost of a course. It is exact where chance has no part in it."""
    shared, totals = plan.shared, np.zeros(len(Totals._fields))
    if shared.early_stop and shared.early_stop.patience > 0:
        rounds = min(rounds, shared.freq)
    for segment, span in _spans(plan, rounds):
        is_poisson = segment.noise and segment.noise.rate < 1
        count = 0 if is_poisson or segment.chain.having["participates"] else segment.sampled
        each = Meter(shared, [segment]).price(np.array([count]))[0]
        each[2] = _fewest_steps(shared, segment) if count else 0
        totals += len(span) * each
    return as_metrics(plan, totals.tolist(), rounds)


def _fewest_steps(shared: Shared, segment: Segment) -> int:
    """Of a round. Nothing is known where a policy, a hook or a client's own settings decide."""
    if segment.policy or segment.own or segment.chain.having["local"]:
        return 0
    sizes, trainable = shared.task.splits["train"].sizes, segment.pool.trainable
    smallest = trainable[np.argsort(sizes[trainable])[None, : segment.sampled]]
    work = Rounds(shared, [segment], [0]).work(segment.first_round, smallest, {})
    return int(list_pairs(work, shared.task.splits["train"]).steps.sum())


def recounted(plan: Plan, repeat: int, rounds: int) -> Totals:
    """The totals that a checkpoint of 0.1.0 lacks. What steps a policy chose is not known."""
    shared, totals = plan.shared, np.zeros(len(Totals._fields))
    for segment, span in _spans(plan, rounds):
        drawn, meter = Rounds(shared, [segment], [repeat]), Meter(shared, [segment])
        for number in span:
            work = drawn.work(number, drawn.clients(number), {})
            pairs = list_pairs(work, shared.task.splits["train"])
            steps = pairs.steps.sum(keepdims=True)
            totals += meter.price(drawn.sampled, _rows(pairs, steps))[0]
            totals[2] += math.nan if segment.policy else steps[0]
    return Totals(*totals.tolist())

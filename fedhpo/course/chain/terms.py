"""The `Local`s of a chain, checked and added up to what an engine takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedhpo import limits
from fedhpo.course.chain.lasting import describe
from fedhpo.course.chain.links import Link
from fedhpo.course.chain.rounds import TrialRound
from fedhpo.hooks import Local


@dataclass(eq=False)
class Term:
    """A checked `Local`. Tensors are [m, P], and arrays [m]."""

    start: torch.Tensor | None
    anchor: torch.Tensor | None
    mu: np.ndarray | None
    shift: torch.Tensor | None
    steps: np.ndarray | None


def ask(round: TrialRound, link: Link, hook: str) -> Term | None:
    """What the `local` or `personal` hook of `link` gives."""
    given = round.call(link, hook)
    if given is None:
        return None
    if not isinstance(given, Local):
        raise link.fault(hook, f"returned {describe(given)}. It must return a fedhpo.Local or None")
    m, size = len(round.indices), round.cohort.shared.vector.size

    def matrix(name: str) -> torch.Tensor | None:
        if (value := getattr(given, name)) is None:
            return None
        if not isinstance(value, torch.Tensor) or value.shape not in ((size,), (m, size)):
            wanted = f"It must be [parameters] or [clients, parameters], here {[m, size]}"
            raise link.fault(hook, f"gave {describe(value)} as Local.{name}. {wanted}")
        value = value.to(round.cohort.like)
        return value if value.ndim == 2 else value.expand(m, size)

    def numbers(name: str, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value.cpu() if isinstance(value, torch.Tensor) else value, float)
        except (TypeError, ValueError):
            array = None
        if value is None or array is None or array.shape not in ((), (m,)):
            wanted = f"It must be a number, or one for each of {m} clients"
            raise link.fault(hook, f"gave {describe(value)} as Local.{name}. {wanted}")
        return array if array.ndim else np.full(m, array)

    steps, most = None, limits.LOCAL_STEPS.most
    if given.steps is not None:
        steps = numbers("steps", given.steps)
        most = max(most, int(round.cohort.steps.max()))
        if not ((steps >= 0) & (steps <= most) & (steps == steps.round())).all():
            raise link.fault(
                hook, f"gave Local.steps that are not whole numbers from 0 to {most:,}"
            )
    mu = None if type(given.mu) is float and not given.mu else numbers("mu", given.mu)
    return Term(
        matrix("start"),
        matrix("anchor"),
        mu if mu is not None and mu.any() else None,
        matrix("shift"),
        None if steps is None else steps.astype(np.int64),
    )


def local_terms(round: TrialRound) -> Term:
    """The sum of the chain's terms. Their steps and mu are also written to the cohort's tables."""
    cohort, terms, sets_steps = round.cohort, [], ""
    # The last link comes first, so that a method sees the steps that slow clients really take.
    for link in reversed(round.segment.chain.having["local"]):
        if term := ask(round, link, "local"):
            terms.append(term)
            if term.steps is not None:
                if sets_steps:
                    raise link.fault("local", f"gives Local.steps, and so does '{sets_steps}'")
                sets_steps = link.name
                cohort.steps[round.trial, round.slots] = term.steps
                round.forget("steps")
    starts = [term.start for term in terms if term.start is not None]
    offsets = (other - cohort.flat[round.trial] for other in starts[1:])
    start = sum(offsets, starts[0]) if starts else None
    total = folded(round, terms, start)
    if total.mu is not None:
        cohort.mu[round.trial, round.slots] = total.mu
    if sets_steps:
        total.steps = cohort.steps[round.trial, round.slots]
    return total


def folded(round: TrialRound, terms: list[Term], start: torch.Tensor | None) -> Term:
    """An engine pulls a client to its start. mu * (start - anchor) makes up for another anchor."""
    pulls = [term.mu for term in terms if term.mu is not None]
    shifts = [term.shift for term in terms if term.shift is not None]
    for term in terms:
        if term.mu is not None and term.anchor is not start:
            weights = round.cohort.flat[round.trial]
            gap = (weights if start is None else start) - (
                weights if term.anchor is None else term.anchor
            )
            shifts.append(gap.mul_(round.cohort.tensor(term.mu)[:, None]))
    mu = sum(pulls[1:], pulls[0]) if pulls else None
    return Term(start, None, mu, sum(shifts[1:], shifts[0]) if shifts else None, None)

"""Phrases about a search that both the terminal and the report use."""

import math
from collections import Counter
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import headline_scores, with_spread
from fedhpo.trials.group import Group


def tally(experiment: Experiment, summary: dict[str, Any]) -> str:
    """How the search stands, and what it has spent: 'finished: 9 trials, 27 rounds, 1 failed'."""
    spent = summary["spent"]
    counts = {"trials": spent["trials"], f"{experiment.unit}s": spent["rounds"]}
    counts |= {name: summary[name] for name in ("diverged", "failed") if summary[name]}
    status = summary["status"] + (f" by {summary['ended_by']}" if "ended_by" in summary else "")
    return f"{status}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}"


def ranked_by(experiment: Experiment) -> str:
    """A sentence that names the metric and its direction; empty without a metric."""
    direction = "larger" if experiment.larger_better else "smaller"
    return f"Ranked by {experiment.metric}; {direction} is better." if experiment.metric else ""


def score_of(group: Group) -> str:
    """A group's score, with its deviation over the repeats."""
    return with_spread(group.score, group.std, len(group.sound()))


def lost_repeats(group: Group) -> str:
    """What became of the repeats that are not in the score: '1 diverged, 2 failed'."""
    causes = Counter(
        trial.status if trial.status in ("diverged", "failed") else "not finite"
        for trial in group.settled
        if not math.isfinite(trial.score)
    )
    return ", ".join(f"{count} {cause}" for cause, count in sorted(causes.items()))


def scores_on_test(scores: dict[str, Any]) -> dict[str, str]:
    """The main test scores of a summary's `best` or `final`, as text."""
    count = scores["repeats"] - scores["failed"]
    return {
        short: with_spread(scores["test"][name], scores["test_std"][name], count)
        for name, short in headline_scores(scores["test"]).items()
    }

"""What an experiment found: as `show --json` and `results.csv` give it, and in phrases."""

import math
from collections import Counter
from dataclasses import asdict
from typing import Any

from fedhpo.analysis.assessment import Assessment, cautions
from fedhpo.analysis.contributions import contributions
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.extension import extension_of
from fedhpo.analysis.front import aims_in_words, front_of, title_of
from fedhpo.analysis.personalized import stored_personalized
from fedhpo.analysis.privacy import privacy_of
from fedhpo.analysis.scoring import mean_in_words
from fedhpo.analysis.wording import counted, headline_scores, with_spread
from fedhpo.metrics.names import AVG, GLOBAL, WEIGHTED_AVG
from fedhpo.store.encoding import as_stored, to_csv
from fedhpo.trials.group import Group, mean_and_std
from fedhpo.trials.window import score_rounds

_SUMMARIES = {
    WEIGHTED_AVG: "the clients' weighted mean",
    AVG: "the clients' plain mean",
    GLOBAL: "on all clients' data together",
}


def rounds_trained(group: Group) -> int:
    """The rounds of the group's longest repeat, which early stopping may have cut short."""
    return max((trial.round for trial in group.settled), default=0)


def _scores(group: Group) -> dict[str, Any]:
    results = [trial.last_result for trial in group.sound()]
    names = [name for result in results[:1] for name in result if _is_test(name)]
    test = {name: mean_and_std(result.get(name) for result in results) for name in names}
    return {
        "performance": group.score,
        "performance_std": group.std,
        "repeats": len(group.trials),
        "failed": group.failed,
        "rounds": rounds_trained(group),
        "test": {name: mean for name, (mean, _) in test.items()},
        "test_std": {name: std for name, (_, std) in test.items()},
    }


def _is_test(name: str) -> bool:
    return name.rpartition(".")[2].startswith("test_")


def summarize(experiment: Experiment) -> dict[str, Any]:
    """The summary, as JSON data."""
    ledger = experiment.ledger
    winner = ledger.winner()
    statuses = [trial.status for group in ledger.groups for trial in group.trials if trial.begun]
    summary = {
        "format_version": experiment.header["format_version"],
        "status": experiment.status,
        "scheduler": experiment.hpo["scheduler"],
        "metric": experiment.metric,
        "larger_better": ledger.larger_better,
        "best": winner and {"group_id": winner.group_id, "params": winner.params} | _scores(winner),
        "spent": asdict(ledger.spent),
        "failed": statuses.count("failed"),
        "diverged": statuses.count("diverged"),
    }
    if winner and ledger.objectives:
        summary["best"]["values"] = dict(winner.values)
    if winner and experiment.keeps_best:
        results = (trial.last_result for trial in winner.sound())
        summary["best"]["kept_rounds"] = [result["training_iteration"] for result in results]
    if (assessment := Assessment.of(experiment)).constant:
        summary["constant"], summary["intervals"] = assessment.constant, assessment.intervals
        summary["warnings"] = cautions(experiment, assessment)
    if ledger.per_client is not None:
        summary["per_client"] = ledger.per_client
    if personalized := stored_personalized(experiment):
        summary["personalized"] = personalized
    if ledger.final and ledger.final.settled:
        summary["final"] = _scores(ledger.final)
    if ledger.ended not in (None, "done"):
        summary["ended_by"] = {"budget": "hpo.budget", "time": "hpo.time_budget"}[ledger.ended]
    summary |= front_of(experiment) | extension_of(experiment) | privacy_of(experiment)
    own = contributions(experiment, "summary", read=lambda fields: as_stored(fields).items())
    return as_stored(summary) | {name: value for name, value in own if name not in summary}


def results_table(experiment: Experiment) -> bytes:
    """`results.csv`: a row for each group, best first."""
    keys = experiment.searched
    header = [*keys, "performance", "performance_std", "repeats", "failed", "rounds", "group_id"]
    ledger, front = experiment.ledger, experiment.ledger.front()
    names = ledger.objectives.names
    header += [f"result/{name}" if name in header else name for name in names]
    header += ["violation"] * bool(ledger.objectives.constraints)
    header += ["on_front"] * bool(ledger.objectives.modes)
    untrained = sorted((g for g in ledger.groups if g.ruled_out), key=lambda g: g.violation)
    rows = (
        [
            *(group.params.get(key) for key in keys),
            group.score,
            group.std,
            len(group.trials),
            group.failed,
            rounds_trained(group),
            group.group_id,
            *(group.values.get(name) for name in names),
            *[group.violation] * bool(ledger.objectives.constraints),
            *[group in front] * bool(ledger.objectives.modes),
        ]
        for group in ledger.ranked() + untrained
    )
    return to_csv([header, *rows])


def tally(experiment: Experiment, summary: dict[str, Any]) -> str:
    """How the search stands, and what it has spent: 'finished: 9 trials, 27 rounds, 1 failed'."""
    spent = summary["spent"]
    counts = [counted(spent["trials"], "trial"), counted(spent["rounds"], experiment.unit)]
    counts += [f"{summary[name]:,} {name}" for name in ("diverged", "failed") if summary[name]]
    status = summary["status"] + (f" by {summary['ended_by']}" if "ended_by" in summary else "")
    return f"{status}: {', '.join(counts)}"


def ranked_by(experiment: Experiment) -> str:
    """A sentence that names the metric and its direction; empty without a metric."""
    if experiment.ledger.objectives:
        mean = mean_in_words(score_rounds(experiment.header))
        window = f" The score is {title_of(experiment.metric)}{mean}." if mean else ""
        return aims_in_words(experiment.ledger.objectives) + window
    direction = "larger" if experiment.larger_better else "smaller"
    summary, _, bare = experiment.metric.partition(".")
    has_words = experiment.federated and summary in _SUMMARIES
    metric = f"{bare} ({_SUMMARIES[summary]})" if has_words else experiment.metric
    metric += mean_in_words(score_rounds(experiment.header))
    return f"Ranked by {metric}; {direction} is better." if experiment.metric else ""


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

"""The winner's final repeats, one by one."""

import math

from fedhpo.analysis.certainty import interval
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.blocks import Remark, Table
from fedhpo.analysis.summary import lost_repeats, score_of
from fedhpo.analysis.wording import headline_scores, shown
from fedhpo.trials.group import TrialState, as_score, mean_and_std

MOST_REPEATS = 20


def final_repeats(experiment: Experiment) -> list[Remark | Table]:
    """A row for each repeat, and then their mean with its interval."""
    final, winner = experiment.ledger.final, experiment.winner
    if final is None or winner is None or not final.settled:
        return []
    sound, metric = final.sound(), experiment.metric.rpartition(".")[2]
    text = f"The winner was trained again with fresh random streams. Its {metric} was "
    text += f"{score_of(winner)} in the search, and is {score_of(final)} in these."
    text += f" Left out of the means: {lost_repeats(final)}." if final.failed else ""
    reported = (name for trial in sound[:1] for name in trial.last_result)
    names = headline_scores(n for n in reported if n.rpartition(".")[2].startswith("test_"))
    names.pop(experiment.metric, None)

    def values(trial: TrialState) -> list[float]:
        return [trial.score, *(as_score(trial.last_result.get(name)) for name in names)]

    rows = [
        [trial.trial_id, *map(shown, values(trial))]
        if math.isfinite(trial.score)
        else [trial.trial_id, "not finite" if trial.status in ("ok", "stopped") else trial.status]
        + [""] * len(names)
        for trial in final.settled[:MOST_REPEATS]
    ]
    if len(sound) > 1:
        columns = [
            [v for v in own if math.isfinite(v)] for own in zip(*map(values, sound), strict=True)
        ]
        rows.append(["mean", *(shown(mean_and_std(column)[0]) for column in columns)])
        ends = (interval(*mean_and_std(column), len(column)) for column in columns)
        rows.append(["95% interval", *(f"{shown(low)} to {shown(high)}" for low, high in ends)])
    more = len(final.settled) - MOST_REPEATS
    note = f"The mean also counts the other {more:,}; see ExperimentAnalysis.final_results."
    return [
        Remark(text, lead="Final repeats."),
        Table(["repeat", metric, *names.values()], rows),
        Remark(note if more > 0 else ""),
    ]

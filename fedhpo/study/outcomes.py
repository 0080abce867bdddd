"""What is kept of an outcome: an entry of the journal, and the files of its trial."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.store import trial_files as files
from fedhpo.store.atomic import write_atomically
from fedhpo.store.encoding import flattened, to_json
from fedhpo.store.tensorboard import write_events
from fedhpo.trials.group import Group, TrialState, as_score
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.template import Template
from fedhpo.trials.window import Window, score_rounds, whole_curve
from fedhpo.trials.work import Outcome


def journal_entry(trial: TrialState, outcome: Outcome, target: int, metric: str) -> dict[str, Any]:
    """What the journal keeps of an outcome. Whole histories are in the trial's folder."""
    entry: dict[str, Any] = {
        "trial": trial.trial_id,
        "target": target,
        "round": outcome.round,
        "status": outcome.status,
        "done": outcome.status != "ok" or outcome.round >= target,
        "rounds": outcome.round - trial.round - outcome.restored,
    }
    optional = {
        "client_updates": outcome.client_updates,
        "local_steps": outcome.local_steps,
        "noised": outcome.noised,
        "curve": [
            (row["training_iteration"], flattened(row).get(metric)) for row in outcome.results
        ],
        "last": outcome.results and outcome.scored,
        "client_scores": outcome.client_scores,
        "decisions": len(outcome.decisions),
        "checkpoints": outcome.checkpoints,
        "error": outcome.error,
    }
    if trial.borrowed and outcome.repeated:
        entry |= {"rounds": entry["rounds"] + outcome.repeated, "rebuilt": outcome.repeated}
    if outcome.results and outcome.best:
        entry["score"] = outcome.best[metric]
    elif outcome.results and metric not in flattened(outcome.scored):  # the latest value counts
        reported = [row[metric] for row in map(flattened, outcome.results) if metric in row]
        entry["score"] = as_score(reported[-1]) if reported else trial.score
    return entry | {name: value for name, value in optional.items() if value}


@dataclass(frozen=True)
class Entries:
    """Makes the journal entries of the run with this `header`."""

    header: dict[str, Any]
    ledger: Ledger

    def of(self, group: Group, trial: TrialState, outcome: Outcome, target: int) -> dict[str, Any]:
        """The `journal_entry`, scored by the mean of the last `hpo.score_rounds` evaluations."""
        entry = journal_entry(trial, outcome, target, self.header["config"]["hpo"]["metric"])
        if outcome.results and score_rounds(self.header) > 1:
            curve = [*whole_curve(self.ledger.groups, group, trial), *entry["curve"]]
            latest, round = entry.get("score", curve[-1][1]), outcome.scored["training_iteration"]
            entry["score"] = Window.of(self.header, group).score(latest, curve, round)
        return entry


@dataclass(frozen=True)
class TrialFiles:
    """Writes the trials' folders within `folder`."""

    folder: Path
    template: Template
    tensorboard: bool

    def write(self, group: Group, trial: TrialState, outcome: Outcome) -> None:
        """Add an outcome that `trial` has not yet absorbed."""
        logdir = self.folder / trial.trial_id
        logdir.mkdir(exist_ok=True)
        if not trial.begun:
            config = self.template.fill(group.params, trial.repeat)
            write_atomically(logdir / files.PARAMS, to_json(config, indent=True))
        if outcome.results:
            history = files.extend_lines(logdir / files.HISTORY, len(trial.curve), outcome.results)
            files.write_progress(logdir / files.PROGRESS, history)
            if self.tensorboard:
                write_events(logdir, len(trial.curve), outcome.results)
        if outcome.client_table:
            write_atomically(logdir / files.CLIENTS, to_json(outcome.client_table))
        if outcome.decisions:
            files.extend_lines(logdir / files.DECISIONS, trial.decisions, outcome.decisions)
        if outcome.error:
            write_atomically(logdir / files.ERROR, outcome.error.encode(errors="replace"))

"""The closing summaries, each of which fits one screen."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

from fedhpo.analysis import front, personalized
from fedhpo.analysis.assessment import span
from fedhpo.analysis.certainty import overtraining, verdict
from fedhpo.analysis.contributions import method_lines
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.extension import extension_lines
from fedhpo.analysis.privacy import course_lines, privacy_lines
from fedhpo.analysis.report.drawing import thinned
from fedhpo.analysis.scoring import mean_in_words
from fedhpo.analysis.summary import (
    lost_repeats,
    ranked_by,
    rounds_trained,
    score_of,
    scores_on_test,
    summarize,
    tally,
)
from fedhpo.analysis.wording import are_pooled, headline_scores, short_names, shown, written
from fedhpo.cli.terminal import console, printable
from fedhpo.metrics.costs import spent_in_words
from fedhpo.store import layout
from fedhpo.store.front import CONFIG, MODEL
from fedhpo.trials.group import Group

if TYPE_CHECKING:
    from fedhpo.api.train import Course

LEADERS, FRONT_ROWS = 5, 8


def print_summary(experiment: Experiment) -> None:
    """What was spent, the leaderboard, the winner and where the files are."""
    summary, out = summarize(experiment), console()
    out.print(
        printable(f"{summary['scheduler']} search {tally(experiment, summary)}"), style="bold"
    )
    if experiment.metric:
        out.print(printable(ranked_by(experiment)), soft_wrap=True)
    if experiment.ledger.ranked():
        out.print("", _leaderboard(experiment), "", sep="\n")
    for label, text in _findings(experiment, summary):
        out.print(printable(f"{label!s:<8} {text}"), soft_wrap=True)


def _leaderboard(experiment: Experiment) -> Table:
    names, winner = short_names(experiment.searched), experiment.winner
    metric = [experiment.metric.rpartition(".")[2]] if experiment.metric else []
    table = Table(box=None, pad_edge=False)
    objectives, leaders = experiment.ledger.objectives, _leaders(experiment)
    others = [name for name in objectives.names if name != experiment.metric]
    metric = [experiment.metric] if {*metric} & {*map(front.title_of, others)} else metric
    titles = [*metric, *map(front.title_of, others), f"{experiment.unit}s", "group"]
    for title in ["#", *names.values(), *titles]:
        table.add_column(printable(title), justify="right", overflow="fold")
    for place, group in leaders:
        cells = [str(place), *(printable(written(group.params.get(key, ""))) for key in names)]
        if metric:
            cells.append(score_of(group) + (f" ({lost_repeats(group)})" if group.failed else ""))
        cells += [front.value_in_words(name, group.values[name]) for name in others]
        cells += [str(rounds_trained(group)), group.group_id]
        cells[0] += "!" * bool(front.standing_of(experiment, group))
        table.add_row(*cells, style="green" if group is winner else None)
    if any(front.standing_of(experiment, group) for _, group in leaders):
        table.caption, table.caption_justify = "! breaks a constraint", "left"
    return table


def _leaders(experiment: Experiment) -> list[tuple[int, Group]]:
    """The rows of the leaderboard with their places: the front, where objectives make one."""
    if len(experiment.ledger.objectives.modes) > 1 and (members := experiment.ledger.front()):
        return thinned(list(enumerate(members, 1)), FRONT_ROWS)
    return list(enumerate(experiment.ledger.ranked()[:LEADERS], 1))


def _front_lines(experiment: Experiment) -> list[tuple[str, str]]:
    lines, members = [], experiment.ledger.front()
    if members and len(experiment.ledger.objectives.modes) > 1:
        text = "1 group" if len(members) == 1 else f"{len(members):,} groups"
        text += f", {FRONT_ROWS} of them above" if len(members) > FRONT_ROWS else ", listed above"
        folder = experiment.path / layout.FRONT / members[0].group_id
        if files := [name for name in (CONFIG, MODEL) if (folder / name).is_file()]:
            text += f"; {layout.FRONT}/GROUP holds each one's {' and '.join(files)}"
        lines.append(("Front", text))
    if near := front.nearest_in_words(experiment):
        lines.append(("Nearest", near))
    if untrained := front.ruled_out_in_words(experiment):
        lines.append(("Skipped", untrained))
    return lines


def _findings(experiment: Experiment, summary: dict[str, Any]) -> list[tuple[str, str]]:
    finished, best = summary["status"] == "finished", summary["best"]
    lines = []
    if not experiment.metric:
        lines.append(("Winner", "none: the search was given no metric and mode"))
    elif best is None:
        lines.append(
            ("Winner", f"none: {front.why_no_winner(experiment)}" + " yet" * (not finished))
        )
    else:
        params = ", ".join(f"{key} {written(value)}" for key, value in best["params"].items())
        unnamed = "params for each client" if "per_client" in summary else best["group_id"]
        lines.append(("Winner" if finished else "So far", params or unnamed))
        if len(experiment.groups) > 1:
            lines.append(("Verdict", verdict(experiment)))
        if kept := best.get("kept_rounds"):
            rounds = ", ".join(map(str, kept)) + " (by repeat)" * (len(kept) > 1)
            lines.append(("Kept", f"its best evaluation, of round {rounds}"))
        if overtrained := overtraining(experiment):
            lines.append(("", overtrained))
        if best["test"]:
            lines += _beside_constant(summary)
        lines += [("Warning", text) for text in summary.get("warnings", ())]
    lines += _front_lines(experiment)
    lines += method_lines(experiment, summary)
    if "final" in summary and (final := experiment.ledger.final):
        # Without test data, what the fresh repeats tell is the score itself.
        scores = _test_scores(summary["final"]) or f"score {score_of(final)}"
        lost = f", {lost_repeats(final)}" if final.failed else ""
        lines.append(("Retest", f"{scores} ({summary['final']['repeats']} fresh repeats{lost})"))
    lines += _personalized(experiment, summary)
    lines += privacy_lines(experiment, summary)
    lines += extension_lines(experiment, summary)
    raised = (t for group in experiment.groups for t in group.trials if t.error)
    if first := next(raised, None):
        cause = str(first.error).strip().splitlines()[-1]
        lines.append(("Failed", f"{first.trial_id}: {cause} (see {first.trial_id}/error.txt)"))
    folder = near(experiment.path)
    files = [name for name in layout.OUTPUTS if (experiment.path / name).exists()]
    files = [name for name in files if not name.endswith(".json")]  # the report shows those
    lines.append(("Folder", f"{folder}: {', '.join(files)}" if files else folder))
    if finished and layout.BEST_CONFIG in files:
        lines.append(("Retrain", f"fedhpo train {shlex.quote(f'{folder}/{layout.BEST_CONFIG}')}"))
    if finished and layout.BEST_MODEL in files:
        quoted = shlex.quote(folder)
        lines.append(("Next", f"fedhpo predict {quoted} NEW_ROWS, or fedhpo explain {quoted}"))
    if summary["status"] == "interrupted" and experiment.path == experiment.root:
        lines.append(("Resume", "run the same command again"))
    return lines


def _beside_constant(summary: dict[str, Any]) -> list[tuple[str, str]]:
    best = summary["best"]
    if "constant" not in summary:
        return [("Test", _test_scores(best))]
    scores, texts = scores_on_test(best), []
    for name, short in headline_scores(best["test"]).items():
        ends = span(summary["intervals"].get(name))
        beside = [f"95% interval {ends}"] * bool(ends)
        beside.append(f"a constant gets {shown(summary['constant'].get(name))}")
        texts.append(f"{short} {scores[short]} ({'; '.join(beside)})")
    return [("" if line else "Test", text) for line, text in enumerate(texts)]


def _personalized(experiment: Experiment, summary: dict[str, Any]) -> list[tuple[str, str]]:
    if (found := summary.get("personalized")) is None:
        return [("Warning", personalized.MISSING)] * personalized.is_missing(experiment, summary)
    texts = [f"{personalized.outcome(found)} {personalized.cost_in_words(found)}"]
    if not found["fell_back"]:
        texts += [f"{m} {own} (shared {shared})" for m, own, shared in personalized.compared(found)]
        texts += filter(None, [personalized.gain_in_words(found)])
    return [("" if line else "Personal", text) for line, text in enumerate(texts)]


def _test_scores(scores: dict[str, Any]) -> str:
    return ", ".join(f"{name} {text}" for name, text in scores_on_test(scores).items())


def near(path: Path) -> str:
    """The path from the current folder, if it lies within that."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def print_course(course: "Course") -> None:
    """The last evaluation of one course."""
    out, evaluation = console(), course.evaluation
    ending = {"stopped": "stopped early", "diverged": "diverged"}.get(
        course.outcome.status, "ended"
    )
    out.print(f"The course {ending} in round {course.outcome.round}.", style="bold")
    if best := course.outcome.best:
        out.print(f"Its best evaluation is kept, of round {best['training_iteration']}.")
    kind = "all rows pooled" if are_pooled(evaluation) else "mean over clients, weighted by rows"
    table = Table("metric", kind, box=None, pad_edge=False)
    for name, short in headline_scores(evaluation).items():
        table.add_row(printable(short), shown(evaluation[name], digits=6))
    out.print(table)
    if mean := mean_in_words(course.window.size):
        score = f"{course.metric.rpartition('.')[2]} {shown(course.score, digits=6)}"
        out.print(printable(f"Score: {score}{mean}."), soft_wrap=True)
    if spent := spent_in_words(course.outcome.results[-1]):
        out.print(f"Costs: {spent}.", soft_wrap=True)
    for line in course_lines(course.outcome.results[-1]):
        out.print(line)
    out.print(printable(f"Folder: {course.logdir}"), soft_wrap=True)

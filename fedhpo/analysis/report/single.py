"""The report of one experiment: its questions, in the order in which a reader asks them."""

from typing import Any

from fedhpo.analysis import certainty
from fedhpo.analysis.assessment import Assessment
from fedhpo.analysis.certainty import edges
from fedhpo.analysis.contributions import method_lines
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.extension import extension_lines
from fedhpo.analysis.front import (
    nearest_in_words,
    standing_of,
    title_of,
    value_in_words,
    values_in_words,
    why_no_winner,
)
from fedhpo.analysis.privacy import NOT_COVERED, is_private, privacy_rows, withheld
from fedhpo.analysis.report import explained, figures, front, personalized, task
from fedhpo.analysis.report.blocks import Page, Remark, Section, Table
from fedhpo.analysis.summary import (
    lost_repeats,
    ranked_by,
    rounds_trained,
    score_of,
    summarize,
    tally,
)
from fedhpo.analysis.wording import counted, is_number, short_names, shown, without_folders, written
from fedhpo.store import layout
from fedhpo.trials.group import Group, mean_and_std

LEADERS = 20
MAX_ERRORS = 5
MAX_REPORTED = 6
_TERMS = (
    "A group is one setting of the hyperparameters (params). It is trained once or repeatedly with "
    "other seeds; each repeat is a trial, and the group's score is their mean."
)


def page(experiment: Experiment) -> Page:
    """All that the report says about one experiment."""
    summary, assessment = summarize(experiment), Assessment.of(experiment)
    won = "What won" if experiment.status == "finished" else "What leads so far"
    measured = explained.sections(experiment)  # which replaces the estimated importances
    params = figures.params(experiment)
    if not measured and len(experiment.searched) > 1:
        params += figures.importances(experiment)
    progress = figures.progress(experiment) if len(experiment.timeline) > 1 else []
    legend = [Remark(figures.PARAMS_LEGEND)] if params else []
    earlier = [
        Remark(f"{text}.", lead=f"{lead}:") for lead, text in extension_lines(experiment, summary)
    ]
    sections = [
        Section("task", "The task", task.task(experiment, assessment)),
        Section("test", "Test scores", task.scores(experiment, assessment, summary)),
        Section("winner", f"{won}, and how sure that is", _winner(experiment, summary)),
        front.section(experiment),
        personalized.section(experiment, summary),
        Section("privacy", "Privacy", _privacy(summary) if is_private(experiment) else []),
        *measured,
        Section("leaderboard", "Leaderboard", _leaderboard(experiment) + _errors(experiment)),
        Section("progress", "Progress of the search", earlier, progress),
        Section("curves", "Progress of the trials", (), figures.curves(experiment)),
        Section("params", "Score against each param", legend, params),
        Section("clients", "Spread over clients", (), figures.clients(experiment)),
        Section("method", "What the method found", (), figures.method(experiment)),
    ]
    subtitle = f"{tally(experiment, summary).capitalize()}. {ranked_by(experiment)}"
    if experiment.status == "interrupted" and experiment.federated:
        subtitle += " Run the same command again to resume it."
    data = f" on {name}" if (name := assessment.task.get("data")) else ""
    return Page(f"{summary['scheduler']} search{data}", subtitle, sections)


def interval_of(group: Group) -> str:
    """The 95% interval of a group's score."""
    if (count := len(group.sound())) < 2:
        return ""
    low, high = certainty.interval(group.score, group.std, count)
    return f"{shown(low)} to {shown(high)}"


def _winner(experiment: Experiment, summary: dict[str, Any]) -> list[Remark | Table]:
    winner = experiment.winner
    if winner is None:
        cause = why_no_winner(experiment) if experiment.metric else "no metric was given"
        text = f"{_opening(cause)}."
        text += f" The nearest is {near}." if (near := nearest_in_words(experiment)) else ""
        return [Remark(text, "caution", "There is no winner.")]
    count = len(winner.sound())
    text = f"Group {winner.group_id} at {experiment.unit} {rounds_trained(winner)}, "
    text += f"as the mean of {count} repeats" if count > 1 else "from one repeat"
    whose = "" if experiment.ledger.objectives.follow_metric else f"{title_of(experiment.metric)}: "
    text += f" ({whose}95% interval {interval_of(winner)})." if count > 1 else "."
    text += f" Other repeats: {lost_repeats(winner)}." if winner.failed else ""
    score = f"{experiment.metric.rpartition('.')[2]} {shown(winner.score)}"
    if not experiment.ledger.objectives.follow_metric:
        score = values_in_words({n: winner.values[n] for n in experiment.ledger.objectives.aims})
    blocks: list[Remark | Table] = [Remark(text, "headline", score)]
    spans = {key: _span(experiment.dimension(key)) for key in winner.params}
    rows = [[key, written(value), spans[key]] for key, value in winner.params.items()]
    if rows:
        width = 3 if any(spans.values()) else 2
        blocks.append(Table(["param", "value", "searched"][:width], [r[:width] for r in rows]))
    if any(stage.params != winner.stages[0].params for stage in winner.stages):
        blocks.append(Remark("Its params change as it trains. These are those of its last rounds."))
    # A line without a label goes on with details, which the method's pictures show.
    lines = method_lines(experiment, summary)
    blocks += [Remark(text, "finding", f"{label}:") for label, text in lines if label]
    if len(experiment.groups) > 1:
        blocks.append(_lead(experiment))
    if overtrained := certainty.overtraining(experiment):
        blocks.append(Remark(overtrained, "caution"))
    if at_edge := edges(experiment):
        where = ", ".join(f"{key} at its {side} end" for key, side in at_edge.items())
        advice = (
            f"It has {where}. If values beyond make sense, widen the space: they may do better."
        )
        blocks.append(Remark(advice, "caution", "The winner lies at the edge of the space."))
    elif any(spans.values()):
        text = "No param of the winner lies at an end of its range that could be moved."
        blocks.append(Remark(text, "good", "The space seems wide enough."))
    return blocks + _commands(experiment)


def _commands(experiment: Experiment) -> list[Remark]:
    if not experiment.federated or experiment.status != "finished":
        return []
    text = "To predict new rows, to see who gains by joining, or to retrain, run these in the "
    commands = "predict . NEW_ROWS -o scored.csv", "explain .", f"train {layout.BEST_CONFIG}"
    return [
        Remark(f"{text}experiment's folder:"),
        *(Remark(f"fedhpo {command}", "command") for command in commands),
    ]


def _privacy(summary: dict[str, Any]) -> list[Remark | Table]:
    found = summary["privacy"]
    how = (
        f"Epsilon bounds what the weights reveal of any one client, at delta {found['delta']:g}; "
        f"smaller is more private. The accountant is {found['accountant'].upper()}."
    )
    table = Table(["epsilon", "for"], [*privacy_rows(found)])
    return [Remark(how), table, *map(Remark, withheld(found)), Remark(NOT_COVERED, "caution")]


def _span(entry: dict[str, Any]) -> str:
    if "lower" in entry:
        scale = f" in steps of {shown(entry['step'])}" if entry.get("step") else ""
        scale += ", log" if entry.get("log") else ""
        return f"{shown(entry['lower'])} to {shown(entry['upper'])}{scale}"
    choices = entry.get("choices", ())
    return ", ".join(map(written, choices)) if len(choices) <= 8 else f"{len(choices):,} choices"


def _lead(experiment: Experiment) -> Remark:
    lead = certainty.lead(experiment)
    words = certainty.lead_in_words(experiment, lead)
    text = ""
    if lead and lead.pairs:
        text = f"The winner's lead over {lead.runner_up.group_id} is {shown(lead.mean, 3)}"
        if lead.pairs > 1:
            text += f" (95% interval {shown(lead.low, 3)} to {shown(lead.high, 3)}, "
            text += f"from {lead.pairs} paired repeats)"
        text += "."
        if lead.verdict in ("unknown", "noise"):
            setting = "hpo.repeat" if experiment.federated else "repeat"
            text += f" More repeats would tell more: raise {setting}."
    tone = "good" if lead and lead.verdict == "clear" else "caution"
    tone = tone if experiment.ledger.objectives.follow_metric else "plain"
    return Remark(text, tone, f"{_opening(words)}.")


def _opening(clause: str) -> str:
    """With a capital first, and a metric's name in it left as it is."""
    return clause[0].upper() + clause[1:]


def _leaderboard(experiment: Experiment) -> list[Remark | Table]:
    ranked, keys = experiment.ledger.ranked(), experiment.searched
    leaders = ranked[:LEADERS]
    is_alone = len(experiment.groups) == 1 and experiment.winner and not experiment.winner.failed
    if not leaders or is_alone:
        return []
    columns = [("#", [str(place) for place in range(1, len(leaders) + 1)])]
    if experiment.metric:
        scores = [score_of(group) if group.sound() else "none" for group in leaders]
        columns.append((experiment.metric.rpartition(".")[2], scores))
        for name in filter(experiment.metric.__ne__, experiment.ledger.objectives.names):
            columns.append(
                (title_of(name), [value_in_words(name, g.values[name]) for g in leaders])
            )
        columns.append(("constraints", [standing_of(experiment, group) for group in leaders]))
        columns.append(("repeats lost", [lost_repeats(group) for group in leaders]))
    else:
        columns += _reported(leaders)
    columns.append((f"{experiment.unit}s", [str(rounds_trained(g)) for g in leaders]))
    for key, name in short_names(keys).items():
        columns.append((name, [written(group.params.get(key, "")) for group in leaders]))
    columns.append(("95% interval", [interval_of(group) for group in leaders]))
    columns.append(("group", [group.group_id for group in leaders]))
    header, cells = zip(*(column for column in columns if any(column[1])), strict=True)
    note = _order(experiment, leaders) if experiment.metric else ""
    if len(ranked) > LEADERS:
        note += f"These are the first {LEADERS} of {len(ranked):,} groups."
    starred = experiment.winner is not None
    return [Remark(_TERMS), Table(header, list(zip(*cells, strict=True)), starred), Remark(note)]


def _order(experiment: Experiment, leaders: list[Group]) -> str:
    """What ranks the groups before their scores do."""
    objectives = experiment.ledger.objectives
    effort = [
        ("lost fewer repeats", len({group.failed for group in leaders}) > 1),
        ("were trained further", len({group.round for group in leaders}) > 1),
    ]
    rules = {
        "keep the constraints": any(group.violation for group in leaders),
        **dict(effort[::-1] if objectives else effort),
        "lie on a better Pareto front, its most distinct members first": len(objectives.modes) > 1,
    }
    used = [rule for rule, matters in rules.items() if matters]
    return f"First come the groups that {', then those that '.join(used)}. " if used else ""


def _reported(groups: list[Group]) -> list[tuple[str, list[str]]]:
    """Without a metric to rank by, the numbers that the trials last reported."""
    results = [[trial.last_result for trial in group.settled] for group in groups]
    names = dict.fromkeys(
        name
        for repeats in results
        for name, value in repeats[0].items()
        if is_number(value) and name != "training_iteration"
    )
    return [
        (name, [shown(mean_and_std(r.get(name) for r in repeats)[0]) for repeats in results])
        for name in list(names)[:MAX_REPORTED]
    ]


def _errors(experiment: Experiment) -> list[Remark | Table]:
    causes: dict[str, list[str]] = {}
    for group in experiment.groups:
        for trial in group.trials:
            if trial.error and trial.error.strip():
                cause = without_folders(trial.error.strip().splitlines()[-1][:500])
                causes.setdefault(cause, []).append(trial.trial_id)
    return [
        Remark(
            f"{cause} (see {ids[0]}/error.txt)",
            "caution",
            f"Raised in {counted(len(ids), 'trial')}:",
        )
        for cause, ids in list(causes.items())[:MAX_ERRORS]
    ]

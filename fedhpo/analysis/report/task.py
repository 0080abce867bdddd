"""The report's opening: what was learnt from what, and how well, for all sites and for each."""

from pathlib import PurePath
from typing import Any

from fedhpo.analysis.assessment import Assessment
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.explanation import metric_word
from fedhpo.analysis.report.blocks import Remark, Table
from fedhpo.analysis.report.final import final_repeats
from fedhpo.analysis.summary import scores_on_test
from fedhpo.analysis.wording import are_pooled, counted, headline_scores, meaning_of, shown
from fedhpo.metrics.registry import find_metric
from fedhpo.trials.group import as_score, mean_and_std

MOST_SITES = 30


def task(experiment: Experiment, assessment: Assessment) -> list[Remark | Table]:
    """The data, the label, the sites and the model."""
    if not experiment.federated:
        return []
    known, config = assessment.task, experiment.config
    if not known:  # the search has not ended, or is of 0.1.0
        data = PurePath(config["data"]["file_path"]).name or config["data"]["type"]
        rows = [
            ["data", data],
            ["label", config["data"]["label_column"]],
            ["model", config["model"]["type"]],
        ]
        return [Table([], [row for row in rows if row[1]])]
    kind = "yes or no for each" if known["multi_label"] else "a number"
    if known["classes"]:
        kind = f"{known['classes']:,} classes: {_listed(known['class_names'], known['classes'])}"
    if known.get("per_token"):
        kind = f"for each token, one of {kind}"
    counts, sites = known["rows"], _listed(known["client_names"], known["clients"])
    inputs = (
        counted(known["columns"], "column")
        if known["columns"]
        else f"{' x '.join(map(str, known['input_shape']))} inputs"
    )
    if keys := known.get("keys"):
        inputs = _listed(keys, len(keys))
    rows = [
        ["data", known["data"]],
        ["to predict", f"{', '.join(known['labels'])} ({kind})" if known["labels"] else kind],
        ["from", inputs],
        ["sites", f"{counted(known['clients'], 'client')}: {sites}"],
        [
            "rows",
            f"{sum(counts.values()):,}: {counts['train']:,} to train on, {counts['val']:,} to "
            f"choose the settings by, and {counts['test']:,} kept for the test",
        ],
        ["model", f"{known['model']}, {known['parameters']:,} parameters"],
    ]
    return [Table([], rows)]


def _listed(names: list[str], count: int) -> str:
    return ", ".join(names[:12]) + (f" and {count - 12:,} more" if count > 12 else "")


def scores(
    experiment: Experiment, assessment: Assessment, summary: dict[str, Any]
) -> list[Remark | Table]:
    """The winner's test scores beside a constant's, by site and by final repeat."""
    best, winner = summary["best"], experiment.winner
    if best is None or winner is None:
        return []
    blocks: list[Remark | Table] = [Remark(t, "caution") for t in summary.get("warnings", ())]
    if texts := scores_on_test(best):
        names, final = headline_scores(best["test"]), summary.get("final")
        columns = {"metric": list(texts), "winner": list(texts.values())}
        if assessment.constant:
            columns["95% interval"] = [assessment.interval(name) for name in names]
            columns["a constant"] = [shown(assessment.constant.get(name)) for name in names]
        if experiment.federated and len(winner.sound()) > 1:
            saved = winner.sound()[0].last_result
            columns["saved model"] = [shown(saved.get(name)) for name in names]
        if final:
            fresh = scores_on_test(final)
            columns[f"{final['repeats'] - final['failed']} fresh repeats"] = [
                fresh.get(s, "") for s in texts
            ]
        meanings = [_meaning(name, assessment) for name in names if experiment.federated]
        rows = list(zip(*columns.values(), strict=True))
        blocks.append(Table(list(columns), rows, notes=meanings))
        blocks.append(Remark(_how_to_read(experiment, assessment, summary)))
    elif experiment.federated:
        blocks.append(Remark("The winner was not evaluated on test data."))
    blocks += _by_site(experiment, assessment) if texts else []
    return blocks + final_repeats(experiment)


def _meaning(name: str, assessment: Assessment) -> str:
    word = metric_word(name)
    known = find_metric(word)
    return meaning_of(word, known[1]).replace("rows", assessment.unit) if known else ""


def _how_to_read(experiment: Experiment, assessment: Assessment, summary: dict[str, Any]) -> str:
    best, notes = summary["best"], []
    if experiment.federated:
        is_pooled = are_pooled(best["test"])
        unit = assessment.unit
        pooled, apart = f"All sites' {unit} together.", f"Means over clients, weighted by {unit}."
        notes.append(pooled if is_pooled else apart)
    if assessment.constant:
        notes.append(
            "The interval says how much the score might differ on other rows of the same kind. A "
            "constant gives every row the same answer, so a useful model must beat it."
        )
    if best["repeats"] - best["failed"] > 1:
        notes.append("After ± comes the standard deviation over the repeats.")
    if experiment.federated and "final" not in summary:
        notes.append("Set hpo.final_repeats to score the winner again on fresh seeds.")
    return " ".join(notes)


def _by_site(experiment: Experiment, assessment: Assessment) -> list[Remark | Table]:
    """Each client's test scores, as the mean over the winner's repeats that scored it."""
    winner = experiment.winner
    tables = (
        [experiment.client_table(t) for t in winner.sound()]
        if winner and experiment.federated
        else []
    )
    if not tables or "test_total" not in tables[0]:
        return []
    hidden = ("test_loss", "test_correct", "test_total")
    names = [name for name in tables[0] if name.startswith("test_") and name not in hidden]
    places = [{site: row for row, site in enumerate(table.get("client", ()))} for table in tables]
    rows = []
    for site in tables[0]["client"][:MOST_SITES]:
        found = [
            (table, own[site]) for table, own in zip(tables, places, strict=True) if site in own
        ]
        means = [mean_and_std(table[name][row] for table, row in found)[0] for name in names]
        count = as_score(found[0][0]["test_total"][found[0][1]])
        rows.append([site, f"{count:,.0f}", *(shown(mean) for mean in means)])
    more = len(tables[0]["client"]) - len(rows)
    note = f"The other {more:,} sites are in the clients.json of each trial." if more else ""
    return [Table(["site", f"test {assessment.unit}", *names], rows, boxed=True), Remark(note)]

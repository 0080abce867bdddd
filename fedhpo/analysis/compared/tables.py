"""A comparison's table: as data for CSV and pandas, and as the text that people read."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

from fedhpo.analysis.compared.results import Comparison, Estimate, Row
from fedhpo.analysis.front import aims_in_words
from fedhpo.analysis.privacy import NOT_COVERED
from fedhpo.analysis.summary import lost_repeats
from fedhpo.analysis.wording import headline_scores, short_names, written
from fedhpo.metrics import costs
from fedhpo.metrics.names import WEIGHTED_AVG
from fedhpo.store.encoding import to_csv
from fedhpo.trials.group import SCORE_ROUNDING

Grid = list[list[str]]  # the header, and then a row for each method
EDGE, UNLIKE, CLEAR = "†", "‡", "*"
_UNEVEN = 1.1  # the ratio of rounds spent from which methods count as tuned unequally
_COST_TITLES = {
    costs.BYTES_UP: "sent up",
    costs.BYTES_DOWN: "sent down",
    costs.LOCAL_STEPS: "local steps",
    costs.SECONDS: "simulated time",
    costs.PARAMETERS: "parameters",
    costs.EPSILON: "epsilon",
}


def records(comparison: Comparison) -> list[dict[str, Any]]:
    """Each method's summary as one flat mapping, all with the same columns."""
    parts, main = [], metrics(comparison)
    for label, found in comparison.summary()["methods"].items():
        notes = {name: " ".join(found[name]) for name in ("at_edge", "unequal_keys")}
        parts.append(
            [
                {"method": label, "status": found["status"], "error": found["error"] or ""},
                {f"params/{key}": value for key, value in found["params"].items()},
                _score_columns(found, [name for name in main if name in found["test"]]),
                found["costs"],
                {name: found[name] for name in ("repeats", "rounds")},
                {f"spent/{name}": count for name, count in found["spent"].items()},
                notes | {"folder": found["folder"]},
                _score_columns(found, list(found["test"])),
            ]
        )
    columns = [name for same in zip(*parts, strict=True) for part in same for name in part]
    flat = ({name: value for part in own for name, value in part.items()} for own in parts)
    return [dict.fromkeys(columns) | own for own in flat]


def _score_columns(found: dict[str, Any], names: list[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name in names:
        columns |= {
            f"{part}/{name}": found[part][name] for part in ("test", "test_std", "difference")
        }
        columns[f"ci_low/{name}"], columns[f"ci_high/{name}"] = found["interval"][name]
    return columns


def csv_table(comparison: Comparison) -> bytes:
    """`comparison.csv`."""
    rows = records(comparison)
    return to_csv([list(rows[0]), *(row.values() for row in rows)])


def metrics(comparison: Comparison) -> dict[str, str]:
    """The metrics worth a table, the main one first, by full name with their short names.

    The main one is the test rows' match of `hpo.metric`. Where that is a loss, the first of
    `eval.metrics` comes before it. Without test rows, it is `hpo.metric` itself.
    """
    base = comparison.baseline
    if base is None or base.experiment is None:
        return {}
    tuned, config = base.experiment.metric, base.experiment.config
    usual = headline_scores(base.tests)
    if not usual:
        return {tuned: tuned.rpartition(".")[2]}
    summary, dot, bare = tuned.partition(".") if base.experiment.federated else ("", "", tuned)
    asked = config["eval"]["metrics"] if base.experiment.federated else []
    own = bare.partition("_")[2]
    wanted = [*(n for n in asked if "loss" not in n), "avg_loss"] if own.endswith("loss") else [own]
    wanted = [name for name in wanted if name not in ("correct", "total")]
    names = [f"{s}{dot}test_{name}" for name in wanted for s in (summary, WEIGHTED_AVG)]
    first = next((name for name in names if name in base.tests), next(iter(usual)))
    return {first: usual.get(first, first.partition(".")[2] or first)} | usual


def score_grid(comparison: Comparison, name: str, title: str) -> Grid:
    """Each method's mean and deviation of one metric, and its difference from the baseline."""
    grid = [["method", title, "difference", "95% interval"]]
    places = _decimals([row.score(name) for row in comparison.scored])

    def number(value: float, sign: str = "") -> str:
        if abs(value) < 10.0 ** -(places + 8):  # equal sums may differ by rounding
            return "0"
        if not round(value, places):  # '-0.000' would hide its size
            return format(value, f"{sign}.0e")
        is_plain = abs(value) < 1e7 and places <= 8
        return format(value, f"{sign}.{places}f" if is_plain else f"{sign}.4g")

    for row in comparison.rows:
        score, gap = row.score(name), comparison.difference(row, name)
        cells = [row.status if row.final is None else "n/a", "", ""]
        if score.count:
            cells[0] = number(score.mean) + f" ± {number(score.std)}" * (score.count > 1)
        if row is not comparison.baseline and gap.count:
            if abs(gap.mean) + gap.std < SCORE_ROUNDING * abs(score.mean):
                gap = Estimate(0.0, 0.0, gap.count)
            low, high = gap.interval
            cells[1] = number(gap.mean, "+") + CLEAR * (low > 0 or high < 0)
            if gap.count > 1:
                cells[2] = f"{number(low, '+')} to {number(high, '+')}"
        grid.append([row.label + UNLIKE * bool(row.unlike), *cells])
    return grid


def _decimals(scores: list[Estimate]) -> int:
    """For a whole table: two digits of the usual deviation, and three to six of the usual mean."""
    means = [abs(score.mean) for score in scores if 0 < abs(score.mean) < math.inf]
    stds = [score.std for score in scores if 0 < score.std < math.inf]
    first = -math.floor(math.log10(statistics.median(means))) if means else 0
    wanted = 1 - math.floor(math.log10(statistics.median(stds))) if stds else first + 3
    return max(min(wanted, first + 5), first + 2, 0)


def cost_grid(comparison: Comparison, names: tuple[str, ...] = costs.COSTS) -> Grid:
    """What a course of each winner costs."""
    had = [name for name in names if any(name in row.costs for row in comparison.rows)]
    grid = [["method", *(_COST_TITLES.get(name, name) for name in had)]]
    for row in comparison.rows:
        own = row.costs
        grid.append([row.label, *(costs.cost_in_words(n, own[n]) if n in own else "" for n in had)])
    return grid


def params_in_words(comparison: Comparison) -> list[str]:
    """Each winner's params, with a mark on those at an edge of the space."""
    names = _short_keys([key for row in comparison.rows for key in row.params])
    texts = []
    for row in comparison.rows:
        at_edge = row.edges
        own = (f"{names[k]} {written(v, 3)}{EDGE * (k in at_edge)}" for k, v in row.params.items())
        texts.append(", ".join(own) if row.entry.tuned or not row.final else "nothing to search")
    return texts


def _short_keys(keys: list[str]) -> dict[str, str]:
    """As `short_names`, but the clients' optimiser keeps the bare name beside the server's."""
    names = short_names(keys)
    for key in names:
        if names[key] == key and ".optimizer." in key:
            names[key] = key.removeprefix("train.optimizer.").replace(".optimizer.", " ")
    return names


def tuning_grid(comparison: Comparison) -> Grid:
    """What each search spent, and what it found."""
    grid = [["method", "trials", f"{unit(comparison)}s", "params"]]
    for row, params in zip(comparison.rows, params_in_words(comparison), strict=True):
        grid.append([row.label, f"{row.spent.trials:,}", f"{row.spent.rounds:,}", params])
    return grid


def unit(comparison: Comparison) -> str:
    """What training is counted in."""
    return next((row.experiment.unit for row in comparison.rows if row.experiment), "round")


def how_to_read(comparison: Comparison) -> str:
    """What the scores and the differences are."""
    base = comparison.baseline
    if base is None or base.final is None or base.experiment is None:
        return ""
    tuned, count = base.experiment.metric.rpartition(".")[2], len(base.final.trials)
    objectives = base.experiment.ledger.objectives
    text = f"{aims_in_words(objectives)} " if objectives else f"Tuned on {tuned}. "
    if count == 1:
        return f"{text}Scores of one fresh repeat, and differences from {base.label}."
    return (
        f"{text}Mean ± deviation of {count} fresh repeats, and paired differences from "
        f"{base.label}; {CLEAR} marks an interval without 0."
    )


def cautions(comparison: Comparison) -> list[tuple[str, str]]:
    """(label, text) for all that a reader of the table must be told."""
    rows, base = comparison.rows, comparison.baseline
    found = [("Failed", f"{row.label}: {row.error}") for row in rows if row.status == "failed"]
    found += [("Lost", text) for text in _lost(rows)]
    found += [("Unequal", text) for text in _unequal(comparison)]
    if at_edge := _at_edges(rows):
        found.append(("Edge", f"{EDGE} A wider space may do better: {at_edge}."))
    if base and not base.tests:
        found.append(
            (
                "No test",
                "There are no test scores, so these are of the rows that chose the winners.",
            )
        )
    if any(row.experiment and row.experiment.hpo.get("personalize") for row in comparison.scored):
        found.append(("Personal", "The scores are of the shared models, before hpo.personalize."))
    if any(costs.EPSILON in row.costs for row in rows):
        text = "Epsilon is that of one course. The searches and the fresh repeats spend more."
        found.append(("Privacy", f"{text} {NOT_COVERED}"))
    return found


def _lost(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if row.final and row.final.failed:
            lost = f"of {len(row.final.trials)} fresh repeats, {lost_repeats(row.final)}"
            yield f"{row.label}: {lost}. Its scores leave those out, which flatters it."


def _at_edges(rows: list[Row]) -> str:
    labels: dict[str, list[str]] = {}
    for row in rows:
        for key, side in row.edges.items():
            labels.setdefault(f"{key} is at its {side} end", []).append(row.label)
    return "; ".join(f"{where} for {', '.join(whose)}" for where, whose in labels.items())


def _unequal(comparison: Comparison) -> Iterator[str]:
    for row in comparison.rows:
        if row.unlike:
            yield f"{UNLIKE} {row.label} has its own {', '.join(row.unlike)}."
    # Equal settings can still tune unequally, as a grid over more keys does.
    alike = [row for row in comparison.scored if not row.unlike]
    tuned = [(row.label, row.experiment) for row in alike if row.experiment and row.entry.tuned]
    sizes = sorted((len(one.groups), one.ledger.rounds, label) for label, one in tuned)
    if sizes and sizes[-1][0] > sizes[0][0] and sizes[-1][1] > _UNEVEN * sizes[0][1]:
        (few, _, least), (many, _, most) = sizes[0], sizes[-1]
        yield f"{most} tried {many:,} candidates, and {least} only {few:,}."
    ends = sorted((row.final.round, row.label) for row in alike if row.final)
    if ends and ends[0][0] < ends[-1][0]:
        (short, least), (long, most) = ends[0], ends[-1]
        yield f"{most} was trained to {unit(comparison)} {long:,}, and {least} only to {short:,}."

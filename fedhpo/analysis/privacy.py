"""What a search has cost in privacy, from the rounds that its journals record."""

import math
from collections.abc import Iterator
from typing import Any

from fedhpo import accounting
from fedhpo.accounting import NOISE_MULTIPLIER, Noised
from fedhpo.analysis.experiment import Experiment
from fedhpo.errors import FolderError
from fedhpo.metrics.costs import EPSILON
from fedhpo.store.folder import read_journal

NOT_COVERED = (
    "This is a simulation. Epsilon does not cover validation scores and other metrics, the table's "
    "statistics, the clients' personal weights, or anyone who knows the seed."
)
# Keys by which candidates may differ in their sampling rate or their noise.
_OF_THE_MECHANISM = (
    *("federate.sample_client_", "federate.only_clients", "federate.unseen_clients"),
    *("privacy.epsilon", "privacy.noise_multiplier", "privacy.stream", "train.schedule"),
)


def privacy_of(experiment: Experiment) -> dict[str, Any]:
    """Its field of `show --json`. An epsilon that is infinite, or not known, becomes null there."""
    if not is_private(experiment):
        return {}
    keys = experiment.config["privacy"]
    last = experiment.winner.sound()[0].last_result if experiment.winner else {}
    found = {
        "epsilon": last.get(EPSILON),
        "delta": keys["delta"],
        "noise_multiplier": last.get(NOISE_MULTIPLIER),
        "accountant": keys["accountant"],
    }
    try:
        runs = [experiment, *map(experiment.earlier_run, experiment.header.get("extends", ()))]
    except FolderError:  # a user may have deleted one
        found |= {"search_epsilon": None, "search_rounds": None}
    else:
        parts = [part for run in runs for _, part in _noised(run)]
        found["search_epsilon"] = accounting.composed(parts, keys["delta"], keys["accountant"])
        found["search_rounds"] = sum(rounds for _, _, rounds in parts)
    if experiment.hpo.get("trial_count") == "logarithmic" and experiment.hpo["scheduler"] == "rs":
        found |= _selection(experiment, keys["delta"])
    return {"privacy": found}


def is_private(experiment: Experiment) -> bool:
    """Otherwise a summary's `privacy` is a method's own, and a config's an old plugin's."""
    keys = experiment.config.get("privacy")
    return isinstance(keys, dict) and "accountant" in keys and bool(keys.get("use"))


def _noised(run: Experiment) -> Iterator[tuple[str, Noised]]:
    """By trial. Rounds that were trained again for a lost checkpoint gave the same bits."""
    for event in read_journal(run.locate()).events:
        for entry in [event["value"]] if event["event"] == "probes" else event.get("trials", ()):
            for rate, noise, rounds in () if "rebuilt" in entry else entry.get("noised", ()):
                yield entry.get("trial", ""), (rate, noise, rounds)


def _selection(experiment: Experiment, delta: float) -> dict[str, Any]:
    hpo, winner = experiment.hpo, experiment.winner
    if not winner or experiment.status != "finished":
        return {"selection_withheld": "the search has no final winner"}
    if cause := _dependence(experiment):
        return {"selection_withheld": cause}
    # The bound is over all that a candidate might have trained, so over a whole course.
    longest = max((t for g in experiment.groups for t in g.trials), key=lambda trial: trial.round)
    course = [part for trial, part in _noised(experiment) if trial == longest.trial_id]
    if left := winner.round - longest.round:
        if experiment.config["train"]["schedule"] or not course:
            return {"selection_withheld": "no course has reached the end of train.schedule"}
        course.append((*course[-1][:2], left))
    candidate = tuple((rate, noise, rounds * hpo["repeat"]) for rate, noise, rounds in course)
    mean = hpo["sha"]["iter"] or hpo["init_cand_num"]
    return {"selection_epsilon": accounting.selection_epsilon(candidate, mean, delta)}


def _dependence(experiment: Experiment) -> str:
    """Why the winner is not the best of a logarithmic count of independent, like candidates."""
    hpo, federate = experiment.hpo, experiment.config["federate"]
    if hpo["searcher"] != "random":
        return f"the candidates of hpo.searcher {hpo['searcher']} are not independent"
    for key in ("first_candidates", "warm_start"):
        if hpo.get(key):
            return f"the candidates of hpo.{key} are not drawn at random"
    for key in ("budget", "time_budget"):
        if hpo.get(key):
            return f"hpo.{key} can cut the count short"
    if "extends" in experiment.header:
        return "the search is an extension"
    by_count = federate["sample_client_num"] > 0 and federate["sample_client_rate"] <= 0
    keys = _OF_THE_MECHANISM + ("federate.client_num", "data.", "seed") * by_count
    for key in hpo["ss"] or ():
        if key.startswith(keys):
            return f"{key} is searched, so the candidates differ in their noise or sampling rate"
    return ""


def _in_words(epsilon: float | None) -> str:
    return "infinite" if epsilon is None or math.isinf(epsilon) else f"{epsilon:.4g}"


def privacy_rows(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each epsilon, and what it is for."""
    if (noise := found["noise_multiplier"]) is not None:
        yield _in_words(found["epsilon"]), f"training the winner, with noise multiplier {noise:.4g}"
    if "selection_epsilon" in found:
        what = "releasing the winner alone, if the count of candidates stays secret"
        yield _in_words(found["selection_epsilon"]), what
    if found["search_rounds"] is None:
        yield "unknown", "the whole search, as an earlier run's folder is gone"
    else:
        what = f"the whole search: all {found['search_rounds']:,} rounds"
        yield _in_words(found["search_epsilon"]), what


def withheld(found: dict[str, Any]) -> list[str]:
    """A sentence on why the selection has no epsilon, if it was asked for and has none."""
    cause = found.get("selection_withheld")
    return [f"No epsilon is given for the selection: {cause}."] if cause else []


def privacy_lines(experiment: Experiment, summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Its (label, text) lines in the terminal."""
    if not is_private(experiment):
        return []
    found = summary["privacy"]
    texts = [f"epsilon {epsilon} for {what}" for epsilon, what in privacy_rows(found)]
    texts += [*withheld(found), f"Delta is {found['delta']:g}. {NOT_COVERED}"]
    return [("" if line else "Privacy", text) for line, text in enumerate(texts)]


def course_lines(result: dict[str, Any]) -> list[str]:
    """The same for one course, from its last result."""
    if NOISE_MULTIPLIER not in result:
        return []
    spent = f"epsilon {_in_words(result[EPSILON])}, noise multiplier {result[NOISE_MULTIPLIER]:.4g}"
    return [f"Privacy: {spent}. {NOT_COVERED}"] if math.isfinite(result[NOISE_MULTIPLIER]) else []

"""What `hpo.personalize` found, as the summary gives it and in words."""

from typing import Any

from fedhpo.analysis.assessment import about_winner
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import headline_scores, is_number, shown
from fedhpo.metrics.names import WEIGHTED_AVG
from fedhpo.store import layout

_SHAPE: dict[str, type] = {
    **dict.fromkeys(("test", "val", "shared"), dict),
    "gain": object,  # a number, or null
    "gain_interval": list,
    "fell_back": bool,
    "clients_fell_back": int,
    "learning_rates": list,
    **dict.fromkeys(("spent", "per_client"), dict),
}
MISSING = "hpo.personalize has left no result. Run the same command again to repeat that stage."


def stored_personalized(experiment: Experiment) -> dict[str, Any] | None:
    """The fields of `personalized.json` that docs/personalizing.md lists."""
    found = about_winner(experiment, layout.PERSONALIZED, _SHAPE)
    return found and {name: found[name] for name in _SHAPE}


def is_missing(experiment: Experiment, summary: dict[str, Any]) -> bool:
    """Whether a search that was to end with the stage has ended without it."""
    has_ended = experiment.status == "finished" and summary["best"] is not None
    return has_ended and bool(experiment.hpo.get("personalize")) and "personalized" not in summary


def compared(found: dict[str, Any]) -> list[tuple[str, str, str]]:
    """(metric, personalised, shared) for the main test scores, or else the validation scores."""
    split = "test" if found["test"] else "val"
    return [
        (short, shown(found[split][name]), shown(found["shared"][split].get(name)))
        for name, short in headline_scores(found[split]).items()
    ]


def outcome(found: dict[str, Any]) -> str:
    """Who has a model of its own, and why others fell back."""
    if found["fell_back"]:
        return "Fell back to the shared model for all clients: fine-tuning does no better."
    clients = found["per_client"].values()
    text = f"{sum(bool(c['mix']) for c in clients):,} of {len(clients):,} clients are fine-tuned."
    if count := found["clients_fell_back"]:
        text += f" Another {count:,} fell back to the shared model, which validates better."
    return text


def gain_in_words(found: dict[str, Any]) -> str:
    """The change of the test loss; empty if there is none to tell."""
    shared = found["shared"]["test"].get(f"{WEIGHTED_AVG}.test_avg_loss")
    values = [found["gain"], *found["gain_interval"]]
    if found["fell_back"] or not all(map(is_number, [*values, shared])):
        return ""
    sign = 1 if found["gain"] >= 0 else -1
    gain, *ends = (sign * value for value in values)
    low, high = (shown(end, 3) for end in sorted(ends))
    # The interval is that of the difference. As a share of the shared loss it could pass 100%.
    way = f"{gain / shared:.1%} " if shared > 0 else ""
    way += "lower" if sign > 0 else "higher"
    return f"The test loss is {way}, by {shown(gain, 3)} (95% interval {low} to {high})."


def cost_in_words(found: dict[str, Any]) -> str:
    """What the stage has spent."""
    steps, rates = found["spent"]["local_steps"], found["learning_rates"]
    tried = f", at rates from {shown(rates[0], 2)} to {shown(rates[-1], 2)}" if rates else ""
    return f"It took {steps:,} local steps{tried}."

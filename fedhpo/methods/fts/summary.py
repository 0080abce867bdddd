"""What the targets of FTS found alone, and the privacy of its broadcasts."""

from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import shown

BORROWED = ("peer", "broadcast")


def fts_summary(experiment: Experiment) -> dict[str, Any]:
    """The summary's entries `fts` and `privacy`, where the search has them."""
    record = dict(experiment.ledger.records).get("fts")
    if record is None:
        return {}
    targets = record["targets"].items()
    found = {
        "diff": record["diff"],
        "local_scores": {name: target["score"] for name, target in targets},
        "borrowed_steps": {
            name: sum(step["by"] in BORROWED for step in target["steps"])
            for name, target in targets
        },
    }
    return {"fts": found} | ({"privacy": record["privacy"]} if record["privacy"] else {})


def privacy_in_words(privacy: dict[str, Any]) -> str:
    """Epsilon and delta, and what they cover."""
    if privacy["epsilon"] is None:
        return "no guarantee: the broadcasts have no noise, so epsilon is infinite"
    return (
        f"epsilon {shown(privacy['epsilon'])} at delta {shown(privacy['delta'])}, for the "
        f"{privacy['broadcasts']} broadcasts only (not the folder or the closing course)"
    )

"""Each client's score under a method that tunes client by client, beside its score untuned."""

from typing import Any

from fedhpo.analysis.experiment import Experiment


def beside_untuned(experiment: Experiment) -> dict[str, Any] | None:
    """The tuned and the untuned course's scores, overall and by client; None for other methods."""
    numbers = dict(experiment.ledger.records).get("untuned")
    if numbers is None:
        return None
    groups = {role: experiment.ledger.groups[numbers[role]] for role in ("tuned", "untuned")}
    scores = {role: group.client_scores for role, group in groups.items()}
    clients = {
        client: {role: scores[role].get(client) for role in groups}
        for client in scores["tuned"] | scores["untuned"]
    }
    return {role: group.score for role, group in groups.items()} | {"clients": clients}

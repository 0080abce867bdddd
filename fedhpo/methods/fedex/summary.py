"""What FedEx learnt in the winner's course, read from its policy's decisions."""

from dataclasses import dataclass
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import short_names, shown, written
from fedhpo.errors import FolderError
from fedhpo.methods.fedex.arms import chosen
from fedhpo.store.trial_files import Row
from fedhpo.trials.work import Params


@dataclass(frozen=True)
class Learning:
    """The decisions since FedEx last started with new arms. The first one lists the arms."""

    decisions: list[Row]

    @property
    def factors(self) -> list[list[Params]]:
        """For each factor, the params of its choices."""
        return self.decisions[0]["factors"]

    def per_client(self) -> dict[str, Params] | None:
        """Each client's most likely params, if FedEx was personalised."""
        if "all_clients" not in self.decisions[0]:
            return None
        pairs = zip(self.decisions[0]["all_clients"], self.decisions[-1]["likeliest"], strict=True)
        return {client: chosen(self.factors, choices) for client, choices in pairs}

    def summary(self) -> dict[str, Any]:
        """The most likely arm at the end, its probability, and the number of arms."""
        last, probability, arms = self.decisions[-1], 1.0, 1
        for theta in last["theta"]:
            probability, arms = probability * max(theta), arms * len(theta)
        params = chosen(self.factors, [theta.index(max(theta)) for theta in last["theta"]])
        found = {"params": params, "probability": probability, "arms": arms}
        return found | {"entropy": last["entropy"], "personalised": "likeliest" in last}


def learning(experiment: Experiment) -> Learning | None:
    """That of the winner's first sound repeat, its ancestors included; None without FedEx."""
    try:
        rows = experiment.decisions(experiment.winner) if experiment.winner else []
    except FolderError:  # a lost log must not hide the rest of the results
        return None
    decisions = [row for row in rows if "theta" in row]
    starts = [index for index, row in enumerate(decisions) if "factors" in row]
    return Learning(decisions[starts[-1] :]) if starts else None


def summary(experiment: Experiment) -> dict[str, Any]:
    """The fields `fedex` and, if it was personalised, `per_client`."""
    learnt = learning(experiment)
    fields = {"fedex": learnt.summary(), "per_client": learnt.per_client()} if learnt else {}
    return {name: value for name, value in fields.items() if value}


def lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """What FedEx settled on."""
    return [("FedEx", _settled_in_words(summary))] if "fedex" in summary else []


def arm_in_words(params: Params) -> str:
    """An arm's params under short names."""
    names = short_names(params)
    words = (f"{names[key]} {written(value, 3)}" for key, value in params.items())
    return ", ".join(words) or "the config's own values"


def _settled_in_words(summary: dict[str, Any]) -> str:
    found = summary["fedex"]
    if not found["personalised"]:
        odds = f"probability {shown(found['probability'], 2)} among {found['arms']:,} arms"
        return f"{arm_in_words(found['params'])} ({odds})"
    arms = [arm_in_words(params) for params in summary["per_client"].values()]
    counts = sorted(((arms.count(arm), arm) for arm in set(arms)), key=lambda c: (-c[0], c[1]))
    told = "; ".join(f"{arm} for {count} of {len(arms)} clients" for count, arm in counts[:3])
    return told + (f"; {len(counts) - 3} more in show --json" if len(counts) > 3 else "")

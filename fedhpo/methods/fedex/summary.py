"""What FedEx learnt in the winner's course, read from its policy's decisions."""

from dataclasses import dataclass
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import short_names, shown, written
from fedhpo.errors import FolderError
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

    def params(self, choices: list[int]) -> Params:
        """One choice of each factor, as params."""
        chosen = (factor[k] for factor, k in zip(self.factors, choices, strict=True))
        return {key: value for part in chosen for key, value in part.items()}

    def per_client(self) -> dict[str, Params] | None:
        """Each client's most likely params, if FedEx was personalised."""
        if "all_clients" not in self.decisions[0]:
            return None
        pairs = zip(self.decisions[0]["all_clients"], self.decisions[-1]["likeliest"], strict=True)
        return {client: self.params(choices) for client, choices in pairs}

    def summary(self) -> dict[str, Any]:
        """The most likely arm at the end, its probability, and the number of arms."""
        last, probability, arms = self.decisions[-1], 1.0, 1
        for theta in last["theta"]:
            probability, arms = probability * max(theta), arms * len(theta)
        params = self.params([theta.index(max(theta)) for theta in last["theta"]])
        found = {"params": params, "probability": probability, "arms": arms}
        return found | {"entropy": last["entropy"], "personalised": "likeliest" in last}


def learning(experiment: Experiment) -> Learning | None:
    """That of the winner's first sound repeat, its ancestors included; None without FedEx."""
    winner = experiment.ledger.winner()
    if winner is None or not (trial := winner._sound()[0]).decisions:
        return None
    decisions: list[Row] = []
    for stage in winner._stages:
        trials = experiment.ledger.groups[stage.group]._trials
        try:
            own = experiment.decisions(next(t for t in trials if t.repeat == trial.repeat))
        except FolderError:  # a lost log must not hide the rest of the results
            return None
        decisions = [row for row in decisions if row["round"] <= stage.after_round]
        decisions += [row for row in own if "theta" in row]
    starts = [index for index, row in enumerate(decisions) if "factors" in row]
    return Learning(decisions[starts[-1] :]) if starts else None


def arm_in_words(params: Params) -> str:
    """An arm's params under short names."""
    names = short_names(params)
    words = (f"{names[key]} {written(value, 3)}" for key, value in params.items())
    return ", ".join(words) or "the config's own values"


def settled_in_words(summary: dict[str, Any]) -> str:
    """One line on the `fedex` entry of an experiment's summary."""
    found = summary["fedex"]
    if not found["personalised"]:
        odds = f"probability {shown(found['probability'], 2)} among {found['arms']:,} arms"
        return f"{arm_in_words(found['params'])} ({odds})"
    arms = [arm_in_words(params) for params in summary["per_client"].values()]
    counts = sorted(((arms.count(arm), arm) for arm in set(arms)), key=lambda c: (-c[0], c[1]))
    told = "; ".join(f"{arm} for {count} of {len(arms)} clients" for count, arm in counts[:3])
    return told + (f"; {len(counts) - 3} more in show --json" if len(counts) > 3 else "")

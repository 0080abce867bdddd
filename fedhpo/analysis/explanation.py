"""What `explain` has stored, in words."""

from typing import Any

from fedhpo.analysis.assessment import about_winner
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import is_number, shown, written
from fedhpo.metrics.names import AVG, GLOBAL
from fedhpo.store import layout

WAYS = {
    "alone": "each site trains on its own rows only",
    "federated": "the winner of the search",
    "finetuned": "each site trains the winner a little further on its own rows",
    "pooled": "one model trains on all rows in one place, as if they could be shared",
    "unseen": "the winner's settings, trained without the site that is scored",
    "untuned": "the config's own settings, without a search",
    "constant": "the same answer for every row",
}
LISTED_SITES = 12  # that get a sentence each
_SHAPE = dict.fromkeys(
    ("overall", "clients", "sensitivity", "intervals", "lead_intervals", "test_rows"), dict
)


def stored_explanation(experiment: Experiment) -> dict[str, Any] | None:
    """The explanation of the experiment's winner, if there is one."""
    found = about_winner(experiment, layout.EXPLANATION, {**_SHAPE, "metric": str})
    return found and with_findings(found)


def with_findings(found: dict[str, Any]) -> dict[str, Any]:
    """The stored fields but for the winner's stamp, and the sentences that follow from them."""
    fields = {name: value for name, value in found.items() if name != "winner"}
    return fields | {"findings": [*overall_findings(found), *site_findings(found)]}


def metric_word(name: str) -> str:
    """The bare metric in a full name."""
    return name.partition(".")[2].partition("_")[2]


def overall_meaning(found: dict[str, Any]) -> str:
    """How the score of all sites follows from their test rows."""
    meanings = {GLOBAL: "that of their test rows together", AVG: "the mean of their own"}
    usual = "the mean of their own, weighted by their test rows"
    return f"The score of all sites is {meanings.get(found['metric'].partition('.')[0], usual)}."


class _Scores:
    """Those of one site, or of all."""

    def __init__(self, found: dict[str, Any], site: str | None = None) -> None:
        self.values, self._leads = (
            part["overall"] if site is None else part["clients"][site]
            for part in (found, found["lead_intervals"])
        )
        self._sign = 1 if found["larger_better"] else -1

    def has(self, way: str) -> bool:
        return is_number(self.values.get(way)) and is_number(self.values["federated"])

    def gain(self, way: str) -> float:
        """How much better the winner is than `way`."""
        return self._sign * (self.values["federated"] - self.values[way])

    def is_clear(self, way: str) -> bool:
        low, high = self._leads[way]
        return is_number(low) and is_number(high) and (low > 0 or high < 0)

    def against(self, way: str) -> str:
        return (
            f"{shown(self.values['federated'])} federated against {shown(self.values[way])} {way}"
        )


def overall_findings(found: dict[str, Any]) -> list[str]:
    """A sentence for each question about all sites together."""
    scores, metric = _Scores(found), metric_word(found["metric"])
    # What holds if the winner is ahead of that way, behind it, and level with it.
    claims = {
        "alone": (
            "Overall, the sites gain by joining",
            "Overall, the sites lose by joining",
            "Overall, joining makes no clear difference",
        ),
        "pooled": (
            "Keeping the rows apart costs nothing",
            "Keeping the rows apart has a cost",
            "Keeping the rows apart has no clear cost",
        ),
        "finetuned": (
            "Fine-tuning at each site does harm",
            "Fine-tuning at each site helps",
            "Fine-tuning at each site makes no clear difference",
        ),
        "unseen": (
            "A site that takes no part in training is served worse",
            "A site that takes no part in training is served better",
            "A site that takes no part in training is served about as well",
        ),
        "untuned": (
            "The search paid off",
            "The config's own settings beat the winner",
            "The search made no clear difference",
        ),
    }
    texts = []
    for way, (ahead, behind, level) in claims.items():
        if scores.has(way):
            claim = level if not scores.is_clear(way) else ahead if scores.gain(way) > 0 else behind
            texts.append(f"{claim}: {metric} {scores.against(way)}.")
    return texts + [
        f"'{way}' is left out: {why}." for way, why in found.get("left_out", {}).items()
    ]


def site_findings(found: dict[str, Any]) -> list[str]:
    """What each site gains or loses by joining; of many, those with a clear answer."""
    sites = {site: _Scores(found, site) for site in found["clients"]}
    if "alone" not in found["overall"]:
        return []
    if len(sites) <= LISTED_SITES:
        return [_of_site(found, site, scores) for site, scores in sites.items()]
    known = {site: scores for site, scores in sites.items() if scores.has("alone")}
    ranked = sorted(known, key=lambda site: known[site].gain("alone"))
    clear = [site for site in ranked if known[site].is_clear("alone")]
    losing = [site for site in clear if known[site].gain("alone") < 0]
    gaining = [site for site in clear if site not in set(losing)][::-1]
    count = (
        f"Of {len(sites):,} sites, {len(gaining):,} clearly gain by joining and {len(losing):,} "
        "clearly lose. The others have too few test rows to tell, or no difference. By chance "
        "alone, about one site in 20 would look clear."
    )
    named = gaining[: LISTED_SITES // 3] + losing[: LISTED_SITES // 3]
    return [count, *(_of_site(found, site, sites[site]) for site in named)]


def _of_site(found: dict[str, Any], site: str, scores: _Scores) -> str:
    metric, rows = metric_word(found["metric"]), found["test_rows"][site]
    site = f"Site {site}" if site[:1].isdigit() else site  # "3 gains 5" reads as a count
    if not scores.has("alone"):
        return f"{site} has no answer: {metric} is undefined on its {rows:,} test rows."
    gain = scores.gain("alone")
    change = f"{'gains' if gain > 0 else 'loses'} {shown(abs(gain), 2)} in {metric}"
    noise = "beyond" if scores.is_clear("alone") else "within"
    text = f"{site} {change if gain else 'neither gains nor loses'} by joining"
    text += f" ({scores.against('alone')}), which is {noise} the noise of its {rows:,} test rows."
    if scores.has("finetuned") and scores.is_clear("finetuned") and scores.gain("finetuned") < 0:
        text += f" With fine-tuning it gets {shown(scores.values['finetuned'])}."
    return text


def key_effects(found: dict[str, Any], larger_better: bool) -> dict[str, str]:
    """A sentence for each searched key, the one that moves the score most first."""
    effects = []
    for key, points in found["sensitivity"].items():
        scored = sorted(
            (p for p in points if is_number(p[1])), key=lambda p: p[1], reverse=larger_better
        )
        lost = ", ".join(written(value) for value, score in points if not is_number(score))
        (best, best_score), (worst, worst_score) = scored[0], scored[-1]
        text = f"best {shown(best_score)} at {written(best)}, "
        text += f"worst {shown(worst_score)} at {written(worst)}"
        text = text if best_score != worst_score else f"always {shown(best_score)}"
        text += f"; no score at {lost}" if lost else ""
        effects.append((not lost, -abs(best_score - worst_score), key, text))
    return {key: text for *_, key, text in sorted(effects)}

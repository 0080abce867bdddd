"""Full metric names: `<summary>.<split>_<metric>`, with a suffix under the fairness summary."""

from dataclasses import dataclass

from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.metrics.registry import find_metric, lookup_metric

WEIGHTED_AVG = "client_summarized_weighted_avg"
AVG = "client_summarized_avg"
FAIRNESS = "client_summarized_fairness"
GLOBAL = "server_global_eval"
UNSEEN = "unseen_client_summarized_weighted_avg"
SUMMARIES = (WEIGHTED_AVG, AVG, FAIRNESS, GLOBAL, UNSEEN)
SUFFIXES = ("std", "min", "max", "bottom_decile", "top_decile")


@dataclass(frozen=True)
class MetricName:
    """The parts of a metric's full name."""

    summary: str
    split: str
    metric: str
    suffix: str = ""  # one of SUFFIXES under the fairness summary

    @property
    def full(self) -> str:
        """The name as results hold it."""
        name = f"{self.summary}.{self.split}_{self.metric}"
        return f"{name}_{self.suffix}" if self.suffix else name

    @property
    def larger_better(self) -> bool:
        """The metric's direction, except that a smaller spread is always better."""
        return self.suffix != "std" and lookup_metric(self.metric)[1]


def parse_metric(name: str) -> MetricName:
    """Parse a full name, or a bare one: `val_acc` is weighted, `val_acc_std` is of fairness."""
    summary, rest = _take_summary(name)
    split, _, metric = rest.partition("_")
    if split not in ("train", "val", "test") or not metric:
        example = f"val_{rest}" if find_metric(rest) else "val_acc"
        raise ConfigError(
            f"the metric '{name}' must name a split (train, val or test) and a metric, "
            f"as in '{summary or WEIGHTED_AVG}.{example}'."
        )
    if summary != FAIRNESS and find_metric(metric):
        return MetricName(summary or WEIGHTED_AVG, split, metric)
    suffix = next((s for s in SUFFIXES if metric.endswith(f"_{s}")), "")
    if suffix:
        metric = metric.removesuffix(f"_{suffix}")
    lookup_metric(metric)
    if not suffix:
        raise ConfigError(
            f"the metric '{name}' needs one of the suffixes _{', _'.join(SUFFIXES)}, "
            f"as in '{name}_std'."
        )
    if summary not in ("", FAIRNESS):
        raise ConfigError(
            f"the metric '{name}' has the suffix _{suffix}, which only the fairness summary "
            f"takes. Write '{FAIRNESS}.{rest}'."
        )
    return MetricName(FAIRNESS, split, metric, suffix)


def _take_summary(name: str) -> tuple[str, str]:
    summary, dot, rest = name.partition(".")
    # A plugin's name may hold a dot, as f0.5 does.
    if not dot or name.startswith(("train_", "val_", "test_")):
        return "", name
    if summary not in SUMMARIES:
        raise ConfigError(
            f"the metric '{name}' has the unknown summary '{summary}'."
            f"{did_you_mean(summary, SUMMARIES)} Known: {', '.join(SUMMARIES)}."
        )
    return summary, rest

"""FedEx (Khodak et al. 2021) as a strategy of Flower's message API."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fedhpo.config import load_config
from fedhpo.errors import ConfigError, logger
from fedhpo.methods.fedex.arms import Factor, read_factors
from fedhpo.methods.fedex.exponentiated import ExponentiatedGradient
from fedhpo.methods.fedex.links import clip_factors
from fedhpo.trials.work import chosen

try:
    from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.serverapp import Grid
    from flwr.serverapp.strategy import FedAvg
except ImportError as error:
    raise ImportError("fedhpo.integrations.flower needs the extra 'flower' (flwr).") from error

__all__ = ["FedEx"]

_LOSS, _LOSS_BEFORE, _SIZE = "val-loss", "val-loss-before", "val-examples"


class FedEx(FedAvg):
    """FedAvg that sends each client an arm, and learns from their losses which arms are good.

    A train reply reports `val-loss`, `val-examples` and, for `diff`, `val-loss-before`. A further
    `start` on the same object goes on from what it has learnt.

    Args:
        arms: A list of values for each key, or a mapping of params for each named arm. Any keys
            will do, and the values must fit a `ConfigRecord`.
        flatten_ss: Whether each combination of the lists is one arm. Otherwise each key is
            learnt on its own.
        eta0: The base step size; 0 or less is sqrt(2 ln k) for k choices.
        sched: The step rule: 'adaptive', 'aggressive', 'auto', 'constant' or 'scale'.
        gamma: The discount on earlier rounds in the baseline, from 0 to 1.
        cutoff: The entropy below which learning stops and the likeliest arm is played.
        diff: Whether an arm is scored by the change of the validation loss.
        seed: Fixes the draws of arms, which go to the nodes in order of id. Flower picks the ids
            and samples the nodes.
        clip: Each update is scaled down to this multiple of the round's median norm. 0 is off,
            and 3 keeps one arm that is too bold from wrecking the average. An update is all
            floating-point arrays of a reply, buffers included, less those that were sent.
        **fedavg: For `FedAvg`.

    Examples:
        >>> from fedhpo.integrations.flower import FedEx
        >>> FedEx({"lr": [0.01, 0.1]}, clip=3, fraction_train=0.5).probabilities
        [[({'lr': 0.01}, 0.5), ({'lr': 0.1}, 0.5)]]
    """

    def __init__(
        self,
        arms: Mapping[str, Any],
        *,
        flatten_ss: bool = True,
        eta0: float = -1.0,
        sched: str = "auto",
        gamma: float = 0.0,
        cutoff: float = 0.0,
        diff: bool = False,
        seed: int | None = None,
        clip: float = 0.0,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        steps = {"eta0": eta0, "sched": sched, "gamma": gamma, "cutoff": cutoff}
        others = {"diff": diff, "flatten_ss": flatten_ss, "clip": clip}
        own = load_config({"hpo": {"fedex": steps | others}}).hpo.fedex
        self._clip = own.clip
        self._factors = _checked_factors(arms, own.flatten_ss)
        sizes = [len(factor) for factor in self._factors]
        self._learner = ExponentiatedGradient(sizes, own.eta0, own.sched, own.gamma, own.cutoff)
        self._losses = [_LOSS, _LOSS_BEFORE] if own.diff else [_LOSS]
        self._rng = np.random.default_rng(seed)
        self._choices: dict[int, list[int]] = {}  # of the nodes whose replies are awaited
        self._arrays: ArrayRecord | None = None
        self._warned: set[str] = set()

    @property
    def probabilities(self) -> list[list[tuple[dict[str, Any], float]]]:
        """For each factor, the params and the probability of each choice."""
        return [
            [(dict(params), float(p)) for params, p in zip(factor, theta, strict=True)]
            for factor, theta in zip(self._factors, self._learner.theta, strict=True)
        ]

    @property
    def likeliest_arm(self) -> dict[str, Any]:
        """The params of the most likely choice of each factor."""
        return chosen(self._factors, self._learner.likeliest())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """FedAvg's messages, each with a drawn arm laid over its own copy of `config`.

        `server_round`, `arrays` and `grid` are as for `FedAvg`.
        """
        sampled = super().configure_train(server_round, arrays, config, grid)
        messages = {message.metadata.dst_node_id: message for message in sampled}
        drawn = self._learner.draw(len(messages), self._rng).tolist()
        # Flower shuffles the nodes with a generator that `seed` does not reach.
        self._choices, self._arrays = dict(zip(sorted(messages), drawn, strict=True)), arrays
        for node, choices in self._choices.items():
            own = ConfigRecord({**config, **chosen(self._factors, choices)})
            content = {self.arrayrecord_key: arrays, self.configrecord_key: own}
            messages[node].content = RecordDict(content)  # type: ignore[arg-type]
        return [messages[node] for node in self._choices]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take FedEx's step, and average the sound `replies` of `server_round`.

        With none, the weights stay.
        """
        kept, reports = [], []
        for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
            choices = self._choices.pop(reply.metadata.src_node_id, None)
            if choices is None:
                continue
            if reply.has_error():
                kept.append(reply)  # for FedAvg to log
                continue
            diverged = self._diverged(reply)
            if report := self._report(reply, diverged):
                reports.append((choices, *report))
            if len(reply.content.array_records) != 1:
                self._warn("exactly one ArrayRecord", "is left out of the average", reply)
            elif not diverged:
                kept.append(reply)
        self._learn(reports)
        kept = self._averageable(kept)
        if self._clip and self._arrays is not None:
            _clip_updates([r for r in kept if not r.has_error()], self._arrays, self._clip)
        arrays, metrics = super().aggregate_train(server_round, kept)
        return self._arrays if arrays is None else arrays, metrics

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """FedAvg's average, over the `replies` of `server_round` that can be weighted."""
        return super().aggregate_evaluate(server_round, self._averageable(replies))

    def _diverged(self, reply: Message) -> bool:
        # A mean over no validation rows is NaN, and says nothing about the weights.
        losses = [] if _number(reply, _SIZE) == 0 else [_number(reply, k) for k in self._losses]
        return any(loss is not None and not math.isfinite(loss) for loss in losses) or any(
            not np.isfinite(array.numpy()).all()
            for record in reply.content.array_records.values()
            for array in record.values()
        )

    def _report(self, reply: Message, diverged: bool) -> tuple[float, float] | None:
        """A client's score and validation size (NaN if it diverged and gave none), or no say."""
        size = _number(reply, _SIZE)
        if size == 0:
            return None
        size = size if size is not None and 0 < size < math.inf else math.nan
        if diverged:
            return math.nan, size
        losses = [loss for key in self._losses if (loss := _number(reply, key)) is not None]
        if math.isnan(size) or len(losses) < len(self._losses):
            wanted = f"a number for each of {[*self._losses, _SIZE]}"
            self._warn(wanted, "teaches FedEx nothing", reply)
            return None
        return losses[0] - sum(losses[1:]), size

    def _learn(self, reports: list[tuple[list[int], float, float]]) -> None:
        choices = np.array([report[0] for report in reports], int)  # [clients, factors]
        scores, sizes = np.array([report[1:] for report in reports]).reshape(-1, 2).T
        known = ~np.isnan(sizes)
        sizes[~known] = sizes[known].mean() if known.any() else 0.0
        self._learner.update(choices, scores, sizes)

    def _averageable(self, replies: Iterable[Message]) -> list[Message]:
        """Errors, and the replies with a weight, cut to the metrics that all of those have.

        FedAvg ends the whole run when two replies differ in their metrics.
        """
        errors, weighted = [], []
        for reply in replies:
            if reply.has_error():
                errors.append(reply)
            elif 0 < (_number(reply, self.weighted_by_key) or 0) < math.inf:
                weighted.append(reply)
            else:
                wanted = f"a positive '{self.weighted_by_key}'"
                self._warn(wanted, "is left out of the average", reply)
        metrics = [_metrics(reply) for reply in weighted]
        forms = [{(key, np.shape(value)) for key, value in each.items()} for each in metrics]
        common = sorted(key for key, _ in set.intersection(*forms)) if forms else []
        name = next(iter(weighted[0].content.metric_records)) if weighted else ""
        for reply, each in zip(weighted, metrics, strict=True):
            content = reply.content
            reply.content = RecordDict({**content.array_records, **content.config_records})
            reply.content[name] = MetricRecord({key: each[key] for key in common})
        return errors + weighted

    def _warn(self, wanted: str, effect: str, reply: Message) -> None:
        if wanted not in self._warned:
            self._warned.add(wanted)
            logger.warning(
                f"Flower node {reply.metadata.src_node_id}: a reply without {wanted} {effect}. "
                "Have the ClientApp send that. Further such replies are not reported."
            )


def _clip_updates(replies: list[Message], sent: ArrayRecord, multiple: float) -> None:
    """Move the floating-point arrays of the `replies` that went too far back towards `sent`."""
    start = {name: array.numpy() for name, array in sent.items()}

    def update(record: ArrayRecord) -> Iterator[tuple[str, np.ndarray]]:
        for name, array in record.items():
            if np.dtype(array.dtype).kind != "f":  # a counter, such as a batch norm's
                continue
            if name not in start or tuple(array.shape) != start[name].shape:
                raise ConfigError(
                    f"FedEx: clip measures a reply against the arrays that were sent, and none of "
                    f"those is '{name}' with the shape {list(array.shape)}."
                )
            yield name, array.numpy().astype(np.float64) - start[name]

    records = [next(iter(reply.content.array_records.values())) for reply in replies]
    with np.errstate(over="ignore"):
        norms = [math.hypot(*(np.linalg.norm(d) for _, d in update(each))) for each in records]
    for record, factor in zip(records, clip_factors(norms, multiple), strict=True):
        for name, delta in list(update(record)) if factor < 1 else ():
            record[name] = Array(np.asarray(start[name] + factor * delta, record[name].dtype))


def _metrics(reply: Message) -> dict[str, Any]:
    records = reply.content.metric_records.values()
    return {key: value for record in records for key, value in record.items()}


def _number(reply: Message, key: str) -> float | None:
    value = _metrics(reply).get(key)
    return float(value) if isinstance(value, int | float) else None


def _checked_factors(arms: Mapping[str, Any], flatten: bool) -> list[Factor]:
    """The factors of `arms`, whose params must fit into a ConfigRecord."""
    values = list(arms.values()) if isinstance(arms, Mapping) else []
    named = all(isinstance(value, Mapping) for value in values)
    listed = all(isinstance(value, list | tuple) and value for value in values)
    if not values or not (named or listed) or not all(isinstance(key, str) for key in arms):
        raise ConfigError(
            f"FedEx: {arms!r} is not a set of arms. Give a list of values for each key, as in "
            "{'lr': [0.01, 0.1]}, or a mapping for each arm, as in {'arm0': {'lr': 0.01}, ...}."
        )
    factors = read_factors(arms, flatten)
    for params in (params for factor in factors for params in factor):
        try:
            ConfigRecord(params)
        except TypeError:
            raise ConfigError(
                f"FedEx: Flower cannot send the arm {params!r}. Use text for keys, and for values "
                "a bool, int, float, str or bytes, or a list of one of these types."
            ) from None
    return factors

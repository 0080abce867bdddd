"""`Algorithm`: hooks over one round of one trial."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedhpo.config import CN
from fedhpo.hooks.round import Round

if TYPE_CHECKING:
    from torch import Tensor, nn

    Batches = Sequence[tuple[Tensor, Tensor]]
    Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Local:
    """How a round's clients train: from `start`, along `g + mu * (y - anchor) + shift`.

    There `g` is a batch's gradient and `y` the client's weights. Clipping and the optimiser follow.
    The terms of all algorithms of a course add up. A shape [P] holds for all m clients.

    Attributes:
        start: The weights that a client starts from, [P] or [m, P]; by default the global ones.
        anchor: Those that it is pulled to, [P] or [m, P]; by default the global ones.
        mu: The strength of that pull: a number, or one for each client.
        shift: What is added to each gradient, [P] or [m, P].
        steps: The batches that each client takes, in place of those of its settings: a number, or
            one for each client. Only one algorithm may give them, and partial stragglers do.

    Examples:
        >>> @fedhpo.register_algorithm("proximal", mu=0.1)
        ... class Proximal(fedhpo.Algorithm):
        ...     def local(self, round):
        ...         return fedhpo.Local(mu=self.mu)
    """

    start: Tensor | None = None
    anchor: Tensor | None = None
    mu: float | Sequence[float] | Tensor = 0.0
    shift: Tensor | None = None
    steps: int | Sequence[int] | Tensor | None = None


@dataclass
class Traffic:
    """The bytes between the server and one client in a round, for `Algorithm.count_bytes`.

    Attributes:
        sizes: How many numbers each shared parameter has, by name. They add up to P.
        update: The client's update; 4 for each number, unless a link has compressed it.
        weights: The same for the global weights, on their way to the client.
        other_up: What else the client sends, such as buffers.
        other_down: What else it receives.

    Examples:
        >>> @fedhpo.register_algorithm("one_bit")
        ... class OneBit(fedhpo.Algorithm):
        ...     def upload(self, round, deltas):
        ...         return 0.01 * deltas.sign()
        ...     def count_bytes(self, traffic):
        ...         traffic.update = sum(traffic.sizes.values()) / 8
        >>> costs = fedhpo.train({"data.type": "wine", "federate.method": "one_bit"})
        >>> costs["cost.bytes_down"] // costs["cost.bytes_up"]
        28
    """

    sizes: dict[str, int]
    update: float
    weights: float
    other_up: float
    other_down: float


class CourseInfo:
    """What holds for a whole course, which is one federated training: `Algorithm.course`.

    Attributes:
        clients: The names of the clients that can train.
        rows: The training rows of each.
        tensors: The names in the model's `state_dict`.
    """

    clients: tuple[str, ...]
    rows: tuple[int, ...]
    tensors: tuple[str, ...]

    def client(self, name: str, key: str) -> str:
        """The client that `name`, or `client_N`, stands for. The error for none names `key`."""
        raise NotImplementedError

    def warn(self, message: str) -> None:
        """Show `message`, once in a search."""
        raise NotImplementedError


class Algorithm:
    """A federated algorithm, for `register_algorithm`. Define only the hooks that it changes.

    A hook sees one round of one trial, in plain torch. The trained, shared parameters are one
    vector of P numbers, and the round's m clients are the first axis. A round calls `participates`,
    `local`, `personal`, `uses_train_client`, `train_client`, `upload`, `combine` and `apply`, in
    that order. Only `train_client` runs with autograd; elsewhere use `torch.enable_grad()`.

    An instance serves many trials. So keep what lasts in `round.server` and `round.states`, never
    on `self`, and draw only from the round. The keys of the config section with its name are its
    attributes. The method, the add-ons and the algorithms that keys turn on form a course's chain.

    Attributes:
        cfg: The config in force.
        course: The names of the clients and of the model's tensors.
        enabled_by: A key that turns it on although it is not named, as `key` or `key=value`. It
            does so only while that key's `needs` holds.
        chain_order: Its place in the chain, where the method has 0, faults 30, compression 40
            and FedOpt 90. At equal places the method comes first, then the add-ons.
        rounds_key: If it plans by the number of rounds, its key for that number, in which 0 stands
            for `federate.total_round_num`. While that key's `needs` holds, `best_config.yaml`
            fixes it, so a winner that ended early is retrained under the same plan.
        pools_data: Whether all rows train as those of one client. No round has hooks then.
        privacy_mechanism: Whether its `combine` bounds each client's part and adds the noise of
            `round.noise_multiplier`, under `privacy.use`. Clients then join by Poisson sampling,
            a round without any still reaches `combine` and `apply`, and epsilon is counted.
        privacy_leak: What it does that would void a private course, such as 'sends a control
            variate'. `privacy.use` refuses it with these words.

    Examples:
        >>> @fedhpo.register_algorithm("sign", rate=0.01)
        ... class Sign(fedhpo.Algorithm):
        ...     def upload(self, round, deltas):
        ...         return deltas.sign()
        ...     def apply(self, round, update):
        ...         return self.rate * update.sign()
        >>> scores = fedhpo.train({"data.type": "wine", "federate.method": "sign"})
        >>> scores["client_summarized_weighted_avg.val_avg_loss"] < 0.5
        True
    """

    cfg: CN
    course: CourseInfo
    rounds_key = ""
    enabled_by = ""
    chain_order: float = 0
    pools_data = False
    privacy_mechanism = False
    privacy_leak = ""

    def __setattr__(self, name: str, value: object) -> None:
        if "course" in vars(self):  # the chain has been built, so a hook is running
            self.course.warn(
                f"{type(self).__name__} sets self.{name} in a hook, where other trials and repeats "
                "see it and a resume loses it. Keep it in round.server or round.states."
            )
        super().__setattr__(name, value)

    def check(self, round: Round) -> None:
        """Raise a `ConfigError` if it cannot serve the settings or the clients of `round`.

        It is called before training, for each schedule entry and each client's own settings.
        """

    def local_tensors(self) -> Collection[str]:
        """Those of `course.tensors` that stay on their client, and so are no part of P."""
        return ()

    def unscored_clients(self) -> Collection[str]:
        """Those of `course.clients` that train but are left out of the scores."""
        return ()

    def count_bytes(self, traffic: Traffic) -> None:
        """Change `traffic` by what it saves or adds, for `cost.bytes_up` and `cost.bytes_down`.

        Without this hook, an algorithm counts as FedAvg does.
        """

    def participates(self, round: Round) -> Sequence[bool] | Tensor:
        """Which of the clients of `round` take part. The other hooks see only those."""
        return [True] * len(round.clients)

    def local(self, round: Round) -> Local | None:
        """The terms under which the clients of `round` train; None for plain training."""
        return None

    def personal(self, round: Round) -> Local | None:
        """The terms under which each client of `round` also trains a lasting model of its own.

        That model starts at the initial weights, has batches of its own, and is the one scored.
        """
        return None

    def uses_train_client(self, round: Round) -> Sequence[bool] | Tensor:
        """Which of the clients of `round` go to `train_client`. The engine trains the others."""
        return [True] * len(round.clients)

    def train_client(
        self, round: Round, index: int, model: nn.Module, batches: Batches, loss: Loss
    ) -> None:
        """Train one client in plain torch, for what `Local` cannot say. It is not batched.

        Args:
            round: The round.
            index: The client's place in `round.clients`.
            model: The client's model at its start, to be trained in place. It serves every client
                in turn, so remove any torch hooks that you put on it.
            batches: The `(x, y)` of each of its steps.
            loss: `loss(model(x), y)` is a batch's mean loss, with the chain's `Local` terms.
        """
        optimizer = round.optimizer(index, model)
        for x, y in batches:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        """What the clients of `round` send, [m, P]. `deltas` are trained less global weights.

        With this hook or `combine`, a round holds m copies of the model at once.
        """
        return deltas

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        """The update of `round`, [P], from the `deltas` that were sent, [m, P].

        By default it is `round.shares @ deltas`. Only one algorithm of a course may define this.
        """
        return round.shares @ deltas

    def apply(self, round: Round, update: Tensor) -> Tensor:
        """What is added to the weights at the end of `round`, [P], given its `update`."""
        return update

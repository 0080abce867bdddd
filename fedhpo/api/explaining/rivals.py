"""The ways of training that a winner is set beside. Each gives its outputs on the test rows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from fedhpo.api.explaining.bench import Reached, Stages, signed, train_candidates
from fedhpo.config import CN, global_cfg
from fedhpo.config.kinds import Switch
from fedhpo.config.loading import searched_space
from fedhpo.config.takeover import built_in_params
from fedhpo.config.tree import keys_of_kind
from fedhpo.course.chain.links import choosing_keys
from fedhpo.course.runner import FederatedRunner
from fedhpo.course.trained import Trained
from fedhpo.errors import ConfigError
from fedhpo.metrics.held_out import Outputs, joined
from fedhpo.metrics.names import UNSEEN, WEIGHTED_AVG
from fedhpo.search.sobol import sobol_points
from fedhpo.search.space import Space
from fedhpo.trials.work import Job, Params, Stage

CANDIDATES = 16  # of a small search with one repeat; half as many with more
FOLDS, MOST_LEFT_OUT_SINGLY = 5, 8  # clients
OWN_CHOICE_ROWS = 30  # for validation, from which a client picks its own settings
# The learning rate as a multiple of the winner's, and the epochs.
_FINE_TUNINGS = (
    *((0.001, 1), (0.01, 1), *product([0.1, 0.3, 1.0], [1, 4])),
    *((3.0, 4), (0.3, 16), (3.0, 16)),
)
_RATE = "train.optimizer.lr"
_LOCAL_KEYS = (
    *("train.optimizer.", "train.local_update_steps", "train.batch_or_epoch", "train.lr_decay"),
    *("dataloader.", "grad.", "model."),
)
_OF_THE_TASK = ("seed", "data.", "criterion.", "federate.client_num", "federate.only_clients")
_OF_ALL = ("federate.sample_client_num", "federate.sample_client_rate", "finetune.before_eval")
_OF_THE_WINNER = ("train.schedule", "clients", "early_stop.patience", "federate.use_diff")


def _defaults(keys: Iterable[str]) -> Params:
    return {key: global_cfg.lookup(key) for key in keys}


class Rivals:
    """`winner` has a job for each repeat, with its last checkpoint."""

    def __init__(
        self, cfg: CN, runner: FederatedRunner, winner: Sequence[Job], rounds: int
    ) -> None:
        self._cfg, self._runner, self._winner, self._rounds = cfg, runner, winner, rounds
        self._exported = runner.export(winner[0].stages)
        self._best = cfg.with_params(self._exported)
        self._fresh = [Job(job.trial_id, job.repeat, ()) for job in winner]
        self._models = [
            runner.trained(j.stages, j.repeat, j.checkpoint) for j in winner if j.checkpoint
        ]
        first = self._models[0]
        self.clients = first.segment.pool.scored
        self.held = first.held_out("test", self.clients)
        target = first.plan.shared.target
        split = "val" if len(first.held_out("val", self.clients).y) else "train"
        summary = WEIGHTED_AVG if target.summary == UNSEEN else target.summary
        self._target = replace(target, split=split, summary=summary)
        self._judging_rows = first.task.splits[split].sizes[self.clients]

    def federated(self) -> Outputs:
        return self._outputs(self._models)

    def constant(self) -> Outputs:
        return joined([self._models[0].constant(self.held)] * len(self._winner))

    def untuned(self) -> Outputs:
        """The config's own values, on the winner's data and with its criterion."""
        own = {key: value for key, value in self._exported.items() if key.startswith(_OF_THE_TASK)}
        runner = self._runner_of(self._cfg, own | self._without_search())
        return self._best_of(train_candidates(runner, [_one({})], self._fresh, [self._rounds]))

    def alone(self) -> Outputs:
        """Every client trains in each round, for as many as it took part in."""
        segment = self._models[0].segment
        share = segment.sampled / len(segment.pool.trainable)
        rounds = max(math.ceil(self._rounds * share), min(self._rounds, 9))
        return self._small_search("local", rounds, _defaults(_OF_ALL))

    def pooled(self) -> Outputs:
        return self._small_search("global", self._rounds, _defaults(["finetune.before_eval"]))

    def finetuned(self) -> Outputs:
        """Each client goes on from the winner. The lowest rate leaves that almost as it is."""
        local = self._models[0].segment.cfg().train.optimizer
        fixed = {"before_eval": True, "batch_or_epoch": "epoch", "optimizer.type": local.type}
        fixed["optimizer.weight_decay"] = local.weight_decay
        runner = self._runner_of(self._best, {f"finetune.{k}": value for k, value in fixed.items()})
        candidates = [
            _one(
                {"finetune.optimizer.lr": local.lr * factor, "finetune.local_update_steps": epochs},
                self._best,
            )
            for factor, epochs in _FINE_TUNINGS
        ]
        # One repeat at a time, as early stopping may have ended them in different rounds.
        runs = (train_candidates(runner, candidates, [job], [job.round]) for job in self._winner)
        return joined([self._best_of(reached, by_client=True) for reached in runs])

    def unseen(self) -> Outputs:
        """The winner's settings, trained without each client or fold of clients in turn."""
        count, pool = len(self.clients), self._models[0].segment.pool
        if count < 2:
            raise ConfigError("there is only one client")
        folds = np.arange(count) % (count if count <= MOST_LEFT_OUT_SINGLY else FOLDS)
        names, parts = self._models[0].task.data.names, self.federated()
        for fold in range(folds.max() + 1):
            out = np.union1d(self.clients[folds == fold], pool.unseen)
            changes: Params = {"federate.unseen_clients": [names[c] for c in out.tolist()]}
            changes["federate.unseen_clients_rate"] = 0.0
            if self._best.federate.sample_client_num > len(np.setdiff1d(pool.trainable, out)):
                changes["federate.sample_client_num"] = -1
            runner, candidates = self._runner_of(self._best, changes), [_one({}, self._best)]
            reached = train_candidates(runner, candidates, self._fresh, [self._rounds])
            self._take(parts, self._best_of(reached), folds == fold)
        return parts

    def _small_search(self, method: str, rounds: int, changes: Params) -> Outputs:
        changes = changes | _defaults([*choosing_keys(), *_OF_THE_WINNER]) | self._without_search()
        runner = self._runner_of(self._best, changes | {"federate.method": method})
        space, rate = Space(searched_space(self._cfg)), self._best.lookup(_RATE)
        candidates: list[Params] = [{_RATE: rate * factor} for factor in (1, 0.3, 0.1, 3)]
        count = CANDIDATES if len(self._winner) == 1 else CANDIDATES // 2
        for point in islice(sobol_points(len(space), 0), count - 4 if len(space) else 0):
            params = {k: v for k, v in space.from_unit(point).items() if k.startswith(_LOCAL_KEYS)}
            candidates += [params] * (params not in candidates)
        stops = sorted({math.ceil(rounds / 9), math.ceil(rounds / 3), rounds})
        reached = train_candidates(runner, [*map(_one, candidates)], self._fresh, stops)
        return self._best_of(reached, by_client=method == "local")

    def _without_search(self) -> Params:
        """No method picks the clients' settings."""
        return _defaults(["train.policy", *keys_of_kind(self._cfg, Switch)]) | {
            "hpo.scheduler": "rs"
        }

    def _runner_of(self, cfg: CN, changes: Params) -> FederatedRunner:
        scoring = {
            "eval.sample_client_num": -1,
            "eval.split": [self._target.split],
            "eval.metrics": [],
        }
        scoring |= {"hpo.metric": self._target.full, "hpo.ss": ""}
        cfg = cfg.with_params(built_in_params(cfg, changes | scoring), check=False)
        if not (cfg.early_stop.patience or cfg.early_stop.keep_best):
            cfg = cfg.with_params({"eval.freq": self._rounds}, check=False)
        return FederatedRunner(cfg, *self._runner.passed, self._models[0].task.data)

    def _best_of(self, every: Iterable[Reached], by_client: bool = False) -> Outputs:
        """The outputs of the best by validation: for all, or for each client that can tell."""
        target, best, outputs = self._target, np.full(len(self.clients), -np.inf), None
        larger_better = replace(target, suffix="").larger_better
        for reached in every:
            score = signed(reached.score(target.full), target.larger_better) + np.zeros(len(best))
            if by_client:
                own = reached.by_client(f"{target.split}_{target.metric}", self.held.clients)
                can_tell = (self._judging_rows >= OWN_CHOICE_ROWS) & np.isfinite(own)
                score = np.where(can_tell, signed(own, larger_better), score)
            if outputs is None:
                outputs = self._outputs(reached.models())
            elif (score > best).any():
                self._take(outputs, self._outputs(reached.models()), score > best)
            best = np.maximum(best, score)
        if outputs is None:
            raise ConfigError("every course diverged, or failed")
        return outputs

    def _outputs(self, models: Sequence[Trained]) -> Outputs:
        return joined([model.outputs("test", self.clients) for model in models])

    def _take(self, outputs: Outputs, others: Outputs, clients: np.ndarray) -> None:
        """Put the rows of the flagged `clients` from `others` into `outputs`."""
        rows = np.repeat(clients, np.diff(self.held.offsets))
        for ours, theirs in zip(outputs, others, strict=True):
            ours[:, rows] = theirs[:, rows]

    def all(self) -> dict[str, Callable[[], Outputs]]:
        """By their names in the explanation."""
        ways = self.alone, self.federated, self.finetuned, self.pooled, self.unseen, self.untuned
        return {way.__name__: way for way in (*ways, self.constant)}


def _one(params: Params, cfg: CN = global_cfg) -> Stages:
    """A course of `params`. The index keys a policy's draws."""
    return (Stage(0, cfg.hpo.table.idx, params),)

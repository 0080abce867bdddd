"""The contracts of schedulers, policies and algorithms, for their authors' tests.

Each check runs small searches in a temporary folder. It raises an `AssertionError` that names the
promise which is broken.
"""

import math
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.drawing import in_house_style
from fedhpo.analysis.summary import results_table, summarize
from fedhpo.api.search import Search
from fedhpo.api.train import train
from fedhpo.api.tune import prepare
from fedhpo.config import load_config
from fedhpo.errors import FolderError
from fedhpo.register import get_scheduler
from fedhpo.store.encoding import to_json
from fedhpo.study.progress import Progress
from fedhpo.trials.ledger import Ledger

__all__ = ["check_algorithm", "check_policy", "check_scheduler"]

_DRAWS_AND_STATE = (
    "A policy must draw only from `rng`, and keep all that it has learnt in its `state_dict`. An "
    "algorithm must draw only from its round, and keep what lasts in `round.server` and `.states`"
)
# The last rate diverges.
_SPACE = {"train.optimizer.lr": [0.003, 0.01, 0.03, 0.1, 1e30], "train.local_update_steps": [1, 2]}
_CONFIG = {
    "data": {"type": "diabetes", "splits": [0.6, 0.2, 0.2]},
    "federate": {"client_num": 4, "total_round_num": 9},
    "dataloader": {"batch_size": 16},
    "hpo": {"ss": _SPACE, "metric": "val_avg_loss", "init_cand_num": 7, "repeat": 2},
}


def check_scheduler(
    name: str, overrides: Mapping[str, Any] | None = None, *, workers: bool = True
) -> None:
    """Check what a scheduler owes its users.

    It stays within the plan of `fedhpo check`, passes over a candidate that diverges, and names a
    winner that retrains to its score. Its summary and pictures can be drawn. An interrupted search
    resumes to the same results, and two workers give the same winner.

    Args:
        name: A registered scheduler.
        overrides: Config values by dotted key, such as its own keys or a smaller budget.
        workers: Whether to try the workers too, which take some seconds to start.

    Example:
        >>> fedhpo.testing.check_scheduler("sha", {"hpo.sha.elim_rate": 2}, workers=False)
    """
    with tempfile.TemporaryDirectory() as scratch:

        def search(folder: str, count: int = 0) -> Search:
            own = {"working_folder": f"{scratch}/{folder}", "num_workers": count}
            settings = {"hpo": own | {"scheduler": name}, "outdir": scratch}
            return prepare(load_config(load_config(_CONFIG, overrides), settings))

        plan, whole = search("whole").cost(), search("whole").run()
        spent, method = whole.ledger.spent, get_scheduler(name)
        for cost in ("trials", "rounds", "client_updates"):
            used, planned = getattr(spent, cost), getattr(plan, cost)
            _require(0 < used <= planned, f"it spent {used} {cost}, and `check` planned {planned}")
        _check_winner(whole)
        to_json(method.summary and method.summary(whole))
        list(map(in_house_style, method.pictures(whole) if method.pictures else ()))
        list(method.summary_lines(summarize(whole)) if method.summary_lines else ())

        try:
            for share in (0.3, 0.6, 0.9):
                with suppress(_Interrupted):
                    search("broken").run(progress=_Interrupter(share * spent.rounds))
            resumed = search("broken").run()
        except FolderError as error:
            raise AssertionError(f"an interrupted search does not resume: {error}") from None
        same = (results_table(resumed), resumed.ledger.spent) == (results_table(whole), spent)
        _require(same, "an interrupted search resumes to other results")
        if workers:
            ours, theirs = whole.winner, search("workers", 2).run().winner
            same = bool(ours and theirs and ours.params == theirs.params)
            _require(same, f"two workers find {theirs}, and one process finds {ours}")


def check_policy(
    name: str, overrides: Mapping[str, Any] | None = None, *, workers: bool = True
) -> None:
    """Check what a policy owes its users.

    It draws only from the generator that it is given, `state_dict` holds all that it has learnt,
    and trials that train side by side do not affect each other.

    Args:
        name: A registered policy.
        overrides: Config values by dotted key, such as its own keys.
        workers: Whether to try two workers too, which take some seconds to start.

    Example:
        >>> fedhpo.testing.check_policy("fedpop", workers=False)
    """
    # Halving pauses the winner twice in a cohort, and it is then retrained alone and unbroken.
    settings = {"train.policy": name, "federate.total_round_num": 27, **(overrides or {})}
    check_scheduler("sha", settings, workers=workers)


def check_algorithm(
    name: str, overrides: Mapping[str, Any] | None = None, *, workers: bool = True
) -> None:
    """Check what an algorithm owes its users.

    Its hooks give the right shapes for a model of several layers and a sample of unequal clients.
    It draws only from its round, keeps what lasts in `round.server` and `round.states`, and gives
    the same scores on the reference loop as on the fast engines.

    Args:
        name: A registered algorithm.
        overrides: Config values by dotted key, such as its own keys.
        workers: Whether to try two workers too, which take some seconds to start.

    Example:
        >>> fedhpo.testing.check_algorithm("FedDyn", {"feddyn.alpha": 0.1}, workers=False)
    """
    settings = {
        "federate": {"method": name, "client_num": 9, "sample_client_num": 7},
        "model": {"type": "mlp", "hidden": 8, "dropout": 0.1},
        "data": {"type": "wine", "splitter": "lda", "splitter_args": {"alpha": 5.0}},
        "train.optimizer.lr": 0.03,
        "train.local_update_steps": 2,
    }
    cfg = load_config(load_config(_CONFIG, settings), overrides)
    with tempfile.TemporaryDirectory() as scratch:
        loop, fast = (
            train(load_config(cfg, {"outdir": scratch, "federate.engine": engine}))[cfg.hpo.metric]
            for engine in ("loop", cfg.federate.engine)
        )
    _require(math.isfinite(loop), "a short course diverges")
    _require(
        math.isclose(loop, fast, rel_tol=1e-3),
        f"a course scored {loop} on the loop, and {fast} on the fast engine. {_DRAWS_AND_STATE}",
    )
    flat = {key: value for key, value in cfg.flat().items() if cfg.place_of(key) is not None}
    check_scheduler("sha", flat, workers=workers)


def _check_winner(experiment: Experiment) -> None:
    for group in experiment.groups:
        _require(not group.error, f"a trial raised:\n{group.error}")
    if (winner := experiment.winner) is None or winner.failed:
        raise AssertionError(f"its winner has no finite score in some repeat: {winner}")
    for trial in winner.sound():
        cfg = load_config(experiment.path / "best_config.yaml", {"hpo.trial_index": trial.repeat})
        score = train(cfg)[experiment.metric]
        _require(
            math.isclose(score, trial.score, rel_tol=1e-4),
            f"the winner scored {trial.score}, and {score} when it was retrained. "
            + _DRAWS_AND_STATE,
        )


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


class _Interrupted(BaseException):
    """Stands for Ctrl-C, which the user may still press."""


@dataclass
class _Interrupter(Progress):
    rounds: float

    def advancing(self, ledger: Ledger, rounds: int = 0) -> None:
        if ledger.spent.rounds >= self.rounds:
            raise _Interrupted

    journalled = advancing

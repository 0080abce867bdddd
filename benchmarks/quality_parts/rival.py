"""Optuna's own sampler and pruner decide, and the study only trains."""

import contextlib
import math

import optuna
from optuna import pruners
from speed_parts.optuna_search import suggest

from fedhpo.study.advance import SearchOver
from quality_parts.tasks import ROUNDS, SPACE

# The random trials before TPE's, the rounds at which a trial reports, and the pruner.
RECIPES = {
    "halving from 3": (5, (3, 9), lambda: pruners.SuccessiveHalvingPruner(3, 3)),
    "halving from 9": (5, (9,), lambda: pruners.SuccessiveHalvingPruner(9, 3)),
    "median": (5, (9, 18), lambda: pruners.MedianPruner(2)),
    "hyperband": (3, (3, 9), lambda: pruners.HyperbandPruner(3, ROUNDS, 3)),
    "no pruning": (3, (), pruners.NopPruner),
}


def recipe_for(courses):
    """The best of `RECIPES` at such a budget, on the tasks that `auto` was developed on."""
    return "no pruning" if courses <= 6 else "hyperband" if courses <= 15 else "halving from 9"


def optuna_search(study, recipe, is_over):
    """Search until `is_over()`."""
    startup, rungs, pruner = RECIPES[recipe]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    theirs = optuna.create_study(
        study_name=f"seed {study.cfg.seed}",  # which deals the trials to brackets
        sampler=optuna.samplers.TPESampler(n_startup_trials=startup, seed=study.cfg.seed),
        pruner=pruner(),
    )

    def objective(trial):
        if is_over():
            raise SearchOver
        group = study.add({key: suggest(trial, key, line) for key, line in SPACE.items()})
        for rung in (*rungs, ROUNDS):
            study.advance([group], to_round=rung)
            loss = math.inf if group.failed else group.score  # TPE would ignore a NaN
            trial.report(loss, rung)
            if rung < ROUNDS and trial.should_prune():
                raise optuna.TrialPruned
        return loss

    with contextlib.suppress(SearchOver):
        theirs.optimize(objective)

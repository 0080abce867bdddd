"""How `quality.py` fits each method to a budget. A budget is counted in courses."""

import math

import numpy as np

import fedhpo
from quality_parts.tasks import CLIENT_SPACE, COMMON, ROUNDS, SAMPLED, SPACE

RUNGS = (3, 9, ROUNDS)  # of every method that halves
# FedEx's settings are those of the shipped configs.
FEDEX = {"diff": True, "sched": "aggressive", "clip": 3, "server_step": True}
ARMS = {"lr_decades": 1.5}
WRAPPED = {"fedex": FEDEX, "table": ARMS | {"num": 8}}
ALONE = FEDEX | {"flatten_ss": False}


def levels(space, counts):
    """For each key, so many values: the middles of equal parts of its range."""

    def values(key, count):
        line = fedhpo.Space({key: space[key]})
        return sorted({line.from_unit([(k + 0.5) / count])[key] for k in range(count)})

    return {key: values(key, count) for key, count in zip(space, counts, strict=True)}


def grid(courses, sampled):
    """The rate gets up to three values, then the other keys get a second in turn."""
    courses = int(courses)
    counts = [min(courses, 3), 1, 1, 1, 1, 1]
    for key in (1, 4, 5, 2, 3):
        counts[key] += 2 * math.prod(counts) <= courses
    counts[0] = courses // math.prod(counts[1:])
    return {"ss": levels(SPACE, counts)}


def sha(courses, sampled):
    """As many candidates as fit."""
    added = np.diff([0, *RUNGS]).tolist()

    def cost(count):
        return sum(math.ceil(count / 3**stage) * rounds for stage, rounds in enumerate(added))

    count = max(n for n in range(1, round(courses * ROUNDS)) if cost(n) <= courses * ROUNDS)
    return {"init_cand_num": count, "sha.budgets": added}


def population(courses, sampled):
    return {"init_cand_num": int(courses), "pbt.perf_threshold": 0.0}


def flora(courses, sampled):
    """Its local rounds are one client's each, and two courses close the search."""
    local = int((courses - 2) * sampled)
    own = {"ss": CLIENT_SPACE, "init_cand_num": 1000, "budget": ROUNDS * (local + 2)}
    return own if local > 0 else None


def at_once(courses, sampled):
    """A fifth more than fit, since those that diverge leave rounds for others."""
    return {"init_cand_num": courses * 6 // 5, "budget": 0}


def endless(courses, sampled):
    return {"init_cand_num": 10 * courses}


def brackets(courses, sampled):
    return {"sha.budgets": [RUNGS[0], ROUNDS], "sha.iter": 10 * courses}


# Each gives the `hpo` keys, from the budget and the number of clients that train in a round.
# A search of this kind is planned for its budget, so each budget takes one of its own.
PLANNED = {
    "auto": lambda courses, sampled: {},
    "grid": grid,
    "sha": sha,
    "wrap_sha": lambda *budget: sha(*budget) | WRAPPED,
    "pbt": population,
    "fedpop": lambda *budget: population(*budget) | {"table": ARMS, "fedex.clip": 3},
    "cem": lambda courses, sampled: {
        "init_cand_num": int(courses),  # it shrinks its generations to the budget
        "cem": {"generations": 6, "interval": 9, "elite": 0.5},
    },
    "flora": flora,
}
# These do not look at their budget, so a smaller one is a prefix of the largest.
ANYTIME = {
    "rs": at_once,
    "wrap_rs": lambda *budget: at_once(*budget) | WRAPPED,
    "bo_kde": endless,
    "bo_gp": endless,
    "bo_rf": endless,
    "hb": brackets,
    "bohb": brackets,
    "fedex": lambda courses, sampled: {
        "ss": "",
        "fedex": ALONE | {"ss": levels(CLIENT_SPACE, [5, 3, 3, 3])},
    },
    "optuna": lambda courses, sampled: {"scheduler": "rs"},  # which only trains
}
METHODS = [*PLANNED, *ANYTIME]
BUDGETS, ENDS = (3, 5, 6, 15, 30), (5, 30)  # in courses
EVERYWHERE = ("auto", "rs", "optuna", "fedex")
# By setting, the budgets of each method that runs on the common tasks. Time allows no more.
SETTINGS = {
    "all": dict.fromkeys(METHODS, ENDS) | dict.fromkeys(EVERYWHERE, BUDGETS),
    "tenth": dict.fromkeys(("auto", "rs", "optuna", "sha", "pbt"), ENDS),  # of the clients validate
    "free": {"auto": (5,)}  # no evaluation is charged
    | dict.fromkeys(("rs", "fedex", "wrap_rs"), BUDGETS)
    | dict.fromkeys(("sha", "wrap_sha", "pbt", "fedpop"), (6,)),
}


def budgets_of(task, setting, method, most):
    """Those up to `most` at which the method is measured; none if it is not."""
    is_run = task in COMMON or (method in EVERYWHERE and setting != "tenth")
    return [b for b in SETTINGS[setting].get(method, ()) if b <= most] if is_run else []


def search_config(task, data, seed, setting, method, courses):
    """The config of one search; None where the budget is too small for the method."""
    clients = len(data.names)
    sampled = min(SAMPLED, clients)
    if (own := (PLANNED | ANYTIME)[method](courses, sampled)) is None:
        return None
    hpo = {"scheduler": method, "ss": SPACE, "metric": "val_avg_loss"}
    return task.config(seed) | {
        "federate.sample_client_num": sampled,
        "eval.sample_client_num": math.ceil(clients / 10) if setting == "tenth" else -1,
        "hpo": hpo | {"budget": round(courses * ROUNDS)} | own,
    }

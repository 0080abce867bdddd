"""Regret, rank and the budget that matches random search, from the results of `quality.py`."""

import numpy as np
import pandas as pd
from scipy import stats

CELL = ["setting", "task", "seed", "budget"]  # within which methods are ranked


def scored(results):
    """A row for each search and budget, with its `regret` in percent and its `rank`.

    Regret is 0 at the lowest test loss that any search reached on that task and seed, and 100 at
    the loss of a constant prediction or beyond it.
    """
    table = pd.DataFrame(results).explode(["budgets", "losses", "spent"], ignore_index=True)
    table = table.rename(columns={"budgets": "budget"})
    table = table.astype({"budget": int, "losses": float, "spent": float})
    loss = table.losses.fillna(np.inf).clip(upper=table.constant)
    best = loss.groupby([table.task, table.seed]).transform("min")
    table["regret"] = (100 * (loss - best) / (table.constant - best)).fillna(0.0)
    return ranked(table)


def ranked(table):
    """With the `rank` of each row among the methods of `table`."""
    # Methods that chose the same course tie, though their last digits may differ.
    return table.assign(rank=table.regret.round(2).groupby([table[key] for key in CELL]).rank())


def with_interval(values):
    """The mean of a series, and half the width of its 95% interval. Seeds are the samples."""
    means = values.groupby("seed").mean()
    return means.mean(), stats.t.ppf(0.975, len(means) - 1) * means.sem()


def of(table, method, budget, column):
    """One method's values at one budget, by task and seed."""
    rows = table[(table.method == method) & (table.budget == budget)]
    return rows.set_index(["task", "seed"])[column]


def curves(table):
    """Mean regret, with a row for each method and a column for each budget."""
    return table.pivot_table("regret", "method", "budget")


def budget_to_match(curve, target):
    """Where a curve first comes down to `target`, interpolated in log budget; inf if nowhere."""
    budgets, regrets = curve.index.to_numpy(float), curve.to_numpy()
    reached = np.flatnonzero(regrets <= target)
    if not len(reached):
        return np.inf
    if (k := reached[0]) == 0:
        return budgets[0]
    share = (regrets[k - 1] - target) / (regrets[k - 1] - regrets[k])
    return budgets[k - 1] * (budgets[k] / budgets[k - 1]) ** share

"""The tables and plots of `quality.py`."""

import math

import numpy as np
from matplotlib.figure import Figure

from quality_parts.methods import EVERYWHERE
from quality_parts.scores import budget_to_match, curves, of, ranked, scored, with_interval
from quality_parts.tasks import COMMON, DEVELOPED_ON, JUDGED_ON

COLOURS = {"auto": "#d55e00", "optuna": "#0072b2", "rs": "black"}
GREY = "#8a8a8a"
FEW = 5  # courses
# Paired differences: the column, and each side's method and budget. 0 is the largest.
AUTO = [
    ("regret", "auto", FEW, "rs", 0),
    ("regret", "auto", FEW, "rs", FEW),
    ("regret", "auto", 0, "rs", 0),
    ("rank", "auto", FEW, "optuna", FEW),
    ("rank", "auto", 0, "optuna", 0),
]
BY_ROUNDS = [("regret", "auto", FEW, "rs", 0), ("regret", "fedex", 6, "rs", 6)]
REPAIRED = {
    "all": [("regret", "cem", 0, "rs", 0), ("regret", "flora", 0, "rs", 6)],
    "free": [
        *(("regret", "wrap_rs", budget, "rs", budget) for budget in (3, 6, 0)),
        ("regret", "wrap_sha", 6, "sha", 6),
        ("regret", "fedpop", 6, "pbt", 6),
    ],
}


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def few_and_whole(table):
    return FEW, table.budget.max()


def by_rank(table, budget):
    return table[table.budget == budget].groupby("method")["rank"].mean().sort_values().index


def matching(regrets, method):
    budget = budget_to_match(regrets.loc[method], regrets.loc["rs"].iloc[-1])
    if budget == regrets.columns[0]:
        return f"≤ {budget:.0f}"
    return f"{budget:.1f}" if np.isfinite(budget) else "no"


def overall(table):
    regrets, budgets = curves(table).dropna(axis=1), few_and_whole(table)
    has_curves = len(regrets.columns) > len(budgets)
    header = ["method", *(f"regret at {budget}" for budget in regrets.columns)]
    header += [*(f"rank at {budget}" for budget in budgets)] + has_curves * ["matches `rs` at"]
    rows = [
        [
            f"`{method}`",
            *(f"{regret:.1f}" for regret in regrets.loc[method]),
            *(
                "{:.1f} ± {:.1f}".format(*with_interval(of(table, method, b, "rank")))
                for b in budgets
            ),
            *has_curves * [matching(regrets, method)],
        ]
        for method in by_rank(table, budgets[-1])
    ]
    return markdown(header, rows)


def differences(table, pairs):
    """By task and together. They are negative where the first method is better."""
    there, whole = set(zip(table.method, table.budget, strict=True)), table.budget.max()
    sides = [(column, (a, m or whole), (b, n or whole)) for column, a, m, b, n in pairs]
    sides = [(column, ours, theirs) for column, ours, theirs in sides if {ours, theirs} <= there]
    header = ["{}: `{}` at {} less `{}` at {}".format(column, *a, *b) for column, a, b in sides]
    rows = [
        [name]
        + [
            "{:+.1f} ± {:.1f}".format(*with_interval(of(part, *a, column) - of(part, *b, column)))
            for column, a, b in sides
        ]
        for name, part in [*table.groupby("task", sort=False), ("together", table)]
    ]
    return markdown(["task", *header], rows)


def fedex_course(table):
    """How often its one course has learnt nothing, and what its evaluations add to the cost."""
    rows = table[(table.method == "fedex") & (table.budget == table.budget.max())]
    free, charged = (rows[rows.setting == setting] for setting in ("free", "all"))
    costs = charged[charged.spent > 0].groupby("task").spent.mean()
    return (
        f"Of {len(free)} courses of `fedex`, {(free.spent == 0).sum()} diverged, and "
        f"{(free.losses >= free.constant).sum()} ended no better than a constant. With its "
        f"evaluations, one costs {costs.median():.1f} courses on the median task; by task: "
        f"{costs.round(1).to_dict()}."
    )


def plot_regret(table, path):
    tasks = table.task.unique()
    columns = min(len(tasks), 5)
    rows = math.ceil(len(tasks) / columns)
    figure = Figure(figsize=(2.2 * columns + 1, 2.5 * rows), layout="constrained")
    for axes, task in zip(figure.subplots(rows, columns, squeeze=False).flat, tasks, strict=False):
        regrets = curves(table[table.task == task])
        for method in COLOURS.keys() & set(regrets.index):
            curve = regrets.loc[method].clip(lower=0.1)
            axes.loglog(curve.index, curve, color=COLOURS[method], marker=".", label=method)
        axes.axhline(regrets.loc["rs"].iloc[-1], color="black", linestyle=":", linewidth=1)
        axes.set_title(task)
        axes.set_xticks(regrets.columns, map(str, regrets.columns))
        axes.set_xticks([], minor=True)
        low, high = axes.get_ylim()
        axes.set_yticks([y for y in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low <= y <= high])
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    figure.supxlabel("budget, in courses")
    figure.supylabel("mean test regret, %")
    lines = sorted(figure.axes[0].lines[:-1], key=lambda line: line.get_label())
    figure.legend(handles=lines, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def plot_ranks(table, path):
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    for axes, budget in zip(figure.subplots(1, 2), few_and_whole(table), strict=True):
        for method in by_rank(table, budget)[::-1]:
            mean, margin = with_interval(of(table, method, budget, "rank"))
            axes.errorbar(mean, method, xerr=margin, fmt="o", color=COLOURS.get(method, GREY))
        axes.set(title=f"{budget} courses", xlabel="mean rank; 1 is best")
        axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=100)


def write_report(results, folder):
    """Write tables.md and two pictures, and return the tables."""
    table, parts = scored(results), []

    def part(setting, tasks):
        rows = table[(table.setting == setting) & table.task.isin(tasks)]
        return rows if tasks is COMMON else ranked(rows[rows.method.isin(EVERYWHERE)])

    for title, tasks in (("judge `auto`", JUDGED_ON), ("`auto` was developed on", DEVELOPED_ON)):
        if len(rows := part("all", tasks)):
            parts += [f"## The tasks that {title}", overall(rows), differences(rows, AUTO)]
            parts += ["Counting rounds alone:", differences(part("free", tasks), BY_ROUNDS)]
    if "fedex" in set(table.method):
        everywhere = part("free", table.task.unique())
        parts += ["## FedEx", fedex_course(table), differences(everywhere, BY_ROUNDS[1:])]
    if len(common := part("all", COMMON)):
        parts += ["## Every method", overall(common), differences(common, REPAIRED["all"])]
        parts += ["Counting rounds alone:", differences(part("free", COMMON), REPAIRED["free"])]
        parts += ["## Validation on a tenth of the clients", overall(part("tenth", COMMON))]
        plot_ranks(common, folder / "quality_ranks.png")
    judged = part("all", JUDGED_ON)
    plot_regret(judged if len(judged) else part("all", DEVELOPED_ON), folder / "quality_regret.png")
    parts.append(
        f"The most that a search spent of its budget: {(table.spent / table.budget).max():.0%}."
    )
    text = "\n\n".join(parts) + "\n"
    (folder / "tables.md").write_text(text, encoding="utf-8")
    return text

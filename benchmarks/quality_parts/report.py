"""The tables and plots of `quality.py`."""

import numpy as np
from matplotlib.figure import Figure

from quality_parts.scores import budget_to_match, curves, of, scored, with_interval
from quality_parts.tasks import DEVELOPED_ON

VALIDATIONS = {"all": "validation on all clients", "tenth": "validation on a tenth of the clients"}
COLOURS = {
    "auto": "#d55e00",
    "optuna": "#0072b2",
    "sha": "#009e73",
    "bo_gp": "#cc79a7",
    "fedpop": "#e69f00",
    "rs": "black",
}
GREY = "#b5b5b5"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fifth_and_whole(table):
    budgets = sorted(table.budget.unique())
    return min(budgets, key=lambda budget: abs(5 * budget - budgets[-1])), budgets[-1]


def by_rank(table, budget):
    return table[table.budget == budget].groupby("method")["rank"].mean().sort_values().index


def matching(regrets, method):
    budget = budget_to_match(regrets.loc[method], regrets.loc["rs"].iloc[-1])
    if budget == regrets.columns[0]:
        return f"≤ {budget:.0f}"
    return f"{budget:.0f}" if np.isfinite(budget) else "no"


def overall(table):
    regrets, budgets = curves(table), fifth_and_whole(table)
    header = ["method", *(f"regret at {budget}" for budget in regrets.columns)]
    header += [*(f"rank at {budget}" for budget in budgets), "matches `rs` at"]
    rows = [
        [
            f"`{method}`",
            *(f"{regret:.1f}" for regret in regrets.loc[method]),
            *(
                "{:.1f} ± {:.1f}".format(*with_interval(of(table, method, b, "rank")))
                for b in budgets
            ),
            matching(regrets, method),
        ]
        for method in by_rank(table, budgets[-1])
    ]
    return markdown(header, rows)


def by_task(table):
    tasks = {task: curves(rows) for task, rows in table.groupby("task", sort=False)}
    rows = [
        [
            f"`{method}`",
            *(f"{r.loc[method].iloc[-1]:.1f} ({matching(r, method)})" for r in tasks.values()),
        ]
        for method in by_rank(table, table.budget.max())
    ]
    return markdown(["method", *tasks], rows)


def auto_against_others(table):
    """Paired differences, which are negative where `auto` is better."""
    fifth, whole = fifth_and_whole(table)
    pairs = [
        ("regret", fifth, "rs", whole),
        ("rank", fifth, "optuna", fifth),
        ("rank", whole, "optuna", whole),
        ("regret", whole, "optuna", whole),
        ("regret", fifth, "sha", fifth),
        ("regret", whole, "sha", whole),
    ]
    parts = dict([*table.groupby("task", sort=False), ("together", table)])
    rows = [
        [
            f"{column}: `auto` at {ours} less `{other}` at {theirs}",
            *(
                "{:+.1f} ± {:.1f}".format(
                    *with_interval(of(part, "auto", ours, column) - of(part, other, theirs, column))
                )
                for part in parts.values()
            ),
        ]
        for column, ours, other, theirs in pairs
        if other in set(table.method)
    ]
    return markdown(["difference", *parts], rows)


def plot_regret(table, path):
    tasks = table.task.unique()
    figure = Figure(figsize=(2.2 * len(tasks) + 1.5, 5.6), layout="constrained")
    rows = figure.subfigures(len(VALIDATIONS))
    for row, (validation, title) in zip(rows, VALIDATIONS.items(), strict=True):
        row.suptitle(title.capitalize())
        for axes, task in zip(row.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
            regrets = curves(table[(table.validation == validation) & (table.task == task)])
            for method, curve in regrets.iterrows():
                style = {"color": GREY, "linewidth": 0.6, "label": "the others"}
                if method in COLOURS:
                    style = {"color": COLOURS[method], "marker": ".", "label": method, "zorder": 3}
                axes.loglog(curve.index, curve.clip(lower=0.1), **style)
            axes.axhline(regrets.loc["rs"].iloc[-1], color="black", linestyle=":", linewidth=1)
            axes.set(title=task, xlabel="budget, in courses")
            axes.set_xticks(regrets.columns, map(str, regrets.columns))
            axes.set_xticks([], minor=True)
            axes.set_yticks([y for y in (0.3, 1, 3, 10, 30, 100) if y >= regrets.min().min() / 2])
            axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
        row.axes[0].set_ylabel("mean test regret, %")
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    labels = [label for label in (*COLOURS, "the others") if label in lines]
    figure.legend(map(lines.get, labels), labels, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def plot_ranks(table, path):
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    halves = figure.subfigures(1, len(VALIDATIONS))
    for half, (validation, title) in zip(halves, VALIDATIONS.items(), strict=True):
        half.suptitle(title.capitalize())
        part = table[table.validation == validation]
        for axes, budget in zip(half.subplots(1, 2), fifth_and_whole(table), strict=True):
            for method in by_rank(part, budget)[::-1]:
                mean, margin = with_interval(of(part, method, budget, "rank"))
                axes.errorbar(mean, method, xerr=margin, fmt="o", color=COLOURS.get(method, GREY))
            axes.set(title=f"{budget} courses", xlabel="mean rank; 1 is best")
            axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=100)


def write_report(results, folder):
    """Write tables.md and two pictures, and return the tables."""
    table, parts = scored(results), []
    for validation, title in VALIDATIONS.items():
        part = table[table.validation == validation]
        parts += [f"## With {title}", overall(part), "Regret (and matching budget) by task:"]
        parts.append(by_task(part))
        unseen = part[~part.task.isin(DEVELOPED_ON)]
        if "auto" in set(unseen.method):
            parts += ["On the tasks that `auto` was not developed on:", overall(unseen)]
            parts.append(auto_against_others(unseen))
    plot_regret(table, folder / "quality_regret.png")
    plot_ranks(table, folder / "quality_ranks.png")
    text = "\n\n".join(parts) + "\n"
    (folder / "tables.md").write_text(text, encoding="utf-8")
    return text

"""FedEx's probabilities in the winner's course: by round, and by client if personalised."""

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.drawing import (
    BLUE,
    COLOURS,
    GREY,
    Picture,
    axis,
    figure,
    label,
    named_axis,
    thinned,
)
from fedhpo.methods.fedex.summary import Learning, arm_in_words, learning

MAX_ROUNDS, MAX_CLIENTS, MAX_ARMS = 300, 200, 40
NAMED = 5  # the likeliest arms get a colour and a place in the legend


def pictures(experiment: Experiment) -> list[Picture]:
    """The pictures of each factor."""
    learnt = learning(experiment)
    if learnt is None:
        return []
    painters = (_by_round, _by_client) if learnt.per_client() else (_by_round,)
    return [paint(learnt, factor) for paint in painters for factor in range(len(learnt.factors))]


def _subject(learnt: Learning, factor: int) -> str:
    return "the arms" if len(learnt.factors) == 1 else next(iter(learnt.factors[factor][0]))


def _ranked(learnt: Learning, factor: int) -> list[int]:
    last = learnt.decisions[-1]["theta"][factor]
    return sorted(range(len(last)), key=lambda arm: -last[arm])[:MAX_ARMS]


def _by_round(learnt: Learning, factor: int) -> Picture:
    rows, arms = thinned(learnt.decisions, MAX_ROUNDS), learnt.factors[factor]
    ranked, rounds = _ranked(learnt, factor), [row["round"] for row in rows]
    traces = [
        {
            "type": "scatter",
            "mode": "lines" if len(rows) > 1 else "markers",
            "name": label(arm_in_words(arms[arm])),
            "x": rounds,
            "y": [row["theta"][factor][arm] for row in rows],
            "line": {"color": COLOURS[place]} if place < NAMED else {"color": GREY, "width": 1},
            "showlegend": place < NAMED,
            "legendrank": place,
            "hoverlabel": {"namelength": -1},
        }
        for place, arm in enumerate(ranked)
    ]
    personal, last = "likeliest" in rows[-1], rows[-1]["theta"][factor]
    note = "Means over all clients. " if personal else ""
    note += f"Most likely at the end: {arm_in_words(arms[ranked[0]])}, at {last[ranked[0]]:.2f}; "
    note += f"each of the {len(arms):,} began at {1 / len(arms):.2g}."
    note += f" Drawn: the {MAX_ARMS} likeliest." if len(arms) > MAX_ARMS else ""
    plot = figure(traces[::-1], axis("round"), axis("probability", rangemode="tozero"))
    title = f"FedEx: probabilities of {_subject(learnt, factor)} by round"
    return Picture(title, plot, note, small=len(learnt.factors) > 1)


def _by_client(learnt: Learning, factor: int) -> Picture:
    latest: dict[str, list[float]] = {}
    for row in learnt.decisions:
        latest.update(zip(row["clients"], row["client_theta"][factor], strict=True))
    trained = [client for client in learnt.decisions[0]["all_clients"] if client in latest]
    clients, arms = thinned(trained, MAX_CLIENTS), sorted(_ranked(learnt, factor))
    names = [arm_in_words(learnt.factors[factor][arm]) for arm in arms]
    cells = {
        "type": "heatmap",
        "z": [[latest[client][arm] for client in clients] for arm in arms],
        "hovertext": [
            [f"{label(client)}, {label(name)}: {latest[client][arm]:.2f}" for client in clients]
            for arm, name in zip(arms, names, strict=True)
        ],
        "hoverinfo": "text",
        "colorscale": [[0, "#f4f6f8"], [1, BLUE]],
        "colorbar": {"len": 0.8, "y": 0, "yanchor": "bottom", "thickness": 12},
        "zmin": 0,
        "zmax": 1,
        "xgap": 1,
        "ygap": 1,
    }
    x, y = named_axis("client", clients, showgrid=False), named_axis("", names, showgrid=False)
    note = "Each client's probabilities after the last round in which it trained."
    if len(clients) < len(trained):
        note += f" Drawn: {len(clients):,} of {len(trained):,} clients."
    title = f"FedEx: probabilities of {_subject(learnt, factor)} by client"
    return Picture(title, figure([cells], x, y, max(260, 100 + 16 * len(arms))), note)

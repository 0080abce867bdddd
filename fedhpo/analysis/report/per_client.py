"""The params that a personalised method chose for each client."""

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.drawing import (
    BLUE,
    Picture,
    dots,
    figure,
    label,
    named_axis,
    param_axis,
    thinned,
)

MAX_CLIENTS = 500


def pictures(experiment: Experiment) -> list[Picture]:
    """A picture for each param, with a dot for each client."""
    every = experiment.ledger.per_client or {}
    table = dict(thinned(list(every.items()), MAX_CLIENTS))
    note = f"Drawn: {len(table):,} of {len(every):,} clients." if len(table) < len(every) else ""
    drawn = []
    for key in dict.fromkeys(key for params in table.values() for key in params):
        values = {client: params[key] for client, params in table.items() if key in params}
        y, places = param_axis(experiment, key, list(values.values()))
        points = [
            (index, places[index], f"{label(client)}: {label(value)}")
            for index, (client, value) in enumerate(values.items())
        ]
        trace = dots("clients", points, marker={"color": BLUE, "size": 9}, showlegend=False)
        plot = figure([trace], named_axis("", list(values)), y, 300)
        drawn.append(Picture(f"{key} for each client", plot, note, small=len(values) <= 12))
    return drawn

"""What FedEx learnt in the winner's course, in words and in pictures by round and by client."""

from dataclasses import dataclass
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report import drawing
from fedhpo.analysis.report.drawing import BLUE, Picture, axis, figure, label, named_axis, thinned
from fedhpo.analysis.wording import short_names, shown, written
from fedhpo.errors import FolderError
from fedhpo.store.encoding import flattened
from fedhpo.store.trial_files import DECISIONS, Row, read_lines
from fedhpo.trials.work import Params, chosen

MAX_ROUNDS, MAX_CLIENTS, MAX_ARMS = 300, 200, 40
NAMED = 5  # the likeliest arms get a colour and a place in the legend


@dataclass(frozen=True)
class Learning:
    """The decisions since FedEx last started with new arms. The first one lists the arms."""

    decisions: list[Row]

    @property
    def factors(self) -> list[list[Params]]:
        """For each factor, the params of its choices."""
        return self.decisions[0]["factors"]

    def per_client(self) -> dict[str, Params] | None:
        """Each client's most likely params, if FedEx was personalised."""
        if "all_clients" not in self.decisions[0]:
            return None
        pairs = zip(self.decisions[0]["all_clients"], self.decisions[-1]["likeliest"], strict=True)
        return {client: chosen(self.factors, choices) for client, choices in pairs}

    def summary(self) -> dict[str, Any]:
        """The most likely arm at the end, its probability, and the number of arms."""
        last, probability, arms = self.decisions[-1], 1.0, 1
        for theta in last["theta"]:
            probability, arms = probability * max(theta), arms * len(theta)
        params = chosen(self.factors, [theta.index(max(theta)) for theta in last["theta"]])
        found = {"params": params, "probability": probability, "arms": arms}
        return found | {"entropy": last["entropy"], "personalised": "likeliest" in last}


def learning(experiment: Experiment) -> Learning | None:
    """That of the winner's first sound repeat, its ancestors included; None without FedEx."""
    try:
        rows = experiment.decisions(experiment.winner) if experiment.winner else []
    except FolderError:  # a lost log must not hide the rest of the results
        return None
    decisions = [row for row in rows if "theta" in row]
    starts = [index for index, row in enumerate(decisions) if "factors" in row]
    return Learning(decisions[starts[-1] :]) if starts else None


def summary(experiment: Experiment) -> dict[str, Any]:
    """The fields `fedex`, `per_client` if it was personalised, and the cost of `server_step`."""
    learnt = learning(experiment)
    fields = {"fedex": learnt.summary(), "per_client": learnt.per_client()} if learnt else {}
    fields["server_step"] = _server_step(experiment)
    return {name: value for name, value in fields.items() if value}


def _server_step(experiment: Experiment) -> dict[str, int] | None:
    """The rounds with a server step, and the validation rows that it evaluated, in all trials."""
    config, members = flattened(experiment.config, "."), experiment.ledger.members()
    changes = [config, *(stage.params for group, _ in members for stage in group.stages)]
    changes += [entry["params"] for own in changes for entry in own.get("train.schedule", ())]
    if not any(own.get("hpo.fedex.server_step") for own in changes):
        return None
    try:
        counts = [
            row["server_val_rows"]
            for _, trial in members
            for row in read_lines(experiment.root / trial.trial_id / DECISIONS, trial.decisions)
            if "server_val_rows" in row
        ]
    except FolderError:
        return None
    return {"rounds": len(counts), "val_rows": sum(counts)} if counts else None


def lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """What FedEx settled on, and what its server step cost."""
    told = [("FedEx", _settled_in_words(summary))] if "fedex" in summary else []
    if cost := summary.get("server_step"):
        rows = f"{cost['val_rows']:,} validation rows in {cost['rounds']:,} rounds"
        told.append(("Cost", f"the server step evaluated {rows}"))
    return told


def arm_in_words(params: Params) -> str:
    """An arm's params under short names."""
    names = short_names(params)
    words = (f"{names[key]} {written(value, 3)}" for key, value in params.items())
    return ", ".join(words) or "the config's own values"


def _settled_in_words(summary: dict[str, Any]) -> str:
    found = summary["fedex"]
    if not found["personalised"]:
        odds = f"probability {shown(found['probability'], 2)} among {found['arms']:,} arms"
        return f"{arm_in_words(found['params'])} ({odds})"
    arms = [arm_in_words(params) for params in summary["per_client"].values()]
    counts = sorted(((arms.count(arm), arm) for arm in set(arms)), key=lambda c: (-c[0], c[1]))
    told = "; ".join(f"{arm} for {count} of {len(arms)} clients" for count, arm in counts[:3])
    return told + (f"; {len(counts) - 3} more in show --json" if len(counts) > 3 else "")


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
            "line": {"color": drawing.COLOURS[place]}
            if place < NAMED
            else {"color": drawing.GREY, "width": 1},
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

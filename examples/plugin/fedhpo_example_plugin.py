"""An installable plugin: `pip install ./examples/plugin`, then `fedhpo tune` on its tune.yaml.

Its scheduler `duel` warms all candidates up and trains the best two to the end. In each course, a
policy lowers the learning rate of any client whose validation loss has risen.
"""

import html
import math

import numpy as np

import fedhpo
from fedhpo.kinds import Number

LR = "train.optimizer.lr"


@fedhpo.register_config("duel")
def duel_keys(cfg):
    share = Number(0, 1, open_low=True)
    text = "Share of the rounds that all candidates get."
    fedhpo.declare(cfg, "duel.warm_up", 0.25, text, share, varies="never")
    text = "Factor on the rate of a client whose loss has risen."
    fedhpo.declare(cfg, "duel.back_off", 0.5, text, share, varies="round", affects="step")


@fedhpo.register_policy("back_off")
class BackOff(fedhpo.Policy):
    def __init__(self, cfg, client_names):
        self.rate, self.factor = cfg.lookup(LR), cfg.duel.back_off
        self.scales = dict.fromkeys(client_names, 1.0)

    def choose(self, round, clients, rng):
        return [{LR: self.rate * self.scales[name]} for name in clients]

    def update(self, feedback):
        risen = feedback.loss_after > feedback.loss_before
        for name, has_risen in zip(feedback.clients, risen, strict=True):
            self.scales[name] *= self.factor if has_risen else 1.0

    def state_dict(self):
        return {"scales": self.scales}

    def load_state_dict(self, state):
        self.scales = state["scales"]

    def decision_record(self):
        return {"rates": {name: self.rate * scale for name, scale in self.scales.items()}}


def check(study):
    if study.cfg.hpo.init_cand_num < 2:
        raise fedhpo.ConfigError("A duel needs two candidates. Raise hpo.init_cand_num.")


def duel(study):
    rounds = study.cfg.federate.total_round_num
    groups = [study.add(params) for params in study.sample(study.cfg.hpo.init_cand_num)]
    study.advance(groups, to_round=math.ceil(study.cfg.duel.warm_up * rounds))
    finalists = study.rank(groups)[:2]
    study.record("finalists", [group.group_id for group in finalists])
    study.advance(finalists, to_round=rounds)


def summary(experiment):
    recorded = experiment.records("finalists")  # none while the search is still warming up
    return {"finalists": recorded[-1]} if recorded else {}


def lines(summary):
    return [("Duel", " against ".join(summary["finalists"]))] if "finalists" in summary else []


def pictures(experiment):
    if experiment.winner is None:
        return []
    rows = experiment.decisions(experiment.winner)
    traces = [
        {
            "name": html.escape(client),  # Plotly reads tags in labels
            "x": [row["round"] for row in rows],
            "y": [row["rates"][client] for row in rows],
            "line": {"shape": "hv"},
        }
        for client in rows[0]["rates"]
    ]
    layout = {"xaxis": {"title": {"text": "round"}}, "yaxis": {"rangemode": "tozero"}}
    note = "In the winner's course. A step down is a round in which the client's loss rose."
    return [fedhpo.Picture("Each client's learning rate", {"data": traces, "layout": layout}, note)]


fedhpo.register_scheduler(
    "duel",
    fedhpo.Method(
        duel,
        check=check,
        policy="back_off",
        summary=summary,
        summary_lines=lines,
        pictures=pictures,
    ),
)


@fedhpo.register_metric("balanced_acc", larger_better=True)
def balanced_accuracy(y_true, y_pred, y_prob):
    return float(np.mean([np.mean(y_pred[y_true == label] == label) for label in set(y_true)]))


@fedhpo.register_model("tanh_net")
def tanh_net(model_cfg, input_shape):
    from torch import nn  # here, so that commands which train nothing stay quick

    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), model_cfg.hidden),
        nn.Tanh(),
        nn.Linear(model_cfg.hidden, model_cfg.out_channels),
    )

"""Costs as metrics. The expected values are worked out by hand."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fedhpo
from fedhpo.api.runners import make_runner
from fedhpo.course.cohort import Cohort
from fedhpo.course.costs import recounted
from fedhpo.metrics.costs import cost_in_words
from fedhpo.trials.work import Stage
from tests.commands import cli, write_config

ROWS = (10, 20, 30, 40, 50)
P = 3 * 4 + 4 + 4 * 2 + 2  # of the network below
BASE = {"federate.total_round_num": 3, "dataloader.batch_size": 8, "eval.split": ["val"]}
OWN = (Stage(0, 0, {}),)


def clients(width=3):
    rng = np.random.default_rng(0)

    def part(rows):
        return rng.standard_normal((rows, width)).astype("float32"), np.arange(rows) % 2

    return {f"c{rows}": {"train": part(rows), "val": part(4)} for rows in ROWS}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.head = torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.fc1(x).tanh())


def costs(keys, model=Net, width=3):
    result = fedhpo.train(BASE | keys, data=clients(width), model=model)
    return {name[5:]: value for name, value in result.items() if name.startswith("cost.")}


def runner(keys):
    return make_runner(fedhpo.load_config(BASE | keys), clients(), Net)


def test_fedavg_sends_four_bytes_a_number_each_way():
    found = costs({"federate.sample_client_num": 2, "train.local_update_steps": 7})
    assert found["bytes_up"] == found["bytes_down"] == 3 * 2 * 4 * P
    assert (found["local_steps"], found["parameters"]) == (3 * 2 * 7, P)


@pytest.mark.parametrize(
    ("keys", "up", "down"),
    [
        ({"federate.method": "SCAFFOLD"}, 8 * P, 8 * P),
        ({"federate.method": "local"}, 0, 0),
        ({"federate.method": "global"}, 0, 0),
        ({"personalization.local_param": ["head"]}, 4 * 16, 4 * 16),
        ({"compression.method": "stochastic", "compression.bits": 4}, P // 2 + 4 * 8, 4 * P),
        ({"compression.method": "topk", "compression.share": 0.3}, 8 * (32 + 5) // 8, 4 * P),
        ({"compression.method": "topk", "compression.share": 1.0}, 4 * P, 4 * P),
        ({"quantization.method": "uniform"}, 12 + 4 + 4 * 14, 12 + 4 + 4 * 14),
        ({"federate.use_ss": True}, 3 * 8 * P, 4 * P),
        ({"federate.method": "SCAFFOLD", "compression.method": "stochastic"}, 5 * P + 32, 8 * P),
    ],
)
def test_an_algorithm_states_what_a_client_sends(keys, up, down):
    found = costs(keys)
    assert (found["bytes_up"], found["bytes_down"]) == (15 * up, 15 * down)


def test_buffers_are_sent_and_frozen_parameters_are_not():
    def model():
        first = torch.nn.Linear(3, 4).requires_grad_(False)
        return torch.nn.Sequential(first, torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2))

    found = costs({}, model)
    assert found["bytes_up"] == 15 * 4 * (8 + 9 + 10)
    assert found["parameters"] == 16 + 8 + 10


def test_a_dropped_client_costs_nothing():
    found = costs({"stragglers.share": 0.4, "stragglers.work": "drop"})
    assert (found["bytes_up"], found["local_steps"]) == (3 * 3 * 4 * P, 3 * 3)


def test_a_plugin_states_its_traffic_and_the_models_that_it_has_judged_count():
    @fedhpo.register_algorithm("signs")
    class Signs(fedhpo.Algorithm):
        def count_bytes(self, traffic):
            traffic.update = sum(traffic.sizes.values()) / 8

        def apply(self, round, update):
            round.val_losses(round.weights.expand(2, -1), 3)
            return update

    found = costs({"federate.method": "signs"})
    assert found["bytes_up"] == 15 * math.ceil(P / 8)
    assert found["bytes_down"] == 3 * (5 + 2 * 3) * 4 * P


@pytest.mark.parametrize("wrong", [-1, math.nan, None, "8"])
def test_traffic_that_is_no_number_of_bytes_is_refused(wrong):
    @fedhpo.register_algorithm("careless")
    class Careless(fedhpo.Algorithm):
        def count_bytes(self, traffic):
            traffic.other_up = wrong

    with pytest.raises(
        fedhpo.ConfigError, match=r"'count_bytes' of the algorithm 'careless'.*bytes"
    ):
        costs({"federate.method": "careless"})


def test_the_clock_is_that_of_fedhpo_bench():
    def seconds(keys):
        keys = {"federate.total_round_num": 1} | keys
        found = costs(keys, lambda: torch.nn.Linear(49_999, 2), width=49_999)
        assert found["parameters"] == 100_000
        return found["seconds"]

    assert seconds({}) == pytest.approx(11.43861, abs=1e-5)
    others = {"cost.cross_device": True, "cost.c": 2, "cost.time_server": 10}
    assert seconds(others) == pytest.approx(1.52588 + 0.50863 + 2 * 2.28333 + 10, abs=1e-4)


def test_with_cost_rows_local_work_takes_time():
    free = {f"cost.bandwidth.{name}": 1e30 for name in ("client_up", "client_down", "server_up")}
    keys = free | {"cost.rows_per_c": 10, "train.local_update_steps": 2}
    assert costs(keys)["seconds"] == pytest.approx(3 * (10 + 4 * 16) / 5 / 10 * 137 / 60)
    epochs = keys | {"train.batch_or_epoch": "epoch"}
    assert costs(epochs)["seconds"] == pytest.approx(3 * 2 * 30 / 10 * 137 / 60)


@pytest.mark.parametrize("rows", [0, 8])
def test_a_search_over_free_local_work_gets_a_warning(rows, caplog):
    hpo = {"objectives": ["val_acc", "cost.seconds"], "ss": {"train.local_update_steps": [1, 2]}}
    analysis = fedhpo.tune(BASE | {"data.type": "wine", "hpo": hpo, "cost.rows_per_c": rows})
    assert ("Set cost.rows_per_c" in caplog.text) == (not rows)
    assert analysis.get_best_config("cost.local_steps") == {"train.local_update_steps": 1}


def test_a_course_prints_its_costs():
    printed = cli("train", write_config(), "federate.total_round_num=2").stdout
    assert re.search(r"Costs: [\d.]+ kB up, [\d.]+ kB down, \d+ local steps, [\d.]+ s sim", printed)


def test_the_clock_changes_no_weight():
    slow = {"cost.c": 100, "cost.rows_per_c": 1, "cost.bandwidth.client_up": 1}
    one, other = (fedhpo.train(BASE | {"data.type": "wine"} | keys) for keys in ({}, slow))
    assert other.pop("cost.seconds") > 100 * one.pop("cost.seconds")
    assert one == other


def test_totals_go_on_over_checkpoints_and_to_a_child():
    @fedhpo.register_scheduler("hand_over")
    def hand_over(study):
        parent = study.add({"federate.sample_client_num": 1})
        study.advance([parent], to_round=2)
        child = study.add({"federate.sample_client_num": 4}, parent=parent)
        study.advance([child], to_round=3)
        study.advance([child], to_round=5)
        assert child.metrics["cost.bytes_up"] == (2 * 1 + 3 * 4) * 4 * P

    keys = BASE | {"hpo.scheduler": "hand_over", "eval.freq": 1}
    analysis = fedhpo.tune(keys, data=clients(), model=Net)
    again = fedhpo.train(Path("hpo/best_config.yaml"), data=clients(), model=Net)
    assert analysis.best_result["cost.seconds"] == again["cost.seconds"]
    assert analysis.get_best_trial("cost.local_steps").last_result["cost.local_steps"] == 2


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.fixed_dictionaries(
        {"train.local_update_steps": st.integers(1, 3)},
        optional={
            "federate.sample_client_num": st.integers(1, 5),
            "train.batch_or_epoch": st.just("epoch"),
            "train.schedule": st.just([{"round": 2, "params": {"federate.sample_client_num": 2}}]),
            "cost.rows_per_c": st.just(4),
            "fedprox.use": st.just(True),
            "stragglers.share": st.just(0.4),
        },
    )
)
def test_what_is_known_beforehand_or_recounted_agrees_with_the_course(keys):
    made = runner(keys)
    cohort = Cohort([made.plan(OWN)], [1])
    for _ in range(3):
        cohort.step()
    result, least = cohort.evaluate()[0].result, made.least_costs(OWN, 3)
    assert all(cost <= result[name] * (1 + 1e-12) for name, cost in least.items())
    if "stragglers.share" not in keys:
        assert least["cost.bytes_up"] == result["cost.bytes_up"]
        assert recounted(made.plan(OWN), 1, 3) == pytest.approx(cohort.state(0).totals)


def test_all_costs_of_a_plain_course_are_known_beforehand():
    keys = {"train.batch_or_epoch": "epoch"}
    known = {name[5:]: cost for name, cost in runner(keys).least_costs(OWN, 3).items()}
    assert known == pytest.approx(costs(keys))
    assert known["local_steps"] == 3 * (2 + 3 + 4 + 5 + 7)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("cost.bytes_up", 1_234_567, "1.23 MB"),
        ("cost.bytes_down", 0, "0 B"),
        ("cost.seconds", 5400, "1.5 h"),
        ("cost.local_steps", 12000.0, "12,000"),
        ("cost.epsilon", math.inf, "inf"),
    ],
)
def test_a_cost_is_worded_with_its_unit(name, value, words):
    assert cost_in_words(name, value) == words

import pytest

import fedhpo
from fedhpo.analysis.certainty import edges
from fedhpo.analysis.experiment import Experiment
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config

MOMENTUM = "train.optimizer.momentum"


def edge_of(key, entry, value):
    cfg = scripted_config(
        lambda study: study.advance([study.add({key: value})], 1), ss={key: entry}
    )
    return edges(run_scripted(cfg, ScriptedRunner(lambda *_: 1.0))).get(key)


@pytest.mark.parametrize(
    ("entry", "value", "side"),
    [
        ({"type": "float", "lower": 1e-3, "upper": 1.0, "log": True}, 0.0011, "lower"),
        ({"type": "float", "lower": 1e-3, "upper": 1.0, "log": True}, 0.01, None),
        ({"type": "float", "lower": 1e-3, "upper": 1.0, "log": True}, 0.8, "upper"),
        ({"type": "float", "lower": 1e-3, "upper": 1.0}, 0.01, "lower"),
        ([0.1, 0.3, 0.2], 0.3, "upper"),
        ([0.1, 0.3, 0.2], 0.2, None),
        ([0.1, 0.3], 0.3, None),
    ],
)
def test_the_edge_is_judged_on_the_scale_of_the_search(entry, value, side):
    assert edge_of(LR, entry, value) == side


@pytest.mark.parametrize(
    ("key", "entry", "value", "side"),
    [
        (MOMENTUM, [0.0, 0.5, 0.9], 0.0, None),
        (MOMENTUM, [0.0, 0.5, 0.9], 0.9, "upper"),
        (MOMENTUM, [0.1, 0.5, 0.9], 0.1, "lower"),
        ("grad.grad_clip", [-1.0, 1.0, 5.0], -1.0, None),
        (f"clients.1.{MOMENTUM}", [0.0, 0.5, 0.9], 0.0, None),
        ("model.dropout", {"type": "float", "lower": 0.0, "upper": 1.0}, 0.01, None),
        ("model.dropout", {"type": "float", "lower": 0.0, "upper": 1.0}, 0.99, None),
        ("train.local_update_steps", {"type": "int", "lower": 1, "upper": 8}, 1, None),
        ("train.local_update_steps", {"type": "int", "lower": 2, "upper": 8}, 2, "lower"),
    ],
)
def test_a_bound_that_the_key_cannot_pass_is_no_edge(key, entry, value, side):
    assert edge_of(key, entry, value) == side


def test_a_trainables_key_has_no_limits_even_if_it_is_named_like_a_config_key():
    config = {"seed": fedhpo.grid_search([0, 1, 2])}
    fedhpo.run(lambda c: {"x": c["seed"]}, config=config, metric="x", mode="min", name="e")
    assert edges(Experiment.open("runs/e")) == {"seed": "lower"}

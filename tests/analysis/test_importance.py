import math
import random

import pytest

import fedhpo
from tests.scripted import LR, SPACE, ScriptedRunner, run_scripted, scripted_config

DROPOUT, DECAY, KIND = "model.dropout", "train.optimizer.weight_decay", "train.optimizer.type"
MOMENTUM = "train.optimizer.momentum"
UNIT = {"type": "float", "lower": 0.0, "upper": 0.9}
WIDE = SPACE | {DROPOUT: UNIT, DECAY: UNIT, KIND: ["SGD", "Adam"]}


def shares_for(loss, scheduler="rs", count=27, ss=WIDE):
    def step(state, params, round, repeat):
        return loss(params) + 1 / round + random.Random(str(params)).gauss(0, 0.003)

    cfg = scripted_config(scheduler, rounds=9, ss=ss, init_cand_num=count)
    run_scripted(cfg, ScriptedRunner(step, cohort_size=100))
    analysis = fedhpo.ExperimentAnalysis("hpo")
    shares = analysis.importances()
    assert shares == analysis.importances()
    assert list(shares.values()) == sorted(shares.values(), reverse=True)
    assert not shares or sum(shares.values()) == pytest.approx(1)
    return shares


@pytest.mark.parametrize("scheduler", ["rs", "sha"])
@pytest.mark.parametrize(
    ("key", "loss"),
    [
        (LR, lambda params: (math.log10(params[LR]) + 1.5) ** 2),
        (DECAY, lambda params: params[DECAY]),
        (KIND, lambda params: params[KIND] == "SGD"),
        (DROPOUT, lambda params: math.nan if params[DROPOUT] > 0.5 else 1.0),
    ],
)
def test_a_planted_param_takes_most_of_the_importance(scheduler, key, loss):
    assert shares_for(loss, scheduler)[key] > 0.8


def test_params_that_matter_only_together_share_the_importance():
    shares = shares_for(lambda p: (p[DROPOUT] - 0.45) * (p[DECAY] - 0.45), count=100)
    assert min(shares[DROPOUT], shares[DECAY]) > 0.35


@pytest.mark.parametrize(
    ("key", "loss"),
    [(KIND, lambda p: MOMENTUM in p), (MOMENTUM, lambda p: p.get(MOMENTUM, 0.45))],
)
def test_a_conditional_param_and_its_parent_each_get_their_own_credit(key, loss):
    condition = {"type": "equal", "child": MOMENTUM, "parent": KIND, "value": "SGD"}
    ss = WIDE | {MOMENTUM: UNIT, "only_sgd": condition}
    assert shares_for(loss, count=60, ss=ss)[key] > 0.8


@pytest.mark.parametrize(("loss", "count"), [(lambda p: p[LR], 3), (lambda p: math.nan, 9)])
def test_too_few_results_give_no_importances(loss, count):
    assert shares_for(loss, count=count) == {}

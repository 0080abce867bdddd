import logging
import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.methods_parts.branin import regret
from fedhpo import Space
from fedhpo.methods.bayesian import BohbSearcher
from fedhpo.register import SEARCHERS
from fedhpo.search.improvement import expected_improvement, robust_losses

each_searcher = pytest.mark.parametrize("name", ["tpe", "gp", "rf"])
LINE = {"x": {"type": "float", "lower": 0.0, "upper": 1.0}}
MIXED = {
    "rate": {"type": "float", "lower": 1e-4, "upper": 1.0, "log": True},
    "steps": {"type": "int", "lower": 1, "upper": 9},
    "layers": {"type": "cate", "choices": [[8], [8, 8], None]},
    "heavy": {"type": "cate", "choices": [True, False]},
    "momentum": {"type": "float", "lower": 0.0, "upper": 0.9},
    "condition1": {"type": "equal", "child": "momentum", "parent": "heavy", "value": True},
}


def make(name, space, mode="min"):
    searcher = SEARCHERS[name](Space(space), 0)
    searcher.metric, searcher.mode = "score", mode
    return searcher


def batches(searcher, score, count):
    done = []
    for number in range(count):
        done.append([searcher.suggest(f"{number}.{k}") for k in range(4)])
        for k, params in enumerate(done[-1]):
            searcher.on_trial_complete(f"{number}.{k}", {"score": score(params)})
    return done


def tell(searcher, xs, round, best):
    for x in xs:
        if str(x) not in searcher._points:
            searcher.on_trial_replayed(str(x), {"x": x})
        searcher.on_trial_complete(str(x), {"score": abs(x - best), "training_iteration": round})


@each_searcher
def test_a_model_beats_random_search_on_branin(name):
    ours, random = ([regret(each, seed) for seed in range(3)] for each in (name, "random"))
    assert np.mean(ours) < np.mean(random)


@each_searcher
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_the_optimum_is_found_beside_diverged_candidates(name, mode, sign):
    def score(params):
        x = params["x"]
        return math.nan if x > 0.8 else sign * (1e300 if x > 0.55 else (x - 0.3) ** 2)

    late = [p["x"] for batch in batches(make(name, LINE, mode), score, 6)[3:] for p in batch]
    assert np.median(np.abs(np.array(late) - 0.3)) < 0.12  # chance gives 0.25


@each_searcher
def test_proposals_in_a_mixed_space_are_valid_and_distinct(name):
    done = batches(make(name, MIXED), lambda p: p["rate"] + p.get("momentum", 1), 4)
    proposals = [params for batch in done for params in batch]
    assert len(set(map(repr, proposals))) == 16
    for params in proposals:
        assert ("momentum" in params) is params["heavy"]
        assert params["layers"] in ([8], [8, 8], None)
        assert type(params["steps"]) is int and 1 <= params["steps"] <= 9
        assert 1e-4 <= params["rate"] <= 1


@each_searcher
def test_a_batch_differs_even_in_a_space_that_is_used_up(name):
    space = {"k": {"type": "int", "lower": 1, "upper": 4}}
    for batch in batches(make(name, space), lambda params: params["k"], 2):
        assert sorted(params["k"] for params in batch) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("at_nine", "expected"), [([0.1, 0.5, 0.8], 0.2), ([0.1, 0.3, 0.5, 0.8], 0.8)]
)
def test_bohb_follows_the_largest_round_with_enough_results(at_nine, expected):
    proposals = []
    for seed in range(21):
        searcher = BohbSearcher(Space(LINE), seed)
        searcher.metric = "score"
        tell(searcher, [k / 10 for k in range(11)], round=1, best=0.2)
        tell(searcher, at_nine, round=9, best=0.8)
        proposals.append(searcher.suggest("next")["x"])
    assert np.median(proposals) == pytest.approx(expected, abs=0.2)


def test_bohb_leaves_a_third_of_its_candidates_to_chance(monkeypatch):
    modelled = []
    monkeypatch.setattr(BohbSearcher, "_proposals", lambda *_: modelled.append(1) or ())
    searcher = BohbSearcher(Space(LINE), 0)
    searcher.metric = "score"
    tell(searcher, [0.1, 0.2, 0.3, 0.4], round=1, best=0.2)
    for k in range(600):
        searcher.suggest(f"next {k}")
    assert 360 < len(modelled) < 440


def test_optuna_is_quiet_and_keeps_the_users_verbosity(caplog):
    import optuna

    verbosity, logger = optuna.logging.get_verbosity(), logging.getLogger("optuna")
    logger.addHandler(caplog.handler)
    try:
        with warnings.catch_warnings(action="error"):
            batches(make("tpe", MIXED), lambda params: params["rate"], 3)
        assert not caplog.records
        optuna.create_study()
        assert caplog.records
    finally:
        logger.removeHandler(caplog.handler)
    assert optuna.logging.get_verbosity() == verbosity


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_taming_keeps_the_order_and_puts_a_failure_last(losses):
    values = robust_losses(np.array([*sorted(losses), math.inf]))
    assert np.isfinite(values).all() and (np.diff(values) >= 0).all() and values[-1] > values[-2]


def test_expected_improvement_matches_the_normal_tables():
    gains = expected_improvement(np.array([0.0, -1.0, -2.0]), np.array([1.0, 1.0, 0.0]), 0.0)
    assert gains == pytest.approx([0.39894, 1.08332, 2.0], abs=1e-5)

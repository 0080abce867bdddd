import json
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import ConfigError, Space
from fedhpo.search.sampling import RandomSearcher, SobolSearcher


def when(kind, parent, value, child="c"):
    return {"type": kind, "child": child, "parent": parent, "value": value}


MIXED = {
    "momentum": {"type": "float", "lower": 0, "upper": 0.99},
    "lr": {"type": "float", "lower": "1e-15", "upper": 10, "log": True},
    "steps": {"type": "int", "lower": 1, "upper": 4},
    "width": {"type": "int", "lower": 1, "upper": 1000, "log": True},
    "any": [True, 1, 0.5, "a", [1, 2]],
    "condition": when("equal", "any", "a", child="momentum"),
}


def test_the_unit_cube_follows_each_scale():
    space = Space(MIXED)
    point = space.to_unit({"lr": 1e-11, "steps": 4, "any": 1})
    assert point == pytest.approx([0.5, 0.25, 0.875, 0.5, 0.3])
    assert space.from_unit([2] * 5) == {"lr": 10, "steps": 4, "width": 1000, "any": [1, 2]}
    assert space.from_unit([-1] * 5) == {"lr": 1e-15, "steps": 1, "width": 1, "any": True}


@given(st.lists(st.floats(0, 1), min_size=5, max_size=5))
def test_any_point_gives_plain_params_in_bounds_that_encode_to_themselves(point):
    space = Space(MIXED)
    params = space.from_unit(point)
    assert json.loads(json.dumps(params)) == params
    assert 1e-15 <= params["lr"] <= 10
    assert type(params["width"]) is int
    assert ("momentum" in params) == (params["any"] == "a")
    again = space.from_unit(space.to_unit(params))
    assert repr(again.pop("any")) == repr(params.pop("any"))
    assert again == pytest.approx(params)


def test_draws_are_uniform_on_each_scale():
    space, rng = Space(MIXED), np.random.default_rng(0)
    draws = [space.sample(rng) for _ in range(2000)]
    counts = Counter(draw["steps"] for draw in draws)
    assert [counts[steps] for steps in (1, 2, 3, 4)] == pytest.approx([500] * 4, abs=80)
    assert np.mean([draw["lr"] < 1e-7 for draw in draws]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("condition", "active"),
    [
        (when("equal", "n", 2), {2}),
        (when("not_equal", "n", 2), {1, 3}),
        (when("less", "n", 2), {1}),
        (when("greater", "n", 2), {3}),
        (when("in", "n", [1, 2]), {1, 2}),
        ({"type": "and", "child": when("greater", "n", 1), "parent": when("less", "n", 3)}, {2}),
        ({"type": "or", "child": when("equal", "n", 1), "parent": when("equal", "n", 3)}, {1, 3}),
    ],
)
@pytest.mark.parametrize("parent", [[1, 2, 3], {"type": "int", "lower": 1, "upper": 3}])
def test_conditions_decide_which_combinations_exist(parent, condition, active):
    space = Space({"c": ["x", "y"], "n": parent, "condition1": condition})
    grid = pickle.loads(pickle.dumps(space)).grid()
    assert {params["n"] for params in grid if "c" in params} == active
    assert len(grid) == 3 + len(active)


def test_the_child_of_an_inactive_parent_is_inactive():
    conditions = {"one": when("not_equal", "b", 0), "two": when("equal", "a", 1, child="b")}
    space = Space({"c": [0, 1], "b": [0, 1], "a": [0, 1], **conditions})
    assert space.active({"a": 0, "b": 1, "c": 1}) == {"a": 0}


def test_a_grid_is_distinct_and_in_order_and_an_empty_space_has_one_point():
    grid = Space({"a": [1, 2, 1.0], "b": {"c": ["x", "y"]}}).grid()
    assert [(p["a"], p["b.c"]) for p in grid] == [(1, "x"), (1, "y"), (2, "x"), (2, "y")]
    assert Space({}).grid() == [SobolSearcher(Space({}), 0).suggest("0")] == [{}]


@pytest.mark.parametrize(("kind", "message"), [("float", "no grid"), ("int", "limit of 100,000")])
def test_a_grid_without_end_is_refused(kind, message):
    with pytest.raises(ConfigError, match=message):
        Space({"a": {"type": kind, "lower": 0, "upper": 10**12}}).grid()


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"a": 3}, "a: must be a list of choices"),
        ({"a": []}, "at least one value"),
        ({"a": {"lower": 0, "upper": 1}}, "'type' is missing"),
        ({"a": {"type": "flaot"}}, "Did you mean 'float'"),
        ({"a": {"type": "int", "lower": 0, "uper": 1}}, "Did you mean 'upper'"),
        ({"a": {"type": "int", "lower": 2, "upper": 1}}, "must be below"),
        ({"a": {"type": "float", "lower": 0, "upper": float("inf")}}, "a: upper: must be a finite"),
        ({"a": {"type": "float", "lower": 0, "upper": 1, "log": True}}, "above 0"),
        ({"c": [1], "if": when("equal", "b", 1)}, "'b' is not in the space"),
        ({"c": [1], "b": [1], "if": when("equal", "b", 2)}, "not among the choices"),
        ({"c": [1], "b": ["x"], "if": when("less", "b", 2)}, "compares numbers"),
        ({"c": [1], "if": when("equal", "c", 1)}, "circle"),
    ],
)
def test_a_faulty_space_is_refused(mapping, message):
    with pytest.raises(ConfigError, match=message):
        Space(mapping)


@pytest.mark.parametrize("searcher", [RandomSearcher, SobolSearcher])
def test_suggestions_depend_only_on_the_seed_and_their_number(searcher):
    plain, told, other = (searcher(Space(MIXED), seed) for seed in (1, 1, 2))
    for number in range(5):
        params = plain.suggest(str(number))
        assert told.suggest("any") == params != other.suggest(str(number))
        told.on_trial_complete("any", {"score": number})


def test_sobol_puts_one_of_16_points_in_each_sixteenth():
    searcher = SobolSearcher(Space({"a": {"type": "int", "lower": 0, "upper": 15}}), 3)
    assert sorted(searcher.suggest(str(k))["a"] for k in range(16)) == list(range(16))

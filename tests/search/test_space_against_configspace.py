import ConfigSpace as cs
import numpy as np
import pytest
from ConfigSpace.util import generate_grid

from fedhpo import Space


@pytest.mark.parametrize("log", [False, True])
def test_a_range_has_configspaces_unit_encoding(log):
    theirs = cs.Float("x", (1e-3, 5.0), log=log)
    ours = Space({"x": {"type": "float", "lower": 1e-3, "upper": 5.0, "log": log}})
    for unit in np.linspace(0, 1, 11):
        assert ours.from_unit([unit])["x"] == pytest.approx(theirs.to_value(unit))
        assert ours.to_unit({"x": theirs.to_value(unit)})[0] == pytest.approx(unit, abs=1e-9)


def test_conditions_activate_the_same_keys_as_configspaces():
    theirs = cs.ConfigurationSpace({"a": ["u", "v", "w"], "n": (1, 4), "b": [0, 1], "c": [0, 1]})
    a, n, b, c = (theirs[name] for name in "anbc")
    theirs.add(cs.OrConjunction(cs.EqualsCondition(b, a, "u"), cs.GreaterThanCondition(b, n, 3)))
    theirs.add(cs.AndConjunction(cs.InCondition(c, a, ["u", "v"]), cs.LessThanCondition(c, n, 3)))

    def when(kind, child, parent, value):
        return {"type": kind, "child": child, "parent": parent, "value": value}

    either = {"child": when("equal", "b", "a", "u"), "parent": when("greater", "b", "n", 3)}
    both = {"child": when("in", "c", "a", ["u", "v"]), "parent": when("less", "c", "n", 3)}
    ours = Space(
        {
            "a": ["u", "v", "w"],
            "n": {"type": "int", "lower": 1, "upper": 4},
            "b": [0, 1],
            "c": [0, 1],
        }
        | {"condition1": {"type": "or", **either}, "condition2": {"type": "and", **both}}
    )
    expected = {frozenset(dict(point).items()) for point in generate_grid(theirs, {"n": 4})}
    assert {frozenset(params.items()) for params in ours.grid()} == expected

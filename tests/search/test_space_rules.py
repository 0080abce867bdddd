"""Steps, forbidden combinations and ranges by branch."""

import itertools
import pickle
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedhpo
from fedhpo import ConfigError, Space
from fedhpo.search.sampling import RandomSearcher, SobolSearcher
from fedhpo.search.space import nearest_points
from tests.commands import SMALL, cli, write_config

LR, TYPE = "train.optimizer.lr", "train.optimizer.type"


def floats(lower, upper, **more):
    return {"type": "float", "lower": lower, "upper": upper, **more}


def ints(lower, upper, **more):
    return {"type": "int", "lower": lower, "upper": upper, **more}


def draws(space, count):
    rng = np.random.default_rng(100)
    return [space.sample(rng) for _ in range(count)]


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        (floats(0, 0.7, step=0.1), [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]),
        (floats(-0.15, 0.2, q=0.1), [-0.15, -0.05, 0.05, 0.15]),
        (floats(0.1, 0.7 - 0.4, step=0.1), [0.1, 0.2, 0.3]),
        (floats(1e-5, 4e-5, step=1e-5), [1e-5, 2e-5, 3e-5, 4e-5]),
        (ints(8, 39, step=8), [8, 16, 24, 32]),
    ],
)
def test_a_step_gives_the_decimals_that_one_would_write_and_each_as_often(entry, values):
    space = Space({"x": entry})
    assert repr([params["x"] for params in space.grid()]) == repr(values)
    units = (np.arange(10 * len(values)) + 0.5) / (10 * len(values))
    assert Counter(space.from_unit([u])["x"] for u in units) == dict.fromkeys(values, 10)
    assert [space.from_unit(space.to_unit({"x": v}))["x"] for v in values] == values
    searcher = RandomSearcher(space, 100)
    assert sorted(searcher.suggest("")["x"] for _ in values) == values


def test_steps_on_a_log_scale_favour_the_small_values():
    counts = Counter(p["x"] for p in draws(Space({"x": ints(2, 32, step=10, log=True)}), 500))
    assert [value for value, _ in counts.most_common()] == [2, 12, 22, 32]


BY_OPTIMISER = {
    LR: [
        floats(0.01, 1, log=True, when={TYPE: "SGD"}),
        floats(1e-4, 1e-2, log=True, when={TYPE: ["Adam"]}),
    ],
    TYPE: ["SGD", "Adam", "Adagrad"],
}


def test_each_branch_spreads_its_own_range_over_the_axis():
    space = Space(BY_OPTIMISER)
    assert space.from_unit([0.5, 0.1]) == {LR: pytest.approx(0.1), TYPE: "SGD"}
    assert space.from_unit([0.5, 0.5]) == {LR: pytest.approx(1e-3), TYPE: "Adam"}
    assert space.from_unit([0.5, 0.9]) == {TYPE: "Adagrad"}
    assert space.to_unit({LR: 0.01, TYPE: "SGD"})[0] == 0
    assert space.to_unit({LR: 0.01, TYPE: "Adam"})[0] == 1
    assert space.active({LR: 0.5, TYPE: "Adam", "other": 1}) == {LR: 0.01, TYPE: "Adam", "other": 1}


@pytest.mark.parametrize("searcher", [RandomSearcher, SobolSearcher])
def test_draws_are_uniform_on_what_is_allowed(searcher):
    corner = {"x": {"greater": 0.5}, "y": {"greater": 0.5}}
    suggest = searcher(
        Space({"x": floats(0, 1), "y": floats(0, 1), "forbidden": corner}), 100
    ).suggest
    quarters = Counter((p["x"] >= 0.5, p["y"] >= 0.5) for p in map(suggest, range(900)))
    assert len(quarters) == 3
    assert all(255 < count < 345 for count in quarters.values())


def test_the_later_key_of_a_forbidden_combination_moves_as_little_as_it_must():
    rule = {"a": "p", "x": {"greater": 0.2, "less": 0.8}}
    space = Space({"a": ["p", "q"], "x": floats(0, 1), "forbidden": [rule]})
    assert [space.from_unit([0, x])["x"] for x in (0.1, 0.4, 0.6)] == [0.1, 0.2, 0.8]
    assert space.active({"a": "p", "x": 0.3}) == {"a": "p", "x": 0.2}
    assert space.active({"x": 0.3}) == {"x": 0.3}


def test_the_only_allowed_point_of_many_ranges_is_found():
    keys = [f"x{k}" for k in range(12)]
    rules = [{key: {side: 0.25}} for key in keys for side in ("less", "greater")]
    space = Space({key: floats(0, 1) for key in keys} | {"forbidden": rules})
    assert draws(space, 1) == [dict.fromkeys(keys, 0.25)]


VALUES = {"a": ["p", "q", "r"], "n": [1, 3, 5], "x": [0.0, 0.1, 0.2, 0.3, 0.5, 0.9], "c": [0, 1]}
FINITE = {
    "x": [floats(0, 0.3, step=0.1, when={"a": "p"}), {"type": "cate", "choices": [0.5, 0.9]}],
    "a": VALUES["a"],
    "n": ints(1, 5, step=2),
    "c": VALUES["c"],
    "if": {"type": "greater", "child": "c", "parent": "n", "value": 1},
}
POINTS = [
    {"x": x, "a": a, "n": n} | ({} if c is None else {"c": c})
    for a, n in itertools.product(VALUES["a"], VALUES["n"])
    for x in (VALUES["x"][:4] if a == "p" else VALUES["x"][4:])
    for c in (VALUES["c"] if n > 1 else [None])
]
RULES = st.fixed_dictionaries(
    {}, optional={key: st.lists(st.sampled_from(own), min_size=1) for key, own in VALUES.items()}
).filter(bool)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(RULES, min_size=1, max_size=6))
def test_a_space_gives_exactly_what_no_rule_forbids(rules):
    allowed = [
        point
        for point in POINTS
        if not any(all(point.get(key) in own for key, own in rule.items()) for rule in rules)
    ]
    if not allowed:
        with pytest.raises(ConfigError, match="nothing is left"):
            Space(FINITE | {"forbidden": rules})
        return
    space = pickle.loads(pickle.dumps(Space(FINITE | {"forbidden": rules})))
    assert sorted(map(repr, space.grid())) == sorted(map(repr, allowed))
    units = np.random.default_rng(100).random((20, 4))
    decoded = list(map(space.from_unit, units))
    assert all(p in allowed for p in [*decoded, *draws(space, 5), *map(space.active, POINTS)])
    assert all(space.active(p) == p == space.from_unit(space.to_unit(p)) for p in allowed)
    points = np.nan_to_num(nearest_points(space, units), nan=0.5)
    assert list(map(space.from_unit, points)) == decoded


AB = {"a": ["p", "q"], "x": floats(0, 1)}
ON_A = {"type": "equal", "child": "x", "parent": "a", "value": "p"}


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"x": floats(0, 1, step=0)}, "step must be above 0"),
        ({"x": floats(0, 1, step=2)}, "wider than the range"),
        ({"x": floats(0, 1, step=1e-20)}, "too fine"),
        ({"x": ints(0, 9, step=0.5)}, "x: step: must be"),
        ({"x": floats(0, 1, steps=0.1)}, "'step'"),
        ({"x": floats(0, 1, step=0.1, q=0.1)}, "Keep one"),
        ({"forbidden": [{"a": "p"}, {"a": "q"}]}, "every combination of a is forbidden"),
        ({"forbidden": [{"a": "z"}]}, "not among the choices of a"),
        ({"forbidden": [{"aa": "p"}]}, "'aa' is not in the space"),
        ({"forbidden": [{"x": [0.1, 0.5]}]}, "{greater: 0.1, less: 0.5}"),
        ({"forbidden": [{"x": {"lower": 0.1}}]}, "less, greater, in"),
        ({"forbidden": [{"x": {"greater": 0.6, "less": 0.2}}]}, "no value of x"),
        ({"forbidden": [{}]}, "keys with values"),
        ({"x": floats(0, 1, step=0.5), "forbidden": {"x": 0.3}}, "not among the values of x"),
        ({"forbidden1": {"type": "forbidden", "a": "p"}}, "Write forbidden: ["),
        ({"x": floats(0, 1, forbidden=[0.5])}, "Write forbidden: ["),
        ({"c": ON_A | {"lower": 0, "upper": 0.5}}, "list them under the key"),
        ({"x": {"parent": "a", "p": floats(0, 1)}}, "list them under the key"),
        ({"x": floats(0, 1, parent="a")}, "list them under the key"),
        ({"x": [floats(0, 1), floats(1, 2, when={"a": "p"})]}, "only the last branch"),
        ({"x": [floats(0, 1, when={"a": "p"})] * 2}, "would never apply"),
        ({"x": [floats(0, 1, when="p")]}, "keys with values"),
        ({"x": [floats(0, 1, when={"x": {"less": 0.5}})]}, "circle"),
        ({"x": [floats(0, 1, when={"a": "p"}), {"type": "cate", "choices": ["z"]}]}, "numbers"),
    ],
)
def test_a_near_miss_is_told_the_way_out(entries, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        Space(AB | entries)


def test_a_key_of_ones_own_may_still_be_called_forbidden():
    assert Space({"forbidden": [True, False]}).grid() == [{"forbidden": True}, {"forbidden": False}]


def test_a_config_converts_the_rules_and_check_lists_them():
    steps = {"train.local_update_steps": ints(2, 8, step=2)}
    rule = {"train": {"optimizer.type": "adam", "local_update_steps": {"greater": 4}}}
    path = write_config(SMALL | {"hpo": {"ss": BY_OPTIMISER | steps | {"forbidden": [rule]}}})
    listed = cli("check", path).stdout
    assert f"{LR}: float from 0.01 to 1.0, log scale, where {TYPE} is SGD" in listed
    assert "int from 2 to 8 in steps of 2" in listed
    assert f"forbidden: {TYPE} is Adam and train.local_update_steps > 4" in listed
    cfg = fedhpo.load_config(path)
    with open("again.yaml", "w") as file:
        file.write(cfg.dump())
    assert fedhpo.load_config("again.yaml").hpo.ss == cfg.hpo.ss


@pytest.mark.parametrize(
    ("hpo", "words"),
    [
        ({"ss": {LR: [floats(0.1, 1), floats(1, 2)]}}, "list them under the key"),
        ({"ss": BY_OPTIMISER | {LR: [floats(-1, 1, when={TYPE: "SGD"})]}}, LR),
        ({"ss": BY_OPTIMISER, "forbidden": [{TYPE: "SGD"}]}, "hpo.ss.forbidden"),
        ({"fedex.ss": {LR: [0.1, 1], "forbidden": [{LR: 1}]}}, "arms cannot be forbidden"),
    ],
)
def test_a_config_refuses_rules_in_the_wrong_place(hpo, words):
    with pytest.raises(ConfigError, match=words):
        fedhpo.load_config({"hpo": hpo})

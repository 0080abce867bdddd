import math
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo import TRIAL_INDEX, Repeater


class Listening(fedhpo.Searcher):
    def __init__(self, limit=99):
        super().__init__("loss", "min")
        self.limit, self.asked, self.told = limit, [], []

    def suggest(self, trial_id):
        self.asked.append(trial_id)
        return {"x": [len(self.asked)]} if len(self.asked) <= self.limit else None

    def on_trial_complete(self, trial_id, result=None, **kwargs):
        self.told.append((trial_id, result, kwargs))


def test_each_suggestion_is_handed_out_as_independent_copies():
    repeater = Repeater(inner := Listening(limit=2), repeat=2)
    repeater.suggest("a")["x"].append("changed")
    assert [repeater.suggest(name) for name in "bcde"] == [
        {"x": [1], TRIAL_INDEX: 1},
        {"x": [2], TRIAL_INDEX: 0},
        {"x": [2], TRIAL_INDEX: 1},
        None,
    ]
    assert (inner.asked, repeater.metric, repeater.mode) == (["a", "c", "e"], "loss", "min")
    assert Repeater(Listening(), set_index=False).suggest("a") == {"x": [1]}


@given(st.permutations([("a", {"loss": 1.0}), ("b", None), ("c", {"loss": 2.0}), ("d", {"x": 9})]))
def test_the_inner_searcher_is_told_the_mean_once_in_any_order(reports):
    repeater = Repeater(inner := Listening(), repeat=4)
    for name in "abcd":
        repeater.suggest(name)
    for name, result in [*reports, reports[0]]:
        repeater.on_trial_complete(name, result, by=name)
    assert inner.told == [("a", {"loss": 1.5}, {"by": reports[-1][0]})]


def test_a_group_waits_for_members_that_were_not_yet_handed_out_and_all_nan_is_quiet():
    repeater = Repeater(inner := Listening(), repeat=2)
    for name in "ab":
        assert inner.told == []
        repeater.suggest(name)
        with warnings.catch_warnings(action="error"):
            repeater.on_trial_complete(name, {"loss": math.nan})
    assert math.isnan(inner.told[0][1]["loss"])
    with pytest.raises(KeyError, match="stranger"):
        repeater.on_trial_complete("stranger")


def test_run_counts_groups_and_tells_each_before_it_asks_for_the_next():
    class Patient(Listening):
        def suggest(self, trial_id):
            assert len(self.told) == len(self.asked)
            return super().suggest(trial_id)

    def trainable(config):
        return {"loss": config["x"][0] + config[TRIAL_INDEX]}

    analysis = fedhpo.run(trainable, search_alg=Repeater(inner := Patient(), 3), num_samples=2)
    assert len(analysis.trials) == 6
    firsts = [trial.trial_id for trial in analysis.trials[::3]]
    assert inner.told == [(firsts[0], {"loss": 2.0}, {}), (firsts[1], {"loss": 3.0}, {})]
    with pytest.raises(ValueError, match="not both"):
        fedhpo.run(trainable, search_alg=Repeater(Listening(), 3), repeat=2)

"""The analysis of runs of a user's own training code."""

import itertools
import math
import os
import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import fedhpo
from fedhpo import Checkpoint, ExperimentAnalysis
from fedhpo.analysis.frames import undominated

NAN, INF = math.nan, math.inf


def run(trainable, config=None, **options):
    return fedhpo.run(trainable, config=config or {}, **{"name": "e", "local_dir": "."} | options)


def curves(by_name, **options):
    """A trial for each name, which reports its values as `x`, each with a checkpoint."""

    def train(config):
        for step, value in enumerate(by_name[config["name"]]):
            if value == "raise":
                raise RuntimeError("planted")
            with fedhpo.checkpoint_dir(step) as path:
                Path(path, "value").write_text(str(value))
            fedhpo.report(x=value, inner={"minus": -value})

    config = {"name": fedhpo.grid_search(list(by_name)), "nest": {"a": 1}}
    return run(train, config, **options)


@pytest.fixture
def two():
    return curves({"A": [0.9, 0.5], "B": [0.6, 0.7]}, metric="x", mode="max", name="a[1]")


def test_the_scope_chooses_between_the_last_the_best_and_the_mean(two):
    best = {scope: two.get_best_config(scope=scope)["name"] for scope in ("last", "all", "avg")}
    assert best == {"last": "B", "all": "A", "avg": "A"}
    assert two.get_best_config("inner/minus", "max")["name"] == "A"
    assert ExperimentAnalysis("a[1]", default_mode="min").best_config["name"] == "A"
    assert two.trials[0].metric_analysis["x"] == {"last": 0.5, "min": 0.5, "max": 0.9, "avg": 0.7}


def test_the_best_members_all_speak_of_the_winner(two):
    winner = two.trials[1]
    assert two.best_trial == winner == ExperimentAnalysis("a[1]").best_trial
    assert two.best_config == {"name": "B", "nest": {"a": 1}}
    assert two.best_logdir == two.get_best_logdir() == os.path.abspath(f"a[1]/{winner.trial_id}")
    assert two.best_result["x"] == two.best_result_df.loc[winner.trial_id, "x"] == 0.7
    assert list(two.best_dataframe["x"]) == [0.6, 0.7]
    assert Path(two.best_checkpoint, "value").read_text() == "0.7"
    assert two.results[winner.trial_id]["inner"] == {"minus": -0.7}
    assert list(two.results_df["inner/minus"]) == [-0.5, -0.7]
    assert two.stats()["trials"] == 2 and two.stats()["rounds"] == 4
    assert two.runner_data()["config"]["hpo"]["metric"] == "x"


def test_the_dataframe_has_the_best_row_only_if_a_mode_is_passed(two):
    assert list(two.dataframe()["x"]) == list(two.dataframe("x")["x"]) == [0.5, 0.7]
    best = two.dataframe("x", "max")
    assert list(best["x"]) == [0.9, 0.7] and list(best["training_iteration"]) == [1, 2]
    assert list(best["config/nest/a"]) == [1, 1]
    assert list(best["logdir"]) == list(two.trial_dataframes)


def test_bad_questions_are_refused(two):
    for ask, words in [
        (lambda: two.dataframe(mode="max"), "without a metric"),
        (lambda: two.get_best_trial("inner/minsu"), "Unknown metric.*Did you mean 'inner/minus'"),
        (lambda: two.get_best_trial(mode="high"), "'min' or 'max'"),
        (lambda: two.get_best_trial(scope="first"), "scope"),
        (lambda: two.set_filetype("xml"), "'csv' or 'json'"),
        (lambda: two.get_last_checkpoint(f"other/{two.trials[0].trial_id}"), "not a trial"),
        (lambda: two.pareto_front([]), "needs metrics"),
    ]:
        with pytest.raises(ValueError, match=words):
            ask()


def test_a_mode_that_is_taken_from_another_metric_is_announced(two, caplog):
    assert two.get_best_config("inner/minus")["name"] == "A"
    assert "No mode is given for 'inner/minus'" in caplog.text


def test_a_run_without_a_metric_takes_it_from_the_question():
    analysis = curves({"A": [1], "B": [2]})
    with pytest.raises(ValueError, match="no metric"):
        analysis.get_best_trial()
    with pytest.raises(ValueError, match="no mode"):
        analysis.get_best_trial("x")
    assert analysis.get_last_checkpoint() == analysis.trials[0].checkpoint
    told = ExperimentAnalysis("e", "x", "max")
    assert told.best_config["name"] == told.best_group["config/name"] == "B"
    assert curves({"A": [1], "B": [2]}, metric="x").get_best_config(mode="max")["name"] == "B"


def test_checkpoints_are_listed_with_their_values_and_unfinished_ones_are_not():
    analysis = curves({"A": [NAN, 1.0, 2.0]}, name="b[x]")
    (trial,) = analysis.trials
    shutil.copytree(trial.checkpoint, Path(trial.logdir, "checkpoint_tmpxyz"))
    paths, iterations = zip(*analysis.get_trial_checkpoints_paths(trial.logdir), strict=True)
    assert iterations == (1, 2, 3)
    assert [Path(path, "value").read_text() for path in paths] == ["nan", "1.0", "2.0"]
    best = analysis.get_best_checkpoint(trial, "x", "min")
    assert isinstance(best, Checkpoint) and best.path == paths[1] == best and best in {paths[1]}
    shutil.rmtree(paths[2])
    assert analysis.get_last_checkpoint(trial) == paths[1]


def test_what_is_not_finite_never_wins():
    for losses in itertools.permutations([NAN, 0.4, INF, 0.2]):
        analysis = curves({str(loss): [loss] for loss in losses}, metric="x", mode="min")
        for scope in ("last", "all", "avg"):
            assert analysis.get_best_config(scope=scope)["name"] == "0.2"
        assert analysis.get_best_config("x", "max")["name"] == "0.4"


def test_nothing_is_best_if_nothing_is_finite():
    analysis = run(lambda config: NAN, num_samples=2, metric="_metric", mode="max")
    assert math.isnan(analysis.trials[0].last_result["_metric"])
    assert analysis.best_trial is analysis.best_result is analysis.best_group is None
    assert analysis.best_checkpoint is analysis.best_dataframe is analysis.best_result_df is None
    assert analysis.get_best_logdir(scope="all") is None
    assert analysis.get_best_config("reward", "max") is None
    assert len(analysis.dataframe("_metric", "max")) == 2


def test_a_trial_that_raised_does_not_win_by_its_last_value():
    analysis = curves({"A": [9, "raise"], "B": [1, 2]})
    assert [trial.status for trial in analysis.trials] == ["ERROR", "TERMINATED"]
    assert "planted" in analysis.trials[0].error
    assert analysis.get_best_config("x", "max")["name"] == "B"
    assert analysis.get_best_config("x", "max", "all")["name"] == "A"


def test_groups_are_judged_by_all_their_repeats():
    losses = {"A": [0.1, 0.9, 0.8], "B": [0.4] * 3, "C": [0.1, NAN, NAN]}
    analysis = run(
        lambda config: {"loss": losses[config["name"]].pop(0)},
        {"name": fedhpo.grid_search(list(losses))},
        metric="loss",
        mode="min",
        repeat=3,
    )
    groups = analysis.groups_df
    assert list(groups["config/name"]) == ["B", "A", "C"] and list(groups["n"]) == [3, 3, 1]
    half = 4.303 * 0.4359 / math.sqrt(3)
    assert list(groups.loc[1, ["mean", "std", "ci_low", "ci_high"]]) == pytest.approx(
        [0.6, 0.436, 0.6 - half, 0.6 + half], abs=1e-3
    )
    assert analysis.best_trial == analysis.trials[3] and analysis.best_group["mean"] == 0.4


@pytest.mark.parametrize(
    "values",
    [
        [0.1 + 0.2, 1e-300, 3.0],
        [1, 2, 2**60 + 1],
        [NAN, INF, 1.5],
        [True, False],
        ["003", 'a,\n"b', "NA"],
        ["=1+1", "'=1+1", "", "3", "True", "a\rb"],
        [1, "one"],
        ["1", None],
        [[1, 2], [3]],
    ],
)
def test_both_file_types_give_what_was_reported(values):
    def train(config):
        for value in values:
            fedhpo.report(value=value)

    analysis = run(train)
    (from_csv,) = analysis.fetch_trial_dataframes().values()
    analysis.set_filetype("json")
    assert_frame_equal(from_csv, *analysis.trial_dataframes.values(), check_exact=True)
    read = [cell if cell == cell else None for cell in from_csv["value"]]
    assert read == [None if value in (NAN, INF) else value for value in values]


def test_histories_come_from_the_chosen_file(two):
    Path(two.best_logdir, "result.json").unlink()
    assert list(two.best_dataframe["x"]) == [0.6, 0.7]
    two.set_filetype("json")
    with pytest.raises(ValueError, match="damaged"):
        two.fetch_trial_dataframes()


def test_each_analysis_stays_with_its_own_run(monkeypatch):
    first = curves({"A": [1, 2]}, metric="x", mode="max")
    pickled = pickle.dumps(first)
    curves({"B": [3], "C": [4]}, metric="x", mode="max")
    assert ExperimentAnalysis("e").best_config["name"] == "C"
    earlier = ExperimentAnalysis("e/previous/1")
    monkeypatch.chdir("e")
    for analysis in (first, pickle.loads(pickled), earlier):
        assert [list(df["x"]) for df in analysis.fetch_trial_dataframes().values()] == [[1, 2]]
        assert Path(analysis.best_checkpoint, "value").read_text() == "2"
        assert analysis.stats()["trials"] == 1


def test_a_config_with_live_objects_is_pickled_with_their_names():
    def double(x):
        return 2 * x

    analysis = run(lambda config: config["fn"](1), {"fn": double}, metric="_metric", mode="max")
    assert analysis.best_config["fn"] is double
    assert pickle.loads(pickle.dumps(analysis)).best_config["fn"].endswith("double")


def test_the_pareto_front_holds_the_trade_offs():
    points = [(1, 1), (2, 3), (3, 2), (4, 4), (0, NAN)]
    analysis = run(
        lambda config: dict(zip(("cost", "gain"), points[config["i"]], strict=True)),
        {"i": fedhpo.grid_search(list(range(5)))},
    )
    assert list(analysis.pareto_front({"cost": "min", "gain": "max"})["config/i"]) == [0, 1, 3]


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=12))
def test_the_front_is_what_comparing_all_pairs_gives(costs):
    def beaten(cost):
        return any(o != cost and all(map(int.__le__, o, cost)) for o in costs)

    assert sorted(undominated(costs)) == [i for i, cost in enumerate(costs) if not beaten(cost)]

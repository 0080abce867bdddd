"""Heat maps, and the final repeats."""

import json
import math
import re
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedhpo
from tests.commands import SMALL, cli_json, report_of
from tests.scripted import LR, ScriptedRunner, run_scripted, scripted_config

STEPS, DECAY = "train.local_update_steps", "train.optimizer.weight_decay"
TYPE, MOMENTUM = "train.optimizer.type", "train.optimizer.momentum"
RATES = {"type": "float", "lower": 1e-4, "upper": 1.0, "log": True}


def searched(scheduler, formula, rounds=1, **hpo):
    """The analysis of a search whose score is `formula(params, round, repeat)`."""
    runner = ScriptedRunner(lambda state, *rest: formula(*rest))
    cfg = scripted_config(scheduler, rounds, **hpo)
    run_scripted(cfg, runner, start="overwrite")
    return fedhpo.ExperimentAnalysis(cfg.hpo.working_folder)


def cells(figure):
    trace = figure.data[0]
    return {
        (x, y): score
        for y, row in zip(trace.y, trace.z, strict=True)
        for x, score in zip(trace.x, row, strict=True)
    }


def maps_in(page):
    figures = json.loads(re.search(rb'id="figures">(.*?)</script>', page)[1])
    return [f for f in figures if f["data"] and f["data"][0]["type"] == "heatmap"]


def test_a_grid_has_a_cell_for_each_pair_with_its_best_over_the_other_keys():
    def formula(params, round, repeat):
        return math.inf if params[LR] == 9 else params[LR] * params[STEPS] + params[DECAY]

    space = {DECAY: [0.02, 0.01], LR: [2, 9, 0.5], STEPS: [4, 1]}
    analysis = searched("grid", formula, ss=space)
    figure = analysis.plot_heatmap(LR, "local_update_steps")
    assert (figure.data[0].x, figure.data[0].y) == (("0.5", "2", "9"), ("1", "4"))
    assert figure.data[0].z == ([0.51, 2.01, None], [2.01, 8.01, None])
    assert figure.data[0].text[0][0] == "★ 0.51"
    assert (figure.data[1].name, figure.data[1].x) == ("diverged or failed", ("9", "9"))
    page = report_of("hpo")
    assert b"val_loss by lr and local_update_steps, at round 1" in page  # the two that matter
    assert [found["data"][0]["z"] for found in maps_in(page)] == [list(figure.data[0].z)]


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.integers(3, 40))
def test_ranges_are_binned_on_their_own_scales(count):
    space = {LR: RATES, DECAY: {"type": "float", "lower": 0, "upper": 1}}
    analysis = searched("rs", lambda p, *_: p[LR] + p[DECAY], ss=space, init_cand_num=count)
    figure, configs = analysis.plot_heatmap(LR, DECAY), [t.config for t in analysis.trials]
    bins = len(figure.data[0].z)
    assert (figure.layout.xaxis.type, figure.layout.yaxis.type) == ("log", None)
    assert figure.data[0].x == pytest.approx([10 ** (4 * k / bins - 4) for k in range(bins + 1)])
    assert figure.data[0].y == pytest.approx([k / bins for k in range(bins + 1)])
    expected = [[None] * bins for _ in range(bins)]
    for p in sorted(configs, key=lambda p: -p[LR] - p[DECAY]):
        column = int((math.log10(p[LR]) + 4) / 4 * bins)
        expected[int(p[DECAY] * bins)][column] = p[LR] + p[DECAY]
    assert list(figure.data[0].z) == expected


def test_a_conditional_key_has_a_row_for_where_it_is_not_set():
    space = {TYPE: ["SGD", "Adam"], MOMENTUM: {"choices": [0.9, 0.5], "when": {TYPE: "SGD"}}}
    space[MOMENTUM]["type"] = "cate"
    analysis = searched("grid", lambda p, *_: p.get(MOMENTUM, 7), ss=space)
    found = cells(analysis.plot_heatmap(TYPE, MOMENTUM))
    assert {cell: score for cell, score in found.items() if score} == {
        ("SGD", "0.5"): 0.5,
        ("SGD", "0.9"): 0.9,
        ("Adam", "not set"): 7,
    }


def test_a_map_has_the_scores_of_one_round_and_no_child_of_changed_params():
    def halving(study):
        groups = [study.add({LR: lr, STEPS: steps}) for lr in (1, 2) for steps in (1, 3)]
        study.advance(groups, to_round=1)
        study.advance([groups[0], study.add({LR: 2, STEPS: 3}, parent=groups[1])], to_round=4)

    analysis = searched(halving, lambda p, round, _: p[LR] * p[STEPS] / round, 4)
    first = analysis.plot_heatmap(LR, STEPS)
    assert first.data[0].z == ([1, 2], [3, 6])
    assert first.layout.title.text.endswith("at round 1")
    assert cells(analysis.plot_heatmap(LR, STEPS, round=4)) == {("1", "1"): 0.25}
    with pytest.raises(ValueError, match=r"at round 2\. These have scores: 1, 4"):
        analysis.plot_heatmap(LR, STEPS, round=2)


def test_a_score_that_lacks_a_repeat_is_marked_and_gives_way_to_a_whole_one():
    def formula(params, round, repeat):
        return 1 / (not (repeat and params[DECAY] + params[LR] < 2.5)) + params[DECAY]

    space = {LR: [1, 2], STEPS: [1], DECAY: [0, 1]}
    trace = searched("grid", formula, ss=space, repeat=2).plot_heatmap(LR, STEPS).data[0]
    assert (trace.z, trace.text) == (([1, 2],), (["1*", "★ 2"],))


def test_users_values_stay_text_and_stay_apart():
    names = ["<b>", "x" * 30 + "a", "x" * 30 + "b", "", None, 1, "1"]
    space = {"net": {"name": fedhpo.grid_search(names)}, "k": fedhpo.grid_search([1, 1 + 1e-6])}
    analysis = fedhpo.run(lambda config: config["k"], space, mode="min")
    trace = analysis.plot_heatmap("config/net/name", "k").data[0]
    assert (len(set(trace.x)), trace.y) == (7, ("1", "1.000001"))
    assert "&lt;b&gt;" in trace.x
    assert "<b>" not in analysis.plot_heatmap("name", "k").to_json().replace("\\u003c", "<")


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [(LR, "lr", "two different params"), (LR, "train.local_steps", f"Did you mean '{STEPS}'")],
)
def test_keys_that_were_not_searched_are_named(x, y, cause):
    analysis = searched("grid", lambda *_: 1, ss={LR: [1, 2], STEPS: [1, 2]})
    with pytest.raises(ValueError, match=cause):
        analysis.plot_heatmap(x, y)


def test_there_is_no_map_without_scores_or_a_second_key():
    analysis = searched("grid", lambda *_: math.nan, ss={LR: [1, 2], STEPS: [1, 2]})
    assert not analysis.plot_heatmap(LR, STEPS).data
    searched("grid", lambda *_: 1, ss={LR: [1, 2], STEPS: [1]})
    assert not maps_in(report_of("hpo"))


def test_final_results_has_a_row_for_each_final_repeat():
    analysis = fedhpo.tune(fedhpo.load_config(SMALL, ["hpo.final_repeats=2"]))
    rows, name = analysis.final_results, "client_summarized_weighted_avg.test_avg_loss"
    assert list(rows["repeat"]) == [1, 2]
    assert set(rows[f"config/{LR}"]) == {analysis.best_config[LR]}
    again = [
        fedhpo.train(fedhpo.load_config("hpo/best_config.yaml", [f"hpo.trial_index={repeat}"]))
        for repeat in (1, 2)
    ]
    assert list(rows[name]) == pytest.approx([scores[name] for scores in again])
    assert rows["performance"].mean() == pytest.approx(
        cli_json("show", "hpo")["final"]["performance"]
    )
    page = report_of("hpo").decode()
    for trial_id, loss in rows[name].items():
        assert re.search(f"<tr><td>{trial_id}</td>.*<td>{loss:.4g}</td>", page)


def test_a_final_repeat_that_raised_has_its_row_and_is_not_in_the_mean():
    def formula(params, round, repeat):
        return repeat + 1 / (repeat != 2 or round < 2)

    rows = searched("grid", formula, 2, ss={LR: [1]}, final_repeats=3).final_results
    assert list(rows["performance"]) == pytest.approx([2, math.nan, 4], nan_ok=True)
    page, margin = report_of("hpo").decode(), 12.706 * statistics.stdev([2, 4]) / math.sqrt(2)
    assert "Left out of the means: 1 failed." in page
    assert f"<td>95% interval</td><td>{3 - margin:.4g} to {3 + margin:.4g}</td>" in page
    assert searched("grid", formula, 2, ss={LR: [1]}).final_results.empty

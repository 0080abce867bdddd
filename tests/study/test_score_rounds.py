"""`hpo.score_rounds`."""

import csv
import json
import math
import statistics
from pathlib import Path

import pytest

import fedhpo
from tests.commands import SMALL, cli, cli_json, report_of, write_config
from tests.scripted import LR, Killed, ScriptedRunner, run_scripted, scripted_config

LOSS = "client_summarized_weighted_avg.val_avg_loss"
ACC = "client_summarized_weighted_avg.val_acc"


def config(*overrides, **hpo):
    hpo = {"metric": LOSS, "init_cand_num": 3, "score_rounds": 3, **hpo}
    given = [f"hpo.{key}={json.dumps(value)}" for key, value in hpo.items()]
    return fedhpo.load_config(SMALL, [*given, *overrides])


def history(logdir, metric=LOSS):
    rows = map(json.loads, Path(logdir, "result.json").read_text().splitlines())
    return {row["training_iteration"]: row[metric] for row in rows}


def scores(analysis):
    return dict(zip(analysis.groups_df[f"config/{LR}"], analysis.groups_df["mean"], strict=True))


def squares(state, params, round, repeat):
    return params[LR] * round**2


def test_every_output_has_the_mean_and_says_so():
    write_config(config("eval.freq=1", scheduler="rs", final_repeats=1).to_dict())
    printed = " ".join(cli("tune", "tune.yaml").stdout.split())
    summary, analysis = cli_json("show", "hpo"), fedhpo.ExperimentAnalysis("hpo")
    means = [statistics.mean([*history(t.logdir).values()][-3:]) for t in analysis.trials]
    rows = csv.DictReader(Path("hpo/results.csv").read_text().splitlines())
    assert [float(row["performance"]) for row in rows] == pytest.approx(sorted(means))
    assert summary["best"]["performance"] == pytest.approx(min(means))
    fresh = history(Path("hpo", analysis.final_results.index[0]))
    assert summary["final"]["performance"] == pytest.approx((fresh[7] + fresh[8] + fresh[9]) / 3)
    assert "as the mean of the last 3 evaluations" in printed
    assert b"as the mean of the last 3 evaluations" in report_of("hpo")
    assert cli_json("train", "hpo/best_config.yaml")["performance"] == pytest.approx(min(means))
    said = cli("train", "hpo/best_config.yaml").stdout
    assert f"Score: val_avg_loss {min(means):.6g}, as the mean of the last 3" in said


@pytest.mark.parametrize("rounds_a_call", [1, 100])
@pytest.mark.parametrize(
    ("freq", "expected"), [(1, [1, 14 / 3, 50 / 3, 110 / 3]), (2, [1, 6.5, 15, 101 / 3])]
)
def test_the_mean_spans_advances_and_leaves_out_their_pauses(freq, expected, rounds_a_call):
    seen = []

    def pausing(study):
        group = study.add({LR: 1.0})
        for round in (1, 3, 5, 7):
            study.advance([group], to_round=round)
            seen.append(group.score)

    cfg = scripted_config(pausing, 7, score_rounds=3).with_params({"eval.freq": freq})
    run_scripted(cfg, ScriptedRunner(squares, rounds_a_call=rounds_a_call))
    assert seen[-4:] == pytest.approx(expected)


@pytest.mark.parametrize("die_after", [None, 1, 2])
def test_a_child_takes_its_ancestors_evaluations_up_to_its_birth_also_in_a_resume(die_after):
    def breeding(study):
        parent = study.add({LR: 1.0})
        study.advance([parent], to_round=2)
        child = study.add({LR: 0.5}, parent=parent)
        study.advance([parent, child], to_round=3)
        study.advance([study.add({LR: 0.25}, parent=child), child], to_round=4)

    cfg = scripted_config(breeding, 4, score_rounds=3)
    if die_after:
        with pytest.raises(Killed):
            run_scripted(cfg, ScriptedRunner(squares, die_after=die_after))
    found = [group.score for group in run_scripted(cfg, ScriptedRunner(squares)).groups]
    assert found == pytest.approx([(1 + 4 + 9) / 3, (4 + 4.5 + 8) / 3, (4 + 4.5 + 4) / 3])


@pytest.mark.parametrize(
    ("overrides", "hpo"),
    [
        (["eval.freq=2"], {"scheduler": "sha", "sha.budgets": [1, 2, 4]}),
        (["eval.freq=2"], {"scheduler": "pbt", "pbt.max_stage": 9, "init_cand_num": 4}),
        ([], {"scheduler": "grid", "ss": {"eval.freq": [2, 4], LR: [0.1]}}),
        (["early_stop.patience=1", "early_stop.delta=0.2", "eval.freq=1"], {"scheduler": "rs"}),
        (["early_stop.keep_best=true", "eval.freq=1"], {"scheduler": "sha", "metric": ACC}),
    ],
)
def test_the_winner_retrains_to_its_score(overrides, hpo):
    best = fedhpo.tune(config(*overrides, **hpo)).best_group
    again = fedhpo.train("hpo/best_config.yaml")
    assert again["performance"] == pytest.approx(best["mean"], rel=1e-6)
    assert again[hpo.get("metric", LOSS)] != pytest.approx(best["mean"], rel=1e-6)


def test_under_keep_best_the_mean_ends_at_the_kept_evaluation():
    wrecking = f"train.schedule=[{{round: 5, params: {{{LR}: 1000}}}}]"
    overrides = "early_stop.keep_best=true", "eval.freq=1", wrecking
    analysis = fedhpo.tune(config(*overrides, scheduler="grid", ss={LR: [0.05]}))
    losses, kept = history(analysis.best_logdir), analysis.best_result["training_iteration"]
    assert kept == 4
    assert analysis.best_group["mean"] == pytest.approx((losses[2] + losses[3] + losses[4]) / 3)


@pytest.mark.parametrize(
    ("first", "then", "trains"),
    [
        ({"score_rounds": 1}, {}, False),
        ({}, {"score_rounds": 1}, False),
        ({"score_rounds": 2, "metric": ACC}, {}, False),
        ({}, {"metric": "val_f1"}, True),  # which the first run has not computed
    ],
)
def test_an_extension_scores_as_a_fresh_search_does(first, then, trains):
    fedhpo.tune(config("eval.freq=2", scheduler="rs", **first))
    extended = fedhpo.tune(config("eval.freq=2", scheduler="rs", **then), extend=True)
    fresh = fedhpo.tune(config("eval.freq=2", scheduler="rs", working_folder="fresh", **then))
    assert scores(extended) == pytest.approx(scores(fresh), rel=1e-6)
    assert (extended.stats()["rounds"] > 9) == trains  # the winner's checkpoint may be rebuilt


def test_a_longer_extension_leaves_out_the_evaluation_that_ended_the_first_run():
    hpo = {"scheduler": "grid", "ss": {LR: [0.1]}}
    fedhpo.tune(config("eval.freq=2", "federate.total_round_num=5", **hpo))
    longer = fedhpo.tune(config("eval.freq=2", "federate.total_round_num=6", **hpo), extend=True)
    losses = history(longer.best_logdir)
    assert ([*losses], longer.stats()["rounds"]) == ([2, 4, 5, 6], 1)
    assert longer.best_group["mean"] == pytest.approx((losses[2] + losses[4] + losses[6]) / 3)


@pytest.mark.parametrize(
    ("losses", "said"), [([8, 4, 2, 1], None), ([4, 2, 4, 8], "better at round 2 (3)")]
)
def test_an_earlier_round_is_called_better_only_by_its_mean(losses, said):
    runner = ScriptedRunner(lambda state, params, round, repeat: float(losses[round - 1]))
    run_scripted(scripted_config(score_rounds=2), runner)
    printed = cli("show", "hpo").stdout
    assert said in printed if said else "scored better" not in printed


REPORTS = {
    "lucky": [9, 9, 9, 0],
    "steady": [9, 3, 2, 1],
    "short": [4, 6],
    "sparse": [8, 2, None, 4, None, 6, None],
    "broken": [1, 1, 1, math.nan],
}


def reporting(config):
    for loss in REPORTS[config["kind"]]:
        fedhpo.report(**({"other": 1} if loss is None else {"loss": loss}))


def test_a_trainable_is_scored_by_its_last_reports_of_the_metric():
    space = {"kind": fedhpo.grid_search([*REPORTS])}
    analysis = fedhpo.run(reporting, space, metric="loss", mode="min", hpo={"score_rounds": 3})
    found = dict(zip(analysis.groups_df["config/kind"], analysis.groups_df["mean"], strict=True))
    expected = {"steady": 2, "sparse": 4, "short": 5, "lucky": 6, "broken": math.nan}
    assert found == pytest.approx(expected, nan_ok=True)
    assert analysis.best_config == {"kind": "steady"}

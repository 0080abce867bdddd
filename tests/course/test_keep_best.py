"""`early_stop.keep_best`."""

import math

import pytest
from safetensors.torch import load_file

import fedhpo
from fedhpo.course.state import load_course
from tests.commands import SMALL, cli, cli_json, write_config

LR = "train.optimizer.lr"
LOSS = "client_summarized_weighted_avg.val_avg_loss"
KEEP = {"early_stop.keep_best": True, "eval.freq": 2, "hpo.metric": LOSS}
ONE = {"a": (1, 1.0)}


def rates(first, later):
    schedule = [{"round": round, "params": {LR: rate}} for round, rate in later.items()]
    return {LR: first, "train.local_update_steps": 1, "train.schedule": schedule}


# `Point` starts at 0 and has the loss (w - 1)^2, so a round multiplies w - 1 by 1 - 2 * rate.
# That halves it up to round 3, and doubles it from there on.
DOWN_AND_UP = KEEP | rates(0.25, {4: 1.5})


def test_a_course_is_scored_and_saved_at_its_best_evaluation(points):
    made = points(DOWN_AND_UP | {"eval.freq": 3}, ONE)
    outcome = made.run(7, job := made.job())
    assert [row[LOSS] for row in outcome.results] == [1 / 64, 1.0, 4.0]
    assert (outcome.scored[LOSS], outcome.client_scores) == (1 / 64, {"a": 1 / 64})
    assert made.weights(job, outcome)["w"].item() == 7 / 8


def test_a_pause_counts_only_until_the_course_goes_on_from_its_latest_state(points):
    made = points(DOWN_AND_UP, ONE)
    paused = made.run(3, job := made.job())
    assert (paused.scored[LOSS], made.weights(job, paused)["w"].item()) == (1 / 64, 7 / 8)
    for round in (5, 6):
        paused = made.run(round, job := made.after(job, paused))
    whole = made.run(6, other := made.job(name="whole"))
    assert paused.scored == whole.scored
    assert (whole.scored["training_iteration"], whole.scored[LOSS]) == (2, 1 / 16)
    ends = [made.after(*pair).checkpoint for pair in ((job, paused), (other, whole))]
    assert len({(end / "state.safetensors").read_bytes() for end in ends}) == 1
    assert load_course(ends[0], "cpu").weights["w"].item() == 2.0


def test_a_gain_below_delta_is_kept_though_it_does_not_renew_the_patience(points):
    made = points(KEEP | rates(0.25, {}) | {"early_stop.patience": 1, "early_stop.delta": 0.5}, ONE)
    outcome = made.run(20)
    assert (outcome.status, outcome.scored["training_iteration"]) == ("stopped", 4)


@pytest.mark.parametrize(("wrecked", "status"), [(1, "diverged"), (3, "stopped")])
def test_a_course_that_diverges_after_an_evaluation_keeps_it(points, wrecked, status):
    made = points(KEEP | rates(0.25, {wrecked: 1e30}), ONE)
    outcome = made.run(8, job := made.job())
    assert outcome.status == status
    assert math.isnan(outcome.results[-1][LOSS])
    if status == "stopped":
        assert (outcome.scored[LOSS], made.weights(job, outcome)["w"].item()) == (1 / 16, 0.75)
        assert outcome.scored["cost.local_steps"] == outcome.round


def test_a_score_on_other_clients_is_no_best_to_beat(points):
    made = points(KEEP | rates(0.25, {}), ONE | {"b": (1, 100.0)})
    first = made.run(2, job := made.job(clients=("a",)))
    outcome = made.run(3, made.after(job, first, {"federate.only_clients": ["b"]}))
    assert (outcome.scored["training_iteration"], list(outcome.client_scores)) == (3, ["b"])


# From round 6 on, so strong a decay undoes what was learnt.
SPOILT = SMALL | {
    "early_stop": {"keep_best": True},
    "eval": {"freq": 2, "metrics": ["acc"]},
    "train.schedule": [{"round": 6, "params": {"train.optimizer.weight_decay": 1.0}}],
    "hpo": SMALL["hpo"] | {"metric": LOSS, "ss": {LR: [0.3, 0.5, 0.7, 0.9]}, "init_cand_num": 4},
}


def kept_round():
    return fedhpo.ExperimentAnalysis("hpo").best_result["training_iteration"]


@pytest.mark.parametrize("words", [["hpo.sha.budgets=[3, 6]"], ["hpo.scheduler=pbt"]])
def test_all_outputs_of_a_search_are_of_the_best_evaluation(words):
    cli("tune", write_config(SPOILT), "hpo.pbt.perf_threshold=0", *words)
    best = cli_json("show", "hpo")["best"]
    assert (best["rounds"], kept_round()) == (9, 4)
    sent = fedhpo.ExperimentAnalysis("hpo").best_result["cost.bytes_up"]
    cut = ["federate.total_round_num=4", "early_stop.keep_best=false"]
    for number, more in enumerate([[], cut], 1):
        again = cli_json("train", "hpo/best_config.yaml", "outdir=again", *more)
        assert 9 * again["cost.bytes_up"] == (4 if more else 9) * sent
        assert again[LOSS] == pytest.approx(best["performance"], rel=1e-5)
        assert {name: again[name] for name in best["test"]} == pytest.approx(best["test"], rel=1e-5)
        models = [f"again/train_{number}/model.safetensors", "hpo/best_model.safetensors"]
        ours, theirs = (load_file(path) for path in models)
        assert all(ours[name].allclose(theirs[name], atol=1e-6) for name in theirs)


@pytest.mark.parametrize("rounds", [7, 9, 11])
def test_an_extension_ends_as_a_new_search_would(rounds):
    cli("tune", write_config(SPOILT), "hpo.scheduler=rs", "hpo.init_cand_num=3")
    longer = ["tune.yaml", "hpo.scheduler=rs", f"federate.total_round_num={rounds}"]
    cli("tune", *longer, "--extend")
    cli("tune", *longer, "hpo.working_folder=new")
    scores = [
        [t.last_result[LOSS] for t in fedhpo.ExperimentAnalysis(name).trials]
        for name in ("hpo", "new")
    ]
    assert sorted(scores[0]) == pytest.approx(sorted(scores[1]), rel=1e-5)
    assert kept_round() == 4


def test_the_summaries_name_the_round_that_is_kept():
    assert "its best evaluation, of round 4" in cli("tune", write_config(SPOILT)).stdout
    assert cli_json("show", "hpo")["best"]["kept_rounds"] == [4]
    assert "kept, of round 4" in cli("train", "hpo/best_config.yaml").stdout

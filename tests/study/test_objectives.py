"""Ranking and searching under `hpo.objectives` and `hpo.constraints`, on formulas."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.analysis.summary import results_table, summarize
from fedhpo.trials.objectives import by_fronts
from tests.scripted import LR, METRIC, Killed, ScriptedRunner, run_scripted, scripted_config

BYTES = "cost.bytes_up"
LINEAR = {LR: {"type": "float", "lower": 0.0, "upper": 1.0}}
BOTH = {"objectives": ["val_loss", BYTES]}


class Priced(ScriptedRunner):
    """A round costs 100 times the rate in bytes, and a larger rate has a smaller loss."""

    def __init__(self, known=True, step=None, **more):
        super().__init__(step or (lambda _, params, round, __: 1 - params[LR] + 1 / round), **more)
        self.known = known

    def spent(self, stages, rounds):
        rates = ([s for s in stages if s.after_round <= k][-1].params[LR] for k in range(rounds))
        return 100 * sum(rates)

    def least_costs(self, stages, rounds):
        return {BYTES: self.spent(stages, rounds) if self.known else 0}

    def _one(self, job, to_round):
        outcome = super()._one(job, to_round)
        for result in outcome.results:
            result[BYTES] = self.spent(job.stages, result["training_iteration"])
        return outcome


def search(scheduler, runner=None, start="resume", rounds=9, **hpo):
    hpo = {"ss": LINEAR, "init_cand_num": 9, "metric": "val_loss", **hpo}
    return run_scripted(scripted_config(scheduler, rounds, **hpo), runner or Priced(), start)


def at_most(count):
    return {"constraints": {BYTES: {"max": count}}}


def ranking(points, rounds=1, **hpo):
    """The order that `study.rank` gives to trainables which report `points` as a, b and c."""
    found = []

    @fedhpo.register_scheduler("once", override=True)
    def once(study):
        groups = [study.add({"k": k}) for k in range(len(points))]
        study.advance(groups, to_round=1)
        found[:] = [group.number for group in study.rank(groups)]

    def report(config):
        fedhpo.report(**dict(zip("abc", points[config["k"]], strict=False)))

    stop = {"training_iteration": rounds}
    return found, fedhpo.run(report, scheduler="once", stop=stop, hpo=hpo)


def test_groups_rank_front_by_front_and_the_least_crowded_first():
    # In the first front, (2, 5.9) has the gaps 5/9 + 1/9, (1, 6) has 2/9 + 3.1/9 and (6, 5) more.
    points = [(3, 7), (1, 6), (9, 0), (2, 5.9), (0, 9), (6, 5), (8, 8), (math.nan, 0)]
    order, analysis = ranking(points, objectives={"a": "min", "b": "min"})
    assert order == [4, 2, 5, 3, 1, 0, 6, 7]
    assert analysis.best_config == {"k": 4}


def test_a_mode_turns_an_objective_round_and_the_first_names_the_winner():
    _, analysis = ranking([(1, 1), (2, 2), (0, 3)], objectives=[{"b": "max"}, {"a": "max"}])
    assert (analysis.default_metric, analysis.default_mode) == ("b", "max")
    assert analysis.best_config == {"k": 2}
    front = summarize(analysis._experiment)["front"]
    assert [member["values"] for member in front] == [{"b": 3, "a": 0}, {"b": 2, "a": 2}]


def test_a_broken_constraint_ranks_last_the_nearest_first_and_a_nan_breaks_it():
    points = [(0, math.nan), (1, 9), (2, 6), (4, 5), (3, 2), (0, 1.9)]
    hpo = {"objectives": {"a": "min"}, "constraints": {"b": {"min": 2, "max": 5}}}
    assert ranking(points, **hpo)[0] == [4, 3, 5, 2, 1, 0]


def test_half_way_a_cheap_candidate_that_has_yet_to_meet_a_minimum_is_kept_early():
    points = [(10, 0.8), (9, 0.7), (1, 0.3), (20, 0.9), (11, 0.6)]
    hpo = {"objectives": {"a": "min"}, "constraints": {"b": {"min": 0.9}}}
    assert ranking(points, rounds=5, **hpo)[0] == [3, 0, 2, 1, 4]
    assert ranking(points, rounds=1, **hpo)[0] == [3, 0, 1, 4, 2]


def test_an_objective_that_is_never_reported_is_named():
    from tests.commands import cli

    _, analysis = ranking([(1,), (2,)], objectives={"a": "min", "b": "min"})
    assert analysis.best_trial is None
    assert "no trial has a finite b" in cli("show", "runs/report").output


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=12), st.integers(1, 3))
def test_none_comes_before_one_that_dominates_it(rows, count):
    points = np.array(rows, float)[:, :count]
    order = by_fronts(points)
    assert sorted(order) == list(range(len(rows)))
    for place, index in enumerate(order):
        later = points[order[place + 1 :]]
        assert not ((later <= points[index]).all(1) & (later < points[index]).any(1)).any()


SCHEDULERS = ["rs", "sha", "hb", "bohb", "bo_gp", "bo_kde", "auto", "pbt", "cem"]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_front_is_fully_trained_and_nothing_too_dear_trains(scheduler):
    runner = Priced()
    runner.advance = probing(runner.advance)
    experiment = search(scheduler, runner, **BOTH, **at_most(450), **small(scheduler))
    summary = summarize(experiment)
    full = [group for group in experiment.groups if group.round == 9]
    assert len(summary["front"]) > 1 and summary["ruled_out"]
    assert {member["rounds"] for member in summary["front"]} == {9}
    assert summary["best"]["group_id"] == summary["front"][0]["group_id"]
    assert summary["best"]["performance"] == min(group.score for group in full)
    trained = [group for group in experiment.groups if group.settled]
    assert max(runner.spent(group.stages, 9) for group in trained) <= 450


def small(scheduler):
    return {"cem": {"generations": 2}} if scheduler == "cem" else {}


def probing(advance):
    """cem scores the untrained model first."""
    from fedhpo.trials.work import Outcome

    def answer(jobs, to_round, *more):
        if to_round:
            return advance(jobs, to_round, *more)
        return [Outcome(0, results=[{METRIC: 2.0}]) for _ in jobs]

    return answer


def test_a_candidate_that_is_ruled_out_gives_its_budget_to_another():
    experiment = search("rs", **at_most(90))
    assert experiment.ledger.spent.rounds == 9 * 9
    assert all(group.params[LR] <= 0.1 for group in experiment.groups)


@pytest.mark.parametrize("scheduler", ["grid", "rs", "bo_gp"])
def test_a_finite_space_trains_each_allowed_point_once(scheduler):
    experiment = search(scheduler, ss={LR: [0.1, 0.2, 0.3, 0.4]}, init_cand_num=4, **at_most(200))
    assert experiment.ledger.spent.rounds == 2 * 9
    assert experiment.winner.params == {LR: 0.2}
    assert summarize(experiment)["ruled_out"] == 2


def test_hyperband_holds_the_costs_of_its_own_last_round_against_the_bound():
    experiment = search("hb", rounds=90, sha={"budgets": [1, 9]}, **at_most(450))
    assert 0.3 < experiment.winner.params[LR] <= 0.5


def test_halving_drops_a_candidate_whose_costs_are_heading_past_the_bound():
    experiment = search("sha", Priced(known=False), **at_most(450))
    rates = [group.params[LR] for group in experiment.groups]
    assert max(rates) > 0.5
    assert experiment.winner.params[LR] == max(rate for rate in rates if rate <= 0.5)


def test_a_group_that_was_dropped_early_does_not_win_by_its_few_bytes():
    def drop_one(study):
        groups = [study.add({LR: rate}) for rate in (0.6, 0.9, 0.7)]
        study.advance(groups, to_round=3)
        study.advance(groups[1:], to_round=9)
        study.finish(groups[0])

    summary = summarize(search(drop_one, Priced(known=False), objectives=[BYTES], **at_most(500)))
    assert (summary["best"], summary["front"]) == (None, [])
    nearest = summary["nearest"]
    assert (nearest["params"], nearest["violated"], nearest["rounds"]) == ({LR: 0.7}, [BYTES], 9)
    summary = summarize(search(drop_one, start="overwrite", objectives=[BYTES, "val_loss"]))
    assert [member["params"][LR] for member in summary["front"]] == [0.7, 0.9]
    assert summary["best"]["params"] == {LR: 0.7}


@pytest.mark.parametrize("scheduler", ["rs", "grid", "sha", "hb", "auto", "pbt"])
def test_if_all_are_ruled_out_the_cheapest_is_named_and_nothing_trains(scheduler):
    summary = summarize(search(scheduler, ss={LR: [0.5, 0.2, 0.9]}, **at_most(100)))
    assert (summary["best"], summary["spent"]["rounds"]) == (None, 0)
    assert summary["nearest"]["values"][BYTES] == pytest.approx(180)


def test_a_model_learns_to_keep_a_constraint_that_only_training_shows():
    experiment = search("bo_gp", Priced(known=False), init_cand_num=24, **at_most(270))
    rates = [group.params[LR] for group in experiment.groups]
    free = search("bo_gp", init_cand_num=24, working_folder="free").groups
    assert np.median(rates[8:]) < 0.35 < 0.8 < np.median([g.params[LR] for g in free[8:]])
    assert 0.29 < experiment.winner.params[LR] <= 0.3


def test_a_model_spreads_its_proposals_along_the_front():
    """Only a decay of 0 is on the front, at any rate."""
    decay = "train.optimizer.weight_decay"
    runner = Priced(step=lambda _, params, *__: 1 - params[LR] + params[decay])
    space = {LR: {"type": "float", "lower": 0.05, "upper": 1.0}, decay: LINEAR[LR]}
    later = search("bo_gp", runner, rounds=1, ss=space, init_cand_num=28, **BOTH).groups[12:]
    assert np.median([group.params[decay] for group in later]) < 0.1
    rates = [group.params[LR] for group in later]
    assert min(rates) < 0.2 and max(rates) > 0.6 and any(0.25 < rate < 0.55 for rate in rates)


def test_a_plugins_searcher_hears_the_objectives_and_a_nan_for_what_breaks_a_bound():
    heard = []

    @fedhpo.register_searcher("listening")
    class Listening(fedhpo.Searcher):
        def __init__(self, space, seed):
            self.rates = [0.9, 0.1]

        def suggest(self, trial_id):
            return {LR: self.rates.pop()} if self.rates else None

        def on_trial_complete(self, trial_id, result=None, **kwargs):
            heard.append(result)

    search("rs", Priced(known=False), rounds=1, searcher="listening", **BOTH, **at_most(60))
    kept, broken = heard
    assert (kept[METRIC], kept["hpo.violation"]) == (pytest.approx(1.9), 0)
    assert math.isnan(broken[METRIC]) and broken["hpo.violation"] == pytest.approx(0.5)
    assert broken["hpo.objectives"] == pytest.approx([1.1, math.log(180)], rel=1e-4)


def test_cem_moves_towards_the_first_objective_and_not_the_metric():
    runner = Priced()
    runner.advance = probing(runner.advance)
    groups = search("cem", runner, rounds=2, objectives=[BYTES], cem={"generations": 4}).groups
    assert np.mean([group.params[LR] for group in groups[-9:]]) < 0.25


@pytest.mark.parametrize("scheduler", ["bo_gp", "sha", "pbt"])
def test_a_killed_search_resumes_to_the_same_results(scheduler):
    settings = {**BOTH, **at_most(450), "init_cand_num": 12}
    whole = search(scheduler, working_folder="whole", **settings)
    for calls in (1, 1):
        with pytest.raises(Killed):
            search(scheduler, Priced(die_after=calls), **settings)
    resumed = search(scheduler, **settings)
    assert results_table(resumed) == results_table(whole)
    assert summarize(resumed) == summarize(whole)


def test_more_candidates_count_what_was_passed_over_once():
    search("rs", init_cand_num=4, **at_most(200))
    longer, whole = (search("rs", working_folder=name, **at_most(200)) for name in ("hpo", "new"))
    assert summarize(longer) == summarize(whole)


def test_an_extension_takes_back_the_earlier_front_without_training():
    before = search("rs", **BOTH, **at_most(900))
    rates = [group.params[LR] for group in before.groups]
    runner = Priced()
    after = search("grid", runner, "extend", ss=LINEAR | {LR: rates[:6]}, **BOTH, **at_most(450))
    assert runner.rounds == 0
    assert {g.params[LR] for g in after.ledger.front()} == {r for r in rates[:6] if r <= 0.5}
    after = search("rs", runner, "extend", init_cand_num=1, **BOTH, **at_most(450))
    assert runner.rounds == 0
    assert {g.params[LR] for g in after.ledger.front()} == {r for r in rates if r <= 0.5}

import itertools
import math
from pathlib import Path

import pytest

import fedhpo
from fedhpo import ConfigError
from tests.commands import cli_json
from tests.scripted import (
    LR,
    METRIC,
    Killed,
    ScriptedRunner,
    leaderboard,
    run_scripted,
    scripted_config,
)


def summing(state, params, round, repeat):
    return state + params[LR] * (repeat + 1)


def shown(experiment):
    return cli_json("show", experiment.path)


def checkpoints():
    return sorted(str(path.relative_to("hpo")) for path in Path("hpo").glob("*/checkpoint_*"))


def test_a_group_is_scored_by_the_mean_of_its_repeats():
    def scheduler(study):
        study.advance([study.add({LR: 1.0})], to_round=2)

    (group,) = run_scripted(
        scripted_config(scheduler, repeat=3), ScriptedRunner(summing)
    ).ledger.groups
    assert (group.score, group.std, group.round) == (4.0, 2.0, 2)  # of 2, 4 and 6
    assert group.client_scores == {"a": 4.0, "b": 8.0}


@pytest.mark.parametrize(("at_round", "expected"), [(None, [43.0, 44.0]), (2, [42.0 + 10, 44.0])])
def test_a_child_starts_from_its_parents_state(at_round, expected):
    def scheduler(study):
        parent = study.add({LR: 1.0})
        study.advance([parent], to_round=3)
        child = study.add({LR: 10.0}, parent=parent, at_round=at_round)
        study.advance([parent], to_round=44)  # supersedes the checkpoint that the child needs
        study.advance([child], to_round=7)
        assert [child.score, parent.score] == expected

    runner = ScriptedRunner(summing)
    spent = run_scripted(scripted_config(scheduler), runner).ledger.spent
    assert runner.rounds - spent.rounds == (at_round or 0)  # only an earlier state is rebuilt


def test_a_released_group_that_is_needed_after_all_is_rebuilt():
    def scheduler(study):
        group, other = study.add({LR: 1.0}), study.add({LR: 5.0})
        study.advance([group], to_round=3)
        study.release([group])
        study.advance([other], to_round=1)
        assert checkpoints() == ["r1_g0001_0/checkpoint_000001"]
        study.advance([group], to_round=5)

    assert (
        run_scripted(scripted_config(scheduler), ScriptedRunner(summing)).ledger.winner().score == 5
    )


@pytest.mark.parametrize(("keep", "count"), [("needed", 2), ("best", 1), ("all", 5)])
def test_checkpoints_are_kept_as_asked(keep, count):
    def scheduler(study):
        groups = [study.add({LR: lr}) for lr in (0.1, 0.2, 0.3)]
        study.advance(groups, to_round=1)
        study.release(groups[2:])
        study.advance(groups[:2], to_round=2)

    run_scripted(scripted_config(scheduler, keep_checkpoints=keep))
    assert len(checkpoints()) == count
    assert "r1_g0000_0/checkpoint_000002" in checkpoints()


def test_a_search_killed_at_any_cohort_resumes_to_the_same_result_and_cohorts():
    def config(folder):
        return scripted_config("sha", 9, init_cand_num=9, repeat=3, working_folder=folder)

    whole = ScriptedRunner(summing, rounds_a_call=4)
    expected = run_scripted(config("whole"), whole)
    for calls in range(len(whole.cohorts)):
        first = ScriptedRunner(summing, rounds_a_call=4, die_after=calls)
        second = ScriptedRunner(summing, rounds_a_call=4)
        with pytest.raises(Killed):
            run_scripted(config(f"killed{calls}"), first)
        resumed = run_scripted(config(f"killed{calls}"), second)
        assert leaderboard(resumed.path) == leaderboard(expected.path)
        assert shown(resumed) == shown(expected)
        assert first.cohorts + second.cohorts == whole.cohorts


@pytest.mark.parametrize("second", [(0.2, 2), (0.1, 3), (0.1, None)])
def test_a_replay_that_asks_for_something_else_is_an_error(second):
    def scheduler_for(lr, to_round):
        def scheduler(study):
            groups = [study.add({LR: lr})]
            if to_round:
                study.advance(groups, to_round)

        return scheduler

    run_scripted(scripted_config(scheduler_for(0.1, 2)))
    with pytest.raises(ValueError, match="replay does not match the journal"):
        run_scripted(scripted_config(scheduler_for(*second)))


def test_a_replay_gets_the_recorded_samples_and_the_searcher_hears_every_score():
    values, heard = itertools.count(1), []

    @fedhpo.register_searcher("counting")
    class Counting(fedhpo.Searcher):
        def __init__(self, space, seed):
            super().__init__()

        def suggest(self, trial_id):
            return {LR: float(next(values))}

        def on_trial_complete(self, trial_id, result=None, **kwargs):
            heard.append((trial_id, result["config"], result["training_iteration"], result[METRIC]))

    for _ in range(2):
        run_scripted(scripted_config(searcher="counting", init_cand_num=2), ScriptedRunner(summing))
    assert heard == 2 * [("r1_g0000_0", {LR: 1.0}, 4, 4.0), ("r1_g0001_0", {LR: 2.0}, 4, 8.0)]


def test_the_budget_ends_a_scheduler_that_would_never_end():
    def endless(study):
        while True:
            try:
                study.advance([study.add(params) for params in study.sample(2)], to_round=4)
            except Exception:
                continue

    summary = shown(run_scripted(scripted_config(endless, budget=27, final_repeats=1)))
    assert summary["spent"] == {"trials": 6, "rounds": 24, "client_updates": 48, "local_steps": 0}
    assert (summary["status"], summary["ended_by"]) == ("finished", "hpo.budget")


def test_a_budget_that_covers_nothing_is_refused():
    with pytest.raises(ConfigError, match=r"hpo\.budget is 3 rounds.* needs 4"):
        run_scripted(scripted_config(budget=3))


def test_final_repeats_use_unused_indices_and_leave_the_ranking_alone():
    def scheduler(study):
        study.advance([study.add({LR: 1.0})], to_round=1)

    cfg = scripted_config(scheduler, repeat=2, final_repeats=3)
    summary = shown(run_scripted(cfg, ScriptedRunner(summing)))
    assert (summary["best"]["performance"], summary["final"]["performance"]) == (1.5, 4.0)


def test_a_trial_that_stopped_early_counts_as_having_arrived():
    def step(state, params, round, repeat):
        if params[LR] == 0.1 and round > 2:
            raise StopIteration
        return params[LR]

    experiment = run_scripted(scripted_config("grid", ss={LR: [0.2, 0.1]}), ScriptedRunner(step))
    assert [shown(experiment)["best"][name] for name in ("performance", "rounds")] == [0.1, 2]


def test_one_trial_that_raises_does_not_end_the_search():
    cfg = scripted_config("grid", ss={LR: [0.5, 1.0, 2.0, 3.0, 4.0, 5.0]})
    runner = ScriptedRunner(lambda state, params, round, repeat: 1 / (params[LR] - 0.5))
    summary = shown(run_scripted(cfg, runner))
    assert (summary["failed"], summary["best"]["params"]) == (1, {LR: 5.0})
    assert "ZeroDivisionError" in Path("hpo/r1_g0000_0/error.txt").read_text()


def test_a_search_whose_first_trials_all_raise_stops_and_can_be_run_once_mended():
    broken = ScriptedRunner(lambda *_: 1 / 0, cohort_size=1)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        run_scripted(scripted_config(), broken)
    assert len(broken.cohorts) == 5
    assert shown(run_scripted(scripted_config()))["failed"] == 0


def test_a_named_winner_wins_unless_its_score_is_not_finite():
    def scheduler_naming(index):
        def scheduler(study):
            groups = [study.add({LR: lr}) for lr in (0.1, 0.2, 0.3)]
            study.advance(groups, to_round=1)
            study.record("note", {"a": [1, 2]})
            study.finish(groups[index], per_client={"a": {LR: 0.5}})

        return scheduler

    runner = ScriptedRunner(lambda state, params, *_: math.nan if params[LR] == 0.3 else params[LR])
    for index, winner in [(1, 0.2), (2, 0.1)]:
        experiment = run_scripted(scripted_config(scheduler_naming(index)), runner, "overwrite")
        assert shown(experiment)["best"]["params"] == {LR: winner}
    assert shown(experiment)["per_client"] == {"a": {LR: 0.5}}
    assert experiment.ledger.records == [("note", {"a": [1, 2]})]

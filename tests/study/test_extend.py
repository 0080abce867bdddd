"""An extension ends as the same search would in a new folder, and trains only what is new."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import fedhpo
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.summary import results_table, summarize
from fedhpo.course.cohort import Cohort
from fedhpo.errors import FolderError
from fedhpo.store.journal import Journal
from tests.commands import SMALL, cli, cli_json, files_in, in_memory, report_of, write_config
from tests.scripted import LR, METRIC, Killed, ScriptedRunner, run_scripted, scripted_config

LENGTH = "federate.total_round_num"
RS = {"hpo.scheduler": "rs", "hpo.init_cand_num": 3}


@pytest.fixture(autouse=True)
def without_drawing(monkeypatch):
    """The report takes longer than these searches."""
    monkeypatch.setattr("fedhpo.api.search.render", lambda experiments: b"")


def config(*changes):
    overrides = {key: value for change in changes for key, value in change.items()}
    return fedhpo.load_config(SMALL, {"seed": 100} | overrides)


def trained(*changes, **options):
    """The rounds that the engine really trains."""
    counts, step = [], Cohort.step

    def counted(cohort, *arguments, **more):
        counts.append(len(cohort))
        return step(cohort, *arguments, **more)

    with mock.patch.object(Cohort, "step", counted):
        fedhpo.tune(config(*changes), **options)
    return sum(counts)


def shown(folder="hpo"):
    return cli_json("show", folder)


def leaderboard(folder):
    rows = fedhpo.ExperimentAnalysis(folder).groups_df.drop(columns="group_id").to_dict("records")
    return [pytest.approx(row, rel=1e-5, nan_ok=True) for row in rows]


def assert_as_in_a_new_folder(*changes):
    whole = trained(*changes, {"hpo.working_folder": "new"})
    found, expected = shown(), shown("new")
    assert [row.expected for row in leaderboard("hpo")] == leaderboard("new")
    assert found["best"]["test"] == pytest.approx(expected["best"]["test"], rel=1e-5)
    assert found.get("final", {}).get("test") == pytest.approx(
        expected.get("final", {}).get("test")
    )
    extension = found["extension"]
    own = found["spent"]["rounds"] - extension["rebuilt_rounds"]
    assert own + extension["reused_rounds"] == whole
    tables = [fedhpo.ExperimentAnalysis(name).client_dataframe() for name in ("hpo", "new")]
    assert len(tables[0]) and tables[0].round(4)[tables[1].columns].equals(tables[1].round(4))


@pytest.mark.parametrize(
    ("first", "change", "rounds"),
    [
        (RS | {"hpo.final_repeats": 1}, {"hpo.repeat": 2, "hpo.final_repeats": 0}, 2 * 9),
        (RS | {"hpo.budget": 18}, {"hpo.budget": 36, "hpo.init_cand_num": 5}, 18),
        (RS | {"hpo.keep_checkpoints": "best"}, {LENGTH: 13}, 2 * 13 + 4),
        (RS, {LENGTH: 6}, 6),  # every score is known, and the winner's model is not
        (RS | {"eval.freq": 1}, {"hpo.scheduler": "sha"}, 0),
        (RS, {"hpo.metric": "val_acc"}, 0),
        (RS, {"hpo.metric": "server_global_eval.val_avg_loss"}, 0),
        (RS, {"hpo.metric": "val_f1"}, 0),  # which is scored from the checkpoints
        (RS | {"early_stop.patience": 1}, {"hpo.metric": "val_acc"}, None),
        (RS | {"early_stop.patience": 1, "eval.freq": 1}, {LENGTH: 12}, None),
        (RS | {"hpo.keep_checkpoints": "all"}, {"hpo.scheduler": "sha"}, None),
        ({}, {LENGTH: 27}, None),
        ({"hpo.scheduler": "pbt", "hpo.init_cand_num": 4}, {"hpo.final_repeats": 1}, 9),
        ({"hpo.scheduler": "wrap_rs", "hpo.init_cand_num": 2}, {LENGTH: 12}, 2 * 3),
        ({"hpo.scheduler": "wrap_rs", "hpo.init_cand_num": 2}, {"hpo.fedex.eta0": 0.1}, 2 * 9),
        (RS, {"hpo.scheduler": "wrap_rs"}, 3 * 9),
    ],
    ids=str,
)
def test_it_ends_as_in_a_new_folder_and_reports_what_it_really_trained(first, change, rounds):
    trained(first)
    before = files_in("hpo")
    really = trained(first, change, extend=True)
    assert really == shown()["spent"]["rounds"]
    assert rounds in (None, really)
    assert_as_in_a_new_folder(first, change)
    for name, content in before.items():
        path = Path("hpo", "" if name.startswith("r1_") else "previous/1", name)
        assert path.read_bytes() == content
    after = files_in("hpo")
    assert trained(first, change, extend=True) == 0
    assert files_in("hpo") == after


def test_without_the_flag_a_change_is_refused_and_the_flag_is_named():
    cli("tune", write_config())
    before = files_in("hpo")
    refusal = cli("tune", "tune.yaml", "hpo.repeat=2", status=2).stderr
    assert "other settings: hpo.repeat: 1 -> 2. Go on with --extend" in refusal
    assert "--extend" not in cli("tune", "tune.yaml", "seed=7", status=2).stderr
    for other in ("--overwrite", "--retry-failed"):
        assert other in cli("tune", "tune.yaml", "--extend", other, status=2).stderr
    assert files_in("hpo") == before
    assert "Reused" in cli("tune", "tune.yaml", "hpo.repeat=2", "--extend").stdout
    assert b"previous/1" in report_of("hpo")
    cli("tune", "tune.yaml", "--overwrite")
    assert not Path("hpo/previous").exists() and not list(Path("hpo").glob("r2_*"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data.type": "breast_cancer"}, "the data: its fingerprint"),
        ({"model.type": "mlp"}, "the model: its fingerprint"),
        ({"train.local_update_steps": 3}, "train.local_update_steps: 2 -> 3"),
    ],
)
def test_other_data_another_model_or_other_training_is_refused(change, named):
    trained(RS)
    before = files_in("hpo")
    with pytest.raises(FolderError, match=named) as refusal:
        trained(RS, change, {"hpo.repeat": 2}, extend=True)
    assert "hpo.repeat" not in str(refusal.value)
    assert files_in("hpo") == before


def grid(*rates, **more):
    return {"hpo.scheduler": "grid", "hpo.ss": {LR: list(rates), **more}}


def test_a_run_reuses_every_earlier_one_and_names_a_better_winner_outside_its_space():
    assert trained(grid(0.3), extend=True) == 9
    assert "extension" not in shown()
    assert trained(grid(0.001), extend=True) == 9
    scores = [shown(name)["best"]["performance"] for name in ("hpo/previous/1", "hpo")]
    assert scores[0] < scores[1] == shown()["best"]["performance"]
    assert "previous/1 has a better score" in cli("show", "hpo").stdout
    # The config's own weight decay is 0, so those two are the earlier courses.
    assert (
        trained(grid(0.3, 0.001, **{"train.optimizer.weight_decay": [0, 0.1]}), extend=True) == 18
    )
    assert "better score" not in cli("show", "hpo").stdout
    assert [run["best"]["performance"] for run in shown()["extension"]["earlier"]] == scores


def test_an_earlier_winner_within_the_space_wins_again_if_it_is_better():
    trained(RS, {"hpo.first_candidates": [{LR: 0.9}]})
    before, model = shown()["best"], Path("hpo/best_model.safetensors").read_bytes()
    assert before["params"] == {LR: 0.9}
    worse = {"hpo.init_cand_num": 1, "hpo.first_candidates": [{LR: 0.002}], "hpo.budget": 9}
    assert trained(RS, worse, extend=True) == 9
    assert shown()["best"] == before | {"group_id": "r2_g0001"}
    assert Path("hpo/best_model.safetensors").read_bytes() == model


def test_a_trial_whose_files_are_lost_is_trained_again():
    trained(RS)
    Path("hpo/r1_g0000_0/result.json").unlink()
    Path("hpo/r1_g0001_0/checkpoint_000009/state.safetensors").write_bytes(b"damaged")
    assert trained(RS, {LENGTH: 10}, extend=True) == 10 + 10 + 1 == shown()["spent"]["rounds"]
    shutil.rmtree("hpo/previous")
    assert trained(RS, {LENGTH: 10}) == 0
    assert shown()["extension"] == {"reused_rounds": 18, "rebuilt_rounds": 9, "earlier": []}


def test_a_plugin_that_may_plan_by_the_length_is_not_reused_for_another(caplog):
    @fedhpo.register_algorithm("fading")
    class Fading(fedhpo.Algorithm):
        pass

    trained(RS, {"federate.method": "fading"})
    assert trained(RS, {"federate.method": "fading", "hpo.repeat": 2}, extend=True) == 3 * 9
    assert trained(RS, {"federate.method": "fading", LENGTH: 10}, extend=True) == 3 * 10
    assert f"may depend on {LENGTH}" in caplog.text


def test_the_clients_scores_of_a_reused_round_are_those_of_a_new_search():
    seen = []

    @fedhpo.register_scheduler("looks")
    def looks(study):
        group = study.add({LR: 0.1})
        study.advance([group], to_round=3)
        seen.append(group.client_scores)
        study.advance([group], to_round=9)

    trained(grid(0.1))
    assert trained({"hpo.scheduler": "looks"}, extend=True) == 3 == shown()["spent"]["rounds"]
    assert trained({"hpo.scheduler": "looks"}) == 0
    trained({"hpo.scheduler": "looks", "hpo.working_folder": "new"})
    assert len(seen[0]) == 4 and seen[0] == seen[1] == seen[2]


def test_probes_are_reused_one_by_one():
    scores = []

    @fedhpo.register_scheduler("probing")
    def probing(study):
        rates = [0.1 * (k + 1) for k in range(study.cfg.hpo.init_cand_num)]
        scores.append(study.probe([fedhpo.Probe({LR: rate}, rounds=2) for rate in rates]))
        study.advance([study.add({})], to_round=1)

    trained({"hpo.scheduler": "probing", "hpo.init_cand_num": 2})
    assert trained({"hpo.scheduler": "probing", "hpo.init_cand_num": 3}, extend=True) == 2
    assert (shown()["spent"]["rounds"], shown()["extension"]["reused_rounds"]) == (2, 5)
    assert scores[1][:2] == scores[0]


@pytest.mark.parametrize("scheduler", ["bo_kde", "bo_gp"])
def test_more_of_a_search_that_learns_trains_only_the_further_candidates(scheduler):
    run_scripted(scripted_config(scheduler, init_cand_num=6))
    before = Experiment.open("hpo").groups
    runner = ScriptedRunner()
    after = run_scripted(scripted_config(scheduler, init_cand_num=9), runner, "extend").groups
    assert runner.rounds == 3 * 4 and len({group.params[LR] for group in after}) == 9
    assert [group.params for group in after[:6]] == [group.params for group in before]


@pytest.mark.parametrize("scheduler", ["hb", "bohb"])
def test_a_search_that_comes_round_in_a_small_space_is_reused_whole(scheduler):
    keys = {"rounds": 9, "ss": {LR: [0.1, 0.2, 0.3, 0.4, 0.5]}}
    before = run_scripted(scripted_config(scheduler, **keys)).groups
    retested, runner = scripted_config(scheduler, final_repeats=1, **keys), ScriptedRunner()
    after = run_scripted(retested, runner, "extend").groups
    assert [group.params for group in after] == [group.params for group in before]
    assert runner.rounds == 9


def test_a_searcher_is_told_the_earlier_results_before_it_suggests():
    calls = []

    @fedhpo.register_searcher("listening")
    class Listening(fedhpo.Searcher):
        def __init__(self, space, seed):
            pass

        def suggest(self, trial_id):
            calls.append("suggest")
            return {LR: 0.5}

        def on_trial_complete(self, trial_id, result=None, **kwargs):
            calls.append((result["config"][LR], result["training_iteration"], result[METRIC]))

    run_scripted(scripted_config("grid", ss={LR: [0.25, 0.75, 2.0]}))
    run_scripted(scripted_config(searcher="listening", init_cand_num=1), start="extend")
    assert calls == [(0.25, 4, 0.5), (0.75, 4, 1.0), "suggest", (0.5, 4, 0.75)]


def test_a_scheduler_can_adopt_the_earlier_groups_for_nothing():
    def adopting(study):
        for params, rounds in study.earlier_candidates:
            group = study.add(params)
            for round in rounds:
                study.advance([group], round)
        seen.extend([study.earlier_candidates, study.rounds_spent, runner.rounds, study.sample(1)])

    seen, runner = [], ScriptedRunner()
    before = run_scripted(scripted_config("sha", rounds=9, init_cand_num=9))
    run_scripted(scripted_config(adopting, rounds=9), runner, "extend")
    earlier, charged, really, (new,) = seen
    assert [params for params, _ in earlier] == [group.params for group in before.groups]
    assert sorted(rounds for _, rounds in earlier) == [[1]] * 6 + [[1, 3]] * 2 + [[1, 3, 9]]
    assert (charged, really) == (before.ledger.spent.rounds, 0)
    assert new not in [params for params, _ in earlier]


def test_a_revised_method_goes_on_as_an_extension_and_leaves_a_finished_search_alone():
    def register(revision, *rates):
        def method(study):
            for rate in rates:
                study.advance([study.add({LR: rate})], to_round=4)

        fedhpo.register_scheduler("mine", fedhpo.Method(method, revision=revision), override=True)

    register(0, 0.1, 0.2, 0.3)
    with pytest.raises(Killed):
        run_scripted(scripted_config("mine"), ScriptedRunner(die_after=2))
    register(1, 0.2, 0.4, 0.1)
    done = run_scripted(scripted_config("mine"), runner := ScriptedRunner())
    assert (done.header["run"], runner.rounds, done.ledger.reused) == (2, 4, 8)
    register(2, 0.5)
    before = files_in("hpo")
    run_scripted(scripted_config("mine"), ScriptedRunner(die_after=0))
    assert files_in("hpo") == before
    assert run_scripted(scripted_config("mine"), start="extend").header["extends"] == [1, 2]


def test_failed_trials_of_an_extension_can_be_retried():
    def breaks(state, params, round, repeat):
        return 1 / (round - 6 if params[LR] == 0.2 else 1)

    run_scripted(scripted_config("grid", ss={LR: [0.1, 0.2]}))
    longer = scripted_config("grid", rounds=7, ss={LR: [0.1, 0.2]})
    assert run_scripted(longer, ScriptedRunner(breaks), "extend").groups[1].failed
    retried = run_scripted(longer, runner := ScriptedRunner(), "retry")
    assert (runner.rounds, retried.ledger.reused, retried.ledger.rebuilt) == (7, 8, 4)
    for group in retried.groups:
        rows = retried.history(group.trials[0])
        assert [row["training_iteration"] for row in rows] == [1, 2, 3, 4, 5, 6, 7]


class Counter(fedhpo.Trainable):
    steps = 0

    def setup(self, config):
        self.total = 0.0

    def step(self):
        Counter.steps += 1
        self.total += self.config["x"]
        Path(self.logdir, "notes.txt").write_text(str(self.total))
        return {"loss": self.total, "gain": -self.total}

    def save_checkpoint(self, folder):
        return {"total": self.total}

    def load_checkpoint(self, state):
        self.total = state["total"]


def counting(config):
    for step in range(1, 100):
        Counter.steps += 1
        fedhpo.report(loss=step * config["x"], gain=-step * config["x"])


@pytest.mark.parametrize(("trainable", "longer"), [(Counter, 3 * 2), (counting, 3 * 5)])
def test_a_trainable_is_extended_and_its_steps_are_counted_truly(trainable, longer):
    def steps(count, last, **options):
        Counter.steps = 0
        options = {"metric": "loss", "mode": "min", "checkpoint_at_end": True} | options
        stop, space = {"training_iteration": last}, {"x": fedhpo.uniform(0, 1)}
        analysis = fedhpo.run(trainable, space, count, name="e", stop=stop, **options)
        assert analysis.stats()["rounds"] == Counter.steps
        for trial in analysis.trials:
            assert trial.last_result["loss"] == pytest.approx(last * trial.config["x"])
            assert len(analysis.trial_dataframes[trial.logdir]) == last
            assert Path(trial.logdir, "notes.txt").exists() == (trainable is Counter)
        return Counter.steps

    assert steps(2, 3) == 6
    assert steps(3, 3, extend=True) == 3
    assert steps(3, 5, extend=True) == longer
    assert steps(3, 5, extend=True, metric="gain") == 0
    assert steps(1, 2) == 2  # a new start, after which the code may be another
    assert steps(2, 2, extend=True) == 2


@in_memory()
def test_a_death_at_any_write_of_an_extension_resumes_to_the_unbroken_folder():
    """Each write is a rename or a line of the journal."""
    run_scripted(scripted_config("sha", init_cand_num=3, searcher="tpe"))
    longer, left = scripted_config("sha", rounds=6, init_cand_num=4, searcher="tpe"), []

    def copying(function):
        def write(*arguments, **options):
            left.append(shutil.copytree("hpo", f"left/{len(left)}"))
            return function(*arguments, **options)

        return write

    def ending():
        done = run_scripted(longer, start="extend")
        names = {name for name in files_in("hpo") if not name.endswith(".partial")}
        return results_table(done), summarize(done), names

    with (
        mock.patch("os.replace", copying(os.replace)),
        mock.patch.object(Journal, "append", copying(Journal.append)),
    ):
        expected = ending()
    assert len(left) > 20 and expected[1]["extension"]["reused_rounds"]
    for folder in left:
        shutil.rmtree("hpo")
        shutil.copytree(folder, "hpo")
        assert ending() == expected, folder


RATES = {"type": "float", "lower": 0.001, "upper": 0.1, "log": True}
AUTO = {"hpo.scheduler": "auto", "hpo.budget": 45, "hpo.ss": {LR: RATES}}


def rates_tried():
    return [group.params[LR] for group in Experiment.open("hpo").groups]


def test_auto_searches_a_wider_space_on_the_same_budget():
    trained(AUTO)
    assert trained(AUTO, {"hpo.ss": {LR: RATES | {"upper": 1.0}}}, extend=True) > 0
    assert max(rates_tried()) > 0.1


def test_auto_tries_a_new_first_candidate_on_the_same_budget(caplog):
    first = {"hpo.first_candidates": [{LR: 0.0123}]}
    trained(AUTO)
    trained(AUTO, first, extend=True)
    assert rates_tried()[0] == 0.0123
    assert "no effect: hpo.first_candidates" not in caplog.text


def test_auto_says_if_a_larger_budget_buys_nothing(caplog):
    caplog.set_level("INFO", "fedhpo")
    first = {"hpo.first_candidates": [{LR: 0.0123}]}
    trained(AUTO, first)
    assert trained(AUTO, first, {"hpo.budget": 46}, extend=True) == 0
    assert "tries no new one" in caplog.text and "samples no candidates" not in caplog.text

"""The analysis of federated searches, and of folders in every state."""

import csv
import pickle
import shutil
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import fedhpo
from fedhpo import ExperimentAnalysis
from tests.commands import SMALL, cli, python, write_config

LR = "train.optimizer.lr"
ACC = "client_summarized_weighted_avg.val_acc"


def tune(**hpo):
    return fedhpo.tune(SMALL | {"hpo": SMALL["hpo"] | hpo})


def test_the_best_trial_is_the_first_repeat_of_the_leaderboards_first():
    analysis = tune(repeat=2, final_repeats=2)
    first = next(csv.DictReader(Path("hpo/results.csv").read_text().splitlines()))
    assert len(analysis.trials) == 12
    assert analysis.best_config == {LR: float(first[LR])}
    assert analysis.best_trial.trial_id == f"{first['group_id']}_0"
    assert analysis.best_group["mean"] == float(first["performance"])
    clients = analysis.client_dataframe()
    weighted = (clients["val_acc"] * clients["val_total"]).sum() / clients["val_total"].sum()
    assert len(clients) == 4 and weighted == pytest.approx(analysis.best_result[ACC])
    assert analysis.importances() == pytest.approx({LR: 1.0})


def test_a_bare_metric_name_has_its_registered_direction():
    analysis = tune(metric="val_avg_loss")
    highest = max(result[ACC] for result in analysis.results.values())
    best = analysis.get_best_trial("val_acc")
    assert best.last_result[ACC] == best.metric_analysis["val_acc"]["last"] == highest
    assert ExperimentAnalysis("hpo", default_metric="val_acc").best_trial == best
    assert analysis.pareto_front(["val_acc", "val_avg_loss"])["val_acc"][0] == highest
    assert pickle.loads(pickle.dumps(best)).metric_analysis["val_acc"]["last"] == highest
    with pytest.raises(ValueError, match="Unknown metric"):
        analysis.get_best_trial("val_accuracy")


def test_a_diverged_course_is_marked_and_does_not_win():
    analysis = tune(scheduler="grid", ss={LR: [3e38, 0.1]})
    assert [trial.diverged for trial in analysis.trials] == [True, False]
    assert analysis.stats()["diverged"] == 1
    assert analysis.get_best_config("training_iteration", "min") == {LR: 0.1}


def test_a_running_search_is_a_snapshot_until_it_is_fetched():
    seen = []

    @fedhpo.register_scheduler("watched")
    def watched(study):
        parent = study.add({LR: 0.1})
        seen.append(ExperimentAnalysis("hpo"))
        study.advance([parent], to_round=3)
        seen.append(ExperimentAnalysis("hpo"))
        study.advance([parent, study.add({LR: 0.2}, parent)], to_round=9)

    done = tune(scheduler="watched", keep_checkpoints="all")
    empty, early = seen
    assert empty.best_trial is None and empty.dataframe().empty and empty.groups_df.empty
    assert [trial.status for trial in early.trials] == ["PAUSED"]
    assert list(early.best_dataframe["training_iteration"]) == [3]
    inherited, _ = done.get_trial_checkpoints_paths(done.trials[1], "val_acc")
    assert inherited == (early.best_checkpoint.path, early.best_result[ACC])
    rounds = [list(df["training_iteration"]) for df in early.fetch_trial_dataframes().values()]
    assert rounds == [[3, 6, 9], [6, 9]]
    assert [trial.status for trial in early.trials] == ["TERMINATED"] * 2


def test_a_moved_folder_opens_without_torch_or_pandas():
    analysis = tune()
    best, history = analysis.best_config, analysis.best_dataframe
    shutil.move("hpo", "moved [1]")
    printed = python(
        "import sys, fedhpo; print(fedhpo.ExperimentAnalysis('moved [1]').best_config, "
        "{'torch', 'pandas'} & set(sys.modules))"
    )
    assert printed == f"{best} set()\n"
    moved = ExperimentAnalysis("moved [1]")
    moved.set_filetype("json")
    assert_frame_equal(moved.best_dataframe, history, check_exact=True)
    assert Path(moved.best_checkpoint, "state.safetensors").is_file()


def test_an_overwritten_run_does_not_show_its_successors_histories():
    analysis = tune()
    cli("tune", write_config(), "seed=1", "--overwrite")
    with pytest.raises(ValueError, match="overwritten"):
        analysis.dataframe("val_acc", "max")


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("experiment.json", '"format_version": 1', '"format_version": 2', "newer"),
        ("experiment.json", '"format_version"', '"version"', "not a fedhpo experiment"),
        ("experiment.json", "{", "", "damaged"),
        ("journal.jsonl", "advance", "retreat", "damaged"),
    ],
)
def test_a_bad_folder_is_named_for_what_it_is_and_left_alone(name, old, new, words):
    def content():
        return {path: path.read_bytes() for path in Path("hpo").rglob("*") if path.is_file()}

    tune(init_cand_num=2)
    Path("hpo", name).write_text(Path("hpo", name).read_text().replace(old, new))
    before = content()
    with pytest.raises(ValueError, match=words):
        ExperimentAnalysis("hpo")
    assert content() == before


def test_a_missing_folder_is_not_made():
    with pytest.raises(ValueError, match="does not exist"):
        ExperimentAnalysis("nowhere")
    assert not Path("nowhere").exists()

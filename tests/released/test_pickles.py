"""Public objects that a user pickled under a release load, although their modules have moved."""

import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedhpo

RELEASE = Path(__file__).parent / "0.1.0"


@pytest.fixture
def old():
    shutil.copytree(RELEASE / "pbt" / "finished", "finished")
    return pickle.loads((RELEASE / "objects.pickle").read_bytes())


def test_an_analysis_and_its_parts_answer_as_the_folder_does(old):
    today = fedhpo.ExperimentAnalysis("finished")
    assert old["analysis"].groups_df.equals(today.groups_df)
    assert old["analysis"].best_dataframe.equals(today.best_dataframe)
    assert old["trial"].metric_analysis == today.best_trial.metric_analysis
    assert old["trial"].config == today.best_config
    assert Path(old["checkpoint"]).resolve() == Path(today.best_checkpoint).resolve()
    returns = today.trajectories().get_all_trajectory_returns()
    assert list(old["trajectories"].get_all_trajectory_returns()) == list(returns)


def test_a_config_is_changed_and_tuned_like_one_that_was_just_loaded(old):
    cfg = old["config"]
    assert cfg.flat().keys() >= fedhpo.load_config({}).flat().keys()
    assert cfg.with_params({"hpo.scheduler": "rs", "hpo.pfedhpo.use": True}).hpo.scheduler != "rs"
    cfg.merge_from_list(["hpo.init_cand_num", 3])
    assert (cfg.hpo.table.num, cfg.hpo.fedex.use) == (3, True)
    assert len(fedhpo.tune(cfg).trials) == 3
    assert not cfg.with_params({"hpo.scheduler": "rs"}).hpo.fedex.use


def test_a_space_and_markers_are_sampled(old):
    assert old["space"].from_unit([1.0]) == {"train.optimizer.lr": 0.5}
    analysis = fedhpo.run(lambda config: config["a"], old["markers"])
    assert [trial.config["b"] for trial in analysis.trials] == [1, 2]


def test_a_model_an_analysis_and_a_config_of_the_second_release_work():
    release = RELEASE.with_name("0.2.0")
    shutil.copytree(release / "table", ".", dirs_exist_ok=True)
    old = pickle.loads((release / "objects.pickle").read_bytes())
    today = fedhpo.ExperimentAnalysis("finished")
    assert old["analysis"].groups_df.equals(today.groups_df)
    assert old["trial"].config == today.best_config
    predicted = pd.read_csv("predicted.csv")["prediction"]
    assert list(old["model"].predict("sites.csv")) == pytest.approx(list(predicted), rel=1e-4)
    short = {"federate.total_round_num": 2}
    fresh = {"data.type": "wine", "federate.method": "SCAFFOLD"} | short
    assert fedhpo.train(old["config"].with_params(short)) == fedhpo.train(fresh)

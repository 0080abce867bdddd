"""An extension ends as the same search would in a new folder, and trains only what is new."""

from pathlib import Path
from unittest import mock

import pytest

import fedhpo
from fedhpo.course.cohort import Cohort
from tests.commands import SMALL, cli_json, files_in

LR = "train.optimizer.lr"
LENGTH = "federate.total_round_num"
RS = {"hpo.scheduler": "rs", "hpo.init_cand_num": 3}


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
        (RS, {"hpo.init_cand_num": 5}, 2 * 9),
        (RS, {"hpo.repeat": 2}, 3 * 9),
        (RS, {"hpo.final_repeats": 2}, 2 * 9),
        (RS | {"hpo.final_repeats": 1}, {"hpo.repeat": 2, "hpo.final_repeats": 0}, 2 * 9),
        (RS | {"hpo.budget": 18}, {"hpo.budget": 27}, 9),
        (RS, {LENGTH: 13}, 3 * 4),
        (RS | {"hpo.keep_checkpoints": "best"}, {LENGTH: 13}, 2 * 13 + 4),
        (RS, {LENGTH: 6}, 6),  # every score is known, and the winner's model is not
        (RS | {"eval.freq": 1}, {"hpo.scheduler": "sha"}, 0),
        (RS, {"hpo.metric": "val_acc"}, 0),
        (RS, {"hpo.metric": "val_f1"}, 0),  # which is scored from the checkpoints
        (RS | {"early_stop.patience": 1}, {"hpo.metric": "val_acc"}, None),
        (RS | {"early_stop.patience": 1, "eval.freq": 1}, {LENGTH: 12}, None),
        (RS | {"hpo.keep_checkpoints": "all"}, {"hpo.scheduler": "sha"}, None),
        ({}, {"hpo.scheduler": "rs"}, None),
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
    assert trained(first, change, extend=True) == trained(first, change) == 0
    assert files_in("hpo") == after

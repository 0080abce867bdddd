"""A folder of format 1 under other releases.

`format_1/` is a search that release 1 began and that was killed. It is never written again: a
change that breaks these tests breaks users' folders.
"""

import json
import shutil
from pathlib import Path

import pytest

import fedhpo
from fedhpo.analysis.summary import results_table
from fedhpo.errors import FolderError
from tests.commands import cli
from tests.scripted import ScriptedRunner, files_in, run_scripted, scripted_config

FOLDER = Path("hpo")
HEADER = FOLDER / "experiment.json"


def config():
    return scripted_config("sha", rounds=3, init_cand_num=3)


@pytest.fixture
def killed():
    """Three candidates have had one round, and the best is owed two more."""
    shutil.copytree(Path(__file__).with_name("format_1"), FOLDER)


def edit_header(edit, path=HEADER):
    header = json.loads(path.read_text())
    edit(header)
    path.write_text(json.dumps(header, sort_keys=True))


def declare_later_keys(cfg):
    cfg.train.warm_up = 0
    cfg.compression = fedhpo.CN()
    cfg.compression.bits = [32]


def rounds_to_finish(cfg):
    runner = ScriptedRunner(cohort_size=3)
    run_scripted(cfg, runner)
    return runner.rounds


def test_it_opens_and_resumes_to_the_results_of_an_unbroken_search(killed):
    analysis = fedhpo.ExperimentAnalysis(FOLDER)
    assert (analysis.stats()["status"], analysis.stats()["rounds"]) == ("interrupted", 3)
    assert [len(history) for history in analysis.trial_dataframes.values()] == [1, 1, 1]
    assert rounds_to_finish(config()) == 2
    unbroken = run_scripted(config().with_params({"hpo.working_folder": "other"}))
    assert results_table(run_scripted(config())) == results_table(unbroken)


def test_it_resumes_where_later_keys_keep_their_defaults(killed):
    fedhpo.register_config("later", declare_later_keys)
    assert rounds_to_finish(config()) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.warm_up": 2}, r"train\.warm_up: 0 -> 2"),
        ({"compression.bits": [8]}, r"compression\.bits: \[32\] -> \[8\]"),
    ],
)
def test_a_later_key_that_is_set_is_a_change(killed, change, message):
    fedhpo.register_config("later", declare_later_keys)
    with pytest.raises(FolderError, match=message):
        run_scripted(config().with_params(change))


def test_fields_and_sections_that_are_unknown_here_are_passed_over_and_kept(killed):
    edit_header(lambda header: header.update(host="x"))
    edit_header(lambda header: header["config"].update(compression={"bits": [8]}))
    assert rounds_to_finish(config().with_params({"verbose": 0})) == 2
    header = fedhpo.ExperimentAnalysis(FOLDER).runner_data()
    assert (header["host"], header["config"]["compression"]) == ("x", {"bits": [8]})
    assert header["config"]["verbose"] == 0


def test_a_trainables_run_resumes_where_a_later_argument_is_unset():
    calls = []

    def run(**options):
        return fedhpo.run(lambda config: calls.append(1) or 1.0, name="e", resume=True, **options)

    run()
    edit_header(lambda header: header["arguments"].pop("restore"), Path("runs/e", HEADER.name))
    assert (len(run().trials), len(calls)) == (1, 1)
    with pytest.raises(FolderError, match="stop or restore"):
        run(stop={"x": 1})


@pytest.mark.parametrize("start", ["resume", "overwrite", "beside"])
def test_a_newer_format_is_refused_and_left_as_it_is(killed, start):
    edit_header(lambda header: header.update(format_version=2))  # which comes after the config
    before = files_in(FOLDER)
    with pytest.raises(FolderError, match=r"format version 2, newer .* Upgrade fedhpo"):
        run_scripted(config(), start=start)
    assert files_in(FOLDER) == before


@pytest.mark.parametrize("command", ["show", "report"])
def test_a_newer_format_is_named_whatever_else_has_changed(command):
    FOLDER.mkdir()
    HEADER.write_text('{"format_version": 2}')
    assert "format version 2, newer" in cli(command, FOLDER, status=2).stderr

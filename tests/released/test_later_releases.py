"""A released folder under a release with more keys, and a newer folder under this one."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import fedhpo
from fedhpo.api.tune import prepare
from fedhpo.errors import FolderError
from tests.commands import cli, files_in
from tests.released.descent import Descent

CASE = Path(__file__).parent / "0.1.0" / "generic"
FOLDER = Path("hpo")
HEADER = FOLDER / "experiment.json"


def config():
    return fedhpo.load_config(CASE / "tune.yaml")


@pytest.fixture
def interrupted():
    """Three candidates have had one round, and the best is owed two more."""
    shutil.copytree(CASE / "interrupted", FOLDER)


def edit_header(edit, path=HEADER):
    header = json.loads(path.read_text())
    edit(header)
    path.write_text(json.dumps(header, sort_keys=True))


def declare_later_keys(cfg):
    cfg.train.warm_up = 0
    cfg.sketching = fedhpo.CN()
    cfg.sketching.bits = [32]


def rounds_to_finish(cfg):
    with mock.patch.object(Descent, "step", autospec=True, side_effect=Descent.step) as step:
        fedhpo.tune(cfg)
    return step.call_count


def test_it_resumes_where_later_keys_keep_their_defaults(interrupted):
    fedhpo.register_config("later", declare_later_keys)
    assert rounds_to_finish(config()) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.warm_up": 2}, r"train\.warm_up: 0 -> 2"),
        ({"sketching.bits": [8]}, r"sketching\.bits: \[32\] -> \[8\]"),
    ],
)
def test_a_later_key_that_is_set_is_a_change(interrupted, change, message):
    fedhpo.register_config("later", declare_later_keys)
    with pytest.raises(FolderError, match=message):
        fedhpo.tune(config().with_params(change))


def test_fields_and_sections_that_are_unknown_here_are_passed_over_and_kept(interrupted):
    edit_header(lambda header: header.update(host="x"))
    edit_header(lambda header: header["config"].update(sketching={"bits": [8]}))
    assert rounds_to_finish(config().with_params({"verbose": 0})) == 2
    header = fedhpo.ExperimentAnalysis(FOLDER).runner_data()
    assert (header["host"], header["config"]["sketching"]) == ("x", {"bits": [8]})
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
def test_a_newer_format_is_refused_and_left_as_it_is(interrupted, start):
    edit_header(lambda header: header.update(format_version=2))  # which comes after the config
    before = files_in(FOLDER)
    with pytest.raises(FolderError, match=r"format version 2, newer .* Upgrade fedhpo"):
        prepare(config()).run(start)
    assert files_in(FOLDER) == before


@pytest.mark.parametrize("command", ["show", "report"])
def test_a_newer_format_is_named_whatever_else_has_changed(command):
    FOLDER.mkdir()
    HEADER.write_text('{"format_version": 2}')
    assert "format version 2, newer" in cli(command, FOLDER, status=2).stderr

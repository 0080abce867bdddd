"""The folders that releases wrote open and resume. A change that fails here breaks users' too."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import fedhpo
from fedhpo.federated import runner
from fedhpo.store.checkpoints import load_state
from tests.commands import cli, cli_json
from tests.released.descent import Descent
from tests.scripted import files_in

RELEASED = Path(__file__).parent
CASES = sorted(path.parent.relative_to(RELEASED).as_posix() for path in RELEASED.glob("*/*/*.yaml"))
either_state = pytest.mark.parametrize("state", ["interrupted", "finished"])


@pytest.fixture(params=CASES)
def case(request):
    """The case's files, copied to the current folder."""
    shutil.copytree(RELEASED / request.param, ".", dirs_exist_ok=True)


@pytest.fixture
def trained(monkeypatch):
    """Its sum is the rounds or iterations that were really trained, whatever the journal says."""
    counts, advance, step = [], runner.advance_cohort, Descent.step

    def counted(cohort, to_round, deadline, on_rounds):
        return advance(cohort, to_round, deadline, lambda n: (counts.append(n), on_rounds(n)))

    monkeypatch.setattr(runner, "advance_cohort", counted)
    monkeypatch.setattr(Descent, "step", lambda self: counts.append(1) or step(self))
    return counts


def read(path):
    return json.loads(Path(path).read_text())


def history(trial):
    return [json.loads(line) for line in Path(trial, "result.json").read_text().splitlines()]


def leaderboard(folder):
    rows = csv.DictReader(Path(folder, "results.csv").read_text().splitlines())
    return [{k: v if k == "group_id" else float(v) for k, v in row.items()} for row in rows]


def assert_holds(found, written):
    """`found` has all that a release wrote, and maybe more fields. Machines differ by 1e-4."""
    if isinstance(written, dict):
        for name in written:
            assert_holds(found[name], written[name])
    elif isinstance(written, list):
        for one, other in zip(found, written, strict=True):
            assert_holds(one, other)
    elif isinstance(written, float):
        assert found == pytest.approx(written, rel=1e-4, abs=1e-5)
    else:
        assert found == written


def test_the_first_release_has_both_kinds():
    assert {"0.1.0/federated", "0.1.0/generic"} <= set(CASES)


@either_state
def test_a_folder_opens_whole_and_stays_as_it_is(case, state):
    before, summary = files_in(state), read(f"{state}.json")
    analysis, best, metric = fedhpo.ExperimentAnalysis(state), summary["best"], summary["metric"]
    assert_holds(analysis.stats(), summary["spent"] | {"status": state})
    assert analysis.best_config == best["params"]
    assert_holds(analysis.best_group, {"group_id": best["group_id"], "mean": best["performance"]})
    assert analysis.groups_df["n"].sum() == len(analysis.dataframe()) == summary["spent"]["trials"]
    assert list(analysis.results_df.index) == sorted(p.name for p in Path(state).glob("r1_*"))
    for filetype in ("csv", "json"):
        analysis.set_filetype(filetype)
        for logdir, frame in analysis.trial_dataframes.items():
            assert_holds(frame.to_dict("records"), history(logdir))
    for trial in analysis.trials:
        assert trial.config == read(f"{trial.logdir}/params.json")
        assert_holds(analysis.results_df[metric][trial.trial_id], history(trial.logdir)[-1][metric])
        listed = [Path(path).name for path, _ in analysis.get_trial_checkpoints_paths(trial)]
        assert listed == sorted(path.name for path in Path(trial.logdir).glob("checkpoint_*"))
    assert Path(analysis.best_checkpoint).name == f"checkpoint_{best['rounds']:06d}"
    if analysis.runner_data()["kind"] == "federated":
        columns = read(f"{analysis.best_logdir}/clients.json")
        assert_holds(analysis.client_dataframe().reset_index().to_dict("list"), columns)
        assert load_state(Path(analysis.best_checkpoint))[1]["round"] == best["rounds"]
    assert_holds(cli_json("show", state), summary)
    assert best["group_id"] in cli("show", state).stdout
    cli("report", state, "-o", "page.html")
    assert best["group_id"] in Path("page.html").read_text(encoding="utf-8")
    assert files_in(state) == before


@either_state
def test_a_resume_trains_only_what_is_left_and_ends_as_the_release_did(case, state, trained):
    shutil.copytree(state, "hpo")
    cli("tune", "tune.yaml")
    had, has = (read(f"{name}.json")["spent"]["rounds"] for name in (state, "finished"))
    assert had > 0
    assert sum(trained) == has - had
    assert_holds(cli_json("show", "hpo"), read("finished.json"))
    assert_holds(leaderboard("hpo"), leaderboard("finished"))
    for trial in Path("finished").glob("r1_*"):
        assert_holds(history(f"hpo/{trial.name}"), history(trial))
    assert_same_model("hpo/best_model.safetensors")


def test_the_best_config_retrains_to_its_score(case, trained):
    best = read("finished.json")["best"]
    last = history(f"finished/{best['group_id']}_0")[-1]
    scores = {name: last[name] for name in last.keys() - {"training_iteration", "trial_id"}}
    assert_holds(cli_json("train", "finished/best_config.yaml"), scores)
    assert sum(trained) == best["rounds"]
    assert_same_model("exp/train_1/model.safetensors")


def assert_same_model(path):
    released = Path("finished/best_model.safetensors")
    assert Path(path).exists() == released.exists()
    if released.exists():
        torch.testing.assert_close(load_file(path), load_file(released), rtol=1e-4, atol=1e-5)
        with safe_open(path, "pt") as new, safe_open(released, "pt") as old:
            assert_holds(*(json.loads(file.metadata()["fedhpo"]) for file in (new, old)))


def test_no_file_has_an_absolute_path(case):
    absolute = re.compile(rb"""[\s"']([A-Z]:\\|/\w+/)""")
    assert [name for name, content in files_in(".").items() if absolute.search(content)] == []

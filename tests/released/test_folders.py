"""The folders that releases wrote open and resume. A change that fails here breaks users' too."""

import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import fedhpo
from tests.commands import cli, cli_json, files_in

RELEASED = Path(__file__).parent
either_state = pytest.mark.parametrize("state", ["interrupted", "finished"])


def cases_with(name):
    found = sorted(RELEASED.glob(f"*/*/{name}"))
    assert found, f"no released case has {name}"
    cases = [path.parent.relative_to(RELEASED).as_posix() for path in found]
    return pytest.mark.parametrize("case", cases, indirect=True)


searches = cases_with("tune.yaml")


@pytest.fixture
def case(request):
    """The case's files, copied to the current folder."""
    shutil.copytree(RELEASED / request.param, ".", dirs_exist_ok=True)


def read(path):
    return json.loads(Path(path).read_text())


def history(trial, name="result.json"):
    return [json.loads(line) for line in Path(trial, name).read_text().splitlines()]


def leaderboard(folder):
    return pd.read_csv(Path(folder, "results.csv")).fillna(0).to_dict("records")


def checkpoints(folder):
    """Each one's identity on the disk, which a checkpoint that was trained again has lost."""
    files = (path for path in Path(folder).glob("r1_*/checkpoint_*/*"))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def is_revised():
    """Whether the case's method has come to propose otherwise than in its release."""
    header = read("finished/experiment.json")
    method = fedhpo.get_scheduler(header["config"]["hpo"]["scheduler"])
    return method.revision != header.get("revision", 0)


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


def test_the_first_release_has_both_kinds_and_every_scheduler():
    promised = (RELEASED / "interface.txt").read_text(encoding="utf-8")
    schedulers = re.findall(r"^name of a scheduler: (.+)", promised, re.M)
    headers = [read(path) for path in RELEASED.glob("0.1.0/*/finished/experiment.json")]
    assert {header["kind"] for header in headers} == {"federated", "generic"}
    assert {*schedulers, "wrap_sha"} <= {header["config"]["hpo"]["scheduler"] for header in headers}


@searches
@either_state
def test_a_folder_opens_whole_and_stays_as_it_is(case, state):
    before, summary = files_in(state), read(f"{state}.json")
    analysis, best, metric = fedhpo.ExperimentAnalysis(state), summary["best"], summary["metric"]
    assert_holds(analysis.stats(), summary["spent"] | {"status": state})
    count = summary["spent"]["trials"] - summary.get("final", {}).get("repeats", 0)
    assert analysis.groups_df["n"].sum() == len(analysis.dataframe()) == count
    folders = sorted(path.name for path in Path(state).glob("r1_*"))
    assert list(analysis.results_df.index) == folders[:count]
    for filetype in ("csv", "json"):
        analysis.set_filetype(filetype)
        for logdir, frame in analysis.trial_dataframes.items():
            assert_holds(frame.to_dict("records"), history(logdir))
    for trial in analysis.trials:
        assert trial.config == read(f"{trial.logdir}/params.json")
        assert_holds(analysis.results_df[metric][trial.trial_id], history(trial.logdir)[-1][metric])
        listed = [Path(path).name for path, _ in analysis.get_trial_checkpoints_paths(trial)]
        assert listed == sorted(path.name for path in Path(trial.logdir).glob("checkpoint_*"))
    assert_holds(cli_json("show", state), summary)
    cli("report", state, "-o", "page.html")
    named = best["group_id"] if best else "no trial has a finite score"
    assert named in cli("show", state).stdout
    assert named in Path("page.html").read_text(encoding="utf-8").lower()
    if best:
        assert_names_the_winner(analysis, best)
    assert files_in(state) == before


def assert_names_the_winner(analysis, best):
    assert analysis.best_config == best["params"]
    assert_holds(analysis.best_group, {"group_id": best["group_id"], "mean": best["performance"]})
    assert Path(analysis.best_checkpoint).name == f"checkpoint_{best['rounds']:06d}"
    if analysis.runner_data()["kind"] == "federated":
        columns = read(f"{analysis.best_logdir}/clients.json")
        assert_holds(analysis.client_dataframe().reset_index().to_dict("list"), columns)


@searches
@either_state
def test_a_resume_trains_only_what_is_left_and_ends_as_the_release_did(case, state):
    if state == "interrupted" and is_revised():
        pytest.skip("its method has changed, so it goes on as an extension")
    shutil.copytree(state, "hpo")
    journal, saved = Path("hpo/journal.jsonl").read_bytes(), checkpoints("hpo")
    cli("tune", "tune.yaml", "hpo.keep_checkpoints=all")
    assert read(f"{state}.json")["spent"]["rounds"] > 0
    assert Path("hpo/journal.jsonl").read_bytes().startswith(journal)
    assert saved.items() <= checkpoints("hpo").items()
    assert_holds(cli_json("show", "hpo"), read("finished.json"))
    assert_holds(leaderboard("hpo"), leaderboard("finished"))
    for trial in Path("finished").glob("r1_*"):
        for name in {"result.json", "policy.jsonl"} & {path.name for path in trial.iterdir()}:
            assert_holds(history(f"hpo/{trial.name}", name), history(trial, name))
    assert_same_model("hpo/best_model.safetensors")
    for name in ("best_model.*.safetensors", "front/*/*.safetensors"):
        for path in Path("finished").glob(name):
            found = load_file(Path("hpo", *path.parts[1:]))
            torch.testing.assert_close(found, load_file(path), rtol=1e-4, atol=1e-5)


@searches
def test_an_interrupted_folder_whose_method_has_changed_goes_on_as_an_extension(case):
    if not is_revised():
        pytest.skip("its method decides as it did, so it resumes")
    shutil.copytree("interrupted", "hpo")
    cli("tune", "tune.yaml")
    for name, content in files_in("interrupted").items():
        assert (
            Path("hpo", "" if name.startswith("r1_") else "previous/1", name).read_bytes()
            == content
        )
    assert_holds(cli_json("show", "hpo/previous/1"), read("interrupted.json"))
    summary, ended = cli_json("show", "hpo"), files_in("hpo")
    assert summary["status"] == "finished" and summary["best"]["group_id"].startswith("r2_")
    assert [run["run"] for run in summary["extension"]["earlier"]] == [1]
    cli("tune", "tune.yaml")
    assert files_in("hpo") == ended


@pytest.mark.parametrize("case", ["0.1.0/auto", "0.1.0/generic", "0.1.0/pfedhpo"], indirect=True)
def test_a_finished_folder_whose_method_has_changed_is_left_as_it_is(case):
    name = read("finished/experiment.json")["config"]["hpo"]["scheduler"].removeprefix("wrap_")
    later = replace(fedhpo.get_scheduler(name), revision=99)
    fedhpo.register_scheduler(name, later, override=True)
    shutil.copytree("finished", "hpo")
    assert read("finished.json")["best"]["group_id"] in cli("tune", "tune.yaml").stdout
    assert files_in("hpo") == files_in("finished")


@searches
def test_the_best_config_retrains_to_its_score(case):
    best = read("finished.json")["best"]
    last = history(f"finished/{best['group_id']}_0")[-1]
    scores = {name: last[name] for name in last.keys() - {"training_iteration", "trial_id"}}
    assert_holds(cli_json("train", "finished/best_config.yaml"), scores)
    assert history("exp/train_1")[-1]["training_iteration"] == best["rounds"]
    assert_same_model("exp/train_1/model.safetensors", by_search=False)


@cases_with("predicted.csv")
def test_the_winner_predicts_as_it_did(case):
    cli("predict", "finished", "sites.csv", "-o", "today.csv")
    released = pd.read_csv("predicted.csv")
    pd.testing.assert_frame_equal(pd.read_csv("today.csv")[released.columns], released, rtol=1e-4)


@pytest.mark.parametrize("case", ["0.2.0/front"], indirect=True)
def test_each_member_of_the_front_retrains_to_its_model(case):
    members = sorted(Path("finished/front").iterdir())
    assert len(members) > 1
    for member in members:
        cli("train", member / "config.yaml", "federate.save_to=again.safetensors")
        found, released = load_file("again.safetensors"), load_file(member / "model.safetensors")
        torch.testing.assert_close(found, released, rtol=1e-4, atol=1e-5)


@cases_with("extended.json")
def test_an_extended_and_explained_folder_opens_whole(case):
    before = files_in("extended")
    assert_holds(cli_json("show", "extended"), read("extended.json"))
    assert_holds(cli_json("show", "extended/previous/1"), read("finished.json"))
    cli("report", "extended", "-o", "page.html")
    assert files_in("extended") == before
    Path("extended/explanation.json").unlink()
    assert_holds(cli_json("explain", "extended"), read("explained.json"))


@cases_with("compare.yaml")
@either_state
def test_a_comparison_opens_whole_and_ends_as_the_release_did(case, state):
    assert_holds(cli_json("show", state), read(f"{state}.json"))
    cli("report", state, "-o", "page.html")
    shutil.copytree(state, "hpo")
    journals = {path: path.read_bytes() for path in Path("hpo").glob("*/journal.jsonl")}
    assert_holds(cli_json("compare", "compare.yaml"), read("finished.json"))
    assert len(journals) == 2
    assert all(path.read_bytes().startswith(old) for path, old in journals.items())


def test_the_released_policy_of_pfedhpo_serves_a_client():
    case = RELEASED / "0.1.0" / "pfedhpo"
    table = csv.DictReader((case / "sites.csv").read_text().splitlines())
    rows = [row for row in table if (row["client"], row["split"]) == ("west", "train")]
    inputs = [("smoker", "no"), ("smoker", "yes"), ("label", "sick"), ("label", "well")]
    x = [[row[column] == text for column, text in inputs] for row in rows]
    params = fedhpo.params_for_client(case / "finished", x, [float(row["dose"]) for row in rows])
    assert_holds(params, read(case / "finished.json")["per_client"]["west"])


def assert_same_model(path, by_search=True):
    released = Path("finished/best_model.safetensors")
    assert Path(path).exists() == released.exists()
    if released.exists():
        torch.testing.assert_close(load_file(path), load_file(released), rtol=1e-4, atol=1e-5)
        with safe_open(path, "pt") as new, safe_open(released, "pt") as old:
            found, written = (json.loads(file.metadata()["fedhpo"]) for file in (new, old))
        if not by_search:  # only a search ends with `hpo.personalize`
            written.get("model", {}).pop("personalized", None)
        assert_holds(found, written)


@cases_with("finished.json")
def test_no_file_has_an_absolute_path(case):
    absolute = re.compile(rb"""[\s"']([A-Z]:\\|/\w+/)""")
    assert [name for name, content in files_in(".").items() if absolute.search(content)] == []

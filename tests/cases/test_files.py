"""Files are what they were, and stay. Only a trial's own code can fail it."""

import errno
import json
import os
import shutil
import subprocess
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch

import fedhpo
from fedhpo.api import search as search_module
from fedhpo.api.tune import prepare
from fedhpo.errors import ConfigError, RunError
from fedhpo.study.progress import Progress
from tests.commands import SMALL, cli, cli_json, files_in, started, write_config

RS = ["hpo.scheduler", "rs"]
LOSS = "client_summarized_weighted_avg.val_loss"


def write_table(seed=0, name="table.csv"):
    x = np.random.default_rng(seed).normal(size=(120, 2)).round(3)
    rows = [f"{a},{b},{'yes' if a > b else 'no'}" for a, b in x]
    Path(name).write_text("\n".join(["a,b,label", *rows]))


@pytest.fixture
def config():
    write_table()
    data = {"type": "csv", "file_path": "table.csv", "label_column": "label"}
    return write_config(SMALL | {"data": SMALL["data"] | data})


def outcome(folder):
    summary = cli_json("show", folder)
    return summary["best"], summary["spent"], Path(folder, "results.csv").read_bytes()


def refused(*words):
    before = files_in(".")
    told = cli(*words, status=2).stderr
    assert files_in(".") == before
    return " ".join(told.split())


class After(Progress):
    """Does something once, when the first results are in the journal."""

    def __init__(self, deed):
        self.deeds = [deed]

    def journalled(self, ledger):
        while self.deeds:
            self.deeds.pop()()


@pytest.mark.parametrize("lost", ["pipe", "/dev/full"])
def test_a_lost_stream_fails_no_trial(config, lost):
    if lost == "pipe":
        reader, stream = os.pipe()
        os.close(reader)
    else:
        stream = os.open(lost, os.O_WRONLY)
    with started("tune", config, stdout=stream, stderr=subprocess.STDOUT) as process:
        assert process.wait() == 0
    os.close(stream)
    cli("tune", config, "hpo.working_folder", "heard")
    assert outcome("hpo") == outcome("heard")


def test_a_progress_display_that_raises_stops_the_search_and_fails_no_trial(config):
    class Broken(Progress):
        def trained(self, rounds):
            raise ValueError("no display")

    with pytest.raises(ValueError, match="no display"):
        prepare(fedhpo.load_config(config)).run(progress=Broken())
    assert {trial.status for trial in fedhpo.tune(config).trials}.isdisjoint({"failed"})


@pytest.mark.parametrize("scheduler", ["rs", "sha", "pbt", "bo_kde"])
def test_retry_failed_gives_the_search_in_which_nothing_failed(scheduler):
    Path(f"flaky_{scheduler}.py").write_text(
        "import os, fedhpo\n"
        "class Flaky(fedhpo.Trainable):\n"
        "    def step(self):\n"
        "        if os.path.exists(os.environ['FAULT']) and self.config['x'] < 0.4:\n"
        "            raise MemoryError\n"
        "        open(os.environ['FAULT'] + '.steps', 'a').write('.')\n"
        "        return {'loss': self.config['x']}\n"
        "    def save_checkpoint(self, folder):\n"
        "        return {}\n"
        "    def load_checkpoint(self, state):\n"
        "        pass\n"
    )
    hpo = {"trainable": f"flaky_{scheduler}.py:Flaky", "metric": "loss", "scheduler": scheduler}
    hpo |= {"init_cand_num": 9, "ss": {"x": {"type": "float", "lower": 0.0, "upper": 1.0}}}
    hpo |= {"pbt": {"max_stage": 3}} if scheduler == "pbt" else {}
    config = write_config({"federate": {"total_round_num": 9}, "hpo": hpo})
    fault, steps = Path("fault").absolute(), Path("fault.steps")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAULT", str(fault))
        cli("tune", config, "hpo.working_folder", "sound")
        whole = len(steps.read_text())
        fault.touch()
        cli("tune", config)
        fault.unlink()
        cli("tune", config)
        assert b"failed" in outcome("hpo")[2]
        steps.unlink()
        cli("tune", config, "--retry-failed")
    assert outcome("hpo") == outcome("sound")
    assert len(steps.read_text()) < whole
    assert not [*Path("hpo").glob("*/error.txt"), *Path("hpo").glob("retried*")]


def test_a_resume_from_other_starting_weights_is_refused(config):
    cli("train", config, "federate.save_to", "start.pt")
    cli("tune", config, "federate.restore_from", "start.pt")
    cli("train", config, "federate.save_to", "start.pt", "seed", 5)
    assert "start from" in refused("tune", config, "federate.restore_from", "start.pt")
    assert "start.pt has changed" in cli("train", "hpo/best_config.yaml").stderr


def test_no_input_in_the_working_folder_is_overwritten(config):
    cli("tune", config)
    start = ["federate.restore_from", "hpo/best_model.safetensors"]
    assert "federate.restore_from is" in refused("tune", config, *start, "--overwrite")
    assert "federate.restore_from is" in refused("check", config, *start)
    Path("link").symlink_to("hpo/best_model.safetensors")
    assert "would replace" in refused("tune", config, start[0], "link", "--overwrite")
    assert "file of the config" in refused("tune", "hpo/best_config.yaml", "--overwrite")
    cli("tune", config, *start, "hpo.working_folder", "next")


@pytest.mark.parametrize("data", ["sites", "sites/*.csv"])
def test_results_never_land_among_the_clients_files(config, data):
    Path("sites").mkdir()
    for seed in range(4):
        write_table(seed, f"sites/{seed}.csv")
    told = refused("tune", config, "data.file_path", data, "hpo.working_folder", "sites")
    assert "would be read as a client" in told


@pytest.mark.parametrize("command", ["tune", "check", "train"])
@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("table.csv", "is an input (data.file_path)"),
        ("tune.yaml", "is an input (a file of the config)"),
        ("start.pt", "is an input (federate.restore_from)"),
        ("notes.txt", "is no model"),
        (".", "is a folder"),
        ("models/", "is a folder"),
        ("notes.txt/m.pt", "not a writable folder"),
    ],
)
def test_save_to_is_checked_before_training(config, command, target, cause):
    Path("notes.txt").write_text("a year's work")
    cli("train", config, "federate.save_to", "start.pt")
    words = ["federate.restore_from", "start.pt", "federate.save_to", target]
    assert cause in refused(command, config, *words)


def test_save_to_is_none_of_the_searchs_own_files(config):
    assert "own files" in refused("tune", config, "federate.save_to", "hpo/journal.jsonl")
    assert "is a folder" in refused("tune", config, "federate.save_to", "hpo")


@pytest.mark.parametrize("name", ["m.pt", "weights"])
def test_save_to_is_expanded_and_not_kept(config, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for _ in range(2):
        cli("tune", config, "federate.save_to", f"~/{name}")
    winner = Path("home", name).read_bytes()
    cli("train", "hpo/best_config.yaml", "seed", 3)
    assert Path("home", name).read_bytes() == winner
    assert not Path("~").exists()


@pytest.mark.parametrize("change", [lambda: write_table(1), lambda: os.remove("table.csv")])
def test_a_search_stops_when_its_data_changes_and_goes_on_when_it_is_back(config, change):
    seeds = ["hpo.scheduler", "grid", "hpo.ss", json.dumps({"data.seed": list(range(12))})]
    with pytest.raises(RunError, match=r"table\.csv has changed since the search began"):
        prepare(fedhpo.load_config(config, seeds)).run(progress=After(change))
    write_table()
    prepare(fedhpo.load_config(config, seeds)).run(progress=After(write_table))
    cli("tune", config, *seeds, "hpo.working_folder", "unbroken")
    assert outcome("hpo") == outcome("unbroken")
    assert "has changed" not in cli("train", "hpo/best_config.yaml").stderr


def test_retraining_on_changed_data_gets_a_warning(config):
    cli("tune", config)
    assert "has changed" not in cli("train", "hpo/best_config.yaml").stderr
    assert "has changed" not in cli("train", "hpo/best_config.yaml", "seed", 1).stderr
    write_table(1)
    assert "The data has changed" in cli("train", "hpo/best_config.yaml").stderr


@pytest.mark.parametrize("part", ["data", "model"])
def test_what_was_passed_from_python_is_asked_for_again(part):
    x = np.random.default_rng(0).normal(size=(3, 20, 13)).astype("float32")
    rows = [(own, (own[:, 0] > 0).astype(int)) for own in x]
    data = {f"c{n}": {"train": own, "val": own} for n, own in enumerate(rows)}
    passed = {part: {"data": data, "model": torch.nn.Linear(13, 3)}[part]}
    cfg = {"hpo": SMALL["hpo"], "federate.total_round_num": 9} if part == "data" else SMALL
    best = fedhpo.tune(cfg, **passed).best_result[LOSS]
    assert f"{part}=" in refused("train", "hpo/best_config.yaml")
    with pytest.raises(ConfigError, match=f"{part}="):
        fedhpo.train("hpo/best_config.yaml")
    assert fedhpo.train("hpo/best_config.yaml", **passed)[LOSS] == pytest.approx(best, rel=1e-4)
    cli("train", "hpo/best_config.yaml", f"{part}.type", {"data": "wine", "model": "mlp"}[part])


def test_a_folder_that_is_removed_mid_run_is_an_error(config):
    with pytest.raises(RunError, match="removed or replaced"):
        prepare(fedhpo.load_config(config)).run(progress=After(lambda: shutil.rmtree("hpo")))


@pytest.mark.parametrize("name", ["best_config.yaml", "results.csv", "report.html"])
def test_a_search_has_finished_only_with_all_its_files(config, monkeypatch, name):
    write = search_module.update_file

    def full(path, content, **options):
        if path.name == name:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        write(path, content, **options)

    with monkeypatch.context() as patch:
        patch.setattr(search_module, "update_file", full)
        assert "No space left" in cli("tune", config, status=1).stderr
    assert cli_json("show", "hpo")["status"] != "finished"
    assert Path("hpo/best_model.safetensors").exists() == (name != "best_config.yaml")
    cli("tune", config)
    cli("tune", config, "hpo.working_folder", "unbroken")
    assert outcome("hpo") == outcome("unbroken")


def test_a_stopped_resume_leaves_no_files_of_an_earlier_leader(config):
    words = [*RS, "hpo.cohort_size", "1"]
    cli("tune", config, *words, "hpo.time_budget", "1e-9")
    assert Path("hpo/best_model.safetensors").exists()

    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare(fedhpo.load_config(config, words)).run(progress=After(stop))
    assert cli_json("show", "hpo")["status"] != "finished"
    assert not [*Path("hpo").glob("best_*"), *Path("hpo").glob("results.csv")]
    assert Path("hpo/superseded/best_model.safetensors").exists()
    cli("tune", config, *words)
    assert not Path("hpo/superseded").exists()


def test_a_disk_without_locks_gets_a_message(config, monkeypatch):
    def unsupported(self, **options):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", unsupported)
    assert "cannot be locked (No locks available)" in cli("tune", config, status=2).stderr


def test_the_folder_is_synced_after_its_header_is_renamed(config, monkeypatch):
    synced, sync = [], os.fsync

    def note(descriptor):
        if os.path.samestat(os.fstat(descriptor), os.stat("hpo")):
            synced.append(Path("hpo/experiment.json").exists())
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    cli("tune", config)
    assert any(synced)


def test_the_summed_loss_on_unequal_clients_gets_a_warning(config):
    unequal = ["data.splitter", "lda"]
    assert "val_avg_loss" in cli("check", config, *unequal).stderr
    assert "squared" not in cli("check", config, *unequal, "hpo.metric", "val_avg_loss").stderr
    assert "squared" not in cli("check", config, "data.splitter", "iid").stderr

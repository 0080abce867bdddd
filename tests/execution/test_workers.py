import errno
import os
import signal
import time
from pathlib import Path

import pytest
import torch

import fedhpo
from tests.commands import SMALL, cli, cli_json, started, write_config

LOSS = {"metric": "loss", "mode": "min"}
SIX = {"x": fedhpo.grid_search(range(6))}


def errors(analysis):
    return {trial.config["x"]: trial.error for trial in analysis.trials if trial.error}


def test_one_trial_that_raises_in_a_worker_leaves_the_others():
    def trainable(config):
        return {"loss": 1 / config["x"], "pid": os.getpid()}

    analysis = fedhpo.run(trainable, SIX, **LOSS, num_workers=2)
    assert list(errors(analysis)) == [0]
    assert "ZeroDivisionError" in errors(analysis)[0]
    assert len({trial.last_result["pid"] for trial in analysis.trials[1:]} - {os.getpid()}) in (
        1,
        2,
    )


def test_a_lost_worker_is_replaced_and_a_trial_that_always_kills_fails(tmp_path):
    def trainable(config):
        once = tmp_path / "once"
        if config["x"] == 0 or (config["x"] == 1 and not once.exists() and not once.touch()):
            os.kill(os.getpid(), signal.SIGKILL)
        return {"loss": config["x"]}

    analysis = fedhpo.run(trainable, SIX, **LOSS, num_workers=2)
    assert list(errors(analysis)) == [0]
    assert "killed its worker" in errors(analysis)[0]
    assert analysis.best_config == {"x": 1}


def test_a_hung_trial_is_ended_also_without_workers():
    def trainable(config):
        time.sleep(600 if config["x"] == 0 else 0)
        return {"loss": config["x"]}

    analysis = fedhpo.run(trainable, SIX, **LOSS, hpo={"trial_timeout": 2})
    assert list(errors(analysis)) == [0]
    assert "hpo.trial_timeout" in errors(analysis)[0]


def test_the_trial_that_kills_its_cohort_is_singled_out():
    @fedhpo.register_policy("deadly")
    class Deadly(fedhpo.Policy):
        def __init__(self, cfg, client_names):
            self.deadly = cfg.train.optimizer.lr == 0.2

        def choose(self, round, clients, rng):
            if self.deadly:
                os._exit(9)
            return {}

    hpo = {"scheduler": "grid", "num_workers": 1, "ss": {"train.optimizer.lr": [0.1, 0.2, 0.3]}}
    analysis = fedhpo.tune(SMALL | {"train": {"policy": "deadly"}, "hpo": hpo})
    assert [trial.status for trial in analysis.trials] == ["TERMINATED", "ERROR", "TERMINATED"]


def test_a_plugin_beside_the_config_and_a_model_in_memory_reach_the_workers():
    Path("project").mkdir()
    Path("project/worker_metric.py").write_text(
        "import fedhpo\n"
        "fedhpo.register_metric('misses', lambda y, p, _: (y != p).mean(), larger_better=False)\n"
    )
    config = write_config(SMALL | {"plugins": ["worker_metric.py"]}, "project/tune.yaml")

    def scores(workers):
        overrides = {"hpo": {"metric": "val_misses", "num_workers": workers, "cohort_size": 2}}
        cfg = fedhpo.load_config(config, overrides | {"hpo.working_folder": f"with{workers}"})
        return fedhpo.tune(cfg, model=lambda: torch.nn.Linear(13, 3)).groups_df["mean"].tolist()

    assert scores(2) == pytest.approx(scores(0), rel=1e-4)


def alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_workers_end_with_their_parent(stop, status):
    Path("stuck.py").write_text(
        "import os, time\n"
        "def stuck(config):\n    open(f'{os.getpid()}.pid', 'w')\n    time.sleep(600)\n"
    )
    hpo = {"trainable": "stuck:stuck", "metric": "loss", "num_workers": 2, "ss": {"x": [1, 2]}}
    config = write_config({"hpo": hpo})
    with open("stderr", "w") as stderr, started("tune", config, stderr=stderr) as process:
        while len(workers := [int(path.stem) for path in Path().glob("*.pid")]) < 2:
            assert process.poll() is None, Path("stderr").read_text()
            time.sleep(0.05)
        process.send_signal(stop)
        assert process.wait(60) == status
    for _ in range(600):
        time.sleep(0.05 * any(map(alive, workers)))
    assert not any(map(alive, workers))
    if stop == signal.SIGINT:
        assert Path("stderr").read_text() == "Interrupted. Run the same command again to resume.\n"


def test_a_time_budget_ends_with_a_winner_that_retrains_and_the_search_can_go_on():
    words = ["tune", write_config(), "hpo.scheduler=rs", "hpo.cohort_size=4", "hpo.repeat=2"]
    cli(*words, "hpo.time_budget=1e-9")
    summary = cli_json("show", "hpo")
    assert (summary["ended_by"], summary["best"]["rounds"]) == ("hpo.time_budget", 1)
    again = [cli_json("train", "hpo/best_config.yaml", "hpo.trial_index", k) for k in (0, 1)]
    mean = sum(result[summary["metric"]] for result in again) / 2
    assert mean == pytest.approx(summary["best"]["performance"], rel=1e-4)
    cli(*words)
    cli(*words, "hpo.working_folder=whole")
    assert Path("hpo/results.csv").read_bytes() == Path("whole/results.csv").read_bytes()
    history = fedhpo.ExperimentAnalysis("hpo").trials[0]
    assert history.last_result["training_iteration"] == 9


def test_a_time_budget_also_ends_an_endless_function():
    def endless(config):
        while True:
            fedhpo.report(loss=config["x"])

    assert fedhpo.run(endless, SIX, **LOSS, hpo={"time_budget": 0.05}).best_config == {"x": 0}


@pytest.mark.parametrize("writes", [0, 3, 20, 40])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_no_more_gives_a_clear_error_and_a_resume(monkeypatch, code, writes):
    replace, allowed = os.replace, iter(range(writes))

    def full(source, target):
        if next(allowed, None) is None:
            raise OSError(code, os.strerror(code), str(target))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert os.strerror(code) in cli("tune", write_config(), status=1).stderr
    cli("tune", "tune.yaml")
    cli("tune", "tune.yaml", "hpo.working_folder=whole")
    assert Path("hpo/results.csv").read_bytes() == Path("whole/results.csv").read_bytes()

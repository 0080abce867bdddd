"""Each test runs a function of this file, or the command, in a sealed process."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import fedhpo
from tests.commands import COMMAND, ROOT, SMALL, cli, in_memory, started, write_config
from tests.contract import NAMES, assert_alike, config
from tests.sealed import run_sealed, why_not_sealed

LOSS = {"metric": "loss", "mode": "min"}
PLUGIN = """
import os, pathlib, time
import fedhpo
from beside import misses

def metric(y, p, _):
    if os.environ.get("DOOMED"):
        pathlib.Path(os.environ["DOOMED"]).touch()
        time.sleep(600)
    return misses(y, p)

fedhpo.register_metric("misses", metric, larger_better=False)
"""


def sealed(scenario):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("the extra `ray` is not installed")
    if reason := why_not_sealed():
        pytest.skip(reason)
    argv = [sys.executable, __file__, scenario.__name__]
    Path("temporary").mkdir()  # for what killed workers leave behind
    env = {"PYTHONPATH": str(ROOT), "TMPDIR": str(Path("temporary").absolute())}
    done = run_sealed(argv, 280, env=env)
    assert done.returncode == 0, done.stdout + done.stderr


def every_scheduler_gives_what_inline_gives():
    for name in NAMES:
        cli("tune", config(name, f"{name}_inline"))
        cli("tune", config(name, f"{name}_ray"), "hpo.executor=ray")
        assert_alike(f"{name}_ray", f"{name}_inline")


def a_trainables_files_travel_both_ways():
    class Counts(fedhpo.Trainable):
        count = 0

        def step(self):
            self.count += 1
            with open(f"{self.logdir}/log.txt", "a") as log:
                log.write(f"{self.count} ")
            return {"loss": self.count}

        def save_checkpoint(self, folder):
            Path(folder, "count").write_text(str(self.count))

        def load_checkpoint(self, folder):
            assert Path(folder).is_relative_to(os.environ["TMPDIR"])
            self.count = int(Path(folder, "count").read_text())

    Path("start").mkdir()
    Path("start/count").write_text("40")
    hpo = {"executor": "ray", "scheduler": "sha", "working_folder": "counts"}
    arguments = {"stop": {"training_iteration": 3}, "restore": "start", "hpo": hpo}
    counted = fedhpo.run(Counts, {"x": fedhpo.choice([1, 2])}, **LOSS, num_samples=3, **arguments)
    assert max(trial.last_result["loss"] for trial in counted.trials) == 43
    assert max(log.read_text() for log in Path("counts").glob("*/log.txt")) == "41 42 43 "


def a_hung_trial_is_ended():
    # With one CPU, the second trial waits out the first's timeout, and a new worker's start.
    def hangs(config):
        time.sleep(600 if config["x"] == 0 else 0.5)
        return {"loss": config["x"]}

    hpo = {"executor": "ray", "trial_timeout": 3}
    timed = fedhpo.run(hangs, {"x": fedhpo.grid_search([0, 1])}, **LOSS, num_workers=2, hpo=hpo)
    assert "hpo.trial_timeout" in timed.trials[0].error
    assert timed.trials[1].error is None


def a_lost_node_changes_nothing_and_plugins_need_no_common_disk(cluster):
    from fedhpo.execution.ray.bundle import Bundle

    Path("project").mkdir()
    Path("project/plugin.py").write_text(PLUGIN)
    Path("project/beside.py").write_text("def misses(y, p):\n    return (y != p).mean()\n")
    words = ["tune", write_config(SMALL | {"plugins": ["project/plugin.py"]})]
    words += ["hpo.metric=val_misses", "hpo.cohort_size=2"]
    cli("train", "tune.yaml", "federate.save_to=project/start.safetensors")
    words += ["federate.restore_from=project/start.safetensors"]
    cli(*words, "hpo.working_folder=whole")

    holding = Path("holding").absolute()
    os.environ["DOOMED"] = str(holding)  # only the second node's workers inherit it
    doomed = cluster.add_node(include_dashboard=False)
    del os.environ["DOOMED"]
    pack = Bundle.pack

    def pack_and_hide(cfg, runner):
        bundle = pack(cfg, runner)
        Path("project").rename("hidden")
        return bundle

    def remove():
        while not holding.exists():
            time.sleep(0.05)
        cluster.remove_node(doomed, allow_graceful=False)

    Bundle.pack = pack_and_hide
    threading.Thread(target=remove, daemon=True).start()
    result = cli(*words, "hpo.executor=ray", f"hpo.ray.address={cluster.address}")
    assert "A worker was lost" in result.stderr
    assert_alike("hpo", "whole")


def on_a_cluster():
    """One cluster serves all, because starting Ray and its workers is most of their cost."""
    import ray
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 1, "num_gpus": 1, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    ray.init(cluster.address, include_dashboard=False)
    every_scheduler_gives_what_inline_gives()
    assert ray.is_initialized()  # the caller's connection is left open
    a_trainables_files_travel_both_ways()
    a_hung_trial_is_ended()
    ray.shutdown()
    a_lost_node_changes_nothing_and_plugins_need_no_common_disk(cluster)
    assert not ray.is_initialized()  # and the search's own is closed
    cluster.shutdown()


@in_memory()
def test_a_cluster_gives_what_inline_gives_runs_trainables_and_may_lose_a_node():
    sealed(on_a_cluster)
    assert len(list(Path().glob("*_ray/results.csv"))) == len(NAMES)


def raylets():
    """The live ones that were started under this seal."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = file.read_text(errors="replace")
        except OSError:
            continue
        if words.split("\0")[0].endswith("raylet") and os.environ["RAY_TMPDIR"] in words:
            found.append(file)
    return found


def on_a_local_ray():
    Path("stuck.py").write_text(
        "import pathlib, time\n"
        "def stuck(config):\n"
        "    print('from the worker')\n"
        "    if not (once := pathlib.Path('once')).exists():\n"
        "        once.touch()\n"
        "        time.sleep(600)\n"
        "    return {'loss': config['x']}\n"
    )
    hpo = {"trainable": "stuck:stuck", "metric": "loss", "ss": {"x": [1, 2]}, "scheduler": "grid"}
    words = ["tune", write_config({"hpo": hpo | {"executor": "ray", "num_workers": 1}})]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert "no Ray answers" in cli(*words, f"hpo.ray.address={address}", status=2).stderr
        assert "HOST:PORT" in cli(*words, f"hpo.ray.address=ray://{address}", status=2).stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ray", None)
        assert "fedhpo[ray]" in cli(*words, status=2).stderr

    with started(*words, stderr=subprocess.PIPE, start_new_session=True) as process:
        while not Path("once").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        assert len(raylets()) == 1
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.communicate()[1] == "Interrupted. Run the same command again to resume.\n"
    assert (process.returncode, raylets()) == (130, [])
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True)
    assert (done.returncode, raylets()) == (0, []), done.stderr
    assert "from the worker" not in done.stdout + done.stderr


def test_tune_starts_and_stops_a_local_ray_also_on_ctrl_c_and_refuses_a_wrong_address():
    sealed(on_a_local_ray)
    assert fedhpo.ExperimentAnalysis("hpo").best_config == {"x": 1}


if __name__ == "__main__":
    globals()[sys.argv[1]]()

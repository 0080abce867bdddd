import os
import shutil
import subprocess
import sys

from tests.commands import COMMAND, ROOT, cli, cli_json


def test_the_installed_plugin_is_found_checked_and_used(tmp_path):
    shutil.copytree(ROOT / "examples" / "plugin", "source")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index"]
    subprocess.run([*install, "--no-build-isolation", "--target", "site", "./source"], check=True)
    shutil.move("source/tune.yaml", "tune.yaml")
    assert "duel" in cli("check", "tune.yaml", status=2).stderr

    def installed(*words):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run([*COMMAND, *words], env=env, capture_output=True, text=True)

    refused = installed("tune", "tune.yaml", "duel.warm_up=2")
    assert (refused.returncode, "between 0 and 1" in refused.stderr) == (2, True)
    assert installed("tune", "tune.yaml").returncode == 0
    summary = cli_json("show", "runs/duel")
    assert (summary["spent"]["rounds"], summary["larger_better"]) == (8 * 4 + 2 * 16, True)
    assert summary["best"]["performance"] > 0.8

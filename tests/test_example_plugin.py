import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import fedhpo
from tests.commands import COMMAND, ROOT, cli

EXAMPLE = ROOT / "examples" / "plugin"


def test_the_installed_plugin_is_found_checked_and_used(tmp_path):
    shutil.copytree(EXAMPLE, "source")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index"]
    subprocess.run([*install, "--no-build-isolation", "--target", "site", "./source"], check=True)
    shutil.move("source/tune.yaml", "tune.yaml")
    shutil.rmtree("source")
    assert "duel" in cli("check", "tune.yaml", status=2).stderr

    def installed(*words):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run([*COMMAND, *words], env=env, capture_output=True, text=True)

    assert "duel.warm_up = 0.25" in installed("options", "duel").stdout
    refused = installed("tune", "tune.yaml", "duel.warm_up=2")
    assert (refused.returncode, "at most 1" in refused.stderr) == (2, True)
    assert "Duel     r1_g" in installed("tune", "tune.yaml").stdout
    summary = json.loads(installed("show", "runs/duel", "--json").stdout)
    assert (summary["spent"]["rounds"], summary["larger_better"]) == (8 * 4 + 2 * 16, True)
    assert summary["best"]["performance"] > 0.8
    assert summary["best"]["group_id"] in summary["finalists"]
    installed("report", "runs/duel", "-o", "again.html")
    for page in ("runs/duel/report.html", "again.html"):
        assert "learning rate" in Path(page).read_text(encoding="utf-8")[:100_000]
    assert "duel is not loaded" in cli("show", "runs/duel").stderr


def test_its_scheduler_and_its_policy_keep_the_contracts():
    runpy.run_path(str(EXAMPLE / "fedhpo_example_plugin.py"))
    fedhpo.testing.check_scheduler("duel", workers=False)
    fedhpo.testing.check_policy("back_off", workers=False)
    assert (
        "two candidates"
        in cli("tune", EXAMPLE / "tune.yaml", "hpo.init_cand_num=1", status=2).stderr
    )
    assert not Path("runs").exists()

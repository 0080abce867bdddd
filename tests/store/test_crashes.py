import json
import os
import subprocess
import sys

import fedhpo
from tests.commands import ROOT, SMALL, files_in, in_memory


def script(*words):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-m", *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@in_memory()
def test_a_process_that_dies_at_any_write_resumes_to_the_unbroken_folder():
    kinds = json.loads(script("tests.crashing"))
    assert set(kinds) == {"journal", "checkpoint", "file", "rename", "folder", "clean-up"}


def test_a_replay_reports_the_scores_in_the_order_in_which_cohorts_brought_them():
    space = {"grad.grad_clip": [0.1, 1.0], "model.hidden": [4, 6], "train.optimizer.lr": [0.1, 0.3]}
    config = SMALL | {"model.type": "mlp", "hpo": {"scheduler": "grid", "ss": space}}
    fedhpo.tune(config)
    before = files_in("hpo")
    fedhpo.tune(config)
    assert [name for name, content in files_in("hpo").items() if content != before[name]] == []


def test_a_short_soak():
    assert "all ended with the unbroken results" in script("tests.soak", "10")

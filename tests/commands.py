"""The command line, run in this process or in one of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import yaml
from typer.testing import CliRunner

from fedhpo.cli.main import app

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "fedhpo"]
SMALL = {
    "data": {"type": "wine", "splits": [0.6, 0.2, 0.2]},
    "federate": {"client_num": 4, "total_round_num": 9},
    "dataloader": {"batch_size": 8},
    "train": {"local_update_steps": 2},
    "eval": {"freq": 3, "metrics": ["acc"]},
    "hpo": {
        "scheduler": "sha",
        "init_cand_num": 6,
        "ss": {"train.optimizer.lr": {"type": "float", "lower": 1e-3, "upper": 1.0, "log": True}},
    },
}


def write_config(config=SMALL, name="tune.yaml"):
    Path(name).write_text(yaml.safe_dump(config, sort_keys=False))
    return name


def cli(*words, status=0):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*words):
    return json.loads(cli(*words, "--json").stdout)


@contextmanager
def started(*words, **options):
    """The command in a process of its own, which hears Ctrl-C and does not outlive the block."""
    # A background job ignores SIGINT. A child inherits that, but gets the default for a handler.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = subprocess.Popen([*COMMAND, *words], text=True, **options)
    finally:
        signal.signal(signal.SIGINT, inherited)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def in_memory():
    """Work in a RAM disk, if there is one: for tests that replace many thousands of small files."""
    root = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="fedhpo-", dir=root) as folder, chdir(folder):
        yield


def python(code):
    """What a new interpreter prints for `code`."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def report_of(folder):
    """The page that the command `report` writes."""
    cli("report", folder)
    return Path(folder, "report.html").read_bytes()


def recorded(folder, name):
    """The last value that the scheduler recorded under `name`, from the journal."""
    events = map(json.loads, Path(folder, "journal.jsonl").read_text().splitlines())
    return [e["value"] for e in events if e["event"] == "record" and e["name"] == name][-1]


def files_in(folder):
    """Every file's content, but for the lock's."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

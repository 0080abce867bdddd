"""Write this release's folders beside each tune.yaml: `python -m tests.released.write`."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import fedhpo
from fedhpo.api.tune import prepare
from fedhpo.study.progress import Progress
from tests.commands import cli_json


class CtrlC(Progress):
    """Interrupts a search as it starts to train, once it has spent `rounds`."""

    def __init__(self, rounds=float("inf")):
        self.rounds, self.stops = rounds, []

    def advancing(self, ledger, rounds):
        self.stops.append(ledger.spent.rounds)
        if ledger.spent.rounds >= self.rounds:
            raise KeyboardInterrupt

    def journalled(self, ledger):
        self.advancing(ledger, 0)


def write(state, progress):
    cfg = fedhpo.load_config("tune.yaml")
    if cfg.data.file_path:  # loading has made it absolute, and `tune` would again
        cfg.data.file_path = Path(cfg.data.file_path).name
    with contextlib.suppress(KeyboardInterrupt):
        prepare(cfg).run(progress=progress)
    summary = cli_json("show", "hpo")
    if summary["status"] != state:
        sys.exit(f"{Path.cwd()}: the search is {summary['status']}, not {state}.")
    Path(f"{state}.json").write_text(json.dumps(summary) + "\n")
    for name in ("report.html", ".lock"):
        Path("hpo", name).unlink(missing_ok=True)
    shutil.move("hpo", state)


if __name__ == "__main__":
    release = Path(__file__).with_name(fedhpo.__version__)
    cases = [path.parent for path in release.glob("*/tune.yaml")]
    if not (new := [case for case in cases if not (case / "finished").exists()]):
        sys.exit(f"{release} has no tune.yaml without its folders. See README.md beside it.")
    for case in new:
        with contextlib.chdir(case):
            write("finished", whole := CtrlC())
            between = sorted(set(whole.stops) - {0})[:-1]
            write("interrupted", CtrlC(between[len(between) * 2 // 3]))

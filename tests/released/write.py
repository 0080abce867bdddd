"""Write this release's folders beside each tune.yaml: `python -m tests.released.write`."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import fedhpo
from fedhpo.api.tuning import prepare
from fedhpo.study.progress import Progress
from tests.commands import cli_json


class CtrlC(Progress):
    """Interrupts a search as its second advance starts."""

    def advancing(self, ledger, rounds):
        if ledger.spent.rounds:
            raise KeyboardInterrupt


def search(progress):
    cfg = fedhpo.load_config("tune.yaml")
    if cfg.data.file_path:  # loading has made it absolute
        cfg.data.file_path = Path(cfg.data.file_path).name
    with contextlib.suppress(KeyboardInterrupt):
        prepare(cfg).run(progress=progress)


def write(state, progress):
    search(progress)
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
            write("interrupted", CtrlC())
            write("finished", Progress())

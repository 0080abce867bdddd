"""Write this release's files beside its configs: `python -m tests.released.write`."""

import contextlib
import json
import pickle
import shutil
import sys
from pathlib import Path
from unittest import mock

import fedhpo
from fedhpo.api.search import Search
from fedhpo.study.progress import Progress
from tests.commands import cli, cli_json

EXTENDED, EXTENSION = "scaffold", "hpo.init_cand_num=3"


class CtrlC(Progress):
    """Interrupts the `search`th search as it starts to train, once it has spent `rounds`."""

    def __init__(self, rounds=float("inf"), search=1):
        self.rounds, self.searches_left, self.stops = rounds, search, []

    def advancing(self, ledger, rounds):
        self.stops.append(ledger.spent.rounds)
        if ledger.spent.rounds >= self.rounds and not self.searches_left:
            raise KeyboardInterrupt

    def journalled(self, ledger):
        self.advancing(ledger, 0)


def write(state, command, *overrides, progress=None, **options):
    """Run `tune` or `compare`, and keep its folder as `state`, with what `show` says of it."""
    progress, run = progress or CtrlC(), Search.run

    def watched(search, start="resume", _=None):
        progress.searches_left -= 1
        return run(search, start, progress)

    with (
        mock.patch.object(Search, "run", watched),
        mock.patch("fedhpo.config.loading._make_inputs_absolute"),  # so that no path is kept
        contextlib.suppress(KeyboardInterrupt),
    ):
        getattr(fedhpo, command)(fedhpo.load_config(f"{command}.yaml", overrides), **options)
    if state == "extended":
        Path("explained.json").write_text(json.dumps(cli_json("explain", "hpo")) + "\n")
    summary = cli_json("show", "hpo")
    if (summary["status"] == "finished") == (state == "interrupted"):
        sys.exit(f"{Path.cwd()}: the search is {summary['status']}, not {state}.")
    Path(f"{state}.json").write_text(json.dumps(summary) + "\n")
    for path in [*Path("hpo").rglob("report.html"), *Path("hpo").rglob(".lock")]:
        path.unlink()
    shutil.move("hpo", state)


def write_search():
    write("finished", "tune", progress=(whole := CtrlC()))
    between = sorted(set(whole.stops) - {0})[:-1]
    write("interrupted", "tune", progress=CtrlC(between[len(between) * 2 // 3]))
    if Path("sites.csv").exists():
        cli("predict", "finished", "sites.csv", "-o", "predicted.csv")
    if Path.cwd().name == EXTENDED:
        shutil.copytree("finished", "hpo")
        write("extended", "tune", EXTENSION, extend=True)


def write_comparison():
    write("finished", "compare")
    write("interrupted", "compare", progress=CtrlC(1, search=2))


def write_objects(path):
    """The analysis is of `finished` in the current folder, wherever that is."""
    analysis = fedhpo.ExperimentAnalysis("finished")
    objects = {
        "analysis": analysis,
        "trial": analysis.best_trial,
        "config": fedhpo.load_config({"data.type": "wine", "federate.method": "SCAFFOLD"}),
        "model": fedhpo.load_model("finished"),
    }
    path.write_bytes(pickle.dumps(objects))


if __name__ == "__main__":
    release = Path(__file__).absolute().with_name(fedhpo.__version__)
    new = [path for path in release.glob("*/*.yaml") if not (path.parent / "finished").exists()]
    if not new:
        sys.exit(f"{release} has no config without its folders. See README.md beside it.")
    for config in new:
        with contextlib.chdir(config.parent):
            print(config.parent.name)
            write_comparison() if config.stem == "compare" else write_search()
    with contextlib.chdir(release / "table"):
        write_objects(release / "objects.pickle")

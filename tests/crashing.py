"""Ends a search at each of its writes in turn, and resumes it: `python -m tests.crashing`.

Each search runs in a fork of this process, which has done the imports.
"""

import itertools
import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import fedhpo
from tests.commands import SMALL

DIED = 77
WRITES = {
    "os.rename": "rename",
    "os.mkdir": "folder",
    "os.remove": "clean-up",
    "os.rmdir": "clean-up",
}
HPO = SMALL["hpo"] | {"init_cand_num": 3, "cohort_size": 2, "keep_checkpoints": "best"}
CONFIG = SMALL | {"hpo": HPO, "fedopt": {"use": True, "optimizer": {"momentum": 0.5}}}


def tune(folder):
    fedhpo.tune(fedhpo.load_config(CONFIG, {"hpo.working_folder": folder}))


def kind_of(event, arguments):
    if event != "open":
        return WRITES.get(event)
    path, mode = str(arguments[0]), arguments[1]
    if mode not in ("w", "a") or "hpo" not in Path(path).parts:
        return None
    return "journal" if mode == "a" else "checkpoint" if "checkpoint_" in path else "file"


def die_at_write(number):
    count = itertools.count()

    def watch(event, arguments):
        if (kind := kind_of(event, arguments)) and next(count) == number:
            if event == "open":  # die in the middle of this write
                with open(arguments[0], arguments[1]) as file:
                    file.write('{"crc":"0000')
            Path("kind").write_text(kind)
            os._exit(DIED)

    sys.addaudithook(watch)


def dies_at(number):
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, DIED), f"the search failed by itself, with {status}"
        return status == DIED
    try:
        die_at_write(number)
        tune("hpo")
        os._exit(0)
    finally:
        os._exit(1)


def kept(folder):
    """What must not depend on a crash: all files' names, and the results' content."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    same = ("results.csv", "best_model.safetensors", "result.json", "progress.csv")
    return {
        str(path.relative_to(folder)): path.name in same and path.read_bytes() for path in files
    }


if __name__ == "__main__":
    tune("whole")
    kinds = Counter()
    for number in itertools.takewhile(dies_at, itertools.count()):
        kinds[kind := Path("kind").read_text()] += 1
        tune("hpo")
        found, expected = kept("hpo"), kept("whole")
        differing = [name for name in found | expected if found.get(name) != expected.get(name)]
        assert not differing, f"after a crash at write {number}, a {kind}: {differing}"
        shutil.rmtree("hpo")
    print(json.dumps(kinds))

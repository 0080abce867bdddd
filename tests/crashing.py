"""Ends a search at each of its writes in turn, and resumes it: `python -m tests.crashing`.

A process that dies leaves what it has handed to the system, and that is what a copy of its folder
holds at that moment. So one search, copied before each write, stands for one that dies at each.
"""

import json
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import fedhpo
from tests.commands import SMALL

WRITES = {
    "os.rename": "rename",
    "os.mkdir": "folder",
    "os.remove": "clean-up",
    "os.rmdir": "clean-up",
}
OF_THE_MOMENT = re.compile(
    rb'"crc":"\w+"|"time":[\d.]+|"created": "[^"]*"|"versions": {[^}]*}|working_folder"?: .*'
)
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


def crashes():
    """The kind of each write of a search, with the folder that a death in that write leaves."""
    found, watching = [], True

    def watch(event, arguments):
        nonlocal watching
        if not watching or not (kind := kind_of(event, arguments)):
            return
        watching = False  # copying writes too
        left = Path("crashes", str(len(found)))
        left.mkdir(parents=True)
        if Path("hpo").exists():
            shutil.copytree("hpo", left / "hpo")
        if event == "open":  # die in the middle of this write
            with open(left / os.path.relpath(arguments[0]), arguments[1]) as file:
                file.write('{"crc":"0000')
        found.append((kind, left / "hpo"))
        watching = True

    sys.addaudithook(watch)
    tune("hpo")
    watching = False
    return found


def state_of(folder):
    """Every file and folder, the folder itself included."""
    paths = folder.parent.rglob("*")
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in paths}


def contents(folder):
    """What must not depend on a crash: every file, less its times and the folder's own name."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): timeless(path) for path in files}


def timeless(path):
    content, is_text = path.read_bytes(), path.suffix in (".json", ".jsonl", ".yaml")
    return OF_THE_MOMENT.sub(b"", content) if is_text else content


def kept(folder):
    """The same under workers, whose results reach the journal, and so the report, in any order."""
    found = contents(folder)
    for name, content in found.items():
        if name.endswith("journal.jsonl"):
            found[name] = sorted(content.splitlines())
        elif name.endswith("report.html"):
            found[name] = True
    return found


def differing(one, other):
    """The names of the files in which two folders' contents differ."""
    return sorted(name for name in one | other if one.get(name) != other.get(name))


if __name__ == "__main__":
    tune("whole")
    found, expected, before = crashes(), contents("whole"), None
    for number, (kind, left) in enumerate(found):
        if (state := state_of(left)) == before:  # such as after making a folder that was there
            continue
        before = state
        shutil.rmtree("hpo")
        if left.exists():
            left.rename("hpo")
        tune("hpo")
        wrong = differing(contents("hpo"), expected)
        assert not wrong, f"after a crash at write {number}, a {kind}: {wrong}"
    print(json.dumps(Counter(kind for kind, _ in found)))

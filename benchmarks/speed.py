"""How fast fedhpo is. docs/benchmarks.md has the figures.

    python benchmarks/speed.py [WORKLOAD...] [--turns N] [--others] [--jax]
    python benchmarks/speed.py COMMAND [--help]

The first form is the command `searches`, whose help lists the workloads.
"""

import sys

from _commands import run

COMMANDS = {
    "searches": ("searches", "whole searches against a plain PyTorch loop (the default)"),
    "gpu": ("gpu", "whole searches on a GPU against one CPU core"),
    "commands": ("commands", "`check` and `tune` on a table against importing torch"),
    "threads": ("threads", "a large search with two threads against one"),
    "workers": ("workers", "a CNN search with two workers against one"),
    "scale": ("scale", "many clients, many trials and start-up"),
    "algorithms": ("algorithms", "the time and memory of algorithms against FedAvg's"),
    "privacy": ("privacy", "private training against plain training"),
    "counting": ("counting", "a search that counts its costs against one that does not"),
    "declared-key": ("declared_key", "searching a plugin's key against the learning rate"),
    "load-csv": ("load_csv", "loading a large CSV file against pandas"),
    "predict": ("predict", "predicting a million rows against reading them with pandas"),
    "open-folder": ("open_folder", "opening the folder of a large search"),
    "limits": ("limits", "refusals just past each limit, and growth at ten times a usual size"),
    "trajectories": ("trajectory_scale", "appending and sampling transitions"),
}

if __name__ == "__main__":
    words = sys.argv[1:]
    if not words or words[0] not in (*COMMANDS, "-h", "--help"):
        words = ["searches", *words]
    sys.exit(run(__doc__, "speed_parts", COMMANDS, words))

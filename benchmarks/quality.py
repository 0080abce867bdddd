"""How good each scheduler's winner is, at equal budgets of training and evaluation.

    FEDHPO_FIXTURES=... python benchmarks/quality.py [--out FOLDER]
    python benchmarks/quality.py --quick

Each search's result is appended to FOLDER/results.jsonl, so the same command goes on where it was
stopped. The tables and plots are then made from that file. docs/benchmarks.md has the method.
"""

import argparse
import functools
import itertools
import json
import logging
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from quality_parts.budgets import measured
from quality_parts.methods import BUDGETS, METHODS, SETTINGS, budgets_of
from quality_parts.report import write_report
from quality_parts.tasks import TASKS, constant_loss

QUICK = 5  # courses
KEYS = ("seed", "task", "setting", "method")


def measure(most, searches):
    """The results of searches that have their seed and task in common."""
    seed, task = searches[0][:2]
    data, known = TASKS[task].data(seed), {}
    return [
        dict(zip(KEYS, search, strict=True))
        | {"most": most, "constant": constant_loss(data)}
        | measured(task, data, seed, *search[2:], budgets_of(*search[1:], most), known)
        for search in searches
    ]


def quiet_and_single():
    torch.set_num_threads(1)
    logging.getLogger("fedhpo").setLevel(logging.ERROR)


def recorded(path):
    """The results so far. A last line that a kill has torn is cut off."""
    text = path.read_text() if path.exists() else ""
    whole = text[: text.rfind("\n") + 1]
    if whole != text:
        os.truncate(path, len(whole))
    return [json.loads(line) for line in whole.splitlines()]


def complete(path, searches, most, workers):
    """The results of all `searches`, of which those that `path` lacks are run."""
    known = {tuple(r[key] for key in KEYS): r for r in recorded(path) if r["most"] == most}
    missing = [search for search in searches if search not in known]
    with multiprocessing.Pool(workers, quiet_and_single) as pool, path.open("a") as file:
        alike = [list(some) for _, some in itertools.groupby(missing, lambda search: search[:2])]
        results = pool.imap_unordered(functools.partial(measure, most), alike)
        for count, result in enumerate(itertools.chain.from_iterable(results), 1):
            print(json.dumps(result), file=file, flush=True)
            print(f"\r{count} of {len(missing)} run", end="", file=sys.stderr)
            known[tuple(result[key] for key in KEYS)] = result
    print(f"\n{len(searches) - len(missing)} were already in {path}", file=sys.stderr)
    return [known[search] for search in searches]


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="digits, 2 seeds and small budgets")
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--seeds", type=int, help="default: 20")
    parser.add_argument("--tasks", nargs="+", choices=TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    args = parser.parse_args(words)
    tasks = args.tasks or (["digits"] if args.quick else list(TASKS))
    for task in tasks:
        try:
            TASKS[task].data(0)
        except ValueError as error:
            parser.error(f"{task} needs its data under FEDHPO_FIXTURES. {error}")
    seeds = range(args.seeds or (2 if args.quick else 20))
    methods = dict.fromkeys(["rs", *args.methods])  # which the others are measured against
    most = QUICK if args.quick else max(BUDGETS)
    searches = itertools.product(seeds, tasks, SETTINGS, methods)
    searches = [search for search in searches if budgets_of(*search[1:], most)]
    args.out.mkdir(parents=True, exist_ok=True)
    results = complete(args.out / "results.jsonl", searches, most, args.workers)
    print(write_report(results, args.out))


if __name__ == "__main__":
    main()

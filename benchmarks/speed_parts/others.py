"""Local steps per CPU second of Apple's pfl and of Flower's simulation, each driven by Optuna.

    pip install -e ".[benchmark]"

Both do the work of `plain_course` on one thread, for as many of a search's candidates as fit in
a few seconds. Start-up is left out: the clock runs from the end of a first round to the end of
the last. For Flower it counts the CPU time of the whole process tree, Ray's actor and daemons
too, and one simulation serves all candidates. Flower runs in a private network, because Ray
probes cloud metadata addresses when it starts.
"""

import functools
import importlib.util
import runpy
import sys
import tempfile
import time
from pathlib import Path

import cloudpickle
import torch

from speed_parts.optuna_search import search

BENCHMARKS = Path(__file__).resolve().parents[1]
SEALED = runpy.run_path(str(BENCHMARKS.parent / "tests" / "sealed.py"))
ROUNDS = 10  # at most, with one evaluation after the last: the share that `plain_course` has
SECONDS = 2.5  # after which no further candidate starts


def why_not_installed(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return f'{", ".join(missing)} not found: pip install -e ".[benchmark]"' if missing else None


def why_not_pfl(model):
    if any(buffer.is_floating_point() for buffer in model.buffers()):
        return "it averages only parameters, not the statistics of batch norm"
    return why_not_installed("pfl")


def why_not_flower():
    return why_not_installed("flwr", "ray", "psutil") or SEALED["why_not_sealed"]()


def search_arguments(workload, candidates):
    rounds = min(ROUNDS, workload.rounds)
    return {"space": workload.space, "candidates": candidates, "rounds": rounds, "seconds": SECONDS}


def pfl_rate(workload, data, candidates):
    from speed_parts.pfl_course import pfl_course

    course = functools.partial(pfl_course, workload.plain_model, data)
    return search(course, clock=time.process_time, **search_arguments(workload, candidates))


def flower_rate(workload, data, candidates):
    job = {
        "plain_model": workload.plain_model,
        "data": data,
        "search": search_arguments(workload, candidates),
    }
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "search.pickle")
        path.write_bytes(cloudpickle.dumps(job))
        # Run as a script, the module's code would travel with every message, without its caches.
        code = "import sys; from speed_parts.flower_course import simulate; simulate(sys.argv[1])"
        done = SEALED["run_sealed"](
            [sys.executable, "-c", code, str(path)],
            timeout=600,
            cwd=BENCHMARKS,
            env={"OMP_NUM_THREADS": "1", "FLWR_LOG_LEVEL": "ERROR"},
        )
        if not path.with_suffix(".rate").exists():
            raise RuntimeError(f"Flower's simulation failed:\n{done.stderr}")
        return float(path.with_suffix(".rate").read_text())


def rates(workload, data, candidates):
    """Each tool's steps per CPU second, or None, with the reason on standard error."""
    torch.set_num_threads(1)
    scheduler = workload.overrides.get("hpo.scheduler", "")
    unfit = "it has no FedEx" if scheduler.startswith("wrap_") else None
    if len(candidates) == 1:
        unfit = "one course is no search for Optuna to drive"
    found = {}
    for tool, rate, reason in [
        ("pfl", pfl_rate, unfit or why_not_pfl(workload.plain_model(candidates[0]))),
        ("Flower", flower_rate, unfit or why_not_flower()),
    ]:
        if reason:
            print(f"{workload.title}: no figure for {tool}: {reason}", file=sys.stderr)
        found[tool] = None if reason else rate(workload, data, candidates)
    return found

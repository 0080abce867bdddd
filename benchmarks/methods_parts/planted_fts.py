"""How often FTS finds a narrow peak that its peers have seen, beside fakes that should not.

    python benchmarks/methods.py fts-planted [SEEDS]

The target's three first points are far from its peak. Eight peers have each seen every fourth point
of a function whose peak is in the same place or, for the fakes, 0.4 away.
"""

import sys

import numpy as np

from fedhpo.methods.fts.client import Modelling
from fedhpo.methods.fts.cube import Cube
from fedhpo.methods.fts.features import Kernel
from fedhpo.methods.fts.optimiser import Optimiser
from fedhpo.methods.fts.server import Relay

POINTS, PEERS, KERNEL = np.linspace(0, 1, 201)[:, None], 8, Kernel(0.03, 1.0, 1e-4)


def peak(centre):
    """A client's function."""
    return lambda point: float(np.exp(-((point[0] - centre) ** 2) / (2 * 0.03**2)))


def planted(seed, moved):
    """An optimiser whose client 0 is the target, and the target's function."""
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.1, 0.9)
    theirs = centre + (moved if centre < 0.5 else -moved) + rng.uniform(-0.005, 0.005, PEERS)
    functions = [peak(c) for c in (centre, *theirs)]
    model = Modelling(KERNEL, features=200, refit_every=sys.maxsize)
    optimiser = Optimiser(functions, 1 + PEERS, Cube(1, POINTS), model, KERNEL, 100, seed)
    far = rng.choice(POINTS[abs(POINTS[:, 0] - centre) > 0.1], 3, replace=False)
    for n, client in enumerate(optimiser.clients):
        for point in POINTS[::4] if n else far:
            client.observe(point, functions[n](point))
    return optimiser, functions[0]


def successes(seed):
    """Whether each way of searching reaches a score above 0.9."""
    found, everyone = {}, range(1 + PEERS)
    for name, moved in (("one borrowed step", 0.0), ("one misled step", 0.4)):
        optimiser, function = planted(seed, moved)
        target, omegas = optimiser.clients[0], optimiser.omegas()
        _, omega = Relay(omegas, everyone, [seed]).lend(0)
        found[name] = function(target.borrowed_point(omega[None]))
    found["one own step"] = function(target.own_point())
    optimiser.search_together(everyone, [0], 40, "square")
    found["40 steps among misleading peers"] = max(target.scores)
    return {name: score > 0.9 for name, score in found.items()}


def rates(seeds):
    """The share of seeds on which each way succeeds."""
    results = [successes(seed) for seed in range(seeds)]
    return {name: sum(result[name] for result in results) / seeds for name in results[0]}


def add_arguments(parser):
    parser.add_argument("seeds", nargs="?", type=int, default=200, help="default: %(default)s")


def main(seeds):
    for way, rate in rates(seeds).items():
        print(f"{way}: {rate:.1%} of {seeds} seeds")

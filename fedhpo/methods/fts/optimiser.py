"""The steps of FTS, on any functions: clients choose points, and omegas pass between them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedhpo.methods.fts.client import FIRST_POINTS, Client, Modelling
from fedhpo.methods.fts.cube import Cube
from fedhpo.methods.fts.features import Features, Kernel
from fedhpo.methods.fts.server import Mechanism, Relay

Function = Callable[[np.ndarray], float]
Evaluator = Callable[[Mapping[int, np.ndarray]], Sequence[float]]  # a point a client -> scores
Sources = dict[int, list[int | str]]  # for each target and step: a peer, OWN or BROADCAST
OWN, BROADCAST = "own", "broadcast"
_STREAM = 0xF75
_SHARED, _CLIENT, _RELAY, _MECHANISM = range(4)


class Optimiser:
    """`count` clients that maximise their own functions on one cube.

    `functions` has a callable for each client, or is one that evaluates a whole step.
    """

    def __init__(
        self,
        functions: Sequence[Function] | Evaluator,
        count: int,
        cube: Cube,
        model: Modelling,
        shared_kernel: Kernel,
        shared_features: int,
        seed: int,
    ) -> None:
        self._functions, self._seed = functions, [seed, _STREAM]
        rng = np.random.default_rng([*self._seed, _SHARED])
        phi = Features(shared_features, cube.axes, shared_kernel, rng)
        self.clients = [Client(cube, phi, model, [*self._seed, _CLIENT, n]) for n in range(count)]

    def search_alone(self, steps: int, boxes: int = 1) -> None:
        """Client n evaluates its first points in box n mod `boxes`, then takes own steps."""
        for _ in range(FIRST_POINTS):
            self._step({n: c.first_point(n % boxes, boxes) for n, c in enumerate(self.clients)})
        for _ in range(steps):
            self._step({n: client.own_point() for n, client in enumerate(self.clients)})

    def omegas(self, step: int = 0) -> np.ndarray:
        """What the clients send: [clients, features]."""
        return np.array([client.omega(step) for client in self.clients])

    def search_together(
        self, omegas: np.ndarray, targets: Sequence[int], steps: int, schedule: str
    ) -> Sources:
        """Each target takes `steps` steps, of which some follow a peer's omega."""
        relay = Relay(omegas, [*self._seed, _RELAY])
        sources: Sources = {n: [] for n in targets}
        for step in range(1, steps + 1):
            points = {}
            for n in targets:
                client = self.clients[n]
                lent = relay.lend(n) if client.borrows(step, schedule) else None
                points[n] = client.borrowed_point(lent[1][None]) if lent else client.own_point()
                sources[n].append(lent[0] if lent else OWN)
            self._step(points)
        return sources

    def search_privately(self, mechanism: Mechanism, targets: Sequence[int], steps: int) -> Sources:
        """Each target takes `steps` steps, and before each the server makes one broadcast."""
        # Runs for other targets get other noise: the same would cancel in their difference.
        rng = np.random.default_rng([*self._seed, _MECHANISM, len(targets), *targets])
        sources: Sources = {n: [] for n in targets}
        for step in range(1, steps + 1):
            broadcast, points = mechanism.broadcast(self.omegas(step), step, rng), {}
            for n in targets:
                client = self.clients[n]
                borrows = client.borrows(step, "private")
                points[n] = client.borrowed_point(broadcast) if borrows else client.own_point()
                sources[n].append(BROADCAST if borrows else OWN)
            self._step(points)
        return sources

    def _step(self, points: Mapping[int, np.ndarray]) -> None:
        if callable(self._functions):
            scores = self._functions(points)
        else:
            scores = [self._functions[n](point) for n, point in points.items()]
        for (n, point), score in zip(points.items(), scores, strict=True):
            self.clients[n].observe(point, score)

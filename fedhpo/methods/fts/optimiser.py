"""The steps of FTS, on any functions: clients choose points, and omegas pass between them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedhpo.methods.fts.client import FIRST_POINTS, Client, Modelling
from fedhpo.methods.fts.cube import Cube
from fedhpo.methods.fts.features import Features, Kernel
from fedhpo.methods.fts.server import Relay

Function = Callable[[np.ndarray], float]
Evaluator = Callable[[Mapping[int, np.ndarray]], Sequence[float]]  # a point a client -> scores
Server = Callable[[np.ndarray, int], np.ndarray]  # omegas and the step -> a broadcast
Sources = dict[int, list[int | str]]  # for each target and step: a peer, or one of these
OWN, POOLED, BROADCAST = "own", "peers", "broadcast"
_STREAM = 0xF75
_SHARED, _CLIENT, _RELAY = range(3)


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

    def search_alone(self, steps: Mapping[int, int], boxes: int = 1) -> None:
        """Client n evaluates its first points in box n mod `boxes`, then takes `steps[n]` own ones.

        What it has seen already counts.
        """
        for seen in range(FIRST_POINTS + max(steps.values())):
            due = {
                n: self.clients[n]
                for n in steps
                if len(self.clients[n].scores) == seen < FIRST_POINTS + steps[n]
            }
            if seen < FIRST_POINTS:
                self._step({n: client.first_point(n % boxes, boxes) for n, client in due.items()})
            else:
                self._step({n: client.own_point() for n, client in due.items()})

    def omegas(self, step: int = 0) -> np.ndarray:
        """What the clients send: [clients, features]."""
        return np.array([client.omega(step) for client in self.clients])

    def search_together(
        self, peers: Sequence[int], targets: Sequence[int], steps: int, schedule: str
    ) -> Sources:
        """Each target takes `steps` steps, of which some follow the omega of one of `peers`.

        Beyond the paper, a target that is no peer itself is new, and first follows their mean.
        """
        relay = Relay(self.omegas(), peers, [*self._seed, _RELAY])
        sources: Sources = {n: [] for n in targets}
        for step in range(1, steps + 1):
            points = {}
            for n in targets:
                client = self.clients[n]
                lent: tuple[int | str, np.ndarray] | None
                if step == 1 and n not in peers:
                    lent = POOLED, relay.pooled()
                else:
                    lent = relay.lend(n) if client.borrows(step, schedule) else None
                points[n] = client.borrowed_point(lent[1][None]) if lent else client.own_point()
                sources[n].append(lent[0] if lent else OWN)
            self._step(points)
        return sources

    def search_privately(self, server: Server, targets: Sequence[int], steps: int) -> Sources:
        """Each target takes `steps` steps, and before each the server makes one broadcast."""
        sources: Sources = {n: [] for n in targets}
        for step in range(1, steps + 1):
            broadcast, points = server(self.omegas(step), step), {}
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

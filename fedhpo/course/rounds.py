"""A cohort's rounds as arrays, built once for as long as no trial's segment changes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedhpo.course.plan.client_settings import ClientParams, SettingsTable
from fedhpo.course.plan.segments import Segment
from fedhpo.course.plan.shared import Shared, draw
from fedhpo.engines.interface import ClientSettings, LocalWork
from fedhpo.engines.streams import Purpose, key, subkeys


def trials_alike(keys: Iterable[Hashable]) -> list[np.ndarray]:
    """The places of equal keys, an array for each."""
    places: dict[Hashable, list[int]] = {}
    for trial, alike in enumerate(keys):
        places.setdefault(alike, []).append(trial)
    return [np.array(trials) for trials in places.values()]


class Poisson:
    """Each client of a private course joins by itself, with the chance of its segment's rate."""

    def __init__(self, segments: Sequence[Segment], seed: int, repeats: Sequence[int]) -> None:
        noises = [segment.noise for segment in segments if segment.noise]
        streams = zip(repeats, (noise.stream for noise in noises), strict=True)
        self._keys = np.array([key(seed, r, Purpose.SAMPLING, s) for r, s in streams], np.uint64)
        self._pools = [
            (trials, np.append(segments[trials[0]].pool.trainable, -1))
            for trials in trials_alike(segment.pool for segment in segments)
        ]
        rates = np.array([[noise.rate] for noise in noises])
        self._sizes = np.array([[len(segment.pool.trainable)] for segment in segments])
        with np.errstate(divide="ignore"):
            self._log_absent = np.log1p(-rates)
        mean = (rates * self._sizes).max()
        # More than so many join with a chance below 1e-30.
        self._draws = np.arange(min(self._sizes.max(), int(mean + 12 * mean**0.5 + 50)))

    def draw(self, round: int) -> np.ndarray:
        """As `Rounds.clients`. It draws the geometric gaps between those that join."""
        bits = subkeys(subkeys(self._keys, round)[:, None], self._draws) >> np.uint64(11)
        with np.errstate(over="ignore"):
            gaps = np.floor(np.log((bits + 0.5) * 2.0**-53) / self._log_absent)
            places = np.minimum(gaps.cumsum(1) + self._draws, self._sizes).astype(np.int64)
        clients = places[:, : max((places < self._sizes).sum(1).max(), 1)].copy()
        for trials, able in self._pools:
            clients[trials] = able[clients[trials]]
        return clients


class Rounds:
    """Who trains in a round, with what share and under which settings."""

    def __init__(self, shared: Shared, segments: Sequence[Segment], repeats: Sequence[int]) -> None:
        self._seed, self._sizes = shared.task.seed, shared.task.splits["train"].sizes
        self._segments, self._repeats = segments, repeats
        self.sampled = np.array([segment.sampled for segment in segments])  # [trials]
        self._shape = (len(segments), int(self.sampled.max()))  # [trials, slots]
        self._draws = trials_alike(
            (s.pool, s.sampled, repeat) for s, repeat in zip(segments, repeats, strict=True)
        )
        self.thins = any(segment.chain.having["participates"] for segment in segments)
        by_chance = any(s.noise and s.noise.rate < 1 for s in segments)
        self.poisson = Poisson(segments, self._seed, repeats) if by_chance else None
        self._takes_all = not (self.thins or self.poisson) and all(
            s.sampled == len(s.pool.trainable) for s in segments
        )
        keys = {repeat: key(self._seed, repeat, Purpose.TRAINING) for repeat in set(repeats)}
        self._keys = np.array([keys[repeat] for repeat in repeats], dtype=np.uint64)
        self._equal_shares = np.array([[s.equal_shares] for s in segments])  # [trials, 1]

        # The table holds each trial's settings, and then those of the clients that have their own.
        self._named = np.array(sorted({client for s in segments for client in s.own}), np.int64)
        self._entries = [segment.client for segment in segments]
        # [trials, named clients + 1]: the last column is for all other clients
        self._places = np.arange(len(segments))[:, None].repeat(len(self._named) + 1, 1)
        for trial, segment in enumerate(segments):
            for client, params in segment.own.items():
                self._places[trial, np.searchsorted(self._named, client)] = len(self._entries)
                self._entries.append(params)
        self._table = SettingsTable(self._entries)
        self._clients = self._draw(1) if self._takes_all else None
        self._shares = None if self._clients is None else self._share(self._clients)
        self._fixed: tuple[np.ndarray, ClientSettings] | None = None  # if all rounds are alike

    def clients(self, round: int) -> np.ndarray:
        """The clients that train in `round`: [trials, slots], with -1 in an empty slot."""
        return self._draw(round) if self._clients is None else self._clients

    def _draw(self, round: int) -> np.ndarray:
        if self.poisson:
            return self.poisson.draw(round)
        clients = np.full(self._shape, -1)
        for trials in self._draws:
            segment, repeat = self._segments[trials[0]], self._repeats[trials[0]]
            clients[trials, : segment.sampled] = draw(
                segment.pool.trainable, segment.sampled, self._seed, repeat, Purpose.SAMPLING, round
            )
        return clients

    def _share(self, clients: np.ndarray) -> np.ndarray:
        rows = np.where(self._equal_shares, 1, self._sizes[clients]) * (clients >= 0)
        return rows / np.maximum(rows.sum(1, keepdims=True), 1)

    def _index(self, clients: np.ndarray) -> np.ndarray:
        named = np.append(self._named, -2)
        place = np.searchsorted(self._named, clients)
        return np.take_along_axis(self._places, np.where(named[place] == clients, place, -1), 1)

    def work(
        self, round: int, clients: np.ndarray, chosen: Mapping[int, Sequence[ClientParams]]
    ) -> LocalWork:
        """The work of `round`. `chosen` holds the settings of some trials, slot by slot."""
        if chosen:
            settings = self._with_choices(round, clients, chosen)
        elif self._fixed is None:
            index = self._index(clients)
            settings = self._table.at(index, round)
            if self._takes_all or not (len(self._named) or self.poisson):
                self._fixed = index, settings
        else:
            index, settings = self._fixed
            if self._table.decays:
                settings = replace(settings, lr=self._table.lr(round)[index])
        shares = self._share(clients) if self._shares is None else self._shares
        return LocalWork(clients, subkeys(self._keys, round), shares, settings)

    def _with_choices(
        self, round: int, clients: np.ndarray, chosen: Mapping[int, Sequence[ClientParams]]
    ) -> ClientSettings:
        index, entries = self._index(clients), list(self._entries)
        trials = list(chosen)
        counts = np.array([len(settings) for settings in chosen.values()])
        first = len(entries) + np.cumsum(counts) - counts
        # An empty slot repeats the last filled one, so that it brings no settings of its own.
        slots = np.minimum(np.arange(clients.shape[1]), counts[:, None] - 1)
        index[trials] = first[:, None] + slots
        for settings in chosen.values():
            entries += settings
        return SettingsTable(entries).at(index, round)

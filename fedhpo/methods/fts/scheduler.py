"""FTS as a scheduler: an evaluation is a probe, and one federated course closes the search."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.errors import RunError, logger
from fedhpo.methods import per_client
from fedhpo.methods.common import over_a_space
from fedhpo.methods.fts import cache, planning
from fedhpo.methods.fts.client import FIRST_POINTS, Modelling
from fedhpo.methods.fts.features import Kernel
from fedhpo.methods.fts.optimiser import OWN, Optimiser, Sources
from fedhpo.methods.fts.server import Mechanism
from fedhpo.methods.fts.summary import lines, pictures, summary
from fedhpo.study.probes import Probe
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

STEPS = "train.local_update_steps"


def _check(study: Study) -> None:
    per_client.require_client_space(study)
    names = study.federation.tunable
    cfg, keys, targets = study.cfg, study.cfg.hpo.fts, len(planning.targets_of(study, names))
    local, federated = planning.affordable_steps(study, len(names), targets)
    place = "hpo.fts.local_bo_max_iter and fed_bo_max_iter"
    limits.SEARCH_STEPS.require(local + federated, place)
    probes = (FIRST_POINTS + local) * len(names) + federated * targets
    limits.PROBES.require(probes * cfg.hpo.repeat, f"{place} with the clients and hpo.repeat")
    limits.ALL_RANDOM_FEATURES.require(
        (keys.M + keys.M_target) * len(names), "hpo.fts.M and M_target"
    )
    searched = study.space.dimensions.get(STEPS)
    steps = max(searched.choices or [searched.upper]) if searched else cfg.lookup(STEPS)
    limits.LOCAL_STEPS.require(
        steps * keys.local_bo_epochs, f"hpo.fts.local_bo_epochs with {STEPS}"
    )


def fts(study: Study) -> None:
    """Each target searches for its own params, helped by its peers; then all train together."""
    names = study.federation.tunable
    targets = planning.targets_of(study, names)
    local, federated = planning.affordable_steps(study, len(names), len(targets))
    if study.dry_run:
        middle = study.space.from_unit(np.full(len(study.space), 0.5))
        probes = [_probe(study, name, middle) for name in names]
        study.probe(probes * (FIRST_POINTS + local) + [probes[n] for n in targets] * federated)
        found = {names[n]: middle for n in targets}
    else:
        _say_what_differs(study, local, federated)
        found = _Search(study, names).run(targets, local, federated)
    tuned = study.add({}, overrides=per_client.with_table(study, found))
    untuned = study.add(per_client.untuned_params(study))
    study.advance([tuned, untuned], to_round=study.cfg.federate.total_round_num)
    per_client.finish_beside_untuned(study, tuned, untuned, found)


def _probe(study: Study, client: str, params: Params, rounds: int = 1) -> Probe:
    own = per_client.own_settings(study, client) | params
    steps = own.get(STEPS, study.cfg.train.local_update_steps) * study.cfg.hpo.fts.local_bo_epochs
    return per_client.alone(study, client, params | {STEPS: steps}, rounds)


def _say_what_differs(study: Study, local: int, federated: int) -> None:
    keys = study.cfg.hpo.fts
    if (local, federated) != (keys.local_bo_max_iter, keys.fed_bo_max_iter):
        logger.warning("hpo.budget leaves fts %d local and %d federated steps.", local, federated)
    if keys.dp.use and keys.schedule != "square":
        logger.warning("hpo.fts.schedule has no effect: with dp.use, step t borrows 1 time in t.")
    if study.cfg.hpo.searcher != "random":
        logger.warning("hpo.searcher has no effect: fts chooses its own points.")


class _Search:
    """The optimiser, on the clients of a study."""

    def __init__(self, study: Study, names: tuple[str, ...]) -> None:
        self._study, self._names = study, names
        self._keys = keys = study.cfg.hpo.fts
        self._sign = 1.0 if study.cfg.hpo.larger_better else -1.0
        self._baselines = [0.0] * len(names)
        if keys.diff:
            self._baselines = study.probe([_probe(study, name, {}, rounds=0) for name in names])
        self._optimiser = Optimiser(
            self._evaluate,
            len(names),
            planning.cube_of(study.space),
            Modelling(Kernel(keys.ls, keys.var, keys.g_var), keys.M_target, keys.gp_opt_schedule),
            Kernel(keys.ls, keys.v_kernel, keys.obs_noise),
            keys.M,
            study.cfg.seed,
        )

    def run(self, targets: list[int], local: int, federated: int) -> dict[str, Params]:
        """Search, record each step, and give each target's best params."""
        optimiser, dp, privacy = self._optimiser, self._keys.dp, None
        omegas = self._search_alone(local, dp.regions if dp.use else 1)
        if dp.use:
            mechanism = Mechanism(dp.sample_rate, dp.clip, dp.noise_multiplier, dp.regions)
            sources = optimiser.search_privately(mechanism, targets, federated)
            epsilon = mechanism.epsilon(federated, dp.delta)
            privacy = {"epsilon": epsilon, "delta": dp.delta, "broadcasts": federated}
        else:
            sources = optimiser.search_together(omegas, targets, federated, self._keys.schedule)
        found = {self._names[n]: self._found(n, local, sources) for n in targets}
        self._study.record("fts", {"diff": self._keys.diff, "privacy": privacy, "targets": found})
        lost = [name for name, target in found.items() if target["params"] is None]
        if len(lost) == len(found):
            raise RunError(
                f"fts: no target has a finite {self._study.cfg.hpo.metric} at any point that it "
                "tried. Narrow the space, or choose a metric that their validation rows allow."
            )
        if lost:
            logger.warning("Without a finite score, %s keep the config's params.", ", ".join(lost))
        return {name: target["params"] for name, target in found.items() if name not in lost}

    def _evaluate(self, points: Mapping[int, np.ndarray]) -> list[float]:
        study = self._study
        probes = [_probe(study, self._names[n], study.space.from_unit(points[n])) for n in points]
        scores = zip(points, study.probe(probes), strict=True)
        return [self._sign * (score - self._baselines[n]) for n, score in scores]

    def _search_alone(self, steps: int, boxes: int) -> np.ndarray:
        """The omegas after the local steps, which a cache that fits spares the clients."""
        study, clients, folder = self._study, self._optimiser.clients, self._study.folder
        depends_on = planning.depends_on(study, steps, boxes)

        def reusable() -> dict[str, Any] | None:
            found = cache.load(folder, depends_on) if self._keys.allow_load_existing_info else None
            return found and {name: array.tolist() for name, array in found.items()}

        # The journal takes the content, so that a resume does not depend on the cache's files.
        if cached := study.once("fts cache read", reusable):
            arrays = {name: np.array(rows, dtype=float) for name, rows in cached.items()}
            for n, client in enumerate(clients):
                for point, score in zip(arrays["points"][n], arrays["scores"][n], strict=True):
                    client.observe(point, score)
            return arrays["omegas"]
        self._optimiser.search_alone(steps, boxes)
        arrays = {
            "omegas": self._optimiser.omegas(),  # [clients, features]
            "points": np.array([client.points for client in clients]),  # [clients, steps, axes]
            "scores": np.array([client.scores for client in clients]),  # [clients, steps]
        }
        study.once("fts cache written", lambda: cache.save(folder, arrays, depends_on))
        return arrays["omegas"]

    def _found(self, target: int, local: int, sources: Sources) -> dict[str, Any]:
        """A target's record. Scores are in the metric's own sign, or are gains if `diff`."""
        client, sign = self._optimiser.clients[target], 1.0 if self._keys.diff else self._sign
        origins = [{"by": "random"}] * FIRST_POINTS + [{"by": OWN}] * local
        origins += [
            {"by": source}
            if isinstance(source, str)
            else {"by": "peer", "peer": self._names[source]}
            for source in sources[target]
        ]
        steps = zip(origins, client.scores, strict=True)
        best = client.best()
        return {
            "params": None if best is None else self._study.space.from_unit(client.points[best]),
            "score": None if best is None else sign * client.scores[best],
            "steps": [{**origin, "score": sign * score} for origin, score in steps],
        }


FTS = over_a_space(
    fts,
    check=_check,
    space="hpo.fts.ss",
    implies={"hpo.fts.use": True, "federate.use_diff": True},
    files=[f"{cache.FOLDER}/{name}" for name in (cache.MANIFEST, *cache.FILES)],
    on_change=lambda changed: "beside" if set(changed) == {"hpo.fts.target_clients"} else None,
    summary=summary,
    lines=lines,
    pictures=pictures,
)

"""FTS as a scheduler: an evaluation is a probe, and one federated course closes the search."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedhpo import limits
from fedhpo.errors import RunError, logger
from fedhpo.methods import per_client, shared_setting
from fedhpo.methods.common import over_a_space, values_of
from fedhpo.methods.fts import cache, planning, privacy
from fedhpo.methods.fts.client import FIRST_POINTS, Modelling
from fedhpo.methods.fts.features import Kernel
from fedhpo.methods.fts.optimiser import OWN, Optimiser, Sources
from fedhpo.methods.fts.summary import lines, pictures, summary
from fedhpo.study.probes import Probe
from fedhpo.study.study import Study
from fedhpo.trials.work import Params

STEPS = "train.local_update_steps"


def _check(study: Study) -> None:
    per_client.require_client_space(study)
    privacy.check(study.cfg)
    cfg, keys, plan = study.cfg, study.cfg.hpo.fts, planning.plan_of(study)
    place = "hpo.fts.local_bo_max_iter and fed_bo_max_iter"
    limits.SEARCH_STEPS.require(plan.local + plan.federated, place)
    probes = sum(plan.evaluations.values())
    limits.PROBES.require(probes * cfg.hpo.repeat, f"{place} with the clients and hpo.repeat")
    limits.ALL_RANDOM_FEATURES.require(
        (keys.M + keys.M_target) * len(study.clients), "hpo.fts.M and M_target"
    )
    steps = max(values_of(study, STEPS))
    limits.LOCAL_STEPS.require(
        steps * keys.local_bo_epochs, f"hpo.fts.local_bo_epochs with {STEPS}"
    )


def fts(study: Study) -> None:
    """Each target searches for its own params, helped by its peers; then all train together."""
    plan, names = planning.plan_of(study), study.clients
    if study.dry_run:
        middle = study.space.from_unit(np.full(len(study.space), 0.5))
        for n, count in plan.evaluations.items():
            study.probe([_probe(study, names[n], middle)] * count)
        found = {names[n]: middle for n in plan.targets}
    else:
        _say_what_differs(study, plan)
        found = _Search(study, plan).run()
    length, overrides = study.cfg.federate.total_round_num, privacy.course_overrides(study)
    untuned, shared = shared_setting.tune(study, plan.candidates, length, overrides)
    if len(found) < len(study.federation.trainable):  # the others take the best shared setting
        overrides = overrides | shared.params
    tuned = study.add({}, overrides=overrides | per_client.with_table(study, found))
    study.advance([tuned], to_round=length)
    shared_setting.finish(study, tuned, shared, untuned, found)


def _probe(study: Study, client: str, params: Params, rounds: int = 1) -> Probe:
    own = per_client.own_settings(study, client) | params
    steps = own.get(STEPS, study.cfg.train.local_update_steps) * study.cfg.hpo.fts.local_bo_epochs
    overrides = params | {STEPS: steps} | privacy.probe_overrides(study)
    return per_client.alone(study, client, overrides, rounds)


def _say_what_differs(study: Study, plan: planning.Plan) -> None:
    keys, counts = study.cfg.hpo.fts, (plan.local, plan.federated, plan.candidates)
    if counts != (keys.local_bo_max_iter, keys.fed_bo_max_iter, study.cfg.hpo.init_cand_num):
        logger.warning(
            "hpo.budget leaves fts %d local and %d federated steps, and %d shared candidates.",
            *counts,
        )
    if keys.dp.use:
        privacy.warn_of_weak_signal(study)
        if keys.schedule != "square":
            logger.warning(
                "hpo.fts.schedule has no effect: with dp.use, step t borrows 1 time in t."
            )


class _Search:
    """The optimiser, on the clients of a study."""

    def __init__(self, study: Study, plan: planning.Plan) -> None:
        self._study, self._plan, self._names = study, plan, study.clients
        self._keys = keys = study.cfg.hpo.fts
        self._sign = 1.0 if study.cfg.hpo.larger_better else -1.0
        self._baselines = dict.fromkeys(plan.alone, 0.0)
        if keys.diff:
            probes = [_probe(study, self._names[n], {}, rounds=0) for n in plan.alone]
            self._baselines = dict(zip(plan.alone, self._scores(probes), strict=True))
        self._optimiser = Optimiser(
            self._evaluate,
            len(self._names),
            planning.cube_of(study.space),
            Modelling(Kernel(keys.ls, keys.var, keys.g_var), keys.M_target, keys.gp_opt_schedule),
            Kernel(keys.ls, keys.v_kernel, keys.obs_noise),
            keys.M,
            study.cfg.seed,
        )

    def run(self) -> dict[str, Params]:
        """Search, record each step, and give each target's best params."""
        optimiser, plan, dp, loss = self._optimiser, self._plan, self._keys.dp, None
        self._search_alone(dp.regions if dp.use else 1)
        if dp.use:
            sources = optimiser.search_privately(self._broadcast, plan.targets, plan.federated)
            epsilon = privacy.mechanism_of(self._study.cfg).epsilon(plan.federated, dp.delta)
            loss = {"epsilon": epsilon, "delta": dp.delta, "broadcasts": plan.federated}
        else:
            schedule = self._keys.schedule
            sources = optimiser.search_together(plan.peers, plan.targets, plan.federated, schedule)
        found = {self._names[n]: self._found(n, sources) for n in plan.targets}
        self._study.record("fts", {"diff": self._keys.diff, "privacy": loss, "targets": found})
        lost = [name for name, target in found.items() if target["params"] is None]
        if len(lost) == len(found):
            raise RunError(
                f"fts: no target has a finite {self._study.cfg.hpo.metric} at any point that it "
                "tried. Narrow the space, or choose a metric that their validation rows allow."
            )
        if lost:
            logger.warning("Without a finite score, %s take the shared params.", ", ".join(lost))
        return {name: target["params"] for name, target in found.items() if name not in lost}

    def _broadcast(self, omegas: np.ndarray, step: int) -> np.ndarray:
        """Nothing can draw it again, so the journal keeps it for a resume."""
        mechanism = privacy.mechanism_of(self._study.cfg)
        return np.array(
            self._study.once("fts broadcast", lambda: mechanism.broadcast(omegas, step).tolist())
        )

    def _scores(self, probes: list[Probe]) -> list[float]:
        if not self._keys.dp.use:
            return self._study.probe(probes)
        # In one batch, the rounding of a client's score could depend on the others' sizes.
        return [score for probe in probes for score in self._study.probe([probe])]

    def _evaluate(self, points: Mapping[int, np.ndarray]) -> list[float]:
        study = self._study
        probes = [_probe(study, self._names[n], study.space.from_unit(points[n])) for n in points]
        scores = zip(points, self._scores(probes), strict=True)
        return [self._sign * (score - self._baselines[n]) for n, score in scores]

    def _search_alone(self, boxes: int) -> None:
        """Take the local steps, but for those that a cache which fits holds."""
        study, plan, clients = self._study, self._plan, self._optimiser.clients
        depends_on = planning.depends_on(study, plan.local, boxes)

        def reusable() -> dict[str, Any] | None:
            found = self._keys.allow_load_existing_info and cache.load(study.folder, depends_on)
            return {name: array.tolist() for name, array in found.items()} if found else None

        shape = (len(clients), FIRST_POINTS + plan.local)
        arrays = {
            "omegas": np.zeros((len(clients), self._keys.M)),
            "points": np.full((*shape, len(study.space)), np.nan),  # NaN: a step not yet taken
            "scores": np.full(shape, np.nan),
        }
        # The journal takes the content, so that a resume does not depend on the cache's files.
        if cached := study.once("fts cache read", reusable):
            arrays = {name: np.array(rows, dtype=float) for name, rows in cached.items()}
        known = np.isfinite(arrays["points"][:, :, 0]).sum(axis=1)  # [clients]
        for n, steps in plan.alone.items():
            for step in range(min(known[n], FIRST_POINTS + steps)):
                clients[n].observe(arrays["points"][n, step], arrays["scores"][n, step])
        self._optimiser.search_alone(plan.alone, boxes)
        if further := [n for n in plan.alone if len(clients[n].scores) > known[n]]:
            for n in further:
                client, count = clients[n], len(clients[n].scores)
                arrays["points"][n, :count], arrays["scores"][n, :count] = (
                    client.points,
                    client.scores,
                )
                arrays["omegas"][n] = client.omega()
            study.once("fts cache written", lambda: cache.save(study.folder, arrays, depends_on))

    def _found(self, target: int, sources: Sources) -> dict[str, Any]:
        """A target's record. Scores are in the metric's own sign, or are gains if `diff`."""
        client, sign = self._optimiser.clients[target], 1.0 if self._keys.diff else self._sign
        origins = [{"by": "random"}] * FIRST_POINTS + [{"by": OWN}] * self._plan.alone[target]
        origins += [
            {"by": source}
            if isinstance(source, str)
            else {"by": "peer", "peer": self._names[source]}
            for source in sources[target]
        ]
        tried = [self._study.space.from_unit(point) for point in client.points]
        steps = zip(origins, tried, client.scores, strict=True)
        best = client.best()
        return {
            "params": None if best is None else tried[best],
            "score": None if best is None else sign * client.scores[best],
            "steps": [
                {**by, "params": params, "score": sign * score} for by, params, score in steps
            ],
        }


FTS = over_a_space(
    fts,
    check=_check,
    searcher="sobol",
    allows_other_searcher=True,
    space_key="hpo.fts.ss",
    implies={"hpo.fts.use": True, "federate.use_diff": True},
    files=[f"{cache.FOLDER}/{name}" for name in (cache.MANIFEST, *cache.FILES)],
    on_config_change=lambda changed: (
        "beside" if set(changed) == {"hpo.fts.target_clients"} else None
    ),
    summary=summary,
    summary_lines=lines,
    pictures=pictures,
    revision=1,
)

"""What a config asks of FTS: the cube, the targets, the steps and what the cache depends on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedhpo.errors import ConfigError
from fedhpo.methods import per_client, shared_setting
from fedhpo.methods.fts.client import FIRST_POINTS
from fedhpo.methods.fts.cube import Cube
from fedhpo.search.space import Space
from fedhpo.study.study import Study

MOST_LISTED = 1024  # a finite space up to this size is searched point by point
_SHARED_FEATURES = ("M", "ls", "v_kernel", "obs_noise")
_OWN_SEARCH = ("M_target", "var", "g_var", "gp_opt_schedule", "local_bo_epochs", "diff")


def cube_of(space: Space) -> Cube:
    """The space as a unit cube, with choices in their listed order."""
    sizes = [
        math.inf if d.kind == "float" else len(d.choices or ()) or d.upper - d.lower + 1
        for d in space.dimensions.values()
    ]
    if math.prod(sizes) <= MOST_LISTED:
        return Cube(len(space), np.array([space.to_unit(params) for params in space.grid()]))
    return Cube(len(space), snap=lambda point: space.to_unit(space.from_unit(point)))


@dataclass(frozen=True)
class Plan:
    """Who takes how many steps. A client is its index among all the study's."""

    alone: dict[int, int]  # for each client that can search, its own steps after its first points
    peers: list[int]
    targets: list[int]
    local: int  # the steps of a peer
    federated: int
    candidates: int  # shared settings, beside the config's own

    @property
    def evaluations(self) -> dict[int, int]:
        """How many each client makes."""
        counts = {n: FIRST_POINTS + steps for n, steps in self.alone.items()}
        return counts | {n: counts[n] + self.federated for n in self.targets}


def plan_of(study: Study) -> Plan:
    """What the config asks for, cut in proportion so that the closing courses fit the budget."""
    fts, able = study.cfg.hpo.fts, set(study.federation.tunable)
    members = [n for n, name in enumerate(study.clients) if name in able]
    targets = _targets(study, members)
    peers = sorted(set(members) - set(targets)) if fts.new_targets else members
    if not peers:
        raise ConfigError(
            "hpo.fts.new_targets needs peers to borrow from, and every client is a target. Name "
            "the new ones in hpo.fts.target_clients."
        )
    # Whether a client can search depends on its rows, so that must not size a private search.
    clients = len(study.clients) if fts.dp.use else len(members)
    local, federated, candidates = _affordable(
        study, clients, len(targets) if fts.target_clients else clients
    )
    alone = dict.fromkeys(members, 0) | dict.fromkeys(peers, local)
    return Plan(alone, peers, targets, local, federated, candidates)


def _targets(study: Study, members: list[int]) -> list[int]:
    names, numbers = study.clients, sorted(set(study.cfg.hpo.fts.target_clients))
    if not members:
        raise ConfigError("fts needs a client with training and validation rows. See data.splits.")
    for number in numbers:
        if number > len(names):
            raise ConfigError(
                f"hpo.fts.target_clients: there is no client {number}. The clients are numbered "
                f"from 1 ({names[0]}) to {len(names)} ({names[-1]})."
            )
        if number - 1 not in members:
            raise ConfigError(
                f"hpo.fts.target_clients: client {number} ({names[number - 1]}) does not train, or "
                "has no validation rows. Leave it out, or change data.splits."
            )
    return [number - 1 for number in numbers] or members


def _affordable(study: Study, clients: int, targets: int) -> tuple[int, int, int]:
    """The local steps, the federated steps and the shared candidates."""
    cfg, fts = study.cfg, study.cfg.hpo.fts
    length = cfg.federate.total_round_num
    closing = 2 * length * cfg.hpo.repeat
    left = (study.rounds_left - closing) // cfg.hpo.repeat - FIRST_POINTS * clients
    if left < 0:
        raise ConfigError(
            f"hpo.budget is too small for fts: the clients' first points take "
            f"{FIRST_POINTS * clients * cfg.hpo.repeat} rounds, and the tuned and the untuned "
            f"course {closing}. Raise it, or set it to 0 for no limit."
        )
    # The local share does not depend on the targets, so that a run for others can reuse it.
    wanted = max(fts.local_bo_max_iter + fts.fed_bo_max_iter, 1) * clients
    candidates = shared_setting.affordable(study, length, left, wanted)
    left -= candidates * length
    local = min(fts.local_bo_max_iter, fts.local_bo_max_iter * left // wanted)
    return local, min(fts.fed_bo_max_iter, (left - local * clients) // targets), candidates


def depends_on(study: Study, local_steps: int, boxes: int) -> dict[str, Any]:
    """All that decides what the clients find alone."""
    own_keys = (f"hpo.fts.{name}" for name in (*_SHARED_FEATURES, *_OWN_SEARCH))
    own = {"space": list(study.space.to_dict().items()), "local steps": local_steps, "boxes": boxes}
    return per_client.score_settings(study, *own_keys) | own | {"private": study.cfg.hpo.fts.dp.use}

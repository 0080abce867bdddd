"""Random search (Bergstra and Bengio 2012)."""

import logging
from typing import Any

from fedhpo.config import CN
from fedhpo.methods import proposals
from fedhpo.methods.common import over_a_space
from fedhpo.study.study import Study

logger = logging.getLogger("fedhpo")


def candidates_and_rounds(cfg: CN) -> tuple[int, int]:
    """n and R, which FederatedScope's files give through the `hpo.sha` keys."""
    count, rounds, sha = cfg.hpo.init_cand_num, cfg.federate.total_round_num, cfg.hpo.sha
    if sha.iter > 0:
        count = sha.iter
        logger.warning("hpo.sha.iter replaces hpo.init_cand_num: %d candidates.", count)
    if sha.budgets:
        rounds = sha.budgets[-1]
        logger.warning(
            "The last of hpo.sha.budgets replaces federate.total_round_num: %d rounds.", rounds
        )
    return count, rounds


def random_search(study: Study) -> None:
    """Train n candidates for R rounds each; in small batches if the searcher learns."""
    count, rounds = candidates_and_rounds(study.cfg)
    for done in range(0, count, study.suggestions_at_once):
        groups = [
            study.add(params)
            for params in study.sample(min(study.suggestions_at_once, count - done))
        ]
        if not groups:
            return
        study.advance(groups, to_round=rounds)


def _with_more_candidates(changed: dict[str, tuple[Any, Any]]) -> str | None:
    had, wanted = changed.get("hpo.init_cand_num", (0, 0))
    return "extend" if len(changed) == 1 and wanted > had else None


RS = over_a_space(random_search, on_change=_with_more_candidates, pictures=proposals.if_learning)

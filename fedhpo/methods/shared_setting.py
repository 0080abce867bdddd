"""The best setting that all clients share, which params for each client have to beat."""

from collections.abc import Mapping

from fedhpo.errors import logger
from fedhpo.methods.common import better_of, require_trials
from fedhpo.methods.per_client import untuned_params
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup
from fedhpo.trials.work import Params

BUDGET_PARTS = 3  # where the budget is short, shared settings get one of so many


def affordable(study: Study, length: int, spare: int, wanted: int, beside: int = 0) -> int:
    """How many shared candidates to train for `length` rounds.

    Args:
        study: Its `hpo.init_cand_num` is the most.
        length: The rounds of a course.
        spare: The rounds, for each repeat, beyond the least that the method needs.
        wanted: How many of those the method's own search would take.
        beside: Further courses that it takes to have any candidate.
    """
    courses = max(spare // BUDGET_PARTS, spare - wanted) // length
    count = max(min(study.cfg.hpo.init_cand_num, courses - beside), 0)
    require_trials(study, count, "hpo.init_cand_num")
    return count


def tune(
    study: Study, count: int, length: int, overrides: Params | None = None
) -> tuple[TrialGroup, TrialGroup]:
    """The course with the config's own values, and the best of it and `count` candidates."""
    groups = [study.add(untuned_params(study), overrides=overrides)]
    batch = min(study.suggestions_at_once, max(count, 1))
    for done in range(0, count, batch):
        for params in study.sample(min(batch, count - done)):
            if all(params != group.params for group in groups):
                groups.append(study.add(params, overrides=overrides))
        study.advance(groups, to_round=length)
    study.advance(groups, to_round=length)
    best, *others = study.rank(groups)
    study.release(others)
    return groups[0], best


def finish(
    study: Study,
    tuned: TrialGroup,
    shared: TrialGroup,
    untuned: TrialGroup,
    per_client: Mapping[str, Params],
) -> None:
    """Name `tuned` the winner if it validates better than the shared settings; else their best."""
    if study.dry_run:  # scripted scores are not worth a warning
        return
    shared = study.rank([shared, untuned])[0]
    winner = better_of(study, shared, tuned)  # the older one, which is shared, wins a tie
    study.record("untuned", {"tuned": tuned.number, "untuned": untuned.number})
    compared = {"tuned": tuned.number, "shared": shared.number, "fell_back": winner is shared}
    study.record("shared", compared | {"per_client": per_client})
    if winner is shared:
        logger.warning(
            "Params for each client did not beat the best shared setting (%s against %.4g), so "
            "the search falls back to that.",
            *(
                "they diverged" if tuned.failed > shared.failed else f"{tuned.score:.4g}",
                shared.score,
            ),
        )
        per_client = dict.fromkeys(per_client, shared.params)
    study.finish(winner, per_client)

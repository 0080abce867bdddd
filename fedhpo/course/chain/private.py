"""What would void the guarantee of a private course is refused."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fedhpo.config.loading import searched_space
from fedhpo.config.merging import INPUT_KEYS
from fedhpo.course.chain.links import Link, voided
from fedhpo.course.chain.spectral import spectral_norms
from fedhpo.course.plan.segments import Plan, Segment
from fedhpo.course.plan.shared import Shared
from fedhpo.engines.calling import outputs_of
from fedhpo.engines.device import reproducible
from fedhpo.engines.habits import shaken_copy
from fedhpo.engines.plain_steps import sample_of
from fedhpo.errors import ConfigError
from fedhpo.models.generators import all_seeded
from fedhpo.models.state import carried_state
from fedhpo.register import get_scheduler
from fedhpo.trials.work import Job

ON_CLIENTS = ("participates", "local", "personal", "uses_train_client", "train_client", "upload")


def require_private(shared: Shared, segment: Segment) -> None:
    """Refuse the settings and the model. A `Chain` has refused its links."""
    cfg, mechanism = segment.trial_cfg, segment.chain.private
    if mechanism and not cfg.privacy.use:
        raise ConfigError(f"The algorithm '{mechanism.name}' needs privacy.use. Set that to true.")
    if not mechanism:
        raise voided("the algorithm registered as 'privacy'", "does not set privacy_mechanism")
    if segment.policy:
        why = "learns from the validation losses that clients report (federate.use_diff)"
        raise voided(f"the policy '{segment.policy}' (hpo.scheduler: {cfg.hpo.scheduler})", why)
    if shared.use_diff:
        is_implied = "federate.use_diff" in get_scheduler(cfg.hpo.scheduler).implies
        what = f"hpo.scheduler: {cfg.hpo.scheduler}" if is_implied else "federate.use_diff"
        raise voided(what, "has the sampled clients report their losses")
    if cfg.criterion.class_weight == "balanced":
        why = "lets one client's labels move all updates"
        raise voided("criterion.class_weight: balanced", why, "List a weight for each class.")
    for key in sorted(searched_space(cfg).keys() & {*INPUT_KEYS}):
        why = "would give different courses the same noise"
        raise voided(f"a search over {key}", why, "Run a search for each, with another seed.")
    if not shared.vector.size:
        names = ", ".join(link.name for link in segment.chain.having["local_tensors"])
        raise voided(f"'{names}'", "keeps all parameters on the clients, so nothing is sent")
    if segment.first_round == 1 and (buffers := _learning_buffers(shared)):
        parts = dict.fromkeys(_part_for(name, shared) for name in buffers)
        raise voided(
            f"the buffer '{buffers[0]}' of the model",
            "learns from the clients' rows and gets no noise, as batch norm's statistics do",
            "Keep such buffers on the clients with personalization.local_param: "
            f"[{', '.join(parts)}], or use group norm or layer norm.",
        )
    for link in segment.chain.links:
        if not type(link.algorithm).__module__.startswith("fedhpo."):
            shared.notices.warn(
                f"Epsilon holds only if the algorithm '{link.name}' treats each client by itself, "
                "and its 'apply' uses nothing of the round's clients. fedhpo cannot check that."
            )


def require_covered(plan: Plan, job: Job, to_round: int) -> None:
    """Refuse a job of a private search that epsilon would not cover."""
    first = plan.at(1)
    what = f"hpo.scheduler: {first.trial_cfg.hpo.scheduler}"
    if first.noise is None:
        raise voided(what, "turns it off for a course")
    if job.checkpoint and job.trial_id == "probe":
        raise voided(what, "probes from checkpoints, so that courses would share their noise")
    first.noise.require_within(to_round)


def _part_for(buffer: str, shared: Shared) -> str:
    """For `local_param`, which matches anywhere in a name: a layer's '1' would keep '10.bias'."""
    last = buffer.rpartition(".")[2]
    return buffer if any(last in name for name in shared.vector.sizes) else last


def _learning_buffers(shared: Shared) -> list[str]:
    """The shared buffers that a training pass changes, or that lie outside the `state_dict`."""
    task = shared.task
    derived = [name for norm in spectral_norms(shared) for name in (norm.u, norm.v)]
    if not (names := sorted(task.buffer_sizes.keys() - {*shared.local, *derived})):
        return []
    model = shaken_copy(task.model).to(task.device).train()
    before = {name: value.clone() for name, value in carried_state(model).items()}
    with reproducible(task.device), all_seeded(0, task.device), torch.enable_grad():
        outputs_of(model, sample_of(task.inputs["train"]).x.clone())
    after = carried_state(model)
    changed = [n for n in names if n not in before or not torch.equal(before[n], after[n])]
    return sorted(changed, key=lambda name: name.endswith("num_batches_tracked"))


@contextmanager
def server_unchanged(link: Link, hook: str, held: dict[str, Any]) -> Iterator[None]:
    """A hook on the clients' side may read the server's state, and must not write it."""
    before = copy.deepcopy(held)
    yield
    for name, value in held.items():
        if not _same(value, before.get(name, 0)):  # reading a new name makes zeros
            why = f"writes round.server[{name!r}] in '{hook}', beside the noised update"
            raise voided(f"the algorithm '{link.name}'", why)


def _same(now: Any, then: Any) -> bool:
    if not isinstance(now, torch.Tensor):
        return not isinstance(then, torch.Tensor) and now == then
    if not isinstance(then, torch.Tensor):
        return then == 0 and not now.any()
    return torch.equal(now.nan_to_num(), then.nan_to_num())

"""The keys of local training and of fine-tuning."""

from functools import partial

from fedhpo import limits
from fedhpo.config.declaring import declare, declarer
from fedhpo.config.kinds import POSITIVE, Count, Number, OneOf, Registered
from fedhpo.config.node import CN
from fedhpo.config.sections.changes import Schedule, check_schedule

# Those of torch.optim that step on dense gradients of any shape.
_CLIENT_OPTIMISERS = OneOf(
    *("SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "Adafactor", "Adamax"),
    *("ASGD", "NAdam", "RAdam", "RMSprop", "Rprop", "LBFGS"),
)
_UNITS = OneOf("batch", "epoch")
_STEPS = Count(1, limits.LOCAL_STEPS)


def _declare_optimizer(cfg: CN, section: str, whose: str) -> None:
    key = declarer(cfg, f"{section}.optimizer")
    key(
        "type",
        "SGD",
        f"Optimiser {whose}; its other arguments can be keys too.",
        _CLIENT_OPTIMISERS,
    )
    key("lr", 0.1, f"Learning rate {whose}.", Number(0))
    key("momentum", 0.0, f"Momentum {whose}.", Number(0))
    key("weight_decay", 0.0, f"Weight decay {whose}.", Number(0))
    cfg[section].optimizer.set_new_allowed(True)


def extend_train(cfg: CN) -> None:
    key = declarer(cfg, "train", affects="scores")
    by_client = partial(key, varies="client")
    by_client("local_update_steps", 1, "Batches or epochs that a client takes in a round.", _STEPS)
    by_client("batch_or_epoch", "batch", "The unit of local_update_steps.", _UNITS)
    declarer(cfg, "train.optimizer", varies="client", affects="step")
    _declare_optimizer(cfg, "train", "of the clients")
    by_client("lr_decay", 1.0, "Factor on the learning rate for each round.", POSITIVE)
    text = "Entries {round, params}; each holds from that round on."
    key("schedule", [], text, Schedule(), affects="step")
    cfg.register_cfg_check_fun(check_schedule)
    policies = Registered("POLICIES", optional=True)
    key("policy", "", "A registered policy, which picks the clients' params.", policies)
    text = "Bound on the gradient's norm; 0 or less is none."
    declare(cfg, "grad.grad_clip", -1.0, text, varies="client")


def extend_personalization(cfg: CN) -> None:
    key = declarer(cfg, "finetune", varies="round", affects="step", needs="finetune.before_eval")
    key("before_eval", False, "Evaluate a copy that each client has fine-tuned.")
    key("local_update_steps", 1, "Batches or epochs of fine-tuning.", _STEPS)
    key("batch_or_epoch", "epoch", "The unit of finetune.local_update_steps.", _UNITS)
    _declare_optimizer(cfg, "finetune", "of fine-tuning")
    declarer(cfg, "personalization", affects="scores")

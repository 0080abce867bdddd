"""The keys of local training and of the server's step."""

from fedhpo.config.defaults import declarer
from fedhpo.config.kinds import ListOf, Number, OneOf, Registered, Text, Whole
from fedhpo.config.node import CN
from fedhpo.config.sections.changes import Schedule, check_schedule

# Those of torch.optim that step on dense gradients of any shape.
_CLIENT_OPTIMISERS = OneOf(
    *("SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "Adafactor", "Adamax"),
    *("ASGD", "NAdam", "RAdam", "RMSprop", "Rprop", "LBFGS"),
)
_SERVER_OPTIMISERS = OneOf("SGD", "Adam", "Adagrad", "Yogi")
_UNITS = OneOf("batch", "epoch")


def _declare_optimizer(cfg: CN, section: str, names: OneOf, lr: float, whose: str) -> None:
    key = declarer(cfg, f"{section}.optimizer")
    key("type", "SGD", f"Optimiser {whose}; its other arguments can be keys too.", names)
    key("lr", lr, f"Learning rate {whose}.", Number(0))
    key("momentum", 0.0, f"Momentum {whose}.", Number(0))
    if names is _CLIENT_OPTIMISERS:
        key("weight_decay", 0.0, f"Weight decay {whose}.", Number(0))
    cfg[section].optimizer.set_new_allowed(True)


def extend_train(cfg: CN) -> None:
    key = declarer(cfg, "train")
    key("local_update_steps", 1, "Batches or epochs that a client takes in a round.", Whole(1))
    key("batch_or_epoch", "batch", "The unit of local_update_steps.", _UNITS)
    _declare_optimizer(cfg, "train", _CLIENT_OPTIMISERS, 0.1, "of the clients")
    key("lr_decay", 1.0, "Factor on the learning rate for each round.", Number(0, open_low=True))
    key("schedule", [], "Entries {round, params}; each holds from that round on.", Schedule())
    cfg.register_cfg_check_fun(check_schedule)
    policies = Registered("POLICIES", optional=True)
    key("policy", "", "A registered policy, which picks the clients' params.", policies)
    declarer(cfg)("grad.grad_clip", -1.0, "Bound on the gradient's norm; 0 or less is none.")


def extend_algorithms(cfg: CN) -> None:
    key = declarer(cfg)
    key("fedopt.use", False, "Step a server optimiser along the averaged update.")
    _declare_optimizer(cfg, "fedopt", _SERVER_OPTIMISERS, 0.01, "of the server")
    key("fedprox.use", False, "Add FedProx's proximal term to the clients' loss.")
    key("fedprox.mu", 0.0, "Weight of the proximal term.", Number(0))


def extend_personalization(cfg: CN) -> None:
    key = declarer(cfg, "finetune")
    key("before_eval", False, "Evaluate a copy that each client has fine-tuned.")
    key("local_update_steps", 1, "Batches or epochs of fine-tuning.", Whole(1))
    key("batch_or_epoch", "epoch", "The unit of finetune.local_update_steps.", _UNITS)
    _declare_optimizer(cfg, "finetune", _CLIENT_OPTIMISERS, 0.1, "of fine-tuning")
    key = declarer(cfg, "personalization")
    key("local_param", [], "Parameters with one of these in their name stay local.", ListOf(Text()))

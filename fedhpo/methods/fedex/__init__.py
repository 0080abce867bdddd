"""FedEx (Khodak et al. 2021): a policy that tunes the clients' params inside a course."""

from fedhpo import limits
from fedhpo.config import CN
from fedhpo.config.declaring import declare, declarer
from fedhpo.config.kinds import Arms, Count, Number, OneOf, Switch
from fedhpo.config.places import error_at


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "hpo.fedex", varies="round", affects="step", needs="hpo.fedex.use")
    steps = OneOf("adaptive", "aggressive", "auto", "constant", "scale")
    key("use", False, "Tune client keys inside each course with FedEx.", Switch("fedex"))
    key("ss", "", "The arms: arm0, arm1, ... or a list of values for each key.", Arms())
    key("flatten_ss", True, "Make one arm of each combination of the lists.")
    key("eta0", -1.0, "Base step size; 0 or less is sqrt(2 ln k).")
    key("sched", "auto", "Step rule: adaptive, aggressive, auto, constant or scale.", steps)
    key("cutoff", 0.0, "Entropy below which the likeliest arms are played.", Number(0))
    key("gamma", 0.0, "Discount on earlier rounds in the baseline.", Number(0, 1))
    key("diff", False, "Score an arm by the change of the validation loss.")
    key("psn", False, "Learn probabilities for each client.")
    key("pi_lr", 0.01, "Learning rate of the psn network.", Number(0), needs="hpo.fedex.psn")
    text = "Cut each update to this multiple of the round's median norm, such as 3; 0 is off."
    needs = "hpo.fedex.use or hpo.scheduler=fedpop or federate.method=fedex_clip"
    key("clip", 0.0, text, Number(0), needs=needs)
    text = "Let clients pick the server's step in each round by their validation loss."
    key("server_step", False, text, needs="hpo.fedex.use or federate.method=fedex_server_step")
    text = "Arms that wrap_<name> builds for each candidate."
    declare(cfg, "hpo.table.num", 27, text, Count(1, limits.ARMS))
    text = "Spread of the learning rate in arms or slots, in powers of ten; 0 leaves it to eps."
    needs = "hpo.fedex.use or hpo.scheduler=fedpop or train.policy"
    declare(cfg, "hpo.table.lr_decades", 0.0, text, Number(0, 10), needs=needs)
    cfg.register_cfg_check_fun(_require_sgd)


def _require_sgd(cfg: CN) -> None:
    optimiser, key = cfg["train"]["optimizer"]["type"], "train.optimizer.type"
    if cfg["hpo"]["fedex"]["use"] and optimiser != "SGD":
        cause = f"FedEx (hpo.fedex.use) needs {key}: SGD, not {optimiser}."
        raise error_at(cfg.place_of(key), cause)

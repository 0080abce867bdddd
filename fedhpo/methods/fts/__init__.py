"""Federated Thompson sampling (Dai, Low and Jaillet 2020), and its private form (2021).

`client` holds what a client knows, and `server` sees omegas alone. `optimiser` passes those between
the two, and `scheduler` connects it to a study.
"""

from fedhpo import limits
from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import (
    POSITIVE,
    SHARE,
    Count,
    ListOf,
    Number,
    OneOf,
    PathOrMapping,
    Switch,
    Whole,
)


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "hpo.fts", needs="hpo.fts.use")
    key("use", False, "Search with federated Thompson sampling.", Switch("fts"))
    key("ss", "", "The space of FTS; '' is hpo.ss.", PathOrMapping())
    key("target_clients", [], "Clients to tune, from 1; [] is all.", ListOf(Whole(1)))
    key("new_targets", False, "Targets take no steps alone, and borrow from the other clients.")
    key("diff", False, "Score the gain over the untrained model.")
    key("local_bo_max_iter", 50, "Steps that each client takes alone.", Whole(0))
    key("local_bo_epochs", 50, "An evaluation trains this many times the local steps.", Whole(1))
    key("fed_bo_max_iter", 50, "Federated steps of each target.", Whole(0))
    key("ls", 1.0, "Length scale of the kernel.", POSITIVE)
    key("var", 0.1, "First signal variance of a client's GP.", POSITIVE)
    key("g_var", 1e-6, "First noise variance of a client's GP.", POSITIVE)
    key("v_kernel", 1.0, "Signal variance of the shared features.", POSITIVE)
    key("obs_noise", 1e-6, "Noise variance of the draws that clients send.", POSITIVE)
    key("M", 100, "Number of shared random features.", Count(1, limits.RANDOM_FEATURES))
    key("M_target", 200, "Number of private random features.", Count(1, limits.RANDOM_FEATURES))
    key("gp_opt_schedule", 1, "Refit a client's GP every this many steps.", Whole(1))
    key("allow_load_existing_info", True, "Reuse the draws that the folder holds, if they fit.")
    text = "How fast borrowing fades; with constant, only once no peer is left."
    key("schedule", "square", text, OneOf("square", "sqrt", "constant"))
    key("dp.use", False, "Make the server's broadcasts differentially private.")
    key = declarer(cfg, "hpo.fts.dp", needs="hpo.fts.dp.use")
    key("sample_rate", 0.35, "Probability that the server keeps a client's draw.", SHARE)
    key("clip", 22.0, "Bound on a draw's norm.", POSITIVE)
    key("noise_multiplier", 1.0, "Noise, as a multiple of the sensitivity.", Number(0))
    key("regions", 4, "Boxes that the space is cut into.", Count(1, limits.REGIONS))
    key("delta", 1e-5, "The delta at which epsilon is reported.", Number(0, 1, True, True))

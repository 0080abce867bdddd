"""FedProx (Li et al. 2020): a client's loss gains mu/2 * |y - w|^2."""

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.hooks import Algorithm, Local, Round
from fedhpo.kinds import Number


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "fedprox", needs="fedprox.use or federate.method=FedProx")
    key("use", False, "Add FedProx's proximal term to the clients' loss.", varies="client")
    key("mu", 0.0, "Weight of the proximal term.", Number(0), varies="client")


class FedProx(Algorithm):
    enabled_by = "fedprox.use"
    chain_order = 10

    def local(self, round: Round) -> Local | None:
        uses = round.setting("fedprox.use")
        if not any(uses):
            return None
        return Local(
            mu=[mu * use for mu, use in zip(round.setting("fedprox.mu"), uses, strict=True)]
        )

"""Ditto (Li, Hu, Beirami and Smith 2021): beside FedAvg, each client trains a model of its own.

That model is pulled towards the global one that the client has just received.
"""

from functools import partial

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.hooks import Algorithm, Local, Round
from fedhpo.kinds import Number, Whole
from fedhpo.limits import LOCAL_STEPS


def declare_keys(cfg: CN) -> None:
    key = partial(declarer(cfg, "personalization"), varies="round", needs="federate.method=Ditto")
    text = "Lambda of Ditto and pFedMe: the pull of a personal model to the shared one."
    both = "federate.method=Ditto or federate.method=pFedMe"
    key("regular_weight", 0.1, text, Number(0), needs=both)
    text = "Batches or epochs of Ditto's personal model; -1 is as in training."
    key("local_update_steps", -1, text, Whole(1, LOCAL_STEPS.most, off=-1))


class Ditto(Algorithm):
    def personal(self, round: Round) -> Local:
        own, steps = self.cfg.personalization, None
        if own.local_update_steps > 0:
            usual = round.steps.new_tensor(round.setting("train.local_update_steps"))
            steps = (round.steps * own.local_update_steps / usual).ceil()
        return Local(mu=own.regular_weight, steps=steps)

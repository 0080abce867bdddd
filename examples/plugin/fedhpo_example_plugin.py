"""An installable plugin: `pip install ./examples/plugin`, then `fedhpo tune` on its tune.yaml."""

import math

import numpy as np

import fedhpo


def check_duel(cfg):
    if not 0 < cfg.duel.warm_up < 1:
        raise fedhpo.ConfigError(f"duel.warm_up must be between 0 and 1, not {cfg.duel.warm_up}.")


@fedhpo.register_config("duel")
def duel_section(cfg):
    cfg.duel = fedhpo.CN()
    cfg.duel.warm_up = 0.25  # the share of the rounds that all candidates get
    cfg.register_cfg_check_fun(check_duel)


@fedhpo.register_metric("balanced_acc", larger_better=True)
def balanced_accuracy(y_true, y_pred, y_prob):
    return float(np.mean([np.mean(y_pred[y_true == label] == label) for label in set(y_true)]))


@fedhpo.register_model("tanh_net")
def tanh_net(model_cfg, input_shape):
    from torch import nn  # here, so that commands which train nothing stay quick

    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), model_cfg.hidden),
        nn.Tanh(),
        nn.Linear(model_cfg.hidden, model_cfg.out_channels),
    )


@fedhpo.register_scheduler("duel")
def duel(study):
    """Warm all candidates up, then train the best two to the end."""
    rounds = study.cfg.federate.total_round_num
    groups = [study.add(params) for params in study.sample(study.cfg.hpo.init_cand_num)]
    study.advance(groups, to_round=math.ceil(study.cfg.duel.warm_up * rounds))
    study.advance(study.rank(groups)[:2], to_round=rounds)

# Bayesian optimisation with a Gaussian process, which suits a few numeric params.
data: {type: wine, splitter: iid}
federate: {client_num: 4, total_round_num: 10}
model: {type: lr}
dataloader: {batch_size: 16}
eval: {freq: 10, metrics: [acc]}

hpo:
  scheduler: bo_gp
  init_cand_num: 16       # in batches of 4; the first two batches are random
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/wine_bo_gp
  ss:
    train.optimizer.lr: {type: float, lower: 1e-4, upper: 1.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-4, upper: 1.0, log: true}
    train.local_update_steps: {type: int, lower: 1, upper: 4}

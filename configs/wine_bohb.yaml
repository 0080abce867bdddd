# BOHB: Hyperband whose candidates come from TPE, and one in three from chance.
data: {type: wine, splitter: iid}
federate: {client_num: 4, total_round_num: 18}
model: {type: lr}
dataloader: {batch_size: 16}
eval: {freq: 18, metrics: [acc]}

hpo:
  scheduler: bohb
  sha:
    budgets: [2, 18]      # brackets of 9, 5 and 3 candidates
    iter: 4               # one cycle and the first bracket again, with a model that has learned
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/wine_bohb
  ss:
    train.optimizer.lr: {type: float, lower: 1e-4, upper: 1.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-4, upper: 1.0, log: true}
    train.local_update_steps: {type: int, lower: 1, upper: 4}

# Hyperband: successive halving from several first rungs, in case early scores mislead.
data: {type: wine, splitter: iid}
federate: {client_num: 4, total_round_num: 27}
model: {type: lr}
dataloader: {batch_size: 16}
eval: {freq: 27, metrics: [acc]}

hpo:
  scheduler: hb           # four brackets, of 27, 12, 6 and 4 candidates
  sha:
    budgets: [1, 27]      # the fewest and the most rounds of a candidate
    elim_rate: 3          # the best third goes on at each rung
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/wine_hb
  ss:
    train.optimizer.lr: {type: float, lower: 1e-4, upper: 1.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-4, upper: 1.0, log: true}
    train.local_update_steps: {type: int, lower: 1, upper: 4}

# Client and server params together, by the scheduler that needs only a budget.
seed: 0

data:
  type: digits
  splitter: lda
  splitter_args: {alpha: 0.5}
  splits: [0.6, 0.2, 0.2]

federate: {client_num: 20, sample_client_num: 10, total_round_num: 27}
model: {type: mlp, hidden: 32, dropout: 0.0}
dataloader: {batch_size: 16}
fedopt: {use: true}
eval: {freq: 9, metrics: [acc]}

hpo:
  scheduler: auto
  budget: 405             # rounds in all: as many as 15 whole courses
  metric: val_avg_loss
  working_folder: runs/digits_auto
  ss:
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 1.0, log: true}
    train.local_update_steps: {type: int, lower: 1, upper: 5}
    fedopt.optimizer.lr: {type: float, lower: 0.1, upper: 3.0, log: true}
    fedopt.optimizer.momentum: {type: float, lower: 0.0, upper: 0.9}

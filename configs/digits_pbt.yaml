# Population-based training: 12 members train side by side. After each of 6 generations the worst
# quarter copy the weights of one of the best, and perturb its params. The result is a schedule,
# which best_config.yaml holds as train.schedule.
data: {type: digits, splitter: lda, splitter_args: {alpha: 0.5}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 20, sample_client_num: 10, total_round_num: 60}
model: {type: mlp, hidden: 32, dropout: 0.0}
dataloader: {batch_size: 16}
train: {local_update_steps: 4}
fedopt: {use: true, optimizer: {type: SGD, lr: 1.0}}
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: pbt
  init_cand_num: 12
  pbt:
    max_stage: 6
    perf_threshold: 0.0   # a loss at which the search may end early
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_pbt
  ss:
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 1.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-1, log: true}
    fedopt.optimizer.momentum: {type: float, lower: 0.0, upper: 0.9}

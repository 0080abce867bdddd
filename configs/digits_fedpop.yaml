# FedPop: population-based training, in which each member also tries client params near its own,
# one set for each sampled client, and keeps those that give a low validation loss.
data: {type: digits, splitter: lda, splitter_args: {alpha: 0.5}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 20, sample_client_num: 10, total_round_num: 60}
model: {type: mlp, hidden: 32, dropout: 0.0}
dataloader: {batch_size: 16}
train: {local_update_steps: 4}
fedopt: {use: true, optimizer: {type: SGD, lr: 1.0}}
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: fedpop
  init_cand_num: 12
  pbt:
    max_stage: 6
    perf_threshold: 0.0   # a loss at which the search may end early
  table:
    lr_decades: 1.5       # a client's rate lies within a factor of 32 of its member's
    eps: 0.1              # and its other keys within a tenth of the range
  fedex: {clip: 3}        # cut each update to 3 times the round's median norm
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_fedpop
  ss:
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 1.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-1, log: true}
    fedopt.optimizer.momentum: {type: float, lower: 0.0, upper: 0.9}

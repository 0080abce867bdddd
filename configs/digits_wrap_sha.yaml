# Successive halving around FedEx: each candidate tries arms near its own client params.
seed: 0

data:
  type: digits
  splitter: lda
  splitter_args: {alpha: 0.5}
  splits: [0.6, 0.2, 0.2]

federate: {client_num: 20, total_round_num: 27}
model: {type: mlp, hidden: 64, dropout: 0.0}
dataloader: {batch_size: 16}
train: {local_update_steps: 5}
fedopt: {use: true}
eval: {freq: 3, metrics: [acc]}

hpo:
  metric: val_avg_loss
  scheduler: wrap_sha
  init_cand_num: 9
  working_folder: runs/digits_wrap_sha
  table:
    num: 8                # arms for each candidate
    lr_decades: 1.5       # their rates lie within a factor of 32 of the candidate's
    eps: 0.1              # and their other keys within a tenth of the range
  fedex: {diff: true, sched: aggressive, clip: 3, server_step: true}
  ss:
    # Client keys: these make the arms.
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 1.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-2, log: true}
    # A server key stays with the outer search.
    fedopt.optimizer.lr: {type: float, lower: 0.5, upper: 2.0}

# Personalised FedEx: each client learns its own rate. `fedhpo show --json` lists them.
seed: 0

data:
  type: digits
  splitter: lda
  splitter_args: {alpha: 0.3}
  splits: [0.6, 0.2, 0.2]

federate: {client_num: 10, total_round_num: 150}
model: {type: lr}
dataloader: {batch_size: 16}
train: {local_update_steps: 5}
eval: {freq: 10, metrics: [acc]}

hpo:
  metric: val_avg_loss
  scheduler: fedex
  working_folder: runs/digits_fedex_psn
  fedex:
    psn: true
    pi_lr: 0.01           # the rate of the network that gives the probabilities
    diff: true
    clip: 3               # cut each update to 3 times the round's median norm
    server_step: true     # clients pick the server's step in each round
    ss:
      train.optimizer.lr: [0.03, 0.3, 3.0, 30.0]

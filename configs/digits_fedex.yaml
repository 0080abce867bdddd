# FedEx: one course tunes its clients' rate and local steps while it trains.
seed: 0

data:
  type: digits
  splitter: lda
  splitter_args: {alpha: 0.5}
  splits: [0.6, 0.2, 0.2] # clients score their arms on their validation rows

federate: {client_num: 20, total_round_num: 60}
model: {type: mlp, hidden: 64, dropout: 0.0}
dataloader: {batch_size: 16}
eval: {freq: 5, metrics: [acc]}

hpo:
  metric: val_avg_loss
  scheduler: fedex
  working_folder: runs/digits_fedex
  fedex:
    sched: aggressive     # steps of a fixed size, whatever the scale of the loss
    diff: true            # score an arm by how far it lowers the client's loss
    clip: 3               # cut each update to 3 times the round's median norm
    server_step: true     # clients pick the server's step in each round
    ss:                   # 8 arms: every combination
      train.optimizer.lr: [0.001, 0.01, 0.1, 0.3]
      train.local_update_steps: [1, 5]

# GIN on PROTEINS over 5 clients. Unpack TUDataset's PROTEINS.zip in data/, or set data.root.
data: {type: proteins, splitter: rand_chunk}
federate: {client_num: 5, total_round_num: 50}
model: {type: gin, hidden: 64}
train:
  local_update_steps: 4
  optimizer: {weight_decay: 0.0005}
eval: {freq: 5, metrics: [acc]}
early_stop: {keep_best: true}
hpo:
  scheduler: grid
  metric: server_global_eval.val_avg_loss
  ss:
    train.optimizer.lr: [0.01, 0.05, 0.25]
    model.graph_pooling: [mean, max]

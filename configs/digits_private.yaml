# Client-level differential privacy. The noise is derived so that each course ends at epsilon 8.
data: {type: digits}
federate: {client_num: 300, sample_client_rate: 0.3, total_round_num: 30}
train: {local_update_steps: 2}
eval: {freq: 10, metrics: [acc]}

privacy: {use: true, epsilon: 8, delta: 1e-5}

hpo:
  scheduler: rs
  init_cand_num: 6
  metric: val_avg_loss
  working_folder: runs/digits_private
  ss:
    train.optimizer.lr: {type: float, lower: 0.1, upper: 10, log: true}
    privacy.clip: {type: float, lower: 0.1, upper: 10, log: true}

# A fifth of the clients send their update negated and ten times as long. Which rule withstands that?
data: {type: digits, splitter: lda, splitter_args: {alpha: 1.0}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 20, total_round_num: 30}
dataloader: {batch_size: 16}
train: {local_update_steps: 5}
eval: {freq: 10, metrics: [acc]}

faults: {kind: negate, share: 0.2, strength: 10}   # only the other clients are scored
aggregator:
  byzantine_node_num: 4
  BFT_args: {trimmedmean_excluded_ratio: 0.2, krum_agg_num: 10}

hpo:
  scheduler: grid
  metric: val_avg_loss
  working_folder: runs/digits_robust
  ss:
    aggregator.robust_rule: [fedavg, median, trimmedmean, krum, bulyan]
    train.optimizer.lr: [0.1, 0.5]

data: {type: csv, file_path: sites.csv, label_column: dose}
federate: {total_round_num: 6}
dataloader: {batch_size: 4}
criterion: {type: MSELoss}
train: {optimizer: {lr: 0.05}}
eval: {freq: 100, split: [val]}
hpo:
  scheduler: pfedhpo
  pfedhpo: {discrete: true, target_fl_total_round: 3}
  metric: val_avg_loss
  keep_checkpoints: best
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.2, log: true}

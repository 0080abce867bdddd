data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 2}
dataloader: {batch_size: 4}
eval: {freq: 100, split: [val]}
hpo:
  scheduler: auto
  budget: 16
  metric: val_avg_loss
  keep_checkpoints: best
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.5, log: true}

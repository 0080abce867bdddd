data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 4}
dataloader: {batch_size: 4}
eval: {freq: 100, split: [val]}
hpo:
  scheduler: grid
  cohort_size: 1
  metric: val_avg_loss
  keep_checkpoints: best
  ss:
    train.optimizer.lr: [0.03, 0.3]

data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 4}
dataloader: {batch_size: 4}
eval: {freq: 100, split: [val]}
hpo:
  scheduler: fts
  fts: {local_bo_max_iter: 1, fed_bo_max_iter: 3, local_bo_epochs: 2, M: 8, M_target: 8, diff: true}
  metric: val_avg_loss
  keep_checkpoints: best
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.5, log: true}

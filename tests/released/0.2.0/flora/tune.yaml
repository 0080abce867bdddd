data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 4}
dataloader: {batch_size: 4}
eval: {freq: 100, split: [val]}
hpo:
  scheduler: flora
  init_cand_num: 3
  metric: val_avg_loss
  keep_checkpoints: best
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.5, log: true}
    train.local_update_steps: [1, 2]

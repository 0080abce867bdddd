data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 4}
dataloader: {batch_size: 4}
train: {local_update_steps: 2}
eval: {freq: 100}
hpo:
  scheduler: sha
  init_cand_num: 2
  sha: {elim_rate: 2}
  metric: val_avg_loss
  keep_checkpoints: best
  personalize: true
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.5, log: true}

data: {type: csv, file_path: sites.csv, missing: mark, standardize_label: true, text_features: 16,
       column_types: {seen: date, income: log, note: text}}
federate: {total_round_num: 4}
dataloader: {batch_size: 4}
train: {local_update_steps: 2}
criterion: {type: MSELoss}
early_stop: {patience: 3, keep_best: true}
eval: {freq: 2}
hpo:
  scheduler: sha
  init_cand_num: 2
  sha: {elim_rate: 2}
  metric: val_avg_loss
  keep_checkpoints: best
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.1, log: true}

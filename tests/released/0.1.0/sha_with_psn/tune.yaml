data: {type: csv, file_path: sites.csv}
fedopt: {use: true}
federate: {use_diff: true, total_round_num: 4}
dataloader: {batch_size: 4}
eval: {freq: 100, split: [val]}
hpo:
  scheduler: sha
  init_cand_num: 2
  sha: {elim_rate: 2}
  fedex: {use: true, psn: true, ss: {train.optimizer.lr: [0.03, 0.3]}}
  metric: val_avg_loss
  keep_checkpoints: best
  ss:
    fedopt.optimizer.lr: [0.5, 1.0]

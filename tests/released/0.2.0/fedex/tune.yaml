data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 4}
dataloader: {batch_size: 4}
eval: {freq: 100, split: [val]}
hpo:
  scheduler: fedex
  final_repeats: 1
  fedex: {clip: 2, server_step: true, ss: {train.optimizer.lr: [0.03, 0.3]}}
  metric: val_avg_loss
  keep_checkpoints: best

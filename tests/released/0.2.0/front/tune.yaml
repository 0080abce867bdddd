data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 4}
dataloader: {batch_size: 4}
train: {local_update_steps: 2}
compression: {method: topk}
eval: {freq: 100}
hpo:
  scheduler: sha
  init_cand_num: 4
  sha: {elim_rate: 2}
  metric: val_avg_loss
  keep_checkpoints: best
  objectives: [val_avg_loss, cost.bytes_up]
  constraints: {val_avg_loss: {max: 2}}
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.5, log: true}
    compression.share: {type: float, lower: 0.1, upper: 1.0}

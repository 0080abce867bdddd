data: {type: csv, file_path: sites.csv}
federate: {total_round_num: 4}
model: {type: mlp, layer: 2, hidden: 3}
dataloader: {batch_size: 4}
train: {local_update_steps: 2}
fedopt: {use: true, optimizer: {type: SGD, lr: 1.0, momentum: 0.9}}
eval: {freq: 4, split: [val]}
hpo:
  scheduler: sha
  init_cand_num: 2
  repeat: 2
  sha: {elim_rate: 2}
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 0.5, log: true}

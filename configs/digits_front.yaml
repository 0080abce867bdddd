# What accuracy can be had for how many uploaded bytes? The search keeps each best trade-off,
# with its config and model, in runs/digits_front/front/.
seed: 0

data:
  type: digits
  splitter: lda
  splitter_args: {alpha: 0.5}
  splits: [0.6, 0.2, 0.2]

federate: {client_num: 20, total_round_num: 20}
model: {type: mlp, dropout: 0.0}
dataloader: {batch_size: 16}
train: {local_update_steps: 5}
compression: {method: topk}
eval: {freq: 5}

hpo:
  scheduler: bo_gp
  init_cand_num: 24
  objectives: [val_acc, cost.bytes_up]  # the first names the winner
  constraints:
    cost.bytes_up: {max: 2e6}           # known beforehand, so no dearer candidate is trained
    val_acc: {min: 0.5}
  working_folder: runs/digits_front
  ss:
    train.optimizer.lr: {type: float, lower: 0.03, upper: 1.0, log: true}
    compression.share: {type: float, lower: 0.01, upper: 1.0, log: true}
    federate.sample_client_num: {type: int, lower: 2, upper: 20, log: true}
    model.hidden: [16, 32, 64]

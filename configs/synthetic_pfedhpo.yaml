# pFedHPO: one shared model, and a network that chooses each client's params from an encoding of
# its data. One command tunes the anchor, searches, and runs the final course.
data: {type: synthetic, splits: [0.6, 0.2, 0.2]}
federate:
  client_num: 8
  total_round_num: 200    # the search's trials, of 5 rounds each
model: {type: lr}
dataloader: {batch_size: 16}
train: {local_update_steps: 4, optimizer: {lr: 0.01}}   # the untuned course
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: pfedhpo
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/synthetic_pfedhpo
  init_cand_num: 8              # shared settings to try; the best is the anchor
  pfedhpo:
    target_fl_total_round: 15   # rounds of the anchor and of the final course
    discrete: false             # true cuts a range into 10 values
  ss:                           # client keys only
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 1.0, log: true}

# Federated Thompson sampling: two new clients start from 3 random points, and borrow from peers that
# have searched alone. Their params then meet the best shared setting in a federated course.
data: {type: digits, splitter: lda, splitter_args: {alpha: 1.0}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 8, total_round_num: 20}
model: {type: lr}
dataloader: {batch_size: 16}
train: {local_update_steps: 4, optimizer: {lr: 0.01}}   # the untuned course, for comparison
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: fts
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_fts
  init_cand_num: 8          # shared settings to try
  ss:                       # client keys only
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 3.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-1, log: true}
  fts:
    target_clients: [7, 8]  # leave these two lines out to tune every client
    new_targets: true
    local_bo_max_iter: 12   # a peer's steps alone, after 3 random points
    fed_bo_max_iter: 5      # a target's steps, which may follow the peers
    local_bo_epochs: 5      # an evaluation is 5 x 4 local steps
    schedule: constant      # borrow at every step; the default, square, does so about once
    ls: 0.2                 # the default, 1.0, is too smooth to show where a peak is
    var: 1.0                # scores are standardised
    g_var: 0.01
    obs_noise: 0.01         # with far less, an omega swings widely between close points

# Private FTS: a trusted server clips the clients' omegas and broadcasts only noisy means of them.
# The epsilon that is printed covers those broadcasts, not the folder or the closing course.
data: {type: digits, splitter: lda, splitter_args: {alpha: 1.0}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 8, total_round_num: 20}
model: {type: lr}
dataloader: {batch_size: 16}
train: {local_update_steps: 4, optimizer: {lr: 0.01}}   # the untuned course, for comparison
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: fts
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_fts_private
  ss:                       # client keys only
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 3.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-1, log: true}
  fts:
    local_bo_max_iter: 7    # steps alone, after 3 random points
    fed_bo_max_iter: 8      # one broadcast each, so epsilon grows with it
    local_bo_epochs: 5      # an evaluation is 5 x 4 local steps
    ls: 0.2                 # the default, 1.0, is too smooth to show where a peak is
    var: 1.0                # scores are standardised
    g_var: 0.01
    obs_noise: 0.01         # with far less, an omega swings widely between close points
    dp:
      use: true
      sample_rate: 0.35     # the share of omegas that a broadcast keeps
      clip: 16.0            # each is cut to 16 / sqrt(regions); its norm is about sqrt(M) = 10
      noise_multiplier: 2.0
      regions: 2            # clients begin in different halves of the space
      delta: 0.01           # keep it below 1 / clients

# Private FTS: a trusted server clips the clients' omegas and broadcasts only noisy means of them.
# The epsilon that is printed covers those broadcasts, not the folder or the closing courses.
# The noise is secret, so no two runs are alike.
data: {type: digits, splitter: lda, splitter_args: {alpha: 1.0}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 30, total_round_num: 20}
model: {type: lr}
dataloader: {batch_size: 16}
train: {local_update_steps: 4, optimizer: {lr: 0.01}}   # the untuned course, for comparison
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: fts
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_fts_private
  init_cand_num: 8          # shared settings to try
  ss:                       # client keys only
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 3.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-1, log: true}
  fts:
    local_bo_max_iter: 7    # steps alone, after 3 random points
    fed_bo_max_iter: 5      # one broadcast each, so epsilon grows with it
    local_bo_epochs: 5      # an evaluation is 5 x 4 local steps
    ls: 0.2                 # the default, 1.0, is too smooth to show where a peak is
    var: 1.0                # scores are standardised
    g_var: 0.01
    obs_noise: 0.01         # with far less, an omega swings widely between close points
    dp:
      use: true
      regions: 1            # each further box divides the signal, and the clients behind it
      sample_rate: 1.0      # the share of omegas that a broadcast keeps
      clip: 3.0             # an omega's norm is about sqrt(M) = 10, so all count alike
      noise_multiplier: 2.0
      delta: 0.01           # keep it below 1 / clients

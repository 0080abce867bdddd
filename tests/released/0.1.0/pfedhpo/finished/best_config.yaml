seed: 0
use_gpu: false
device: -1
outdir: exp
verbose: 1
plugins: []
clients:
  north:
    train.optimizer.lr: 0.013949507939624215
  south:
    train.optimizer.lr: 0.013949507939624215
  west:
    train.optimizer.lr: 0.013949507939624215
federate:
  client_num: 0
  total_round_num: 3
  sample_client_num: -1
  sample_client_rate: -1.0
  only_clients: []
  use_diff: false
  use_ss: false
  make_global_eval: false
  ignore_weight: false
  save_to: ''
  restore_from: ''
  engine: auto
data:
  type: csv
  seed: -1
  root: data
  file_path: sites.csv
  label_column: dose
  client_column: ''
  split_column: ''
  drop_columns: []
  standardize: true
  splits:
  - 0.8
  - 0.1
  - 0.1
  splitter: ''
  splitter_args: {}
  subsample: 1.0
  transform: []
dataloader:
  batch_size: 4
  shuffle: true
  drop_last: false
model:
  type: lr
  hidden: 256
  layer: 2
  dropout: 0.5
  out_channels: 0
  use_bias: true
  embed_size: 8
criterion:
  type: MSELoss
train:
  local_update_steps: 1
  batch_or_epoch: batch
  optimizer:
    type: SGD
    lr: 0.05
    momentum: 0.0
    weight_decay: 0.0
  lr_decay: 1.0
  schedule: []
  policy: ''
grad:
  grad_clip: -1.0
fedopt:
  use: false
  optimizer:
    type: SGD
    lr: 0.01
    momentum: 0.0
fedprox:
  use: false
  mu: 0.0
finetune:
  before_eval: false
  local_update_steps: 1
  batch_or_epoch: epoch
  optimizer:
    type: SGD
    lr: 0.1
    momentum: 0.0
    weight_decay: 0.0
personalization:
  local_param: []
eval:
  freq: 100
  metrics: []
  split:
  - val
  sample_client_num: -1
early_stop:
  patience: 0
  delta: 0.0
  improve_indicator_mode: best
hpo:
  scheduler: pfedhpo
  searcher: random
  ss:
    train.optimizer.lr:
      type: float
      lower: 0.01
      upper: 0.2
      log: true
  metric: client_summarized_weighted_avg.val_avg_loss
  larger_better: false
  init_cand_num: 16
  repeat: 1
  final_repeats: 0
  trial_index: 0
  budget: 0
  time_budget: 0.0
  trial_timeout: 0.0
  trainable: ''
  working_folder: hpo
  keep_checkpoints: best
  tensorboard: false
  num_workers: 0
  cohort_size: 0
  executor: auto
  ray:
    address: ''
  sha:
    elim_rate: 3
    budgets: []
    iter: 0
  pbt:
    max_stage: 5
    perf_threshold: 0.1
  cem:
    interval: 5
    generations: 5
    elite: 0.25
  fedex:
    use: false
    ss: ''
    flatten_ss: true
    eta0: -1.0
    sched: auto
    cutoff: 0.0
    gamma: 0.0
    diff: false
    psn: false
    pi_lr: 0.01
  table:
    eps: 0.1
    num: 27
    idx: 1
  fts:
    use: false
    ss: ''
    target_clients: []
    diff: false
    local_bo_max_iter: 50
    local_bo_epochs: 50
    fed_bo_max_iter: 50
    ls: 1.0
    var: 0.1
    g_var: 1.0e-06
    v_kernel: 1.0
    obs_noise: 1.0e-06
    M: 100
    M_target: 200
    gp_opt_schedule: 1
    allow_load_existing_info: true
    schedule: square
    dp:
      use: false
      sample_rate: 0.35
      clip: 22.0
      noise_multiplier: 1.0
      regions: 4
      delta: 1.0e-05
  pfedhpo:
    use: true
    ss:
      train.optimizer.lr:
        type: float
        lower: 0.01
        upper: 0.2
        log: true
    discrete: true
    train_fl: false
    train_anchor: false
    target_fl_total_round: 3

seed: 0
use_gpu: false
device: -1
outdir: exp
verbose: 1
plugins: []
tuned_on:
  data: fb4639db-eaaf64a3e9951cd0c8386fb108f1af6d
  start: ''
  passed_data: ''
  passed_model: ''
clients: {}
federate:
  client_num: 0
  total_round_num: 4
  method: FedDyn
  add_ons: []
  sample_client_num: -1
  sample_client_rate: -1.0
  only_clients: []
  unseen_clients_rate: 0.0
  unseen_clients: []
  use_diff: false
  use_ss: false
  make_global_eval: false
  merge_test_data: false
  merge_val_data: false
  ignore_weight: false
  save_to: ''
  restore_from: ''
  engine: auto
data:
  type: csv
  seed: -1
  root: data
  file_path: sites.csv
  edges_path: ''
  label_column: ''
  client_column: ''
  split_column: ''
  group_column: ''
  time_column: ''
  drop_columns: []
  column_types: {}
  missing: impute
  missing_values: []
  rename: {}
  recode: {}
  sheet: ''
  skip_unlabelled: false
  standardize: true
  standardize_label: false
  splits:
  - 0.8
  - 0.1
  - 0.1
  independent_splits: false
  local_encoding: ''
  splitter: ''
  splitter_args: {}
  subsample: 1.0
  transform: []
  lazy: false
  augment: []
  max_length: 0
  text_features: 16384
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
  freeze: []
  task: ''
  graph_pooling: mean
  lora:
    rank: 0
    alpha: 8.0
    targets: []
criterion:
  type: ''
  class_weight: ''
train:
  local_update_steps: 2
  batch_or_epoch: batch
  optimizer:
    type: SGD
    lr: 0.12083111989782845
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
    beta1: -1.0
    beta2: -1.0
    bias_correction: true
fedprox:
  use: false
  mu: 0.0
feddyn:
  alpha: 0.01
qfedavg:
  q: 1.0
personalization:
  local_param: []
  regular_weight: 0.1
  local_update_steps: -1
  K: 5
  lr: 0.0
  beta: 1.0
aggregator:
  robust_rule: fedavg
  byzantine_node_num: 0
  BFT_args:
    trimmedmean_excluded_ratio: 0.1
    krum_agg_num: 1
    normbounding_norm_bound: 1.0
faults:
  kind: ''
  share: 0.0
  clients: []
  strength: -1.0
attack:
  attack_method: ''
  attacker_id: -1
compression:
  method: none
  bits: 8
  share: 0.1
quantization:
  method: none
  nbits: 8
stragglers:
  share: 0.0
  work: partial
privacy:
  use: false
  epsilon: 0.0
  noise_multiplier: -1.0
  delta: 1.0e-05
  clip: -1.0
  adaptive_quantile: 0.0
  count_noise: 0.0
  accountant: rdp
  rounds: 0
  stream: 0
hpo:
  trial_count: fixed
  scheduler: sha
  searcher: random
  ss:
    train.optimizer.lr:
      type: float
      lower: 0.01
      upper: 0.5
      log: true
  metric: client_summarized_weighted_avg.val_avg_loss
  larger_better: false
  objectives: []
  constraints: {}
  score_rounds: 1
  init_cand_num: 2
  repeat: 1
  final_repeats: 2
  trial_index: 0
  budget: 0
  first_candidates: []
  warm_start: []
  personalize: false
  trainable: ''
  cohort_size: 0
  time_budget: 0.0
  trial_timeout: 0.0
  working_folder: hpo/FedDyn_ours
  keep_checkpoints: best
  tensorboard: false
  num_workers: 0
  executor: auto
  ray:
    address: ''
  table:
    eps: 0.1
    idx: 0
    always_move: false
    num: 27
    lr_decades: 0.0
  sha:
    elim_rate: 2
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
    clip: 0.0
    server_step: false
  fts:
    use: false
    ss: ''
    target_clients: []
    new_targets: false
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
    use: false
    ss: ''
    discrete: false
    train_fl: false
    train_anchor: false
    reward_rounds: 5
    target_fl_total_round: 1000
nbafl:
  use: false
  mu: 0.0
  epsilon: 100.0
  w_clip: 1.0
  constant: 30.0
  rounds: 0
finetune:
  before_eval: false
  local_update_steps: 1
  batch_or_epoch: epoch
  optimizer:
    type: SGD
    lr: 0.1
    momentum: 0.0
    weight_decay: 0.0
eval:
  freq: 100
  metrics: []
  split:
  - test
  - val
  sample_client_num: -1
early_stop:
  patience: 0
  delta: 0.0
  improve_indicator_mode: best
  keep_best: false
cost:
  c: 1.0
  rows_per_c: 0.0
  time_server: 0.0
  cross_device: false
  bandwidth:
    client_up: 65536.0
    client_down: 196608.0
    server_up: 65536.0
compare:
  methods: {}
  test_repeats: 2

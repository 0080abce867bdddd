# Six federated algorithms on clients of unlike sizes and digits, each tuned with the same budget.
# Run it with `fedhpo compare`.
data: {type: digits, splitter: lda, splitter_args: {alpha: 0.1}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 20, sample_client_num: 4, total_round_num: 30}
model: {type: mlp, hidden: 32, dropout: 0.0}
dataloader: {batch_size: 16}
train: {local_update_steps: 5, batch_or_epoch: epoch}
eval: {freq: 2, metrics: [acc]}

hpo:
  scheduler: rs
  searcher: sobol
  init_cand_num: 64
  repeat: 2
  metric: val_avg_loss
  keep_checkpoints: best
  working_folder: runs/digits_compare
  ss:
    train.optimizer.lr: {type: float, lower: 3e-3, upper: 3, log: true}

compare:
  test_repeats: 10
  methods:
    FedAvg: {}
    FedProx:
      fedprox.use: true
      hpo.ss: {fedprox.mu: {type: float, lower: 1e-3, upper: 3, log: true}}
    FedAdam:
      federate.method: FedOpt
      fedopt.optimizer: {type: Adam, bias_correction: false, beta2: 0.99, eps: 1e-3}
      hpo.ss:
        fedopt.optimizer.lr: {type: float, lower: 1e-3, upper: 1, log: true}
        fedopt.optimizer.beta1: {type: float, lower: 0, upper: 0.99}
    SCAFFOLD: {federate.method: SCAFFOLD}
    FedNova: {federate.method: FedNova}
    FedDyn:
      federate.method: FedDyn
      hpo.ss: {feddyn.alpha: {type: float, lower: 1e-3, upper: 3, log: true}}

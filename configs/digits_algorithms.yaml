# Which federated algorithm suits clients that each see few digits, and with which settings?
data: {type: digits, splitter: shard, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 20, sample_client_num: 5, total_round_num: 54}
dataloader: {batch_size: 16}
train: {local_update_steps: 10}
eval: {freq: 6, metrics: [acc]}

hpo:
  scheduler: sha
  init_cand_num: 27
  metric: val_avg_loss
  working_folder: runs/digits_algorithms
  ss:
    federate.method: [FedAvg, FedProx, SCAFFOLD, FedDyn]
    train.optimizer.lr: {type: float, lower: 1e-2, upper: 1.0, log: true}
    fedprox.mu: {type: float, lower: 1e-3, upper: 1.0, log: true}
    feddyn.alpha: {type: float, lower: 1e-3, upper: 1e-1, log: true}
    # A method's own key is drawn only for that method.
    condition1: {type: equal, child: fedprox.mu, parent: federate.method, value: FedProx}
    condition2: {type: equal, child: feddyn.alpha, parent: federate.method, value: FedDyn}

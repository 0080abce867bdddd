# Random search over client and server settings together, with FedProx and a server optimiser.
# To extend the search, raise init_cand_num and run it again: finished trials are kept.
data: {type: synthetic}
federate: {client_num: 30, sample_client_num: 10, total_round_num: 40}
model: {type: lr}
dataloader: {batch_size: 16}
fedprox: {use: true}
fedopt: {use: true, optimizer: {type: SGD, lr: 1.0}}
eval: {freq: 10, metrics: [acc]}

hpo:
  scheduler: rs
  searcher: sobol         # covers the space more evenly than `random`
  init_cand_num: 16
  final_repeats: 3        # retrain the winner on fresh seeds, for an unbiased test score
  metric: client_summarized_weighted_avg.val_acc
  working_folder: runs/synthetic_rs
  ss:
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 1.0, log: true}
    train.local_update_steps: {type: int, lower: 1, upper: 8}
    fedprox.mu: [0.0, 0.01, 0.1]
    fedopt.optimizer.momentum: {type: float, lower: 0.0, upper: 0.9}

# Ditto: each client is scored with a model of its own, which is pulled towards the global one.
# Two clients never train, and their scores show how the global model serves newcomers.
data: {type: digits, splitter: lda, splitter_args: {alpha: 0.3}, splits: [0.6, 0.2, 0.2]}
federate: {method: Ditto, client_num: 20, unseen_clients_rate: 0.1, total_round_num: 27}
dataloader: {batch_size: 16}
train: {local_update_steps: 5}
eval: {freq: 3, metrics: [acc]}

hpo:
  scheduler: sha
  init_cand_num: 9
  metric: val_avg_loss
  working_folder: runs/digits_ditto
  ss:
    train.optimizer.lr: {type: float, lower: 1e-2, upper: 1.0, log: true}
    personalization.regular_weight: {type: float, lower: 1e-2, upper: 2.0, log: true}

# A search that ends with a model for each client: the winner, fine-tuned on that client's rows.
data: {type: digits, splitter: lda, splitter_args: {alpha: 0.3}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 20, total_round_num: 27}
dataloader: {batch_size: 16}
train: {local_update_steps: 5}
eval: {freq: 3, metrics: [acc]}

hpo:
  scheduler: sha
  init_cand_num: 9
  metric: val_avg_loss
  personalize: true
  working_folder: runs/digits_personalize
  ss:
    train.optimizer.lr: {type: float, lower: 1e-2, upper: 1.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 0.1, log: true}

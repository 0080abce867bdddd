# FLoRA: as many clients as a round samples score 16 candidates each by training alone. The server
# models those scores, picks one set of params, and runs a single federated course with it.
data: {type: digits, splitter: lda, splitter_args: {alpha: 1.0}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 8, sample_client_num: 4, total_round_num: 20}
model: {type: lr}
dataloader: {batch_size: 16}
train: {local_update_steps: 4, optimizer: {lr: 0.01}}   # the untuned course, for comparison
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: flora
  init_cand_num: 16
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_flora
  ss:                     # client keys only: alone, a client has no server
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 3.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-1, log: true}

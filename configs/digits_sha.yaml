# Successive halving on handwritten digits, split over 20 unlike clients.
# `fedhpo demo` runs this search; `fedhpo options` explains every key.
seed: 0

data:
  type: digits            # ships with scikit-learn: 1,797 images of 8x8 pixels
  splitter: lda           # each client sees its own mix of digits
  splitter_args: {alpha: 0.5}
  splits: [0.6, 0.2, 0.2] # train, validation, test

federate:
  client_num: 20
  total_round_num: 81

model: {type: mlp, hidden: 64, dropout: 0.0}
dataloader: {batch_size: 16}
train: {local_update_steps: 5}
eval: {freq: 3, metrics: [acc]}

hpo:
  scheduler: sha          # 27 candidates; the best third goes on at rounds 3, 9 and 27
  init_cand_num: 27
  repeat: 3               # each candidate is scored by the mean of 3 courses
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_sha
  ss:
    train.optimizer.lr: {type: float, lower: 1e-3, upper: 3.0, log: true}
    train.optimizer.weight_decay: {type: float, lower: 1e-5, upper: 1e-1, log: true}
    model.dropout: [0.0, 0.25, 0.5]

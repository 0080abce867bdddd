# A grid with a condition: momentum is searched only where the optimiser is SGD.
data: {type: wine, splitter: iid, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 4, total_round_num: 20}
model: {type: lr}
dataloader: {batch_size: 8}
train: {local_update_steps: 3}
eval: {freq: 5, metrics: [acc, f1]}

hpo:
  scheduler: grid
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/wine_grid
  ss:
    train.optimizer.type: [SGD, Adam]
    train.optimizer.lr: [0.003, 0.03, 0.3]
    train.optimizer.momentum: [0.0, 0.9]
    condition1: {type: equal, child: train.optimizer.momentum, parent: train.optimizer.type, value: SGD}

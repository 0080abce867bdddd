# Uses every part of the example plugin, once that is installed.
data: {type: digits, splits: [0.6, 0.2, 0.2]}
train: {local_update_steps: 5}
federate: {client_num: 6, total_round_num: 20}
model: {type: tanh_net, hidden: 16}
duel: {warm_up: 0.2}

hpo:
  scheduler: duel
  init_cand_num: 8
  metric: val_balanced_acc
  working_folder: runs/duel
  ss:
    train.optimizer.lr: {type: float, lower: 1e-2, upper: 1.0, log: true}
    duel.back_off: {type: float, lower: 0.5, upper: 0.95}

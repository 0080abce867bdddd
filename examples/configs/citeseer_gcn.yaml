# Tunes a GCN on CiteSeer, cut into five Louvain clients, as FederatedScope does on Cora.
# It needs the files ind.citeseer.* of github.com/kimiyoung/planetoid in data/citeseer/raw.
data: {type: citeseer, root: data, splitter: louvain}
federate: {client_num: 5, total_round_num: 90, make_global_eval: true}
model: {type: gcn, hidden: 64}
eval: {metrics: [acc]}
early_stop: {keep_best: true}
hpo:
  scheduler: sha
  init_cand_num: 81
  sha: {budgets: [2, 4, 12, 36]}
  metric: server_global_eval.val_avg_loss
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 1.0, log: true}
    train.optimizer.weight_decay: [0.0, 0.001, 0.01, 0.1]
    train.local_update_steps: {type: int, lower: 1, upper: 8}
    model.dropout: [0.0, 0.5]

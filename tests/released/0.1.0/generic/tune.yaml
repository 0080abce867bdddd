federate: {total_round_num: 3}
hpo:
  trainable: tests.released.descent:Descent
  metric: loss
  scheduler: sha
  init_cand_num: 3
  sha: {elim_rate: 3}
  ss:
    lr: {type: float, lower: 0.01, upper: 0.4, log: true}

# A learned schedule. Every 5 rounds a policy picks the rate and the local steps for the next
# stretch. Each generation plays 8 courses, and the policy is refitted to the best 3 so far.
data: {type: digits, splitter: lda, splitter_args: {alpha: 0.5}, splits: [0.6, 0.2, 0.2]}
federate: {client_num: 20, sample_client_num: 5, total_round_num: 20}
model: {type: lr}
dataloader: {batch_size: 8}
eval: {freq: 5, metrics: [acc]}

hpo:
  scheduler: cem
  init_cand_num: 8
  cem: {interval: 5, generations: 8, elite: 0.375}
  metric: client_summarized_weighted_avg.val_avg_loss
  working_folder: runs/digits_cem
  ss:
    train.optimizer.lr: {type: float, lower: 0.01, upper: 10.0, log: true}
    train.local_update_steps: {type: int, lower: 1, upper: 8}

# LoRA on a pretrained sentence encoder, over three sites of reviews. Needs the extra `text`.
# The data is UCI's Sentiment Labelled Sentences (Kotzias et al., KDD 2015): put its three
# *_labelled.txt files in the folder below, or name another with data.file_path=FOLDER.
data:
  type: csv
  file_path: data/sentiment-sentences  # each file is a client; they have no header
  column_types: {column_0: text}
  label_column: column_1
  max_length: 32
  splits: [0.7, 0.1, 0.2]
model:
  type: sentence-transformers/all-MiniLM-L6-v2@transformers
  lora: {rank: 4, alpha: 16}
dataloader: {batch_size: 16}
train:
  local_update_steps: 5
  optimizer: {type: AdamW, lr: 0.002}
federate: {total_round_num: 14}
eval: {freq: 14, metrics: [acc]}
hpo:
  scheduler: sha
  metric: client_summarized_weighted_avg.val_avg_loss
  init_cand_num: 4
  sha: {elim_rate: 2, budgets: [3, 3, 8]}
  working_folder: runs/sentiment_lora
  ss:
    model.lora.rank: [2, 4, 8]
    train.optimizer.lr: {type: float, lower: 0.001, upper: 0.01, log: true}

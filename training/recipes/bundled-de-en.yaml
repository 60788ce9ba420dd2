# The German-English model inside the package. model_cards/bundled-de-en.md describes the data.
output_dir: runs/bundled-de-en
source_lang: de
target_lang: en
# Multi30k stands twice, since Tatoeba has three times as many words.
train_source: [data/multi30k/train.de, data/multi30k/train.de, data/tatoeba/train.de]
train_target: [data/multi30k/train.en, data/multi30k/train.en, data/tatoeba/train.en]
valid_source: data/multi30k/valid.de
valid_target: data/multi30k/valid.en
recogniser_share: 0.12

size: tiny
d_model: 160
ffn_dim: 512
vocab_size: 6000
policy: multipath
wait_k: 3
train_on_predicted_length: true
# The head is detached, so this only keeps its gradient from setting off clipping.
length_loss_weight: 0.1

muon: false
batch_tokens: 1100  # in each of two processes
max_steps: 11000
learning_rate: 3.0e-3
warmup_steps: 500
weight_decay: 0.03
save_steps: 500
eval_steps: 1000
seed: 42

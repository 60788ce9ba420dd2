# The second stage of the bundled model. model_cards/bundled-de-en.md has the commands.
output_dir: runs/bundled-de-en-distil
model: runs/bundled-de-en
# The model's own translations are more literal than the references, so less of them has to be guessed early.
train_source: [data/multi30k/train.de, data/multi30k/train.de, data/multi30k/train.de, data/tatoeba/train.de]
train_target: [runs/multi30k-distilled.en, runs/multi30k-distilled.en, data/multi30k/train.en, data/tatoeba/train.en]
recogniser_share: 0.12

policy: multipath
laf_form: gated

batch_tokens: 2200
max_steps: 2400
learning_rate: 1.0e-3
warmup_steps: 150
weight_decay: 0.03
seed: 42

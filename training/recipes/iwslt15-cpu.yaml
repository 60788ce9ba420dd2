# IWSLT15 English-Vietnamese on two cores, in two processes. docs/results.md#the-papers-corpus has its scores.
output_dir: runs/iwslt15-cpu
source_lang: en
target_lang: vi
train_source: data/iwslt15-en-vi/train.en
train_target: data/iwslt15-en-vi/train.vi
valid_source: data/iwslt15-en-vi/tst2012.en
valid_target: data/iwslt15-en-vi/tst2012.vi
vocab_size: 6000

d_model: 256
ffn_dim: 768
attention_heads: 4
encoder_layers: 3
decoder_layers: 3
dropout: 0.1
policy: multipath  # one model for the whole curve
length_aware: false  # as in the published curves

batch_tokens: 3200  # in each process
max_steps: 7600
warmup_steps: 200
learning_rate: 3e-3
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 4500, decay_type: linear}
weight_decay: 0.1
save_steps: 250
eval_steps: 1250

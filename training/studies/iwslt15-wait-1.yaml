# The two candidates for the default form of LAF on the paper's corpus, at the lag where they have most room.
output_dir: runs/iwslt15-wait-1-study
recipe:
  source_lang: en
  target_lang: vi
  train_source: data/iwslt15-en-vi/train.en
  train_target: data/iwslt15-en-vi/train.vi
  size: tiny
  encoder_layers: 2
  decoder_layers: 2
  attention_heads: 2
  dropout: 0
  max_steps: 5000
  policy: wait-k
  wait_k: 1
convention: paper
latency_unit: word
tests:
  # The validation set, since this study chooses a default.
  tst2012:
    source: data/iwslt15-en-vi/tst2012.en
    reference: data/iwslt15-en-vi/tst2012.vi
seeds: [42, 1, 2]

systems:
  # Wait-2 gives the baseline a curve, on which a gain at equal lag is read.
  No LAF:
    recipe: {length_aware: false}
    wait_k: [1, 2]
  Detached LAF:
    recipe: {laf_form: detached}
    baseline: No LAF
  Gated LAF:
    recipe: {laf_form: gated}
    baseline: No LAF

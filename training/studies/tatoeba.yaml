# The forms of LAF where wait-k is far below whole sentences, with a model for each k as in the paper. First run
#     python training/hold_out.py data/tatoeba/train.de data/tatoeba/train.en runs/tatoeba-split
output_dir: runs/tatoeba-study
recipe:
  source_lang: de
  target_lang: en
  train_source: runs/tatoeba-split/train.de
  train_target: runs/tatoeba-split/train.en
  size: tiny
  # About one epoch, in the form that learns most in a minute.
  encoder_layers: 2
  decoder_layers: 2
  attention_heads: 2
  dropout: 0
  batch_tokens: 1000
  max_steps: 2000
  policy: wait-k
tests:
  held-out:
    source: runs/tatoeba-split/held-out.de
    reference: runs/tatoeba-split/held-out.en
    alignment: runs/tatoeba-split/held-out.align
seeds: [42, 1, 2]

systems:
  No LAF:
    recipe: {length_aware: false}
    vary: {wait_k: &lags [1, 2, 3]}
  Detached LAF:
    recipe: {laf_form: detached}
    vary: {wait_k: *lags}
    baseline: No LAF
  Detached LAF, told the length:
    recipe: {laf_form: detached}
    vary: {wait_k: [1]}
    true_length: true
    baseline: No LAF
  Paper's LAF, once a sentence:
    recipe: {laf_form: per-sentence}
    vary: {wait_k: *lags}
    baseline: No LAF
  Gated LAF:
    recipe: {laf_form: gated}
    vary: {wait_k: *lags}
    baseline: No LAF
  # The control: if this gains as much, then the future positions help and the length does not.
  Fixed future:
    recipe: {laf_form: fixed}
    vary: {wait_k: *lags}
    baseline: No LAF
  Full-sentence:
    seeds: 42
    recipe: &whole {policy: full, encoder: bidirectional, length_aware: false}

  # Other policies, with one seed and without LAF. PsFuture runs on a multipath model, and hold-n on the full-sentence one.
  MMA:
    seeds: 42
    recipe: {policy: mma-il, length_aware: false}
    vary: {latency_weight: [1, 0.4]}
    baseline: No LAF
  ITST:
    seeds: 42
    recipe: {policy: itst, length_aware: false}
    threshold: [0.2, 0.3, 0.4, 0.5]
    baseline: No LAF
  PsFuture:
    seeds: 42
    recipe: {policy: multipath, length_aware: false}
    policy: psfuture
    threshold: [0.8, 0.92, 0.98]
    baseline: No LAF
  Hold-n:
    seeds: 42
    recipe: *whole
    policy: hold-n
    threshold: [2, 4]
    baseline: No LAF

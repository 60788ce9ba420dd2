# The central comparison on longer sentences. docs/results.md has the results.
output_dir: runs/evbnews-study
recipe:
  source_lang: en
  target_lang: vi
  train_source: data/evbnews/train.en
  train_target: data/evbnews/train.vi
  size: tiny
  muon: false
  max_steps: 2400
  # Under two epochs, so there is nothing for dropout to prevent.
  dropout: 0
  learning_rate: 2.5e-3
  policy: multipath
tests:
  valid: {source: data/evbnews/valid.en, reference: data/evbnews/valid.vi}
  tst2013: {source: data/iwslt15-en-vi/tst2013.en, reference: data/iwslt15-en-vi/tst2013.vi}
seeds: [42, 1, 2]

systems:
  Multipath:
    recipe: {length_aware: false}
    wait_k: [1, 3, 5]
  Multipath + paper's LAF 0.1:
    recipe: {laf_form: paper, length_loss_weight: 0.1}
    wait_k: [1, 3, 5]
    baseline: Multipath
  Multipath + gated LAF:
    recipe: {laf_form: gated}
    wait_k: [1, 3, 5]
    baseline: Multipath

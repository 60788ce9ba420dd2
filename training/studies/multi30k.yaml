# The paper's systems at equal size, data and steps. docs/results.md has the results.
output_dir: runs/multi30k-study
recipe:
  source_lang: de
  target_lang: en
  train_source: data/multi30k/train.de
  train_target: data/multi30k/train.en
  size: tiny
  muon: false
  max_steps: 2400
  policy: multipath
tests:
  test2016: {source: data/multi30k/test2016.de, reference: data/multi30k/test2016.en}

systems:
  Multipath:
    recipe: {length_aware: false}
    seeds: &three [42, 1, 2]
    wait_k: &lags [1, 3, 5]
  Multipath + paper's LAF:
    recipe: {laf_form: paper}
    seeds: *three
    wait_k: *lags
    baseline: Multipath
  # At this size, eq. 13's weight of 1 ruins the encoder. So the paper's other systems take the lighter weight too.
  Multipath + paper's LAF 0.1:
    recipe: &paper {laf_form: paper, length_loss_weight: 0.1}
    seeds: *three
    wait_k: *lags
    baseline: Multipath
  Multipath + gated LAF:
    recipe: {laf_form: gated}
    seeds: *three
    wait_k: *lags
    baseline: Multipath
  Oracle LAF:
    recipe: *paper
    seeds: *three
    true_length: true
    wait_k: *lags
    baseline: Multipath
  Pred LAF:
    recipe: {<<: *paper, train_on_predicted_length: true}
    wait_k: *lags
    baseline: Multipath

  Full-sentence:
    recipe: {policy: full, encoder: bidirectional, length_aware: false}
  Wait-k:
    recipe: {policy: wait-k, length_aware: false}
    vary: {wait_k: *lags}
  Test-time wait-k, causal encoder:
    recipe: {policy: full, length_aware: false}
    wait_k: *lags
    baseline: Wait-k
  Wait-k + paper's LAF 0.1:
    recipe: {<<: *paper, policy: wait-k}
    vary: {wait_k: *lags}
    baseline: Wait-k

  MMA:
    recipe: {policy: mma-il, length_aware: false}
    vary: {latency_weight: &weights [0.4, 0.1]}
  MMA + paper's LAF 0.1:
    recipe: {<<: *paper, policy: mma-il}
    vary: {latency_weight: *weights}
    baseline: MMA

"""A model over a corpus: scores, logs and curves."""

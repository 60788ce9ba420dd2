"""Training: arguments, corpora, batches and the Trainer subclass."""

"""The one decoding step, and the sentences that it advances. It reaches a model only through a `Backend`."""

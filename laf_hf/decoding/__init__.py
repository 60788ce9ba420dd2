"""The one decoding step, and the rows that it advances."""

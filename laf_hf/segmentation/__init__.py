"""Finding where the sentences of a stream end."""

"""A loaded model with all that decoding needs of it. The package's other parts use this, and not `Translator`."""

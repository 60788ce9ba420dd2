"""Text files, tokenizers, and the way between words and tokens."""

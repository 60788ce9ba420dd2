"""An endless source of words: cut into sentences, decoded, and given back as words."""

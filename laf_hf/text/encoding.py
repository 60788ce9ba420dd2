"""Text to ids, with our tokenizers and with pretrained ones."""

from threading import Lock
from typing import Any

_LOCK = Lock()  # a call sets a tokenizer's side and language, which must not change under another thread's


def encode(tokenizer: Any, texts: list[str], target: bool = False, special: set[int] | None = None) -> list[list[int]]:
    """The ids of each text, without eos or a language tag. Text that spells a special token stays text.

    Args:
        special: What `special_ids` gives, from a caller that keeps it.
    """
    if not texts:
        return []
    # Only Marian splits its two sides differently. The others would need a target language for no gain.
    side = "text_target" if target and hasattr(tokenizer, "spm_target") else "text"

    def ids_of(batch: list[str]) -> list[list[int]]:
        with _LOCK:
            found = tokenizer(**{side: batch}, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return found["input_ids"]

    encoded = ids_of([" ".join(text.split()) for text in texts])
    special = special or special_ids(tokenizer)
    for index, ids in enumerate(encoded):
        if not special.isdisjoint(ids):
            # SentencePiece vocabularies list the special tokens as pieces too, so spell those out.
            encoded[index] = [
                part for token in ids for part in (_spelt(tokenizer, token) if token in special else [token])
            ]
    return encoded


def special_ids(tokenizer: Any) -> set[int]:
    languages = tokenizer.convert_tokens_to_ids(getattr(tokenizer, "supported_language_codes", []))
    return {*tokenizer.all_special_ids, *languages} - {tokenizer.unk_token_id}


def _spelt(tokenizer: Any, token: int) -> list[int]:
    return tokenizer.convert_tokens_to_ids(list(tokenizer.convert_ids_to_tokens(token)))

"""Where a vocabulary's words and sentences end."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedTokenizerBase

from laf_hf.text.scripts import CHARACTER

_SPACE_BYTE = "Ġ"  # how byte-level BPE spells a space
_WORD_START = "▁"  # how SentencePiece does
_SENTENCE_STOP = re.compile(r"[.!?…。！？؟।][\"'»«“”‘’)\]]*$")


@dataclass(frozen=True)
class Marks:
    """Facts about each id of one side.

    Args:
        boundaries: The token ends a word, or if `at_start`, it starts one or is eos.
        stops: The token can close a sentence.
    """

    boundaries: list[bool] | np.ndarray
    stops: list[bool] | np.ndarray
    at_start: bool = False

    def word_ends(self, ids: Sequence[int]) -> list[int]:
        """The index after each word of `ids`, as far as its end can be seen in them."""
        ends = (index + (not self.at_start) for index, token in enumerate(ids) if self.boundaries[token])
        return [end for end in ends if end]


def end_marks(tokenizer: PreTrainedTokenizerBase) -> Marks:
    """The marks of a tokenizer that we trained."""
    if not re.fullmatch(f"([^{_SPACE_BYTE}]+{_SPACE_BYTE}){{2}}", "".join(tokenizer.tokenize("one two"))):
        raise ValueError("the tokenizer does not mark the ends of words; use one that `laf train` made")
    pieces = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    word_ends = [piece.endswith(_SPACE_BYTE) for piece in pieces]
    stops = [
        ends and bool(_SENTENCE_STOP.search(tokenizer.convert_tokens_to_string([piece]).rstrip()))
        for piece, ends in zip(pieces, word_ends, strict=True)
    ]
    return Marks(word_ends, stops)


def start_marks(tokenizer: PreTrainedTokenizerBase, size: int, target: bool) -> Marks:
    """The marks of one side of a SentencePiece tokenizer, for a model with `size` ids on that side."""
    if target and getattr(tokenizer, "separate_vocabs", False):
        pieces = dict(enumerate(tokenizer.convert_ids_to_tokens(list(range(size)))))
    else:
        pieces = {index: piece for piece, index in tokenizer.get_vocab().items()}
    # A model may have more ids than its tokenizer, as T5 has.
    texts = [pieces.get(index, "") for index in range(size)]
    if sum(text.startswith(_WORD_START) for text in texts) < 2:
        raise ValueError("the tokenizer has no SentencePiece vocabulary: its files are missing, or are another model's")
    starts = [text.startswith(_WORD_START) or CHARACTER.match(text) is not None for text in texts]
    starts[tokenizer.eos_token_id] = True
    return Marks(starts, [bool(_SENTENCE_STOP.search(text)) for text in texts], at_start=True)

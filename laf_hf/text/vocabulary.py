"""What decoding must know of a model's tokens: where words and sentences end."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from laf_hf.errors import InputError
from laf_hf.text.punctuation import ends_in_full_stop
from laf_hf.text.scripts import CHARACTER

_SPACE_BYTE = "Ġ"  # how byte-level BPE spells a space
_WORD_START = "▁"  # how SentencePiece does
_BYTE_PIECE = re.compile(r"<0x(..)>")
_EAST_ASIAN_FIRST_BYTES = range(0xE3, 0xEA)  # in UTF-8


@dataclass(frozen=True)
class Marks:
    """Facts about each id of one side.

    Args:
        boundaries: The token ends a word, or if `at_start`, it starts one or ends the sentence.
        stops: The token ends in a full stop, a question mark or an exclamation mark.
    """

    boundaries: list[bool] | np.ndarray
    stops: list[bool] | np.ndarray
    at_start: bool = False

    def word_ends(self, ids: Sequence[int]) -> list[int]:
        """The index after each word of `ids`, as far as its end can be seen in them."""
        ends = (index + (not self.at_start) for index, token in enumerate(ids) if self.boundaries[token])
        return [end for end in ends if end]


@dataclass(frozen=True)
class Vocabulary:
    """Both sides' marks, and the ids that have a special part.

    Args:
        source: None if the backend reads text and not ids. Each word then comes by itself, so no marks are needed.
        end_ids: Each ends the translation.
        start_ids: What the decoder is given before the target.
        tag: The target's first tokens, which name its language. They are forced, and are no word.
        by_token: A policy's unit is the token, and not the word.
        line_breaks: Each ends a translation that has some text, since what follows is the model's own comment.
        blanks: Tokens that spell only whitespace, where those may open a translation.
    """

    source: Marks | None
    target: Marks
    end_ids: frozenset[int]
    start_ids: Sequence[int] = ()
    tag: Sequence[int] = ()
    banned_ids: Sequence[int] = ()
    by_token: bool = False
    line_breaks: frozenset[int] = frozenset()
    blanks: frozenset[int] = frozenset()

    @cached_property
    def peeks(self) -> bool:
        """Whether only the next token can show that a unit has ended."""
        return self.target.at_start and not self.by_token

    def ends(self, written: Sequence[int], token: int) -> bool:
        """Whether `token` ends a translation that begins with `written`."""
        return token in self.end_ids or (token in self.line_breaks and not self.blanks.issuperset([*written, token]))

    def unit_ends(self, marks: Marks, ids: Sequence[int]) -> list[int]:
        """The index after each unit of `ids`, as far as its end can be seen in them."""
        return list(range(1, len(ids) + 1)) if self.by_token else marks.word_ends(ids)


def stored_vocabulary(model: Any) -> Vocabulary:
    """That of a laf-hf model. Its marks are stored with its weights, so that `generate` needs no tokenizer."""
    config = model.config

    def marks(boundaries: Any, stops: Any) -> Marks:
        return Marks(boundaries.cpu().numpy(), stops.cpu().numpy(), at_start=config.is_converted)

    if config.is_converted:
        source = marks(model.source_word_starts, model.source_stops)
        target = marks(model.word_starts, model.sentence_stops)
        banned = config.architecture.banned_ids
    else:
        source = target = marks(model.word_ends, model.sentence_stops)
        banned = list({config.pad_token_id, config.decoder_start_token_id} - {config.eos_token_id})
    if not config.architecture.target_vocab_size:
        banned = [*banned, *range(config.vocab_size - config.unused_tokens, config.vocab_size)]
    ends = frozenset([config.eos_token_id])
    start = [config.decoder_start_token_id]
    return Vocabulary(source, target, ends, start, config.target_prefix_ids, banned, by_token=config.unit == "token")


def stock_vocabulary(tokenizer: Any, size: int, end_ids: Collection[int], by_line: bool) -> Vocabulary:
    """That of any tokenizer, for a model with `size` logits. `by_line` ends a translation with its first line.

    Tokenizers spell a space in many ways, so each id is decoded beside a known word to see where spaces appear.
    """

    def decoded(sequences: list[list[int]]) -> list[str]:
        return tokenizer.batch_decode(sequences, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    word = tokenizer(text_target="a", add_special_tokens=False)["input_ids"]
    [known, doubled] = decoded([word, word + word])
    texts = [text[len(known) :] for text in decoded([[*word, token] for token in range(size)])]
    # Where pieces mark the end of a word, as in FSMT, the known word puts a space before nearly every one of them.
    at_start = doubled == 2 * known or sum(text[:1].isalpha() for text in texts) > size // 100
    if at_start:
        boundaries = [
            token in end_ids or text[:1].isspace() or _starts_character(tokenizer, token, text)
            for token, text in enumerate(texts)
        ]
    else:
        followed = decoded([[token, *word] for token in range(size)])
        boundaries = [text.removesuffix(known)[-1:].isspace() for text in followed]
    marks = Marks(boundaries, [ends_in_full_stop(text.rstrip()) for text in texts], at_start)
    breaks = frozenset(token for token, text in enumerate(texts) if by_line and "\n" in text)
    blanks = frozenset(token for token, text in enumerate(texts) if by_line and text.isspace())
    return Vocabulary(None, marks, frozenset(end_ids), line_breaks=breaks, blanks=blanks)


def _starts_character(tokenizer: Any, token: int, text: str) -> bool:
    """Whether a token begins a character of a script without spaces. It may hold only the first bytes of one."""
    if text[:1] not in ("", "\ufffd"):
        return CHARACTER.match(text) is not None
    piece = tokenizer.convert_ids_to_tokens(token) or " "
    # SentencePiece names a byte. Byte-level BPE spells those in this range as the letter with the same number.
    match = _BYTE_PIECE.fullmatch(piece)
    return (int(match[1], 16) if match else ord(piece[0])) in _EAST_ASIAN_FIRST_BYTES


def end_marks(tokenizer: PreTrainedTokenizerBase) -> Marks:
    """The marks of a tokenizer that we trained."""
    if not re.fullmatch(f"([^{_SPACE_BYTE}]+{_SPACE_BYTE}){{2}}", "".join(tokenizer.tokenize("one two"))):
        raise InputError("the tokenizer does not mark the ends of words; use one that `laf train` made")
    pieces = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    word_ends = [piece.endswith((_SPACE_BYTE, " ")) for piece in pieces]  # an added token has a real space
    stops = [
        ends and ends_in_full_stop(tokenizer.convert_tokens_to_string([piece]).rstrip())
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
        raise InputError("the tokenizer has no SentencePiece vocabulary: its files are missing, or are another model's")
    starts = [text.startswith(_WORD_START) or CHARACTER.match(text) is not None for text in texts]
    starts[tokenizer.eos_token_id] = True
    return Marks(starts, [ends_in_full_stop(text) for text in texts], at_start=True)

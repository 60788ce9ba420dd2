"""Between our token ids and the text that some servers take and give."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import lru_cache
from math import exp
from typing import Any, NamedTuple

from laf_hf.backends.served.servers import Piece, Reply

BROKEN = "\ufffd"  # stands for a part of a character
_TEXTS_KEPT = 2**15


class Step(NamedTuple):
    """The token that the model chose, and the probabilities of that and of the likeliest, if they were asked for."""

    token: int
    probabilities: dict[int, float] | None


class Spelling:
    """Works in the middle of a text, where a tokenizer by itself would add or drop a first space.

    Attributes:
        drops_first_space: The tokenizer does so when it decodes.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = deepcopy(tokenizer)  # its other users switch the splitting of control tokens
        self._word = self._encode("a")
        self._word_text = self._decode(self._word)
        spaced = self._encode("a a")[len(self._word) :]
        self.drops_first_space = self.text_of(spaced).startswith(" ") and not self._decode(spaced).startswith(" ")
        self.ids_of = lru_cache(_TEXTS_KEPT)(self._ids_of)

    def text_of(self, ids: Sequence[int]) -> str:
        return self._decode([*self._word, *ids])[len(self._word_text) :] if ids else ""

    def steps(self, reply: Reply, with_probabilities: bool) -> Iterator[Step]:
        """The reply as our tokens. Where a piece is several of them, the first has its probability."""
        has_ids = bool(reply.pieces) and all(isinstance(piece.token, int) for piece in reply.pieces)
        for piece in reply.pieces if has_ids else _covering(reply):
            for index, token in enumerate(self._ids(piece.token)):
                if not with_probabilities:
                    yield Step(token, None)
                elif index:
                    yield Step(token, {token: 1.0})
                else:
                    yield Step(token, self._likeliest(piece) | {token: exp(piece.log_probability)})

    def _likeliest(self, piece: Piece) -> dict[int, float]:
        spelt = ((self._ids(token), value) for token, value in piece.likeliest if BROKEN not in str(token))
        return {ids[0]: exp(value) for ids, value in spelt if len(ids) == 1}

    def _ids(self, token: int | str) -> Sequence[int]:
        return [token] if isinstance(token, int) else self.ids_of(token)

    def _ids_of(self, text: str) -> list[int]:
        """After a lead that does not merge with it, a text gets no space that it does not have."""
        for lead in ("", "\n", "0"):
            before = self._encode(lead)
            ids = self._encode(lead + text)
            if ids[: len(before)] == before and self.text_of(ids[len(before) :]) == text:
                return ids[len(before) :]
        return self._encode(text)

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=False, verbose=False)["input_ids"]

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)


def _covering(reply: Reply) -> Iterator[Piece]:
    """Pieces that spell the reply's text exactly. The server's own may hold parts of characters, or be missing."""
    text = reply.text if reply.has_ended else reply.text.rstrip(BROKEN) or reply.text
    at = 0
    unplaced = 0.0  # the log-probability of pieces that the text does not show as they are
    for piece in reply.pieces:
        spelt = str(piece.token)
        if not spelt or BROKEN in spelt or (start := text.find(spelt, at)) < 0:
            unplaced += piece.log_probability
            continue
        if start > at:
            yield Piece(text[at:start], unplaced)
        yield piece
        at = start + len(spelt)
        unplaced = 0.0
    if text[at:]:
        yield Piece(text[at:], unplaced)

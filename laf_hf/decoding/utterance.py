"""Source words in, target words out, for the stretch of text between two ends that the caller gives."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from transformers import PreTrainedTokenizerBase

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.row import Row
from laf_hf.policies.base import Policy
from laf_hf.text.encoding import encode

# Far more than a token holds, so that a huge word is refused before it is tokenised.
MAX_WORD_CHARACTERS = 4096


def encode_words(tokenizer: PreTrainedTokenizerBase, text: str, max_source_length: int) -> list[list[int]]:
    """The ids of each word of `text`. Refuses a word that would not fit into a sentence by itself."""
    if not isinstance(text, str):
        raise TypeError(f"the source must be a string, not {type(text).__name__}")
    text.encode()  # a lone surrogate gets a clear error here, and an obscure one in the tokenizer
    words = text.split()
    too_long = [word for word in words if len(word) > MAX_WORD_CHARACTERS]
    if not too_long:
        encoded = encode(tokenizer, words)
        too_long = [word for word, ids in zip(words, encoded, strict=True) if len(ids) >= max_source_length]
    if too_long:
        raise ValueError(
            f"the word {too_long[0][:20]!r}... ({len(too_long[0])} characters) is longer than a sentence may be "
            f"(max_source_length is {max_source_length} tokens)"
        )
    return encoded


@dataclass
class _Segment:
    """As much of an utterance as fits under the length limit. Each source word is one chunk."""

    row: Row
    chunks: deque[list[int]]
    first_word: int
    words: int = 0
    tokens: int = 0
    delivered: int = 0  # entries of `row.word_ends`


@dataclass
class Utterance:
    """Feeds rows of `engine`, starting a new one whenever the source reaches the length limit.

    Args:
        true_length: The paper's oracle, for a source that is pushed whole: the model is told J in place of its guess.
        source_tokens, token_delays: J and each g(i) of the rows collected to their end, with eos on both sides.
    """

    engine: Engine
    policy: Policy
    tokenizer: PreTrainedTokenizerBase
    true_length: bool = False
    words_pushed: int = 0
    finish_reason: str = "eos"
    source_tokens: int = 0
    token_delays: list[int] = field(default_factory=list)
    _segments: deque[_Segment] = field(default_factory=deque)

    @property
    def is_in_flight(self) -> bool:
        return any(segment.row.finish_reason is None for segment in self._segments)

    def push(self, words: list[list[int]], final: bool) -> None:
        """Queue source words. Nothing is decoded until the engine runs."""
        config = self.engine.rules.config
        for ids in words:
            if self._segments and self._segments[-1].tokens + len(ids) >= config.max_source_length:
                self._segments[-1].chunks.append([config.eos_token_id])
                self._open_segment()
            elif not self._segments:
                self._open_segment()
            segment = self._segments[-1]
            segment.chunks.append(list(ids))
            segment.words += 1
            segment.tokens += len(ids)
            segment.row.true_length = segment.tokens + 1 if self.true_length else 0
            self.words_pushed += 1
        if final and words:
            self._segments[-1].chunks[-1].append(config.eos_token_id)
        elif final and self._segments:
            self._segments[-1].chunks.append([config.eos_token_id])

    def collect(self) -> Iterator[tuple[str, int, tuple[int, int]]]:
        """The words committed since the last call, each with the chunks it waited for and the source it came from.

        The two differ at the length limit, where a segment ends only when the next word arrives.
        """
        while self._segments:
            segment = self._segments[0]
            first = segment.first_word
            for text, chunks in self._new_words(segment):
                yield text, first + chunks, (first, first + min(chunks, segment.words))
            if segment.row.finish_reason is None:
                return
            if segment.row.finish_reason != "eos":
                self.finish_reason = segment.row.finish_reason
            steps = segment.row.steps[len(self.engine.rules.config.target_prefix_ids) :]
            self.token_delays += [self.source_tokens + step.delay for step in steps]
            self.source_tokens += segment.tokens + 1
            self._segments.popleft()

    def _open_segment(self) -> None:
        chunks: deque[list[int]] = deque()
        row = Row(self.engine.rules, self.policy, lambda: chunks.popleft() if chunks else None)
        self._segments.append(_Segment(row, chunks, self.words_pushed))
        self.engine.join([row])

    def _new_words(self, segment: _Segment) -> Iterator[tuple[str, int]]:
        row = segment.row
        for end, chunks in row.word_ends[segment.delivered :]:
            start = row.word_ends[segment.delivered - 1][0] if segment.delivered else 0
            ids = [step.token for step in row.steps[max(start, len(row.rules.config.target_prefix_ids)) : end]]
            segment.delivered += 1
            # Tokens can spell nothing but whitespace, or whitespace inside a word.
            for text in str(self.tokenizer.decode(ids, skip_special_tokens=True)).split() if ids else ():
                yield text, chunks

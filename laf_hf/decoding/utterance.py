"""Source words in, target words out, for the stretch of text between two sentence ends."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.row import Row
from laf_hf.policies.base import Policy
from laf_hf.text.scripts import runs_on
from laf_hf.text.words import Revision, SourceWord, WordCodec


class TargetWord(NamedTuple):
    """`delay` passes the end of `span` at the length limit, where a segment ends only when the next word arrives."""

    text: str
    delay: int
    span: tuple[int, int]
    joined: bool


@dataclass
class Segment:
    """As much of an utterance as fits under the length limit. Each source word is one chunk."""

    row: Row
    chunks: deque[list[int]]
    first_word: int
    words: list[SourceWord] = field(default_factory=list)
    word_of_token: list[int] = field(default_factory=list)
    delivered: int = 0  # entries of `row.word_ends`
    last_start: int = 0  # the step at which the last delivered word began


@dataclass
class Utterance:
    """Feeds rows of `engine`, starting a new one whenever the source reaches the length limit.

    Args:
        true_length: The paper's oracle, for a source that is pushed whole: the model is told J in place of its guess.
        last_word: The target word before the next one.
        source_tokens, token_delays: J and each g(i) of the rows collected to their end, with eos on both sides.
    """

    engine: Engine
    policy: Policy
    codec: WordCodec
    true_length: bool = False
    last_word: str = ""
    words_pushed: int = 0
    finish_reason: str = "eos"
    source_tokens: int = 0
    token_delays: list[int] = field(default_factory=list)
    segments: deque[Segment] = field(default_factory=deque)

    @property
    def is_in_flight(self) -> bool:
        return any(segment.row.finish_reason is None for segment in self.segments)

    @property
    def can_go_on(self) -> bool:
        """Whether a step of the engine would advance it, with the source that it has."""
        return any(segment.row.finish_reason is None and segment.row.read() for segment in self.segments)

    def push(self, words: Sequence[SourceWord], final: bool) -> None:
        """Queue source words. Nothing is decoded until the engine runs."""
        eos = self.codec.config.eos_token_id
        for word in words:
            if not self.segments or not self._add(word):
                if self.segments:
                    self.segments[-1].chunks.append([eos])
                self._open_segment()
                self._add(word)
            self.words_pushed += 1
        if final and words:
            self.segments[-1].chunks[-1].append(eos)
        elif final and self.segments:
            self.segments[-1].chunks.append([eos])
        for segment in self.segments:
            segment.row.source.starved = False

    def collect(self) -> Iterator[TargetWord]:
        """The words committed since the last call."""
        while self.segments:
            segment = self.segments[0]
            yield from self._new_words(segment)
            if segment.row.finish_reason is None:
                return
            if segment.row.finish_reason != "eos":
                self.finish_reason = segment.row.finish_reason
            steps, tokens = segment.row.steps[len(self.codec.config.target_prefix_ids) :], len(segment.word_of_token)
            delays = accumulate((min(step.delay, tokens + 1) for step in steps), max)  # a revision may shorten it
            self.token_delays += [self.source_tokens + delay for delay in delays]
            self.source_tokens += tokens + 1
            self.segments.popleft()

    def abandon(self) -> None:
        self.engine.leave([segment.row for segment in self.segments])
        self.segments.clear()

    def _add(self, word: SourceWord) -> bool:
        """Returns False if the open segment has no room for it."""
        segment = self.segments[-1]
        chunk = self.codec.continuation(segment.words, word)
        kept = len(segment.word_of_token) - (chunk.retracted if isinstance(chunk, Revision) else 0)
        if segment.words and kept + len(chunk) >= self.codec.config.max_source_length:
            return False
        segment.word_of_token[kept:] = [len(segment.words)] * len(chunk)
        segment.chunks.append(chunk)
        segment.words.append(word)
        segment.row.true_length = len(segment.word_of_token) + 1 if self.true_length else 0
        return True

    def _open_segment(self) -> None:
        chunks: deque[list[int]] = deque()
        row = Row(self.engine.rules, self.policy, lambda: chunks.popleft() if chunks else None)
        self.segments.append(Segment(row, chunks, self.words_pushed))
        self.engine.join([row])

    def _new_words(self, segment: Segment) -> Iterator[TargetWord]:
        row, first, tag = segment.row, segment.first_word, len(self.codec.config.target_prefix_ids)
        for end, chunks in row.word_ends[segment.delivered :]:
            start = max(tag, row.word_ends[segment.delivered - 1][0] if segment.delivered else 0)
            before = [step.token for step in row.steps[max(tag, segment.last_start) : start]]
            segment.delivered += 1
            for text, joined in self.codec.write(before, [step.token for step in row.steps[start:end]]):
                joined = joined or (not before and runs_on(self.last_word))
                segment.last_start, self.last_word = start, text
                yield TargetWord(text, first + chunks, (first, first + min(chunks, len(segment.words))), joined)

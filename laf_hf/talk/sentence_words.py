"""The words of the sentence that is being decoded: source words in, committed target words out."""

from collections.abc import Iterator, Sequence
from copy import copy

from laf_hf.decoding.sentence import Sentence
from laf_hf.text.scripts import runs_on
from laf_hf.text.words import Chunk, SourceWord, WordCodec


class SourceWords:
    """As many words as fit under the model's length limit.

    Attributes:
        word_of_token: For each of their tokens, its word, counted from 0.
    """

    def __init__(self, codec: WordCodec) -> None:
        self.codec = codec
        self.words: list[SourceWord] = []
        self.word_of_token: list[int] = []

    @classmethod
    def leading(cls, codec: WordCodec, words: Sequence[SourceWord]) -> "SourceWords":
        """The first of `words` that fit together."""
        source = cls(codec)
        for word in words:
            if source.add(word) is None:
                break
        return source

    def add(self, word: SourceWord) -> Chunk | None:
        """What the model is to read for it, or None if there is no room."""
        chunk = self.codec.chunk(self.words, word)
        kept = len(self.word_of_token) - (chunk.replaces or 0)
        if self.words and kept + len(chunk.ids) >= self.codec.config.max_source_length:
            return None
        self.word_of_token[kept:] = [len(self.words)] * len(chunk.ids)
        self.words.append(word)
        return chunk


class SentenceWords(SourceWords):
    """Feeds a `Sentence` one chunk for each source word, and spells what it commits.

    Args:
        first_word: The place of its first word among all the words of the talk.
    """

    def __init__(self, codec: WordCodec, sentence: Sentence, first_word: int) -> None:
        super().__init__(codec)
        self.sentence, self.first_word = sentence, first_word
        self._delivered = 0  # entries of `word_ends`
        self._last_start = self._next_start = len(sentence.vocabulary.tag)  # of the last word delivered, and the next

    def fork(self, sentence: Sentence) -> "SentenceWords":
        fork = copy(self)
        fork.sentence, fork.words, fork.word_of_token = sentence, list(self.words), list(self.word_of_token)
        return fork

    def push(self, word: SourceWord, final: bool) -> bool:
        """Returns False if there is no room for it."""
        if (chunk := self.add(word)) is not None:
            self.sentence.source.add(chunk._replace(final=final))
        return chunk is not None

    def end(self) -> None:
        self.sentence.source.add(Chunk([], final=True))

    def new_words(self, last_word: str) -> Iterator[tuple[str, bool, tuple[int, int]]]:
        """The text, `joined` and `source_span` of each word committed since the last call, which follow `last_word`."""
        target = self.sentence.target
        for end, chunks in target.word_ends[self._delivered :]:
            start = self._next_start
            self._delivered, self._next_start = self._delivered + 1, max(start, end)
            before = target.tokens[self._last_start : start]
            span = self.first_word, self.first_word + min(chunks, len(self.words))
            for text, joined in self.codec.write(before, target.tokens[start:end]):
                yield text, joined or (not before and runs_on(last_word)), span
                self._last_start, last_word = start, text

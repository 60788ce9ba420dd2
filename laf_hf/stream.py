"""A live stream of source words."""

from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.utterance import Utterance, encode_words
from laf_hf.policies.base import Policy


@dataclass(frozen=True)
class Word:
    """A committed target word.

    Args:
        delay: Source words pushed in this sentence by the time the caller got the word.
        source_span: The source words that it was made from, as a slice of all the words of the stream.
    """

    text: str
    delay: int
    source_span: tuple[int, int]


class Stream:
    """Takes source words as they arrive and returns target words for good. Made by `Translator.stream`.

    Attributes:
        finish_reason: Why the last finished sentence ended, as in `Translation`. None before the first.
    """

    def __init__(self, engine: Engine, policy: Policy, tokenizer: PreTrainedTokenizerBase) -> None:
        self.finish_reason: str | None = None
        self._utterance = Utterance(engine, policy, tokenizer)
        self._earlier_words = 0

    def push(self, text: str, final: bool = False) -> list[Word]:
        """Add any number of whole words, and return the words that are now committed.

        `final=True` ends the sentence. A push that is refused leaves the stream as it was.
        """
        utterance, offset = self._utterance, self._earlier_words
        engine = utterance.engine
        utterance.push(encode_words(utterance.tokenizer, text, engine.rules.config.max_source_length), final)
        engine.run()
        pushed = utterance.words_pushed
        words = [Word(word, pushed, (offset + start, offset + end)) for word, _, (start, end) in utterance.collect()]
        if final and pushed:
            self.finish_reason = utterance.finish_reason
            self._earlier_words += pushed
            self._utterance = Utterance(engine, utterance.policy, utterance.tokenizer)
        return words

    def flush(self) -> list[Word]:
        """End the sentence, and return the rest of its translation. The stream stays usable."""
        return self.push("", final=True)

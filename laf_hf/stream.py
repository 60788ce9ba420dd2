"""A live stream of source words."""

from collections.abc import Callable

from laf_hf.decoding.engine import Engine
from laf_hf.talk.notices import Notice
from laf_hf.talk.talk import Talk, Word
from laf_hf.talk.work import run
from laf_hf.text.glossary_files import Terms, as_glossary
from laf_hf.text.words import join_words

__all__ = ["Notice", "Stream", "Word"]


class Stream:
    """Takes source words as they arrive and returns target words for good. Made by `Translator.stream`.

    A call that is refused leaves the stream as it was. After one that is interrupted, the stream refuses all others.
    """

    def __init__(self, talk: Talk, new_engine: Callable[[], Engine]) -> None:
        self._talk, self._new_engine = talk, new_engine
        self._drafting: Engine | None = None

    @property
    def finish_reason(self) -> str | None:
        """Why the last finished sentence ended, as in `Translation`. None before the first."""
        return self._talk.finish_reason

    def take_notices(self) -> list[Notice]:
        """What the guards have done since the last call, and the terms that were not placed: the latest 1,000."""
        return self._talk.take_notices()

    def add_terms(self, glossary: Terms) -> None:
        """Extend the glossary for the words to come. A term that it has already gets the new translation."""
        self._talk.add_terms(as_glossary(glossary, self._talk.codec.languages))

    def push(self, text: str, final: bool = False) -> list[Word]:
        """Add any number of whole words, and return the words that are now committed. `final` ends the sentence."""
        return run(self._talk.engine, self._talk.push(text, final))

    def flush(self) -> list[Word]:
        """End the sentence, with any words that `revise` has held back. The stream stays usable."""
        return self.push("", final=True)

    def pause(self, seconds: float) -> list[Word]:
        """Report how long the speaker has been silent. Under `segmentation="auto"`, that may end the sentence."""
        return run(self._talk.engine, self._talk.pause(seconds))

    def revise(self, hypothesis: str, stable: int = 0, final: bool = False) -> list[Word]:
        """Take a recogniser's whole hypothesis: push what is new of its first `stable` words, and hold back the rest.

        `final=True` pushes all of it and ends the sentence. The next call then starts a new hypothesis.
        """
        return run(self._talk.engine, self._talk.revise(hypothesis, stable, final))

    def draft(self, tentative: str | None = None) -> str:
        """The rest of the translation, if `tentative` came next and the sentence then ended. Nothing is committed.

        By default `tentative` is what `revise` has held back.
        """
        # An engine of its own, so that not even an interruption can touch this stream's caches.
        engine, self._drafting = self._drafting or self._new_engine(), None
        words, self._drafting = run(engine, self._talk.draft(tentative, engine)), engine
        return join_words(words)

    def fork(self) -> "Stream":
        """An independent copy of the present state. It shares the model, and decodes nothing again."""
        return Stream(self._talk.fork(self._new_engine()), self._new_engine)

    def __copy__(self) -> "Stream":
        return self.fork()

    def __deepcopy__(self, _: dict) -> "Stream":
        return self.fork()

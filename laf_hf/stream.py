"""A live stream of source words."""

from laf_hf.decoding.engine import Engine
from laf_hf.policies.base import check_count
from laf_hf.talk import Result, Talk, Word, Work
from laf_hf.text.words import SourceWord, join_words

__all__ = ["Stream", "Word"]


class Stream:
    """Takes source words as they arrive and returns target words for good. Made by `Translator.stream`."""

    def __init__(self, engine: Engine, talk: Talk) -> None:
        self._engine, self._talk = engine, talk
        self._stable: list[SourceWord] = []  # the part of the recogniser's hypothesis that is pushed
        self._tentative = ""

    @property
    def finish_reason(self) -> str | None:
        """Why the last finished sentence ended, as in `Translation`. None before the first."""
        return self._talk.finish_reason

    def push(self, text: str, final: bool = False) -> list[Word]:
        """Add any number of whole words, and return the words that are now committed.

        `final=True` ends the sentence. A push that is refused leaves the stream as it was.
        """
        words = self._run(self._talk.push(text, final))
        if final:
            self._stable, self._tentative = [], ""
        return words

    def flush(self) -> list[Word]:
        """End the sentence, and return the rest of its translation. The stream stays usable."""
        return self.push("", final=True)

    def pause(self, seconds: float) -> list[Word]:
        """Report how long the speaker has been silent. Under `segmentation="auto"`, one second ends the sentence."""
        return self._run(self._talk.pause(seconds))

    def revise(self, hypothesis: str, stable: int = 0, final: bool = False) -> list[Word]:
        """Take a recogniser's whole hypothesis: push what is new of its first `stable` words, and hold back the rest.

        `final=True` pushes all of it and ends the sentence. The next call then starts a new hypothesis.
        """
        check_count("stable", stable, least=0)
        words, done = self._talk.read(hypothesis), len(self._stable)
        for number, old in enumerate(self._stable):
            if (new := words[number].text if number < len(words) else "") != old.text:
                raise ValueError(f"word {number + 1} of the hypothesis was stable as {old.text!r}, and is now {new!r}")
        count = len(words) if final else max(done, stable)
        committed = self.push(_continuing(words[done:count]), final)
        if not final:
            self._stable, self._tentative = words[:count], _continuing(words[count:])
        return committed

    def draft(self, tentative: str | None = None) -> str:
        """The rest of the translation, if `tentative` came next and the sentence then ended. Nothing is committed.

        By default `tentative` is what `revise` has held back.
        """
        return join_words(self._run(self._talk.draft(self._tentative if tentative is None else tentative)))

    def _run(self, work: Work[Result]) -> Result:
        try:
            while True:
                next(work)
                self._engine.run()
        except StopIteration as done:
            return done.value


def _continuing(words: list[SourceWord]) -> str:
    return " " * (bool(words) and not words[0].joined) + join_words(words)

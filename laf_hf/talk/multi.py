"""One source, translated into several languages."""

from collections.abc import Mapping

from laf_hf.talk.talk import Talk, Word
from laf_hf.talk.work import Work


class MultiTalk:
    """The first talk leads: it takes the text, repairs it and finds its sentences. The others follow it."""

    def __init__(self, source_lang: str, talks: Mapping[str, Talk]) -> None:
        self.talks, self.languages = talks, [source_lang, *talks]
        self.lead = talks[self.languages[1]]
        self.lead.passages = []

    def step(self) -> None:
        """So that `run` can take it for an engine."""
        for talk in self.talks.values():
            talk.engine.step()

    def spread(self, lead_words: list[Word]) -> Work[dict[str, list[Word]]]:
        """After the lead's work has given these words: the new words of each language, the source first."""
        (source, first, *others), passages = self.languages, self.lead.passages or []
        self.lead.passages = []
        found = {source: [word for passage in passages for word in passage.as_words], first: lead_words}
        for code in others:
            found[code] = yield from self.talks[code].follow(passages)
        return found

    @property
    def spellings(self) -> list[str]:
        """The source side of all the glossaries, for a recogniser."""
        return list(dict.fromkeys(term.source for talk in self.talks.values() for term in talk.options.glossary.terms))

    def close(self) -> None:
        for talk in self.talks.values():
            talk.close()

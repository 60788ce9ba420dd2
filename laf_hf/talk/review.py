"""The last look at a sentence's new words before the caller gets them, while they can still be taken back."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from laf_hf.decoding.engine import Engine
from laf_hf.talk import guards
from laf_hf.talk.notices import Kind
from laf_hf.talk.placing import Placing
from laf_hf.talk.sentence_words import SentenceWords, TargetWord
from laf_hf.talk.wanted import Wanted, find_wanted
from laf_hf.talk.work import Work, decoding
from laf_hf.text.glossary import Glossary
from laf_hf.text.words import UNKNOWN_MARK

_TRIES = 3  # to place one thing, for each source word
_MOST_CORRECTIONS = 64  # for each source word


class Review:
    """Lets a sentence decode, corrects the first fault in its new words, and does that again until there is none.

    Attributes:
        found: What the caller is to be told, each with whether it has been.
    """

    def __init__(self, part: SentenceWords, has_guards: bool) -> None:
        self.part, self._has_guards = part, has_guards
        self.wanted: list[Wanted] = []
        self.found: dict[tuple[Kind, str], bool] = {}
        self._settled = 0  # source words in which `wanted` has been looked for
        self._tries = Counter[Wanted | Kind]()

    @property
    def terms(self) -> tuple[tuple[str, str], ...]:
        return tuple(dict.fromkeys((item.source, item.forms[0]) for item in self.wanted if item.kind == "term"))

    def fork(self, part: SentenceWords) -> "Review":
        fork = copy(self)
        fork.part, fork.wanted, fork.found = part, list(self.wanted), dict(self.found)
        return fork

    def read(self, glossary: Glossary, is_open: bool) -> None:
        """Note what the source words that have come ask of the target."""
        found, self._settled = find_wanted(self.part, self._settled, glossary, self._has_guards, is_open)
        self.wanted += found
        if self.wanted or self._settled < len(self.part.words):
            self.part.sentence.watch_attention()

    def news(self) -> list[tuple[Kind, str]]:
        """What has been found since the last call."""
        news = [item for item, is_told in self.found.items() if not is_told]
        self.found.update(dict.fromkeys(news, True))
        return news

    def new_words(self, engine: Engine) -> Work[Sequence[TargetWord]]:
        part, self._tries = self.part, Counter()
        while True:
            yield from decoding(part.sentence)
            new = part.undelivered()
            if not new or not (yield from self._correct(engine, new)):
                return self._concluded(new)

    def _correct(self, engine: Engine, new: list[TargetWord]) -> Work[bool]:
        """Returns whether it took something back."""
        part, sentence = self.part, self.part.sentence
        if self._has_guards and not guards.has_letters(part):
            (sentence.stop if part.is_finished else sentence.wait)(new[0].start)
            return True
        placing = Placing(part, self.wanted, [*part.delivered, *new])
        if self._settled < len(part.words) and (early := placing.first_attending(self._settled, len(part.words))):
            sentence.wait(early.start)  # the next source word may show that it stands for a term
            return True
        suspects = [item for item in placing.missing if part.is_finished or placing.is_suspect(item)]
        suspects = [item for item in suspects if self._tries[item] < _TRIES and self._tries.total() < _MOST_CORRECTIONS]
        ahead, outlook = part, list[TargetWord]()
        if not part.is_finished and (suspects or (self._has_guards and guards.wants_outlook(part, new))):
            ahead = yield from self._as_if_ended(engine)
            outlook = [word for word in ahead.undelivered() if word.start >= new[-1].stop]
        if self._has_guards and guards.mend_loop(part, new, outlook, self._tries["loop"], self._report):
            self._tries["loop"] += 1
            return True
        if self._has_guards and guards.mend_run_on(part, new, self._report):
            return True
        if (spare := placing.doubled()) and self._tries["unplaced"] < _TRIES:
            self._tries["unplaced"] += 1
            sentence.ban(spare.start)
            return True
        return bool(suspects) and self._place(ahead, suspects, [*new, *outlook], len(new))

    def _place(self, ahead: SentenceWords, suspects: list[Wanted], words: list[TargetWord], count: int) -> bool:
        """The first `count` of `words` are new. The earliest place goes first, since all after it is decoded anew."""
        placing = Placing(ahead, self.wanted, [*self.part.delivered, *words])
        places = {item: place for item in suspects if item in placing.missing and (place := placing.place(item, count))}
        if not places:
            return False
        item = min(places, key=lambda item: places[item][0])
        self.part.force(*places[item], is_literal=item.kind != "term")
        self._tries[item] += 1
        if item.kind != "term":
            self._report("restored", item.source)
        return True

    def _as_if_ended(self, engine: Engine) -> Work[SentenceWords]:
        """A fork that has run to its end with no more source. Its further words are the *outlook*."""
        ahead = self.part.fork(engine.fork(self.part.sentence, engine))
        try:
            ahead.sentence.settings = replace(ahead.sentence.settings, num_beams=1)
            ahead.end()
            yield from decoding(ahead.sentence)
        finally:
            engine.leave(ahead.sentence)
        return ahead

    def _concluded(self, new: Sequence[TargetWord]) -> Sequence[TargetWord]:
        part = self.part
        if part.is_finished:
            new = guards.checked_whole(part, new, self._report) if self._has_guards else new
            for item in Placing(part, self.wanted, [*part.delivered, *new]).missing:
                self._report("unplaced" if item.kind == "term" else "lost", item.source)
        for word in new:
            if self._has_guards and UNKNOWN_MARK in word.text:
                self._report("unspelt", word.text)
        part.deliver(new)
        return new

    def _report(self, kind: Kind, text: str) -> None:
        if kind not in ("loop", "run-on") or all(kind != other for other, _ in self.found):
            self.found.setdefault((kind, text), False)

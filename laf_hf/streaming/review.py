"""The last look at a sentence's new words before the caller gets them, while they can still be taken back."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from laf_hf.backends.base import Context
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.reader import Reader
from laf_hf.decoding.sentence import Sentence
from laf_hf.streaming import coverage, guards
from laf_hf.streaming.measures import with_measures_kept
from laf_hf.streaming.part import Part, TargetWord
from laf_hf.streaming.terms import Place, Placing, RequiredTerm, required_terms
from laf_hf.streaming.work import Work, decoding
from laf_hf.text.faults import copy_start, is_copy, is_plain_word, is_translated, is_untranslated
from laf_hf.text.glossary import Glossary
from laf_hf.text.lexicon import UNKNOWN_MARK, is_common
from laf_hf.text.literals import edges
from laf_hf.text.notices import Kind
from laf_hf.text.scripts import has_unspaced
from laf_hf.text.words import join_words

_NO_TERMS = Glossary()
_RETRIES = 3  # for each source word
_LONGEST_ENDING = 2  # letters
_OPENING = 4  # words
_TRIALS = 8  # of another word in a copy of the source, for each sentence
_SHORTEST_TRIAL = 0.6  # as a share of the words with the copy. A shorter one has dropped them, and not translated them


class Review:
    """Lets a sentence decode, corrects the first fault in its new words, and does that again until there is none.

    Attributes:
        found: What the caller is to be told, each with whether it has been.
    """

    def __init__(self, part: Part, has_guards: bool) -> None:
        self.part = part
        self._has_guards = has_guards
        self.required: list[RequiredTerm] = []
        self.found: dict[tuple[Kind, str], bool] = {}
        self._settled = 0  # source words in which `required` has been looked for
        self._glossary = _NO_TERMS
        self._trials = 0

    @property
    def terms(self) -> tuple[tuple[str, str], ...]:
        return tuple(dict.fromkeys((item.source, item.forms[0]) for item in self.required if item.kind == "term"))

    def fork(self, part: Part) -> "Review":
        fork = copy(self)
        fork.part = part
        fork.required = list(self.required)
        fork.found = dict(self.found)
        return fork

    def read(self, glossary: Glossary, is_open: bool) -> None:
        """Note what the source words that have come ask of the target."""
        self._glossary = glossary
        found, self._settled = required_terms(self.part, self._settled, glossary, self._has_guards, is_open)
        self.required += found
        if self._has_guards or self.required or self._settled < len(self.part.words):
            self.part.sentence.watch_attention()

    def news(self) -> list[tuple[Kind, str]]:
        """What has been found since the last call."""
        news = [item for item, is_told in self.found.items() if not is_told]
        self.found.update(dict.fromkeys(news, True))
        return news

    def new_words(self, engine: Engine, may_break_off: bool = True) -> Work[Sequence[TargetWord]]:
        """With `may_break_off`, the part may finish and leave source out, which must then go to another."""
        part = self.part
        retries = Counter[str]()
        while True:
            yield from _decoding(part, stops_at_loop=self._has_guards)
            new = part.undelivered()
            if self._has_guards and may_break_off and not part.left_out and coverage.break_off(part, new):
                self.required = [item for item in self.required if item.start < len(part.words)]
                self._settled = len(part.words)
                self._report("resumed", join_words(part.left_out)[:80])
                new = part.undelivered()
            shown = (yield from self._corrected(engine, new, retries)) if new else []
            if shown is not None:
                break
        if self._has_guards and may_break_off and part.is_finished:
            shown = [*shown, *(yield from self._afterthought(engine, shown))]
        return self._concluded(shown)

    def _corrected(self, engine: Engine, new: list[TargetWord], retries: Counter[str]) -> Work[list[TargetWord] | None]:
        """The words to show. None if it has taken some back, so that the sentence must decode again."""
        part = self.part
        sentence = self.part.sentence
        if self._has_guards and not guards.has_letters(part):
            (sentence.stop if part.is_finished else sentence.wait)(new[0].start)
            return None
        if self._has_guards and not part.is_finished and coverage.may_be_broken(new[-1]) and not retries["broken"]:
            retries["broken"] += 1  # the word before it is whole
            sentence.wait(new[-1].start)
            return None
        if self._has_guards and (yield from self._leaves_copy(engine, new)):
            return None
        placing = Placing(part, self.required, new)
        if self._settled < len(part.words) and (early := placing.first_attending(self._settled, len(part.words))):
            sentence.wait(early.start)  # the next source word may show that it stands for a term
            return None
        missing = [item for item in placing.missing if part.is_finished or placing.place(item)]
        ahead = part
        outlook = list[TargetWord]()
        if not part.is_finished and (missing or (self._has_guards and guards.wants_outlook(part, new))):
            ahead = yield from _as_if_ended(engine, part, stops_at_loop=not missing)
            outlook = [word for word in ahead.undelivered() if word.start >= new[-1].stop]
        if self._has_guards and guards.mend_loop(part, new, outlook, retries["loop"], self._report):
            retries["loop"] += 1
            return None
        if self._has_guards and guards.mend_run_on(part, new, self._report):
            return None
        if (spare := placing.doubled()) and retries["doubled"] < _RETRIES and not part.left_out:
            retries["doubled"] += 1
            sentence.ban(spare.start)
            return None
        placed = yield from self._placed(engine, ahead, missing, new, outlook)
        return with_measures_kept(part, placed, self._report) if placed and self._has_guards else placed

    def _leaves_copy(self, engine: Engine, new: list[TargetWord]) -> Work[bool]:
        """If the model copies source words, and another word makes it translate, take the copied one back.

        A source that is in the target language already is copied whatever is tried, and so stays as it is.
        """
        part = self.part
        if self._trials >= _TRIALS or not guards.changes_language(part) or part.left_out:
            return False
        delivered = [word.text for word in part.delivered]
        texts = [*delivered, *(word.text for word in new)]
        opens_as_copy = is_copy(texts[: len(delivered) + _OPENING], part.source)
        start = 0 if opens_as_copy else copy_start(texts, part.source, checked=len(delivered))
        if start is None:
            return False
        ahead = part if part.is_finished else (yield from _as_if_ended(engine, part, stops_at_loop=True))
        whole = [*delivered, *(word.text for word in ahead.undelivered())]
        if not is_untranslated(whole, part.source) and not guards.copies_a_clause(part, whole[start:]):
            return False
        copied = new[max(0, start - len(delivered)) :]
        language = part.codec.languages[0]
        no_names = [word for word in copied if is_plain_word(word.text) or is_common(edges(word.text)[1], language)]
        for word in no_names[:_RETRIES]:
            self._trials += 1
            trial = (yield from _as_if_ended(engine, part, stops_at_loop=True, banned=word.start)).undelivered()
            rest = [item.text for item in trial if item.start >= word.start]
            is_whole = len(delivered) + len(trial) >= _SHORTEST_TRIAL * len(whole)
            if is_translated(rest, part.source) and is_whole and copy_start(rest, part.source) is None:
                part.sentence.ban(word.start)
                return True
        return False

    def _placed(
        self,
        engine: Engine,
        ahead: Part,
        missing: list[RequiredTerm],
        new: list[TargetWord],
        outlook: list[TargetWord],
    ) -> Work[list[TargetWord] | None]:
        """`new` with each of `missing` whose place is among them. None if that place reaches into the outlook."""
        restored = []
        for item in missing:
            placing = Placing(ahead, self.required, words := [*new, *outlook])
            place = placing.place(item, self.part.is_finished) if item in placing.missing else None
            if place is None or place.start >= len(new):
                continue
            if place.stop > len(new):  # the rest of what it replaces is not committed yet
                self.part.sentence.wait(new[place.start].start)
                return None
            ending = ""
            if item.kind == "term" and place.stop > place.start:
                ending = yield from self._ending(engine, item, words, place)
            new = [*new[: place.start], *placing.shown(item, place, ending), *new[place.stop :]]
            if item.kind != "term":
                restored.append(item.source)
        for text in restored:
            self._report("restored", text)
        return new

    def _ending(self, engine: Engine, item: RequiredTerm, words: list[TargetWord], place: Place) -> Work[str]:
        """What the model adds to a term that it is made to write at `place`, if its own word ended so too.

        It must then go on as before, or the letters may be the start of something else.
        """
        form = item.forms[0]
        first = words[place.start]
        own = words[place.stop - 1]
        after = words[place.stop :]
        if form.casefold() == item.source.casefold() or has_unspaced(form):
            return ""  # a name stays as it is
        ids = self.part.codec.target_ids(form, is_first=first.start == 0)
        trial = yield from _as_if_ended(engine, self.part, (first.start, ids))
        *others, stem = form.split()
        texts = [edges(word.text)[1] for word in trial.undelivered() if word.start >= first.start]
        last, *following = texts[len(others) :] or [""]
        ending = last.removeprefix(stem)
        is_inflection = last.startswith(stem) and edges(own.text)[1].endswith(ending) and len(ending) <= _LONGEST_ENDING
        return ending if is_inflection and following[:1] == [edges(word.text)[1] for word in after[:1]] else ""

    def _afterthought(self, engine: Engine, new: Sequence[TargetWord]) -> Work[list[TargetWord]]:
        """The translation of a phrase that the model has passed over. Its place is past, so it follows the sentence."""
        part = self.part
        if not (phrase := coverage.skipped_phrase(part, new)):
            return []
        words = [*part.delivered, *new]
        reader = Reader(engine.backend.vocabulary)
        engine.join(sentence := Sentence(engine.backend, part.sentence.settings, reader, may_be_rewound=True))
        try:
            review = Review(Part(part.codec, sentence, part.first_word, words[-1].text, True), True)
            for number, word in enumerate(coverage.as_sentence(phrase, part.codec), start=1):
                review.part.push(word, final=number == len(phrase))
            review.read(self._glossary, is_open=False)
            sentence.inform(
                Context(terms=review.terms), words_waiting=len(phrase), drafts_meanwhile=False
            )  # it reads all first
            added = yield from review.new_words(engine, may_break_off=False)
        finally:
            engine.leave(sentence)
        if any(kind not in ("restored", "unit") for kind, _ in review.found) or not coverage.is_news(added, words):
            return []
        self._report("resumed", join_words(phrase)[:80])
        last = words[-1]._replace(read=len(part.words), is_put=True)
        return [last._replace(text=word.text, joined=word.joined) for word in added]

    def _concluded(self, new: Sequence[TargetWord]) -> Sequence[TargetWord]:
        part = self.part
        if part.is_finished:
            if self._has_guards:
                for name in coverage.lost_names(part, new):
                    if not any(name in item.source for item in self.required):
                        self._report("lost", name)
                new = guards.checked_whole(part, new, self._report)
            for item in Placing(part, self.required, new).missing:
                self._report("unplaced" if item.kind == "term" else "lost", item.source)
        for word in new:
            if self._has_guards and UNKNOWN_MARK in word.text:
                self._report("unspelt", word.text)
        part.deliver(new)
        return new

    def _report(self, kind: Kind, text: str) -> None:
        if kind not in ("loop", "run-on") or all(kind != other for other, _ in self.found):
            self.found.setdefault((kind, text), False)


def _decoding(part: Part, stops_at_loop: bool) -> Work[None]:
    """A loop would run on to the bound on output, only to be taken back. So it is stopped soon after it shows."""
    sentence = part.sentence

    def look() -> None:
        if stop := guards.end_of_loop(part):
            sentence.stop(stop)

    return decoding(sentence, look if stops_at_loop else None)


def _as_if_ended(
    engine: Engine,
    part: Part,
    forced: tuple[int, list[int]] | None = None,
    stops_at_loop: bool = False,
    banned: int | None = None,
) -> Work[Part]:
    """A fork that has run to its end with no more source. Its further words are the *outlook*.

    Args:
        forced: A position in the target, and the tokens that are to stand there.
        banned: A position at which another token is to stand.
    """
    ahead = part.fork(engine.fork(part.sentence, engine))
    try:
        ahead.sentence.settings = replace(ahead.sentence.settings, num_beams=1)
        if forced is not None:
            ahead.sentence.force(*forced)
        if banned is not None:
            ahead.sentence.ban(banned)
        if not ahead.sentence.source.finished:
            ahead.end()
        yield from _decoding(ahead, stops_at_loop)
    finally:
        engine.leave(ahead.sentence)
    return ahead

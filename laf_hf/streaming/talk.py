"""The one path of every word: a source stream, and a target stream for each language."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce
from itertools import chain

from laf_hf.decoding.engine import Engine
from laf_hf.source.options import Options
from laf_hf.source.punctuator import Reading
from laf_hf.source.stream import Heard, Passage, SourceStream, Start, Steps, never
from laf_hf.streaming.captions import Caption, caption_of
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import Work, side_by_side
from laf_hf.text.glossary import Glossary
from laf_hf.text.notices import Notice
from laf_hf.text.words import PlainCodec, SourceWord

_BEGINNING = Start()


class Talk:
    """Typed or timed words in, and captions in every language out. Each language gets the words that it would alone.

    Each method that decodes is `Work`, so whoever owns the engines steps them, and talks can share them. A call that
    is refused changes nothing. The first target's model supplies the source's punctuator or segmenter.

    Args:
        source_lang: How captions name the source, if not as the model does.
        options: The source's, by default the first target's. A talk with no target needs these two.

    Attributes:
        languages: The source's code, and then each target's.
    """

    def __init__(
        self,
        *targets: TargetStream,
        start: Start = _BEGINNING,
        source_lang: str | None = None,
        options: Options | None = None,
    ) -> None:
        options = options or targets[0].options
        if targets[1:]:  # a term is spelt right in the source, whichever language asks for it
            options = replace(options, glossary=reduce(Glossary.plus, (item.options.glossary for item in targets)))
        source_lang = source_lang or targets[0].runtime.languages[0]
        if targets:
            self.source = SourceStream(targets[0].runtime.codec, targets[0].runtime.sidecars, options, start)
        else:
            self.source = SourceStream(PlainCodec(source_lang), {}, options, start)
        self.targets = {target.lang: target for target in targets}
        self.languages = [source_lang, *self.targets]
        self._hints: list[str] = []
        self._shown = start.shown
        self._unusable: str | None = None

    @property
    def target(self) -> TargetStream:
        """The first, for callers that have one."""
        return self.targets[self.languages[1]]

    @property
    def spellings(self) -> list[str]:
        """The hints and the source side of all the glossaries, for a recogniser."""
        glossaries = [target.options.glossary for target in self.targets.values()] or [self.source.options.glossary]
        return list(dict.fromkeys([*self._hints, *(term.source for glossary in glossaries for term in glossary.terms)]))

    @property
    def is_usable(self) -> bool:
        return self._unusable is None

    def step(self) -> None:
        """So that `run` can take it for an engine."""
        for target in self.targets.values():
            target.engine.step()

    def push(
        self, text: str, final: bool, together: bool = False, stops: Callable[[], bool] = never
    ) -> Work[list[Caption]]:
        return self._translated(lambda: self.source.push(text, final, together, stops))

    def push_words(self, words: Sequence[SourceWord], final: bool) -> Work[list[Caption]]:
        return self._translated(lambda: self.source.push_words(words, final))

    def hear(self, heard: Heard, time: float, final: bool = False, together: bool = True) -> Work[list[Caption]]:
        return self._translated(lambda: self.source.hear(heard, time, final, together))

    def pause(self, seconds: float) -> Work[list[Caption]]:
        return self._translated(lambda: self.source.pause(seconds))

    def revise(self, hypothesis: str, stable: int, final: bool) -> Work[list[Caption]]:
        return self._translated(lambda: self.source.revise(hypothesis, stable, final))

    def draft(self, tentative: str | None, engine: Engine | None = None) -> Work[list[Caption]]:
        """What the first target commits if `tentative` comes, by default the words held back, and the sentence ends."""
        words = self.source.held_back if tentative is None else self.source.read(tentative)
        fork = self.fork(engine or self.target.engine)
        try:
            captions = [*(yield from fork.push_words(words, False)), *(yield from fork.push_words([], True))]
            return [caption for caption in captions if caption.lang == self.target.lang]
        finally:
            fork.close()

    def take_notices(self) -> dict[str, list[Notice]]:
        """Those of each language since the last call. The source's concern all."""
        streams: list[SourceStream | TargetStream] = [self.source, *self.targets.values()]
        return {lang: stream.notices.take() for lang, stream in zip(self.languages, streams, strict=True)}

    def take_all_notices(self) -> list[Notice]:
        notices = (notice for found in self.take_notices().values() for notice in found)
        return sorted(notices, key=lambda notice: notice.sentence)

    def add_terms(self, glossaries: Mapping[str, Glossary]) -> None:
        """By target language."""
        self._check_usable()
        for lang, terms in glossaries.items():
            self.targets[lang].add_terms(terms)
            self.source.add_terms(terms)

    def add_source_terms(self, hints: Glossary, replacements: Glossary) -> None:
        """They help to get the source right, and fix no translation."""
        self._check_usable()
        self._hints = [*self._hints, *(term.source for term in hints.terms)]
        self.source.add_terms(hints)
        self.source.add_replacements(replacements)

    def fork(self, engine: Engine) -> "Talk":
        """An independent copy of the source and of the first target, which decodes in `engine`."""
        self._check_usable()
        fork = copy(self)
        fork.source = self.source.fork()
        fork.targets = {self.target.lang: self.target.fork(engine)}
        fork.languages = self.languages[:2]
        return fork

    def close(self, reason: str = "it is closed") -> None:
        self._unusable = self._unusable or reason
        for target in self.targets.values():
            target.close()

    def _check_usable(self) -> None:
        if self._unusable:
            raise RuntimeError(f"this stream is unusable, because {self._unusable}; open a new one")

    def _translated(self, call: Callable[[], Steps]) -> Work[list[Caption]]:
        """The captions that come of a call of the source: its own, and then each target's."""
        self._check_usable()
        steps = call()
        captions: list[Caption] = []
        try:
            has_had_turn = False
            for step in steps:
                if has_had_turn:
                    yield None  # words that need no step must not keep the engine from others either
                has_had_turn = not isinstance(step, Reading)
                if isinstance(step, Reading):
                    yield step
                    continue
                for passage in step:
                    captions += self._in_source_language(passage)
                    works = [target.translate(passage) for target in self.targets.values()]
                    captions += chain.from_iterable((yield from side_by_side(works)))
                if stuck := [target for target in self.targets.values() if target.has_missed_end]:
                    captions += yield from self._recovered(stuck)
        except BaseException:
            # Work that stops half way has counted words that it never translated, and lost others that it had.
            self.close("an earlier call was interrupted or failed")
            raise
        return sorted(captions, key=lambda caption: self.languages.index(caption.lang))

    def _in_source_language(self, passage: Passage) -> list[Caption]:
        return [
            caption_of(self.languages[0], word.text, word.joined, word, passage.sentence_start, passage)
            for word in passage.words
            if word.place > self._shown
        ]

    def _recovered(self, stuck: list[TargetStream]) -> Work[list[Caption]]:
        """Let each finish, and start again at the words that it left out. If all have missed an end, there was one."""
        captions: list[Caption] = []
        left_out = {}
        for target in stuck:
            rest, left_out[target] = yield from target.finish_at_missed_end(self.source.passage([], True))
            captions += rest
        if len(stuck) == len(self.targets):
            starts = [words[0].place - 1 for words in left_out.values() if words]
            self.source.close_sentence(after=min(starts, default=None))
        for target, words in left_out.items():
            for word in words:
                captions += yield from target.translate(self.source.passage([word], False))
        return captions

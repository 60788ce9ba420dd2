"""A line that is known whole, translated as if its words arrived one at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import length_hint
from typing import NamedTuple

from laf_hf.backends.runtime import Runtime
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import at_place
from laf_hf.source.options import Options
from laf_hf.streaming.batches import Job, run_sorted
from laf_hf.streaming.captions import Word, words_in
from laf_hf.streaming.part import Part
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import Work
from laf_hf.text.notices import Notice, of_one_line
from laf_hf.text.words import SourceWord, join_words

_WORDS_A_TURN = 4

AfterWord = Callable[[list[Word]], None]


@dataclass(frozen=True)
class Translation:
    """The translation of one line.

    Args:
        delays: For each of `words`, the source words read when it came out.
        finish_reason: `"eos"` if the model ended the sentence, `"length"` if the bound on output did.
        words: Those of `text`. In a script without spaces they are characters.
        notices: What the guards did, and the terms that could not be placed.
    """

    source: str
    text: str
    delays: list[int]
    finish_reason: str
    words: list[str] = field(default_factory=list, compare=False, repr=False)
    notices: list[Notice] = field(default_factory=list, compare=False)


class DecodedLine(NamedTuple):
    """A translation, and the parts in which it was decoded: none for a blank line, and several for a long one."""

    translation: Translation
    parts: list[Part]


def word_by_word(
    talk: Talk, source: Sequence[SourceWord], final: bool = True, after_word: AfterWord | None = None
) -> Work[list[Word]]:
    """Push each word by itself, the last as `final`. `after_word` gets what each push commits."""
    target: list[Word] = []
    for number, word in enumerate(source, start=1):
        captions = yield from talk.push_words([word], final and number == len(source))
        new = words_in(talk.target.lang, captions)
        if not number % _WORDS_A_TURN:
            yield None  # they may all have needed no step
        if after_word is not None:
            after_word(new)
        target += new
    return target


def translate_line(talk: Talk, line: str, number: int, after_word: AfterWord | None = None) -> Work[Translation]:
    """`talk` leaves the ends of sentences to its caller. `number` is for errors."""
    with at_place(f"line {number}"):
        source = talk.target.runtime.codec.read(line)
    words = yield from word_by_word(talk, source, after_word=after_word)
    reason = (source and talk.target.finish_reason) or "eos"
    delays = [word.delay for word in words]
    notices = of_one_line(talk.take_all_notices())
    return Translation(line, join_words(words), delays, reason, [word.text for word in words], notices)


@dataclass(frozen=True)
class LineDecoder:
    """Gives each line a talk of its own, on one engine. With `true_length`, the model is told each source's length."""

    runtime: Runtime
    engine: Engine
    settings: Settings
    options: Options
    true_length: bool = False

    def decode(
        self,
        line: str,
        number: int,
        after_word: AfterWord | None = None,
        after_part: Callable[[Part], None] | None = None,
    ) -> Work[DecodedLine]:
        parts: list[Part] = []

        def keep(part: Part) -> None:
            parts.append(part)
            if after_part is not None:
                after_part(part)

        with at_place(f"line {number}"):
            source = self.runtime.codec.read(line) if self.true_length else ()
        target = TargetStream(
            self.runtime, self.engine, self.settings, self.options, true_source=source, after_part=keep
        )
        return DecodedLine((yield from translate_line(Talk(target), line, number, after_word)), parts)


def translate_lines(
    runtime: Runtime,
    lines: Iterable[str],
    settings: Settings,
    options: Options,
    first_number: int = 1,
    true_length: bool = False,
    after_line: Callable[[], object] = lambda: None,
) -> Iterator[DecodedLine]:
    """In batches, lazily and in order. The lines before a refused one are still yielded.

    Args:
        after_line: For a progress bar, since lines are done long before their turn. Any thread may call it.
    """

    def decode(line: str, number: int, engine: Engine) -> Work[DecodedLine]:
        decoded = yield from LineDecoder(runtime, engine, settings, options, true_length).decode(line, number)
        after_line()
        return decoded

    jobs = (Job(length_hint(line), partial(decode, line, number)) for number, line in enumerate(lines, first_number))
    return run_sorted(runtime, jobs, may_use_threads=not settings.has_users_code)

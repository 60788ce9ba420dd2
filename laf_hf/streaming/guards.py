"""The guards against loops, output that runs on, and sentences that get no translation."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile

from laf_hf.streaming.part import Part, TargetWord, columns
from laf_hf.text.amounts import amounts
from laf_hf.text.faults import is_untranslated, loop_start, may_begin_loop
from laf_hf.text.languages import base_code
from laf_hf.text.lexicon import UNKNOWN_MARK, is_common, with_lost_letters
from laf_hf.text.literals import PICTOGRAPHS, edges
from laf_hf.text.notices import Kind
from laf_hf.text.punctuation import ends_in_full_stop, ends_sentence
from laf_hf.text.words import WordCodec, join_words

Report = Callable[[Kind, str], None]

_RETRIES = 3
_TELLING_TOKENS = 3
# The most target for a source, in columns, so that a Chinese character counts as two letters: in all, and before a
# further sentence begins.
_RATIO, _RATIO_AT_A_STOP, _MARGIN = 2.5, 1.2, 24


def load_word_lists(codec: WordCodec) -> None:
    """Those that the guards would load at the first number, name or lost letter. That takes up to a second."""
    for language in codec.languages:
        amounts("5 km", language)
        is_common("a", language)
    if not all(map(codec.can_spell, codec.read("À Ä œ"))):
        with_lost_letters(f"a{UNKNOWN_MARK}", codec.languages[1], lacks=bool, opens=False)


def has_letters(part: Part) -> bool:
    return any(character.isalpha() for word in part.words for character in word.text)


def copies_a_clause(part: Part, words: Sequence[str]) -> bool:
    """Whether they open with one. A command or a foreign phrase is rightly copied, and lacks the commonest words."""
    known = {edges(word)[1].casefold() for word in part.source}
    copied = list(takewhile(lambda core: core.casefold() in known, (edges(word)[1] for word in words)))
    common = {core for core in copied if is_common(core, part.codec.languages[0], once_in=1000)}
    return len(common) >= 2 and is_untranslated(copied, part.source)


def changes_language(part: Part) -> bool:
    source, target = map(base_code, part.codec.languages)
    return (source or "") != target


def wants_outlook(part: Part, new: Sequence[TargetWord]) -> bool:
    """Whether the new words may be the start of a loop, which would show only in the words after them."""
    texts = _texts([*part.delivered, *new])
    return any(may_begin_loop(texts[: len(texts) - back]) for back in range(len(new)))


def end_of_loop(part: Part) -> int | None:
    """The index after the last whole word's tokens, if the new words hold a loop already."""
    tokens = part.sentence.target.tokens
    # Words are slow to spell, so first see whether the last tokens have stood together before.
    if not any(
        tokens[at : at + _TELLING_TOKENS] == tokens[-_TELLING_TOKENS:] for at in range(len(tokens) - _TELLING_TOKENS)
    ):
        return None
    words = [*part.delivered, *part.undelivered()]
    return None if loop_start(_texts(words), part.source, checked=len(part.delivered)) is None else words[-1].stop


def mend_loop(
    part: Part, new: Sequence[TargetWord], outlook: Sequence[TargetWord], retries: int, report: Report
) -> bool:
    """If the new words are or begin a loop, take it back. Then wait for source, or try another word, or else stop."""
    words = [*part.delivered, *new, *outlook]
    first = len(part.delivered)
    start = loop_start(_texts(words), part.source, checked=first)
    if start is None or start >= first + len(new):
        return False
    report("loop", join_words(words[start:])[:80])
    sentence = part.sentence
    at = words[max(start, first)].start
    if not part.is_finished:
        sentence.wait(at, is_stuck=True)
    elif retries < _RETRIES and not part.left_out and not _has_ended(words[: max(start, first)]):
        sentence.ban(at)
    else:
        sentence.stop(at)
    return True


def mend_run_on(part: Part, new: Sequence[TargetWord], report: Report) -> bool:
    """If the new words have no source behind them, take them back. Then wait for source, or else stop."""
    source = columns(part.words)
    size = columns([word for word in part.delivered if not word.is_put])
    last = part.delivered[-1].text if part.delivered else ""
    for index, word in enumerate(new):
        is_word = any(map(str.isalnum, word.text))  # a closing quotation mark opens no sentence
        opens = is_word and size > _RATIO_AT_A_STOP * source and ends_sentence([], last, part.codec.config.target_lang)
        size = size + columns([word])
        last = word.text if is_word else last + word.text
        if opens or size > _RATIO * source + _MARGIN:
            report("run-on", join_words(new[index:])[:80])
            (part.sentence.stop if part.is_finished else part.sentence.wait)(word.start)
            return True
    return False


def checked_whole(part: Part, new: Sequence[TargetWord], report: Report) -> Sequence[TargetWord]:
    """The last words of a finished sentence. One that has none at all gets those of its source."""
    words = [*part.delivered, *new]
    if not words:
        report("copied", join_words(part.words)[:80])
        return [TargetWord(word.text, word.joined, 0, 0, len(part.words)) for word in part.words]
    if is_untranslated(_texts(words), part.source) and changes_language(part):
        report("untranslated", join_words(words)[:80])
    found, written = (Counter(PICTOGRAPHS.findall(" ".join(texts))) for texts in (part.source, _texts(words)))
    if lost := "".join((found - written).elements()):  # they stand for no word, so they go at the end
        report("restored", lost)
        return [*new, words[-1]._replace(text=lost, joined=False, read=len(part.words))]
    return new


def _has_ended(words: Sequence[TargetWord]) -> bool:
    return bool(words) and ends_in_full_stop(words[-1].text)


def _texts(words: Sequence[TargetWord]) -> list[str]:
    return [word.text for word in words]

"""Finding the source that the model has left out, so that it can be translated by itself.

A model ends where the sentences that it was trained on did. `t5-small` always stops after 112 tokens, even inside a
word, and writes nonsense if it is made to go on. What it has left out shows in its attention: no target word has
looked at it. To cut every long sentence at a comma would be simpler, but spoils the grammar of those that fit.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from laf_hf.streaming.part import Part, TargetWord, columns
from laf_hf.text.faults import loop_start
from laf_hf.text.languages import base_code
from laf_hf.text.literals import edges
from laf_hf.text.punctuation import capitalised, ends_in_full_stop
from laf_hf.text.scripts import has_unspaced, size_in_words
from laf_hf.text.words import SourceWord, WordCodec, join_words

# Chosen with t5-small on the validation talks and newstest2013.
_LONG_TARGET = 96  # tokens
# A source word's attention, as a share of the mean: the most for one that is left out, and for those on average.
_UNCOVERED, _UNCOVERED_ON_AVERAGE = 0.3, 0.1
# The fewest words that count as left out. While the source is open, the model may just be waiting for more.
_LEAST_LEFT_OUT, _LEAST_WHILE_OPEN = 3, 6
# A phrase between commas: the fewest words, since "for the moment at least" may be two, and their share on average.
_LEAST_SKIPPED, _SKIPPED_ON_AVERAGE = 6, 0.3
_MOSTLY_SKIPPED = 0.2  # their median, which is higher if the phrase has only been shortened
_NAME_UNCOVERED = 0.2
_REORDERED = 2  # source words
_RATIO = 2
_COMMAS = tuple(",;:，、；：")
_TELLING_LETTERS = 4
_IDLE_READS = 4  # for which a long translation has not grown


def may_be_broken(word: TargetWord) -> bool:
    """Whether a word may be only the start of one, unless another follows it."""
    return word.stop >= _LONG_TARGET and not edges(word.text)[2]


def break_off(part: Part, new: Sequence[TargetWord]) -> bool:
    """If the model has ended and left source out, finish the part without that source, and without a broken word."""
    sentence = part.sentence
    is_stuck = sentence.end_at >= _LONG_TARGET and sentence.idle_reads >= _IDLE_READS
    if not (part.is_finished or is_stuck) or not sentence.keeps_attention or not part.codec.attends_to_source:
        return False
    if loop_start([word.text for word in (*part.delivered, *new)], part.source, len(part.delivered)) is not None:
        return False  # that is mended first, and the model may then reach the end
    is_broken = bool(new) and may_be_broken(new[-1])
    words = [*part.delivered, *new[: len(new) - is_broken]]
    if not words:
        return False
    least = _LEAST_LEFT_OUT if part.is_finished else _LEAST_WHILE_OPEN
    if part.is_finished and is_broken and ends_in_full_stop(part.words[-1].text):
        least = 0
    covered = _covered(part, words[-1].stop)
    if is_broken or not part.is_finished:  # an adjective has looked at its noun, which is yet to be written
        covered = min(covered, 1 + max(_peak(part, word) for word in words))
    if is_broken and 0 < covered - _peak(part, new[-1]) <= _REORDERED:  # "Straße Hormuz" for "Hormuz Strait"
        covered = max(1, _peak(part, new[-1]))
    left_out = part.source[covered:]
    if not left_out or sum(size_in_words(word) for word in left_out if any(map(str.isalnum, word))) < least:
        return False
    if covered == 1 or columns(words) > _RATIO * columns(part.words[:covered]):
        return False  # the target stands for more source than that, so this model's attention tells nothing
    sentence.stop(words[-1].stop, sentence.finish_reason or "eos")
    part.leave_out(covered)
    return True


def skipped_phrase(part: Part, new: Sequence[TargetWord]) -> Sequence[SourceWord]:
    """The longest phrase before a comma that a finished translation has passed over, if any."""
    if (shares := _shares_of_whole(part, new)) is None:
        return ()
    stops = [at for at, word in enumerate(part.words[:-1], start=1) if word.text.endswith(_COMMAS)]
    phrases = [
        part.words[start:stop]
        for start, stop in pairwise([0, *stops])
        # The last word has the comma, which any comma of the target looks at.
        if sum(map(size_in_words, part.source[start:stop])) >= _LEAST_SKIPPED
        and shares[start : stop - 1].mean() < _SKIPPED_ON_AVERAGE
        and np.median(shares[start : stop - 1]) < _MOSTLY_SKIPPED
    ]
    return max(phrases, key=len, default=())


def as_sentence(phrase: Sequence[SourceWord], codec: WordCodec) -> list[SourceWord]:
    """With a capital, and a stop for its comma."""
    texts = [word.text for word in phrase]
    if texts[0].islower() and codec.reads_case:
        texts[0] = capitalised(texts[0])
    texts[-1] = texts[-1][:-1] + ("." if texts[-1][-1].isascii() else "。")
    spellings = zip(phrase, texts, codec.ids_of(texts), strict=True)
    return [word._replace(text=text, ids=ids) for word, text, ids in spellings]


def is_news(words: Sequence[TargetWord], target: Sequence[TargetWord]) -> bool:
    """Whether most of them are not in `target`. An idiom such as "all of a sudden" also gets little attention."""
    known = join_words(target).casefold()
    cores = (edges(word.text)[1].casefold() for word in words)
    stems = [core[:_TELLING_LETTERS] for core in cores if len(core) >= _TELLING_LETTERS or has_unspaced(core)]
    count = sum(stem not in known for stem in stems)
    return count >= 2 and count > len(stems) / 2


def lost_names(part: Part, new: Sequence[TargetWord]) -> Iterator[str]:
    """Words with a capital in mid-sentence that a finished translation has neither looked at nor spelt."""
    if base_code(part.codec.languages[0]) == "de" or (shares := _shares_of_whole(part, new)) is None:
        return  # German gives every noun a capital
    target = join_words([*part.delivered, *new]).casefold()
    source = part.source

    def is_name(at: int) -> bool:
        core = edges(source[at])[1]
        return len(core) >= _TELLING_LETTERS and core.istitle() and source[at - 1][-1] not in ".?!:"

    for is_named, run in groupby(range(1, len(source)), is_name):
        places = list(run)
        names = [edges(source[at])[1] for at in places]
        is_spelt = any(name[:_TELLING_LETTERS].casefold() in target for name in names)
        if is_named and not is_spelt and shares[places].mean() < _NAME_UNCOVERED:
            yield " ".join(names)


def _shares_of_whole(part: Part, new: Sequence[TargetWord]) -> np.ndarray | None:
    """None unless the model has ended by itself, and its attention tells what it has translated."""
    words = [*part.delivered, *new]
    sentence = part.sentence
    if not (words and sentence.finish_reason == "eos" and sentence.keeps_attention and part.codec.attends_to_source):
        return None
    shares = _shares(part, words[-1].stop)
    # A model whose attention rests on a few words would seem to have skipped all the others.
    return shares if shares is not None and np.median(shares) >= _UNCOVERED else None


def _peak(part: Part, word: TargetWord) -> int:
    return int(np.argmax(sum(map(part.attention_by_word, part.sentence.target.steps[word.start : word.stop]))))


def _covered(part: Part, tokens: int) -> int:
    """How many source words, from the first, the first so many target tokens stand for."""
    if (shares := _shares(part, tokens)) is None:
        return len(part.words)
    covered = int(np.flatnonzero(shares >= _UNCOVERED)[-1]) + 1
    return covered if shares[covered:].sum() < _UNCOVERED_ON_AVERAGE * (len(shares) - covered) else len(shares)


def _shares(part: Part, tokens: int) -> np.ndarray | None:
    """The attention of the first so many target tokens on each source word, as a share of the mean, [words]."""
    target = part.sentence.target
    stops = part.sentence.vocabulary.target.stops
    attention = np.zeros(len(part.words))
    for token, step in zip(target.tokens[:tokens], target.steps, strict=False):
        # A full stop and the end look at the source's, wherever they stand.
        if not stops[token] and token not in part.sentence.vocabulary.end_ids:
            attention += part.attention_by_word(step)
    return attention / attention.mean() if attention.any() else None

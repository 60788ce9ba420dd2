"""The guard that keeps a number's unit. Models learn "8 Meter" for "8 feet" from translators who converted it."""

from bisect import bisect_right

from laf_hf.streaming.guards import Report
from laf_hf.streaming.part import Part, TargetWord, spelt
from laf_hf.text.amounts import changed_measures, guessed_measures
from laf_hf.text.languages import Languages
from laf_hf.text.literals import misread_thousands
from laf_hf.text.words import join_words


def with_measures_kept(part: Part, new: list[TargetWord], report: Report) -> list[TargetWord] | None:
    """`new` with the source's unit for each of its numbers. None if it has taken words back, to wait for that unit."""
    words = [*part.delivered, *new]
    target, bounds = spelt(words)
    first = bounds[len(part.delivered)]
    source = join_words(part.words)

    def word_at(character: int) -> int:
        return bisect_right(bounds, max(first, character)) - 1

    for measure in () if part.is_finished else guessed_measures(source, target, part.codec.languages):
        if measure.stop > first:
            part.sentence.wait(words[word_at(measure.start)].start)
            return None
    for measure, name in reversed(list(changed_measures(source, target, part.codec.languages))):
        shown = target[measure.start : first].split()  # "Grad" of "Grad Celsius"
        if measure.stop <= first or name.split()[: len(shown)] != shown:
            continue
        head, tail = word_at(measure.start), word_at(measure.stop - 1)
        lead = target[bounds[head] : measure.start]
        trail = target[measure.stop : bounds[tail + 1]]
        space = " " * (lead[-1:].isdigit() and name[0].isalpha())  # in the place of "12km"
        text = lead + space + " ".join(name.split()[len(shown) :]) + trail
        word = words[head]._replace(stop=words[tail].stop, read=words[tail].read)
        (own, _), *others = part.codec.split(text)
        rest = [word._replace(text=other, joined=joined) for other, joined in others]
        words[head : tail + 1] = [word._replace(text=own), *rest]
        report("unit", f"{target[measure.start : measure.stop]} → {name}")
    return [_with_thousands_kept(word, source, part.codec.languages) for word in words[len(part.delivered) :]]


def _with_thousands_kept(word: TargetWord, source: str, languages: Languages) -> TargetWord:
    text = word.text
    if any(map(str.isdigit, text)):
        for start, stop, form in reversed(list(misread_thousands(source, text, languages))):
            text = text[:start] + form + text[stop:]
    return word._replace(text=text)

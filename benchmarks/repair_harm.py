"""How often each rule of repair changes text, and how often the change is wrong. No punctuator takes part.

Written text is the truth. It goes through repair as it is, and again as a recogniser would give it: without case and
marks, and with its numbers spelt out by num2words.
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from num2words import num2words
from tqdm import tqdm

from laf_hf.source.repair.cleaning import Cleaning
from laf_hf.source.repair.disfluencies import Disfluencies, is_filler
from laf_hf.source.repair.numbers import Numbers
from laf_hf.source.repair.spelling import Respelling
from laf_hf.text.files import read_lines
from laf_hf.text.glossary import Case, Glossary
from laf_hf.text.literals import edges
from laf_hf.text.punctuation import as_recognised, ends_in_full_stop
from laf_hf.text.words import SourceWord

_NUMBERS = {
    "en": re.compile(r"(?P<unit>\$?)(?P<whole>0|[1-9]\d{0,2}(?:,\d{3}){1,3}|[1-9]\d{0,8})(?:\.(?P<decimals>\d+))?"),
    "de": re.compile(r"(?P<unit>)(?P<whole>0|[1-9]\d{0,2}(?:\.\d{3}){1,3}|[1-9]\d{0,8})(?:,(?P<decimals>\d+))?"),
}
_GROUPED = re.compile(r"(?<=\d)[ \u00a0\u202f](?=\d{3}\b)")
_CLOCK = re.compile(r"(1?\d):([0-5]\d)")
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_NAMES = 200
_MARKS = ".,;:!?…"


class Tally:
    """For each rule: how often it acted, and the places where that was wrong."""

    def __init__(self) -> None:
        self.acted = Counter[str]()
        self.written_in_digits = self.in_digits = 0  # numbers from ten up, and those that get their digits back
        self.in_halves = 0  # those of them that come back as two numbers
        self.wrong = defaultdict[str, list[str]](list)

    def add(self, rule: str, is_wrong: bool, written: Sequence[str], place: int, got: str = "") -> None:
        self.acted[rule] += 1
        if is_wrong:
            self.wrong[rule].append(f"{' '.join(written[max(0, place - 5) : place + 4])}  =>  {got}")


@cache
def spoken(word: str, language: str) -> tuple[tuple[str, ...], float | None]:
    """The bare words that are said for a written one, and its value if it is a number in digits."""
    core = edges(word)[1]
    if language == "en" and (clock := _CLOCK.fullmatch(core)):
        minutes = "" if clock[2] == "00" else "oh " * clock[2].startswith("0") + num2words(int(clock[2]))
        return tuple(f"{num2words(int(clock[1]))} {minutes}".replace("-", " ").split()), None
    if not (match := _NUMBERS[language].fullmatch(core)):
        return tuple(as_recognised(word).split()), None
    whole = int(re.sub(r"\D", "", match["whole"]))
    is_year = core.isdigit() and 1500 <= whole < 2100
    text = num2words(whole, lang=language, to="year" if is_year else "cardinal")
    if match["decimals"]:
        digits = [num2words(int(digit), lang=language) for digit in match["decimals"]]
        text = " ".join([text, "point" if language == "en" else "komma", *digits])
    text += (" percent" if language == "en" else " prozent") * ("%" in word) + " dollars" * bool(match["unit"])
    return tuple(re.findall(r"\w+", text.lower())), float(f"{whole}.{match['decimals'] or 0}")


def bare_words(written: Sequence[str], language: str) -> list[SourceWord]:
    """Each has the place of its written word. `start` and `end` count the spoken words."""
    said = ((text, place) for place, word in enumerate(written) for text in spoken(word, language)[0])
    return [SourceWord(text, False, at, at, None, place, True, True, True) for at, (text, place) in enumerate(said)]


def is_said(digits: str, words: Sequence[str], language: str) -> bool:
    """Whether num2words spells the number with these words, but for "and" and the like."""

    def plain(text: str) -> str:
        text = re.sub(r"\b(and|und)\b|\W", "", re.sub(r"\boh\b", "zero", text.lower()))
        text = re.sub(r"^(a|one|eine?)(?=hund|thousand|tausend|million)", "", text)
        return (
            text.replace("ß", "ss").replace("zwo", "zwei").replace("hundertund", "hundert").replace("sendund", "send")
        )

    whole, _, decimals = digits.replace(",", ".").partition(".")
    spellings = [num2words(int(whole), lang=language)]
    if 1100 <= int(whole) < 10_000 and not decimals:  # "fifteen hundred", "neunzehnhundertzehn"
        hundreds, rest = divmod(int(whole), 100)
        parts = [num2words(number, lang=language) if number else "" for number in (hundreds, rest)]
        spellings.append(("hundred" if language == "en" else "hundert").join(parts))
    if decimals:
        point = "point" if language == "en" else "komma"
        endings = (
            [num2words(int(digit), lang=language) for digit in decimals],
            [num2words(int(decimals), lang=language)],
        )
        spellings = [" ".join([spellings[0], point, *ending]) for ending in endings]
    return plain(" ".join(words)) in map(plain, spellings)


def audit_numbers(written: Sequence[str], bare: list[SourceWord], language: str, tally: Tally) -> None:
    """A number is wrong if it has another value than the written one, is part of one, or reaches over a mark.

    Where the writer used words too, it is wrong unless its digits spell those words again. So a year is wrong there.
    """
    tally.written_in_digits += sum((spoken(word, language)[1] or 0) >= 10 for word in written)
    previous = -1  # the place of the last number
    for word in Numbers(language).push(bare, True):
        said = bare[int(word.start) : int(word.end) + 1]
        if word.text == said[-1].text:
            continue
        is_large = (spoken(written[word.place], language)[1] or 0) >= 10
        tally.in_digits += is_large and word.place != previous
        tally.in_halves += is_large and word.place == previous
        previous = word.place
        places = range(said[0].place, word.place + 1)
        values = [value for place in places if (value := spoken(written[place], language)[1]) is not None]
        is_wrong = len(values) > 1 or any(written[place][-1] in _MARKS for place in places[:-1])
        if values and not is_wrong:
            scale = _SCALES.get(said[-1].text, 1) if spoken(written[word.place], language)[1] is None else 1
            got = float(word.text.replace(",", "."))
            # "21 billion 735 million" is right for 21,735,000,000.
            groups: Sequence[str | float] = f"{values[0]:,.0f}".split(",") if values[0] >= 10**6 else []
            if 1500 <= values[0] < 2100:  # and "19 84" for the year that was said so
                groups = divmod(values[0], 100)
            is_wrong = abs(got - values[0] * scale) > 1e-6 and got not in map(float, groups)
        elif not values:
            is_wrong |= not is_said(word.text, [item.text for item in said], language)
        is_wrong |= any(":" in edges(written[place])[1] for place in places) and len(word.text) > 2
        tally.add("Numbers become digits", is_wrong, written, word.place, word.text)


def audit_disfluencies(
    written: Sequence[str], words: list[SourceWord], language: str, is_verbatim: bool, form: str, tally: Tally
) -> None:
    """It is wrong to drop a name, a repeat that an editor has kept, or the first word of a sentence."""
    stage = Disfluencies(language)
    stage.push(words, True)
    for word in stage.left_out:
        place = word.place
        own = edges(written[place])[1]
        before = written[place - 1] if place else "."
        if is_filler(word.text, language):
            is_name = own.isupper() or (own.istitle() and before[-1].isalnum() and written[place][-1].isalnum())
            tally.add(f"Fillers go, {form}", is_name, written, place, word.text)
        else:
            is_meant = not is_verbatim or (ends_in_full_stop(before) and not before.endswith(("..", "…")))
            tally.add(f"Stutters go, {form}", is_meant, written, place, word.text)


def audit_cleaning(written: Sequence[str], words: list[SourceWord], counts: Counter[str], tally: Tally) -> None:
    """It is wrong to lower a word that the text mostly has in capitals."""
    for word in Cleaning().push(words, True):
        if word.lacks_case and word.text != written[word.place]:
            own = edges(written[word.place])[1]
            is_acronym = len(own) > 1 and counts[own] > max(2, counts[own.lower()] + counts[own.title()])
            tally.add("Capitals are lowered", is_acronym, written, word.place, word.text)


def names_in(text: str) -> Glossary:
    """The words that most often have a capital in mid-sentence, as a user would list them."""
    counts = Counter(re.findall(r"(?<=[a-z,] )[A-Z][A-Za-z]+\b(?!')", text))
    return Glossary((name, name) for name, _ in counts.most_common(_NAMES) if not is_filler(name, "en"))


def audit_names(
    written: Sequence[str], bare: list[SourceWord], names: Glossary, counts: Counter[str], tally: Tally
) -> None:
    """A name is wrong where the text has it in lower case, or where a word that mostly is opens a sentence."""
    for match in names.find(written, False, Case("en", is_cased=True, opens=True))[0]:
        name = match.term.source
        opens = not match.start or ends_in_full_stop(written[match.start - 1])
        is_plain = written[match.start].islower() or (opens and name.istitle() and counts[name.lower()] > counts[name])
        tally.add("Names are found, written", is_plain, written, match.start, match.term.source)
    for word in Respelling(names, "en").push(bare, True):
        if word.is_term:
            tally.add("Names are respelt, bare", written[word.place].islower(), written, word.place, word.text)


def paragraphs(path: Path, language: str, every: int) -> Iterator[list[str]]:
    for line in tqdm(list(read_lines(path))[::every], desc=path.name, disable=None):
        yield (_GROUPED.sub("", line) if language == "de" else line).split()


def audit(path: Path, is_verbatim: bool, every: int) -> tuple[int, Tally]:
    language = path.suffix[1:]
    tally = Tally()
    size = 0
    text = path.read_text("utf-8")
    counts = Counter(re.findall(r"\w+", text))
    names = names_in(text)
    for written in paragraphs(path, language, every):
        size += len(written)
        words = [SourceWord(text, False, 0, 0, None, place) for place, text in enumerate(written)]
        bare = bare_words(written, language)
        audit_cleaning(written, words, counts, tally)
        audit_disfluencies(written, words, language, is_verbatim, "written", tally)
        audit_disfluencies(written, bare, language, is_verbatim, "bare", tally)
        audit_numbers(written, bare, language, tally)
        if language == "en":  # German gives every noun a capital
            audit_names(written, bare, names, counts, tally)
    return size, tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edited", nargs="*", type=Path, help="texts that hold no stutter, named *.en or *.de")
    parser.add_argument("--verbatim", nargs="+", type=Path, default=[], help="transcripts that keep them")
    parser.add_argument("--every", type=int, default=1, help="take every so many lines")
    parser.add_argument("--show", action="store_true", help="list the wrong changes")
    args = parser.parse_args()
    print("| Text | Words | Rule | Changes | Wrong |")
    for path in [*args.edited, *args.verbatim]:
        size, tally = audit(path, path in args.verbatim, args.every)
        print(f"| {path.name} | {size} | Numbers from ten up, and those left in words | ", end="")
        print(f"{tally.written_in_digits} | {tally.written_in_digits - tally.in_digits} |")
        print(f"| {path.name} | {size} | Years, and the like, left as two numbers | {tally.in_halves} | |")
        for rule, count in sorted(tally.acted.items()):
            print(f"| {path.name} | {size} | {rule} | {count} | {len(tally.wrong[rule])} |", flush=True)
            if args.show:
                print(*(f"    {rule}: {case}\n" for case in tally.wrong[rule]), sep="", end="")


if __name__ == "__main__":
    main()

"""What a subtitle file says: each word once, and the stretches of them that no sentence runs out of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from laf_hf.subtitles.breaks import needs_next_word
from laf_hf.subtitles.cues import FORMATS, Cue
from laf_hf.subtitles.files import Subtitle, SubtitleFile
from laf_hf.subtitles.markup import WORDS, Token, plain, tokens_of, voice_of
from laf_hf.subtitles.speakers import speakers_labels
from laf_hf.text.languages import base_code
from laf_hf.text.punctuation import ends_sentence, is_punctuated
from laf_hf.text.scripts import has_unspaced
from laf_hf.text.words import TimedWord, share_time

_ROLLS_WITHIN = 150  # milliseconds from one cue's end to the start of one that repeats it
_PAUSE = 1000  # milliseconds
_ALSO_IN_A_SENTENCE = {"Sie", "Ihnen", "Ihr", "Ihre", "Will", "May"}  # with their capitals
DOTS = ("...", "…")
STOPS = ".,;:!?…。，"
_BREAKS_OFF = (*DOTS, "-", "–", "—")


@dataclass(eq=False)
class Word:
    """A word where it is first shown.

    Args:
        cue, line, run: Its cue's index, its line in that, and how many tags, marks and lines come before it there.
        opens: A dash or a bracket stands before it, so that its sentence begins here.
    """

    token: Token
    cue: int
    line: int
    run: int
    speaker: str | None
    opens: bool = False
    joined: bool = False
    start: float = 0.0
    end: float = 0.0

    @property
    def timed(self) -> TimedWord:
        is_stop = self.joined and not self.token.text.strip(STOPS)
        return TimedWord(" " * (not self.joined) + self.token.text, self.start, self.end, self.speaker, is_stop)

    def is_stop_of(self, word: "Word") -> bool:
        """Whether it is only punctuation, which a sound parts from that word."""
        is_beside = (self.cue, self.line) == (word.cue, word.line) and self.run > word.run + 1  # two brackets
        return is_beside and not self.token.text.strip(STOPS)


@dataclass
class Script:
    """A file's cues, taken apart.

    Attributes:
        tokens: Each cue's.
        words: Each cue's, without those that it repeats from the one before.
        repeats: In rolling captions, the token at which each repeated word was first shown.
    """

    file: SubtitleFile
    tokens: list[list[Token]] = field(default_factory=list)
    words: list[list[Word]] = field(default_factory=list)
    repeats: dict[Token, Token] = field(default_factory=dict)

    @classmethod
    def of(cls, file: SubtitleFile, lang: str | None = None) -> "Script":
        labels = speakers_labels([plain(subtitle.text, file.syntax) for subtitle in file.subtitles], lang)
        tokens = [tokens_of(subtitle.text, file.syntax, labels) for subtitle in file.subtitles]
        script = cls(file, tokens, repeats=_repeats(file.subtitles, tokens))
        for index, subtitle in enumerate(file.subtitles):
            words = [word for word in _words(tokens[index], index, subtitle) if word.token not in script.repeats]
            start, end = sorted((subtitle.start / 1000, subtitle.end / 1000))
            for word, span in zip(words, share_time((word.token.text for word in words), start, end), strict=True):
                word.start, word.end = span
            script.words.append(words)
        return script

    def stretches(self, lang: str) -> Iterator[list[Word]]:
        """Speech runs on from cue to cue, even past a sound. Each sound and each line of a song stands alone."""
        subtitles = self.file.subtitles
        order = sorted(range(len(subtitles)), key=lambda index: (subtitles[index].style, subtitles[index].start))
        words = [word for index in order for word in self.words[index]]
        ordinary = {_letters(word.token.text) for word in words if word.token.text.islower()}
        copies = set() if self.repeats else self._copies(order)
        open_stretches: dict[str, list[Word]] = {}
        for word in words:
            stretch = open_stretches.setdefault(word.token.kind, [])
            if stretch and self._parts(stretch[-1], word, ordinary, copies, lang):
                yield stretch
                stretch = open_stretches[word.token.kind] = []
            if stretch and (stretch[-1].cue, stretch[-1].line) != (word.cue, word.line):
                word.joined = has_unspaced(stretch[-1].token.text[-1]) and has_unspaced(word.token.text[0])
            word.joined |= bool(stretch) and word.is_stop_of(stretch[-1])
            stretch.append(word)
        yield from open_stretches.values()

    def transcript(self) -> str:
        """In paragraphs."""
        cues = []
        for subtitle, tokens in zip(self.file.subtitles, self.tokens, strict=True):
            repeated = max((at for at, token in enumerate(tokens, start=1) if token in self.repeats), default=0)
            lines: list[str] = [""]
            speakers = [subtitle.speaker]
            for token in tokens[repeated:]:
                if token.kind in ("line", "turn", "label") or voice_of(token):
                    lines.append("")
                    speakers.append(voice_of(token) or speakers[-1])
                if token.kind == "label":
                    speakers[-1] = token.text.rstrip(" :") or speakers[-1]
                else:
                    lines[-1] += "- " if token.kind == "turn" else token.text
            shown = [(" ".join(line.split()), name) for line, name in zip(lines, speakers, strict=True)]
            if shown := [(line.replace("\u2060", ""), name) for line, name in shown if line.strip("- ")]:
                texts, names = zip(*shown, strict=True)
                cues.append(Cue(subtitle.start, subtitle.end, list(texts), speakers=names))
        return "".join(FORMATS["txt"].write(sorted(cues, key=lambda cue: cue.start)))

    def _copies(self, order: Sequence[int]) -> set[int]:
        """The cues that show one text together or in a row, as a sign does in layers, or frame by frame as it moves."""
        copies: set[int] = set()
        latest: dict[tuple[str, ...], int] = {}
        for index in order:
            cue = self.file.subtitles[index]
            key = cue.style, *(word.token.text for word in self.words[index])
            if key in latest and cue.start <= self.file.subtitles[latest[key]].end + _ROLLS_WITHIN:
                copies |= {latest[key], index}
            latest[key] = index
        return copies

    def _parts(self, last: Word, word: Word, ordinary: set[str], copies: set[int], lang: str) -> bool:
        """Whether a sentence surely ends between the two. The source stream finds the other ends."""
        is_new_speaker = word.speaker not in (None, last.speaker) and (last.speaker or not word.token.text.islower())
        if word.opens or is_new_speaker:
            return True
        if (word.cue, word.line) == (last.cue, last.line):
            return False
        before, cue = self.file.subtitles[last.cue], self.file.subtitles[word.cue]
        is_new_cue = word.cue != last.cue
        is_beside = before.style != cue.style or before.start == cue.start < before.end
        if is_new_cue and (word.token.kind != "speech" or is_beside or not copies.isdisjoint((last.cue, word.cue))):
            return True
        text, following = last.token.text, word.token.text
        if text.endswith(_BREAKS_OFF):
            return is_new_cue and not following[0].islower()
        if is_punctuated(text):
            ends = ends_sentence([], text, lang)  # None after what may be an abbreviation, such as "Hmm."
            return following.istitle() and needs_next_word(following, lang) if ends is None else ends
        # Titles and signs have no stop, so only a capital shows where the next begins. It may also be a name's.
        first = _letters(following.partition("'")[0].partition("’")[0])
        if not first.istitle() or len(first) < 2 or first in _ALSO_IN_A_SENTENCE or needs_next_word(text, lang):
            return False
        is_ordinary = first.lower() in ordinary and base_code(lang) != "de"  # whose nouns have capitals
        return needs_next_word(first, lang) or (is_new_cue and (is_ordinary or abs(cue.start - before.end) >= _PAUSE))


def in_format(file: SubtitleFile, form: str) -> str:
    return Script.of(file).transcript() if form == "txt" else file.as_format(form)


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word))


def _words(tokens: Sequence[Token], index: int, subtitle: Subtitle) -> Iterator[Word]:
    speaker = subtitle.speaker
    line = run = 0
    opening: set[str] = set()  # the kinds of word whose next one opens a sentence
    joined = False
    for token in tokens:
        if token.kind in WORDS:
            yield Word(token, index, line, run, speaker, token.kind in opening, joined)
            opening.discard(token.kind)
        elif token.kind != "space":
            run += 1
            line += token.kind == "line"
            opening.update(WORDS if token.kind == "turn" else ("sound", "lyric") if token.kind == "mark" else ())
            speaker = (token.text.rstrip(" :") if token.kind == "label" else voice_of(token)) or speaker
        joined = token.kind in WORDS or (joined and token.kind == "tag")


def _repeats(subtitles: Sequence[Subtitle], tokens: Sequence[Sequence[Token]]) -> dict[Token, Token]:
    """In rolling captions a cue opens with the last lines of the one before. Elsewhere a repeat was said twice."""
    repeats: dict[Token, Token] = {}
    cues = [(cue, list(_words(own, 0, cue))) for cue, own in zip(subtitles, tokens, strict=True)]
    rolled = []  # for each cue that follows at once
    for (before, old), (cue, new) in pairwise(item for item in cues if item[1]):
        if before.start < cue.start <= before.end + _ROLLS_WITHIN:
            texts = [word.token.text for word in new]
            starts = (at for at, word in enumerate(old) if not at or word.line != old[at - 1].line)
            ends = (old[at:] for at in starts)
            same = next((end for end in ends if [word.token.text for word in end] == texts[: len(end)]), [])
            for first, again in zip(same, new, strict=False):
                repeats[again.token] = repeats.get(first.token, first.token)
            if len(same) < max(len(old), len(new)):  # the same cue again shows nothing either way
                rolled.append(bool(same))
    return repeats if any(rolled) and 2 * sum(rolled) >= len(rolled) else {}

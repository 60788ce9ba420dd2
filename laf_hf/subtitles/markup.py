"""A cue's text as tokens: the words, and the tags, dashes, labels and brackets that stay where they are."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import regex

from laf_hf.subtitles.sounds import has_word_for_sound
from laf_hf.text.scripts import split_run


class Syntax(NamedTuple):
    """`pattern` finds a tag, a line break or an escape, in groups of those names."""

    pattern: re.Pattern[str]
    line_break: str
    escape: Callable[[str], str]


# SRT and ASS have no escapes, so an invisible word joiner keeps text from being taken for a tag or a time.
_LIKE_MARKUP = re.compile(r"<(?=[/a-zA-Z])|\{|&(?=#?\w+;)|--(?=>)|\\(?=[Nnh])")
_ENTITY = r"&#?\w{1,30};"
_DRAWING = r"\{[^{}]*\\p[1-9][^{}]*\}[^{]*"
_RUBY = r"<rt>[^<]*"  # it spells out the source's characters
SYNTAXES = {
    "srt": Syntax(
        re.compile(
            rf"(?P<tag></?[a-zA-Z][^<>\n]*>|\{{(?:\\|[a-zA-Z]:)[^{{}}\n]*\}})|(?P<line>\n|\\N)|(?P<escape>{_ENTITY}|\\h)"
        ),
        "\n",
        lambda text: _LIKE_MARKUP.sub("\\g<0>\u2060", text),
    ),
    "vtt": Syntax(
        re.compile(rf"(?P<tag>{_RUBY}|<[/\w][^<>\n]*>|\{{\\[^{{}}\n]*\}})|(?P<line>\n)|(?P<escape>{_ENTITY})"),
        "\n",
        lambda text: html.escape(text, quote=False),
    ),
    "ass": Syntax(
        re.compile(rf"(?P<tag>{_DRAWING}|\{{[^{{}}]*\}})|(?P<line>\\N)|(?P<escape>\\[hn])"),
        r"\N",
        lambda text: text.translate({ord("{"): "｛", ord("}"): "｝"}).replace("\\", "\\\u2060"),
    ),
}

Kind = Literal["speech", "sound", "lyric", "mark", "turn", "label", "space", "line", "tag"]
WORDS = ("speech", "sound", "lyric")

_SOUND = regex.compile(
    r"\[[^\[\]]*\]|【[^【】]*】"
    # Round brackets inside a sentence are a part of it, unless they hold a word for a sound.
    r"|(?<=(?:^|[\n.!?…:\])])[\s>–—-]{0,9})[(（][^()（）]*[)）](?![,.;:]| *\p{Ll})"
)
_SHORT_ASIDE = regex.compile(r"(?<!\w)\(\p{L}+(?: \p{L}+){0,2}\)(?!\w)")
_MANNER = regex.compile(r"[(\[](?:[\p{Ll} ]{4,}|[\p{Lu} ]{4,})[)\]]")  # in a label, unlike "(V.O.)" or "(Acme)"
_NAME = r"\p{Lu}[\p{L}.'’_-]{0,30}(?: [\p{Lu}\d#][\p{L}\d.'’_-]{0,30}){0,2}"
_BRACKETED_NAME = regex.compile(rf"\[{_NAME}\](?=\s*[¿¡\"'“«]?\p{{L}})")  # or a sound, such as "[Laughter]"
_LABEL = regex.compile(rf"(?<=(?:^|[\n\])])[\s>–—-]{{0,9}})({_NAME}|SPEAKER_\d+)(?: ?[(\[][^\n()\[\]]*[)\]])? ?:(?!\S)")
_TURN = regex.compile(r"(?<=(?:^|\n)[ \t]{0,9})(?:[-‐–—]+(?![\d-])|>>+)|(?<=[.!?…] )(?:[-–](?= )|>>+)")
_NOTES = regex.compile(r"[♪♫♬♩🎵🎶]+|(?<=^|\n)#(?= )|(?<= )#(?=\n|$)")
_ELLIPSIS = regex.compile(r"(?<=^\s*)(?:\.\.\.|…)(?= ?\p{L})")
_DIRECTION = regex.compile(r"(?<=^|\n)\p{Bidi_Control}+")  # some files open each line with `&lrm;`
_STYLE = re.compile(r"<(/?)([ibu])>|\\([ibu])([01])(?!\d)")
_VOICE = re.compile(r"<v(?:\.\S+)? +([^<>]+)>")
_CLOSING_TAG = re.compile(r"</|\\[ibus]0")
_POSITION = re.compile(r"\\an\d")


@dataclass(eq=False)
class Token:
    """`raw` is as the file has it, and `text` as a viewer sees it.

    Args:
        kind: A `turn` is a speaker's dash, and a `mark` is a bracket, a note or the dots with which a cue goes on.
        stop: For a word, the punctuation at its end that a tag parts from the rest, as in `<i>Titanic</i>.`
    """

    kind: Kind
    raw: str
    text: str = ""
    stop: str = ""


def voice_of(token: Token) -> str | None:
    """The speaker that a WebVTT tag names."""
    match = _VOICE.fullmatch(token.raw) if token.kind == "tag" else None
    return match and html.unescape(match[1].strip())


def labels_in(text: str) -> list[str]:
    """What may name a speaker. Only one in capitals or after `>>` surely does, unlike "Remember:"."""
    return [match[1] for match in _LABEL.finditer(_without_direction(text))]


def brackets_in(text: str) -> list[tuple[str, bool]]:
    """Each sound with its brackets, and whether it is written as a speaker's name would be."""
    text = _without_direction(text)
    return [
        (match[0], bool(_BRACKETED_NAME.match(text, match.start())) and not match[0].isupper())
        for match in _SOUND.finditer(text)
    ]


def plain(text: str, syntax: Syntax) -> str:
    return "".join(character for character, _ in _characters(text, syntax)[0])


def tokens_of(text: str, syntax: Syntax, labels: Collection[str] = ()) -> list[Token]:
    """A tag inside a word is moved to the nearer end of it. `labels` are speakers' names, with any brackets."""
    characters, tags = _characters(text, syntax)
    seen = "".join(character for character, _ in characters)
    tokens = []
    for kind, start, stop in _spans(_without_direction(seen), labels):
        if kind not in WORDS:
            for at, end in pairwise([start, *(at for at in range(start + 1, stop) if at in tags), stop]):
                tokens += tags.get(at, [])
                tokens.append(Token(kind, "".join(raw for _, raw in characters[at:end]), seen[at:end]))
            continue
        inside = [at for at in range(start, stop) if at in tags]
        before = []
        for at in inside:
            if at > start and (2 * at >= start + stop or _CLOSING_TAG.search(tags[at][0].raw)):
                break
            before.append(at)
        after = inside[len(before) :]
        tail = seen[after[-1] : stop] if after and not any(map(str.isalnum, seen[after[-1] : stop])) else ""
        tokens += [tag for at in before for tag in tags[at]]
        tokens.append(Token(kind, "".join(raw for _, raw in characters[start:stop]), seen[start:stop], tail))
        tokens += [tag for at in after for tag in tags[at]]
    return tokens + tags.get(len(seen), [])


def converted(text: str, syntax: Syntax, form: str) -> str:
    """For another format. Italics, bold and underlining are kept, and between SRT and ASS the alignment too."""
    other = SYNTAXES[form]
    lines = [""]
    for token in tokens_of(text, syntax):
        if token.kind == "line":
            lines.append("")
        elif token.kind != "tag":
            lines[-1] += other.escape(token.text)
        else:
            for slash, html_name, name, state in _STYLE.findall(token.raw):
                is_on = state == "1" if name else not slash
                name = name or html_name
                lines[-1] += f"{{\\{name}{is_on:d}}}" if form == "ass" else f"<{'/' * (not is_on)}{name}>"
            lines[-1] += "".join(f"{{{code}}}" for code in _POSITION.findall(token.raw) if form != "vtt")
    return other.line_break.join(filter(None, map(str.strip, lines)))


def _characters(text: str, syntax: Syntax) -> tuple[list[tuple[str, str]], dict[int, list[Token]]]:
    """Each character that is seen with its spelling in the file, and the tags by the character that they precede."""
    characters: list[tuple[str, str]] = []
    tags = defaultdict(list)
    end = 0
    for match in syntax.pattern.finditer(text):
        characters += [(character, character) for character in text[end : match.start()]]
        end = match.end()
        if match["tag"]:
            tags[len(characters)].append(Token("tag", match[0]))
        else:
            seen = "\n" if match["line"] else " " if match[0][0] == "\\" else html.unescape(match[0]).replace("\n", " ")
            characters += [(character, "" if at else match[0]) for at, character in enumerate(seen)]
    return characters + [(character, character) for character in text[end:]], dict(tags)


def _without_direction(text: str) -> str:
    """Such a mark counts as a space, or it would hide the dash, the label or the bracket after it."""
    return _DIRECTION.sub(lambda marks: " " * len(marks[0]), text)


def _spans(text: str, labels: Collection[str]) -> Iterator[tuple[Kind, int, int]]:
    notes = list(_NOTES.finditer(text))
    kinds: list[Kind] = ["speech"] * len(text)

    def paint(kind: Kind, start: int, stop: int) -> None:
        kinds[start:stop] = [kind] * (stop - start)

    def paint_brackets(match: regex.Match[str]) -> None:
        paint("mark", *match.span())
        if match[0] not in labels:
            paint("sound", match.start() + 1, match.end() - 1)

    if notes:  # a song may have begun in an earlier cue, or go on in the next
        is_closing = len(notes) == 1 and not text[notes[0].end() :].strip()
        paint("lyric", 0 if is_closing else notes[0].start(), len(text) if len(notes) % 2 else notes[-1].end())
    for match in (
        *_SOUND.finditer(text),
        *(aside for aside in _SHORT_ASIDE.finditer(text) if has_word_for_sound(aside[0])),
    ):
        paint_brackets(match)
    for match in (*notes, *_ELLIPSIS.finditer(text)):
        paint("mark", *match.span())
    for match in _TURN.finditer(text):
        paint("turn", *match.span())
    for match in _LABEL.finditer(text):
        if match[1].isupper() or match[1] in labels or text.endswith((">>", ">> "), 0, match.start()):
            paint("label", *match.span())
            if manner := _MANNER.search(text, *match.span()):
                paint_brackets(manner)
    for at, character in enumerate(text):
        if character.isspace() and kinds[at] != "label":
            kinds[at] = "line" if character == "\n" else "space"
    start = 0
    for kind, run in groupby(kinds):
        piece = text[start : start + len(list(run))]
        for part in split_run(piece) if kind in WORDS else piece if kind == "line" else [piece]:
            yield kind, start, start + len(part)
            start += len(part)

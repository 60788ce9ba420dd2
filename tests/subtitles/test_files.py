"""In a subtitle file only the words change. A stand-in translates, so that each word's place can be told."""

import re

import pysubs2
import pytest
import srt
import webvtt
from helpers import fake, toy
from hypothesis import given
from hypothesis import strategies as st

from laf_hf.decoding.sentence import Settings
from laf_hf.source.options import Options
from laf_hf.subtitles.breaks import Layout
from laf_hf.subtitles.files import SubtitleFile
from laf_hf.subtitles.script import Script, in_format
from laf_hf.subtitles.translating import FileTranslator, Shown
from laf_hf.text.words import join_words

ASS = """[Script Info]
; Made for a test
Title: eins, zwei

[V4+ Styles]
Format: Name, Fontname, Fontsize
Style: Sign,Arial,16.50

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,eins zwei
Dialogue: 0,0:00:01.00,0:00:02.00,Default,Ada,0000,0,0,,{\\an8\\i1}«eins» «zwei»{\\i0}\\N«drei»
Dialogue: 1,0:00:01.50,0:00:03.00,Sign,,0,0,0,,{\\p1}m 0 0 l 9 9{\\p0}{a note}«neun»
Dialogue: 0,0:00:02.00,0:00:03.00,Default,Ada,0,0,0,,«vier»\\h«fünf»

[Fonts]
"""
VTT = """WEBVTT - eins zwei
Language: de

STYLE
::cue(b) { color: red }

REGION
id:eins width:40%

zwei
00:01.000 --> 00:00:02.50 region:eins  align:left
<v.loud Ada Ott>«eins» <b>«zwei»</b></v>

NOTE drei
vier

00:03.000 --> 00:04.000

00:05.000 --> 00:06.000 line:0
- <c.red>«drei»</c>
- «vier» <00:05.500>«fünf»"""
SRT = """0
00:00:01 --> 00:00:02,04 X1:40 X2:600
{\\an8}<font color="#00ff00">[«eins»]</font>

7
00:00:03.000 --> 00:00:04.000

00:00:05,000 --> 00:00:06,000
ADA («fünf»): «zwei» «drei»
♪ «vier» ♪

9
00:00:07,000 --> 00:00:08,000
[Ada] <i>«fünf»</i>

10
00:00:09,000 --> 00:00:10,000
♪♪
"""
ENGLISH = dict(zip(toy.GERMAN, toy.ENGLISH, strict=True))


def as_srt(*texts, gap=100, step=2000):
    times = ((step * number, step * number + step - gap) for number in range(len(texts)))
    stamps = (map(pysubs2.formats.subrip.SubripFormat.ms_to_timestamp, pair) for pair in times)
    return "".join(
        f"{n}\n{a} --> {b}\n{text}\n\n" for n, ((a, b), text) in enumerate(zip(stamps, texts, strict=True), 1)
    )


@pytest.fixture(scope="module")
def translate():
    """Gives the new texts of some cues, and the sentences that were asked for. By default, words are put in `*`."""
    runtime = toy.translator(source_lang="en", target_lang="en").runtime

    def run(text, model=lambda sentence: " ".join(f"*{word}" for word in sentence.split()), joined=False):
        asked = []

        class StandIn(FileTranslator):
            def _translations(self, sentences):
                asked.extend(join_words(sentence.source) for sentence in sentences)
                return ([Shown(word, joined) for word in model(said).split()] for said in asked)

        translator = StandIn(runtime, Settings.of(runtime), Options("auto", repair=False), lambda *_: None)
        return [cue.text for cue in translator.translate(SubtitleFile.parse(text)).subtitles], asked

    return run


@pytest.mark.parametrize(
    ("name", "marked"), [("a.ass", ASS), ("a.vtt", VTT), ("a.srt", SRT)], ids=["ass", "vtt", "srt"]
)
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("utf-8-sig", "\r")])
def test_every_character_but_the_words_stays(laf, tmp_path, name, marked, encoding, line_end):
    (path := tmp_path / name).write_bytes(re.sub("[«»]", "", marked).replace("\n", line_end).encode(encoding))
    expected = re.sub("«(.*?)»", lambda match: ENGLISH[match[1]], marked)
    assert laf("translate", path, "--model", toy.FORMAT_1, "--no-repair") == expected


@pytest.mark.parametrize(
    ("cues", "sentences"),
    [
        (["We went to", "[door closes]", "the shop."], ["We went to the shop.", "door closes"]),
        (["- Are you\nready?\n- Not yet", "- I am."], ["Are you ready?", "Not yet", "I am."]),
        (["Ask Mrs.", "Green. Or ask", "Bill instead."], ["Ask Mrs. Green.", "Or ask Bill instead."]),
        (["♪ the night ♪\n♪ is long ♪", "Is that you?"], ["the night", "is long", "Is that you?"]),
        (["I thought...", "...that you left."], ["I thought... that you left."]),
        (["I was going to--", "Don't.", "It is—", "was mine."], ["I was going to--", "Don't.", "It is— was mine."]),
        (["Hmm.", "I see."], ["Hmm.", "I see."]),
        (["Chapter one", "The ship sank."], ["Chapter one", "The ship sank."]),
        (["ADA: We can", "BOB: never go."], ["We can", "never go."]),
        (["Ada Ott: We can", "Ada Ott: never go."], ["We can never go."]),
        (
            ["Remember: it is (very) cold.", "-5 at night.", "Go.", "Go!"],
            ["Remember: it is (very) cold.", "-5 at night.", "Go.", "Go!"],
        ),
        (["[Laughter] Thank you.", "[Alba] Sit.", "[James] No."], ["Thank you.", "Laughter", "Sit.", "No."]),
        (["[Alba Sighs] Fine.", "[Beifall] Danke."], ["Alba Sighs", "Fine.", "Beifall", "Danke."]),
        (
            ["[Door Closes] It is me.", "[Crash] Oh.", "[Baker] No."],
            ["Door Closes", "It is me.", "Oh.", "Crash", "No."],
        ),
        (["[Faith] Go."] * 3, ["Go."] * 3),
        (["MAN (whispering): Be quiet.", "JOHN (V.O.): No."], ["Be quiet.", "whispering", "No."]),
        ([">> Mary Green: I do not [inaudible] agree."], ["I do not agree.", "inaudible"]),
        (["We wanted (Laughter) a boat."], ["We wanted a boat.", "Laughter"]),
        (["[Rain] Come in.", "[Rain]"], ["Rain", "Come in.", "Rain"]),
        (["It is <i>Ti</i>tanic &amp; more."], ["It is Titanic & more."]),
    ],
)
def test_the_model_gets_whole_sentences_and_nothing_else(translate, cues, sentences):
    assert translate(as_srt(*cues))[1] == sentences


def test_a_sentence_is_shared_out_at_its_phrases_and_not_after_an_article(translate):
    texts, _ = translate(
        as_srt("Als wir endlich ankamen,", "war das Haus", "der alten Dame leer."),
        lambda _: "When we came, the house of the old lady was quite empty.",
    )
    assert texts[0] == "When we came," and texts[1].startswith("the house") and not texts[1].endswith(" the")


def test_a_sound_stays_in_its_place_and_parts_no_name(translate):
    texts, _ = translate(as_srt("MAN (whispering): We wanted (Laughter) a boat."))
    assert texts == ["MAN (*whispering):\n*We *wanted (*Laughter) *a *boat."]
    [text], _ = translate(
        as_srt("Mary Green, (sighs) go."), lambda said: "Du, Mary Green." if "go" in said else "seufzt"
    )
    assert "Mary Green" in text


def test_a_stop_after_a_sound_stays_and_takes_no_word_with_it(translate):
    texts, _ = translate(as_srt("I agree [inaudible].", "It sank (Laughter), then."))
    assert texts == ["*I *agree [*inaudible].", "*It *sank (*Laughter), *then."]


def test_a_short_translation_leaves_no_cue_and_no_line_empty(translate):
    texts, _ = translate(as_srt("<i>well you</i>\n<i>see it</i>", "is not", "so at all."), lambda _: "No.")
    assert texts == ["<i>No.</i><i></i>", "No.", "No."]


def test_the_dots_with_which_a_cue_goes_on_stay(translate):
    texts, _ = translate(as_srt("Ich dachte...", "...du wärst weg."), lambda _: "I thought, you had gone.")
    assert texts == ["I thought...", "...you had gone."]


def test_a_cue_keeps_its_source_if_the_model_gives_nothing(translate):
    assert translate(as_srt("Hello &amp; <b>bye</b>."), lambda _: "")[0] == ["Hello &amp; <b>bye</b>."]


def test_a_line_that_has_grown_too_wide_is_broken_and_punctuation_stays_outside_a_tag(translate):
    texts, _ = translate(
        as_srt("We saw <i>Titanic</i>."), lambda _: "Last night, with all our friends, we watched Titanic."
    )
    assert texts == ["Last night, with all our friends,\nwe watched <i>Titanic</i>."]


def test_sounds_and_titles_keep_their_capitals_and_get_no_stop(translate):
    texts, _ = translate(as_srt("[DOOR CLOSES]", "(sighs)"), lambda _: "Some noise.")
    assert texts == ["[SOME NOISE]", "(Some noise)"]


def test_the_model_adds_no_speakers_dash(translate):
    assert translate(as_srt("- Stop it.", "Go on."), lambda _: "- Nein.")[0] == ["- Nein.", "Nein."]


def test_the_spaces_are_the_translations_own(translate):
    assert translate(as_srt("M.\xa0Roux dort."), lambda _: "He is asleep.")[0] == ["He is asleep."]
    assert translate(as_srt("I am <b>here</b> now."), lambda _: "我 在 这 里 。", joined=True)[0][0].count(" ") == 0
    texts, asked = translate(as_srt("我在<b>这里</b>", "等你。"), lambda _: "I am right here, waiting.")
    assert re.sub("<.*?>", "", " ".join(texts)) == "I am right here, waiting." and len(asked) == 1


@pytest.mark.parametrize(
    "cues",
    [
        [" \nwe bake", "we bake\n ", "we bake\nsome bread", "some bread\n ", "some bread\ntoday."],
        ["we", "we bake", "we bake\nsome", "we bake\nsome bread", "some bread\ntoday."],
    ],
    ids=["by line", "by word"],
)
def test_rolling_captions_are_read_once_and_still_roll(translate, cues):
    text = "WEBVTT\n\n" + as_srt(*cues, gap=0, step=500).replace(",", ".")
    texts, asked = translate(text)
    assert asked == ["we bake some bread today."]
    assert texts == [re.sub(r"\S+", r"*\g<0>", cue).rstrip() for cue in cues]
    assert in_format(SubtitleFile.parse(text), "txt") == "we bake some bread today.\n"


def test_what_is_said_twice_is_no_rolling_caption(translate):
    assert translate(as_srt("No.", "No.", "Why?", "Go.", "Now.", gap=0))[1] == ["No.", "No.", "Why?", "Go.", "Now."]


@pytest.mark.parametrize("times", [(1, 3, 1, 3), (1, 2, 2, 3)], ids=["in layers", "frame by frame"])
def test_a_sign_that_is_drawn_twice_is_whole_each_time(translate, times):
    events = [(*times[:2], "closed for repairs"), (*times[2:], "closed for repairs"), (3, 4, "no entry")]
    lines = ("Dialogue: 0,0:00:0{}.00,0:00:0{}.00,Sign,,0,0,0,,{}\n".format(*event) for event in events)
    assert translate("[Events]\n" + "".join(lines))[1] == [text for *_, text in events]


def test_a_mark_of_direction_hides_no_dash_label_or_sound(translate):
    cues = ["- I was going\n- stop it", "ADA: Come here.", "(sighs)", "Fine."]
    marked = as_srt(*(re.sub("(?m)^", "&lrm;", cue) for cue in cues))
    assert translate(marked) == translate(as_srt(*cues))


def test_the_models_words_stay_text_in_each_format(translate):
    hostile = "<b>a</b> {Y:b} \\N &lt; 0:01 --> 0:02"
    for text in (
        as_srt("Hi."),
        "WEBVTT\n\n00:01.000 --> 00:02.000\nHi.",
        ASS.split("Comment")[0] + "Dialogue: 0,0:00:01.00,0:00:02.00,D,,0,0,0,,Hi.",
    ):
        file = SubtitleFile.parse(text)
        [written], _ = translate(text, lambda _: hostile + ".")
        [cue] = (new := file.with_texts({0: written})).subtitles
        assert " ".join(new.lines(cue)).translate(str.maketrans("｛｝", "{}")) == hostile + "."


PIECES = [
    "a",
    "bb.",
    "Cc",
    "dd,",
    " ",
    " ",
    "\n",
    "<i>",
    "</i>",
    "- ",
    "[",
    "]",
    "(",
    ")",
    "♪",
    "MAN: ",
    "...",
    "字",
    "&amp;",
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), max_size=6), st.integers(1, 9))
def test_whatever_a_cue_holds_its_tags_stay_and_no_word_is_lost(translate, cues, length):
    cues = [re.sub(r"\s*\n\s*", "\n", cue).strip() for cue in cues]
    numbers = iter(range(999))
    texts, asked = translate(as_srt(*cues), lambda _: " ".join(f"w{next(numbers)}" for _ in range(length)))
    assert [re.findall("</?i>", text) for text in texts] == [re.findall("</?i>", cue) for cue in cues]
    assert set(map(int, re.findall(r"(?i)w(\d+)", " ".join(texts)))) == set(range(length * len(asked)))
    assert not any(re.search(r"\n\s*\n|\A\n", text) for text in texts)


def test_another_format_gets_the_same_cues_with_their_italics():
    file = SubtitleFile.parse(re.sub("[«»]", "", ASS))
    cues = list(srt.parse(in_format(file, "srt")))
    assert [cue.content for cue in cues] == ["<i>{\\an8}eins zwei</i>\ndrei", "neun", "vier fünf"]
    assert [cue.start_time.in_milliseconds() for cue in webvtt.from_string(in_format(file, "vtt"))] == [
        1000,
        1500,
        2000,
    ]
    back = pysubs2.SSAFile.from_string(in_format(SubtitleFile.parse(in_format(file, "srt")), "ass"))
    assert (back[0].text, back[0].start, back[0].end) == ("{\\i1}{\\an8}eins zwei{\\i0}\\Ndrei", 1000, 2000)


def test_a_transcript_has_a_paragraph_for_each_speaker_and_no_endless_one():
    text = as_srt("ADA: We can", "<i>go.</i>", "BOB: No.\nADA: Yes.", *["It is a very long way to go there."] * 40)
    first, second, *rest = Script.of(SubtitleFile.parse(text)).transcript().split("\n\n")
    assert (first, second) == ("ADA: We can go.", "BOB: No.") and len(rest) == 3
    assert all(paragraph.strip().endswith("there.") and "\n" not in paragraph.strip() for paragraph in rest)


def test_the_work_for_one_huge_cue_grows_with_its_words(laf, monkeypatch, tmp_path):
    fake.install(monkeypatch, lambda source: toy.ids_of("".join(source.words)))
    toy.translator().save_pretrained(tmp_path / "model")
    calls, width = [], Layout.width
    monkeypatch.setattr(Layout, "width", lambda *arguments: calls.append(None) or width(*arguments))
    counts = []
    for sentences in (20, 80):
        (tmp_path / "a.srt").write_text(as_srt("Eins zwei drei vier. " * sentences))
        assert laf("translate", tmp_path / "a.srt", "--model", tmp_path / "model").count("vier") == sentences
        counts.append(len(calls) - sum(counts))
    assert counts[1] < 4.5 * counts[0]


@pytest.mark.download
@pytest.mark.parametrize(
    ("cue", "stressed"),
    [
        ("I did <i>not</i> take the money.", "<i>nicht</i>"),
        ("He has <i>already</i> sold the house.", "<i>bereits</i>"),
        ("They found <u>three bodies</u> in the river.", "<u>drei Leichen</u>"),
        ("We will meet <b>tomorrow</b> at the station.", "<b>morgen</b>"),
    ],
)
def test_emphasis_follows_its_word_to_another_place(t5_to_german, cue, stressed):
    runtime = t5_to_german.runtime
    translator = FileTranslator(runtime, Settings.of(runtime, "full"), Options(), lambda *_: None)
    file = SubtitleFile.parse(as_srt(cue))
    script = Script.of(file, "en")
    assert stressed in translator.texts(script, translator.sentences(script))[0]

"""A recogniser's text is turned into written text before the model gets it."""

import functools
import re
import shutil
import unicodedata
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from helpers import toy
from hypothesis import given
from hypothesis import strategies as st
from num2words import num2words
from transformers import BertConfig, BertModel, BertTokenizer

import laf_hf
from laf_hf import LafConfig, Translator
from laf_hf.source import ends
from laf_hf.source.options import Options
from laf_hf.source.punctuator import Punctuator, bundled_punctuator
from laf_hf.source.stream import SourceStream, Start, passages_of
from laf_hf.text.glossary import as_glossary
from laf_hf.text.punctuation import as_recognised
from laf_hf.text.tokenizer import train_tokenizer
from laf_hf.text.words import native_codec

CLEAN = [
    "No one said that that was true.",
    "NATO HQ had had twenty one calls, and Er is a name.",
    "I sold 3,500.50 iPhones to the U.S. in twenty twenty.",
    "Is it very, very cold in the ER?",
    "We we-rated it (see example.org/a_b).",
]


@functools.cache
def codec(language):
    tokenizer = train_tokenizer(["The Bridge"] * 9, 300)
    return native_codec(tokenizer, LafConfig(vocab_size=len(tokenizer), source_lang=language))


def pushed(words, language="en", punctuates=False, glossary=None):
    """What comes out at each word, and then at the end."""
    with patch.object(ends, "bundled_punctuator", bundled_punctuator if punctuates else lambda _: None):
        source = SourceStream(codec(language), {}, Options("auto", glossary=as_glossary(glossary)), Start())

    def released(text, final):
        return [word for passage in passages_of(source.push(text, final)) for word in passage.words]

    return [*(released(f" {word}", False) for word in words), released("", True)]


def repaired(text, *arguments, **options):
    return " ".join(word.text for words in pushed(text.split(), *arguments, **options) for word in words)


@given(st.lists(st.sampled_from(CLEAN), min_size=1, max_size=4))
def test_clean_text_is_left_as_it_is(sentences):
    assert repaired(" ".join(sentences), punctuates=True) == " ".join(sentences)


def test_clean_text_is_not_held_back():
    words = "I think that twenty one of the the-ists agree.".split()
    assert [[word.text for word in new] for new in pushed(words, punctuates=True)] == [*([w] for w in words), []]


@pytest.mark.parametrize(
    ("language", "said", "meant"),
    [
        ("en", "so um we uh we built this this thing", "So we built this thing"),
        ("en", "we have we have a plan", "We have a plan"),
        ("en", "no one said that that was very very good", "No one said that that was very very good"),
        ("en", "look at this this is new", "Look at this this is new"),
        ("en", "Um, the bridge is, uh, closed.", "The bridge is, closed."),
        (
            "de",
            "äh wir wir gehen um acht zu denen die die bücher haben",
            "Wir gehen um acht zu denen die die bücher haben",
        ),
        ("en", "about three hundred and forty seven customers", "About 347 customers"),
        ("en", "just two point five billion dollars in twenty twenty four", "Just 2.5 billion dollars in 2024"),
        ("en", "one of a hundred and five cats and a dog", "One of 105 cats and a dog"),
        ("en", "between twenty and thirty at this point", "Between 20 and 30 at this point"),
        ("de", "etwa dreihundertsiebenundvierzig kunden und ein hund", "Etwa 347 kunden und ein hund"),
        ("fr", "euh il a quatre-vingt-dix ans", "Il a 90 ans"),
        ("fr", "entre douze cents et deux mille trois cents ans", "Entre 1200 et 2300 ans"),
        ("de", "Ein Hu\xadnd lä\u200buft \ufeffschnell.", "Ein Hund läuft schnell."),
        ("de", unicodedata.normalize("NFD", "Er läuft."), "Er läuft."),
        ("fa", "می\u200cروم", "می\u200cروم"),
    ],
)
def test_what_was_meant(language, said, meant):
    assert repaired(said, language) == meant


@pytest.mark.parametrize(
    ("language", "said"),
    [
        ("en", "it grew two point six two point seven percent"),
        ("en", "some six hundred seven hundred points"),
        ("en", "now one hundred and thirty one hundred and thirty five"),
        ("en", "two hundred and thirty thousand two hundred and forty thousand"),
        ("en", "between two hundred and fifty thousand"),
        ("en", "at one point twenty people came"),
        ("en", "on the twenty first in the nineteen eighties"),
        ("en", "dial five five five"),
        ("en", "a million two hundred thousand people came"),
        ("de", "es sind eine million fünfhunderttausend euro"),
        ("en", "tens of thousands came in the twenty tens"),
        ("es", "cientos de miles de personas y miles de millones"),
        ("fr", "il coûte cinquante cents"),
        ("de", "nehmen sie zwei hundert milligramm tabletten"),
        ("de", "sie nahm komma fünfundzwanzig milligramm"),
        ("en", "at this point five milligrams are enough"),
        ("en", "let us go to point five"),
        ("en", "some three four hundred people"),
        ("fr", "à trois milles de la côte"),
        ("pt", "a mila chegou"),
        ("en", "thank you you may begin"),
        ("en", "he went to the er"),
        ("de", "deshalb sagen wir wir wollen das und und und"),
        ("de", "als im jahr zweitausend ein spekulant kam"),
    ],
)
def test_words_that_can_be_read_in_two_ways_stay_as_they_were_said(language, said):
    assert repaired(said, language).lower() == said


@pytest.mark.parametrize(
    ("language", "said", "meant"),
    [
        ("fr", "vingt pour cent", "20 pour cent"),
        ("es", "veinte por ciento", "20 por ciento"),
        ("it", "venti per cento", "20 per cento"),
        ("pt", "vinte por cento", "20 por cento"),
        ("fr", "pour cent vingt euros", "Pour 120 euros"),
        ("en", "between four hundred and six hundred million", "Between 400 and 600 million"),
        ("en", "thirty million thirty one million", "30 million 31 million"),
        ("en", "one million two hundred thousand people", "1200000 people"),
        ("en", "fifteen to twenty thousand people", "15 to twenty thousand people"),
        ("en", "in nineteen eighty four and in twenty oh five", "In 1984 and in 2005"),
        ("en", "by the end of twenty sixteen", "By the end of 2016"),
        ("en", "since nineteen eighty four", "Since 1984"),
        ("en", "our guidance for twenty twenty one", "Our guidance for 2021"),
        ("en", "from nineteen fourteen to nineteen eighteen", "From 1914 to 1918"),
        ("en", "between nineteen ninety and nineteen ninety five", "Between 1990 and 1995"),
        ("en", "the dose is ten point twenty five milligrams", "The dose is 10.25 milligrams"),
        ("en", "give him zero point oh five milligrams", "Give him 0.05 milligrams"),
        ("en", "the twenty twenty election", "The 2020 election"),
        ("en", "we have grown since twenty nineteen", "We have grown since 2019"),
        ("en", "from nineteen sixty one to nineteen sixty nine", "From 1961 to 1969"),
        ("en", "give her point five milligrams", "Give her 0.5 milligrams"),
        ("en", "it fell by point oh five percent", "It fell by 0.05 percent"),
        ("de", "null komma fünf statt zweihundert", "0,5 statt 200"),
        ("en", "in twenty twenty and twenty twenty five", "In 2020 and 2025"),
        ("en", "in twenty twenty and eight percent later", "In 2020 and eight percent later"),
        ("en", "at thirty and one week", "At 30 and one week"),
        ("en", "in seventeen seventy six", "In 1776"),
        ("en", "at one point five billion", "At 1.5 billion"),
        ("en", "room five uh five", "Room five five"),
    ],
)
def test_a_number_keeps_the_value_that_was_said(language, said, meant):
    assert repaired(said, language) == meant


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("it takes about fifteen twenty minutes", "It takes about 15 20 minutes"),
        ("take fifteen twenty milligram tablets", "Take 15 20 milligram tablets"),
        ("come back in fifteen twenty minutes", "Come back in 15 20 minutes"),
        ("over the last twenty twenty five years", "Over the last 20 25 years"),
        ("there were twenty thirty people", "There were 20 30 people"),
        ("buy twenty twelve ounce cans", "Buy 20 12 ounce cans"),
        ("see slides fifteen sixteen", "See slides 15 16"),
        ("a few hundred came at ten thirty", "A few hundred came at 10 30"),
        ("it costs nineteen ninety nine", "It costs 19 99"),
        ("the film starts twenty fifteen tonight", "The film starts 20 15 tonight"),
        ("we meet at nineteen forty five", "We meet at 19 45"),
        ("open until eighteen thirty", "Open until 18 30"),
        ("be there by twenty ten this evening", "Be there by 20 10 this evening"),
        ("take the twenty oh five train", "Take the 20 05 train"),
        ("from nineteen thirty until twenty fifteen", "From 19 30 until 20 15"),
        ("only nineteen ninety nine", "Only 19 99"),
        ("it is open until twenty thirty", "It is open until 20 30"),
        ("it leaves at twenty seventeen", "It leaves at 20 17"),
        ("we won twenty eighteen", "We won 20 18"),
        ("she was maybe twenty twenty one", "She was maybe 20 21"),
        ("at a price of nineteen ninety nine", "At a price of 19 99"),
        ("he needs one twenty five micrograms", "He needs 1 25 micrograms"),
        ("sold in twenty thirty countries", "Sold in 20 30 countries"),
    ],
)
def test_what_may_be_a_year_a_time_a_price_or_a_range_stays_two_numbers(said, meant):
    assert repaired(said) == meant


@pytest.mark.parametrize(
    ("said", "run"),
    [
        ("take two five hundred milligram tablets every six hours", "two five hundred"),
        ("he needs one twenty five micrograms of it", "1 25"),
        ("call me on five five five twenty twenty today", "five five five twenty twenty"),
        ("the score was twenty one nineteen", "twenty one nineteen"),
        ("give the patient point five milligrams", "point five"),
    ],
)
def test_no_mark_is_put_among_number_words(said, run):
    assert f" {run}" in repaired(said, punctuates=True).lower()


@given(st.integers(10, 999), st.integers(10, 999), st.sampled_from(["en", "fr", "es", "de", "it", "nl", "pt"]))
def test_two_amounts_in_a_row_make_no_third(first, second, language):
    """Unless their words are just those of the third, as in "one hundred twenty"."""

    def said(number):
        return as_recognised(num2words(number, lang=language)).replace("-", " ")

    def letters(text):
        return [word for word in text.split() if word not in ("and", "et", "y", "e")]

    both = f"{said(first)} {said(second)}"
    for number in map(int, re.findall(r"\d+", repaired(f"{both} minutes", language))):
        is_spelt = "".join(letters(said(number))) in "".join(letters(both))
        assert number in (first, second, first + second) or is_spelt


@pytest.mark.parametrize(
    ("language", "written"),
    [
        ("en", "This is our problem. How can we solve it?"),
        ("de", "Vielen Dank. Ich glaube, dass wir eine Lösung brauchen."),
    ],
)
def test_case_commas_and_ends_are_restored(language, written):
    assert repaired(as_recognised(written), language, punctuates=True) == written


@pytest.mark.parametrize(
    ("language", "written"), [("en", "The bridge is closed until Monday."), ("de", "Ein Hund läuft.")]
)
def test_capitals_become_ordinary_case(language, written):
    assert repaired(written.upper(), language, punctuates=True) == written


def test_a_term_restores_its_own_spelling():
    terms = ["PyTorch", "Hugging Face", "Formula One"]
    assert repaired("we use pytorch at hugging face for formula one", glossary=terms) == (
        "We use PyTorch at Hugging Face for Formula One"
    )


def test_an_ordinary_word_is_not_respelt_as_a_name():
    assert repaired("tell us who will get jobs in pytorch", glossary=["US", "WHO", "Will", "Jobs", "PyTorch"]) == (
        "Tell us who will get jobs in PyTorch"
    )


@given(st.lists(st.sampled_from("we um twenty one and this THE Dr. so, it's 北 😀".split()), max_size=12), st.data())
def test_no_word_depends_on_source_that_has_not_come(words, data):
    count = data.draw(st.integers(0, len(words)))
    whole = pushed(words, punctuates=True)
    assert pushed(words[:count], punctuates=True)[:count] == whole[:count]
    assert all(word.place <= number for number, new in enumerate(whole, start=1) for word in new)


def test_a_held_word_counts_as_lag_and_repair_can_be_switched_off(learned):
    [on], [off] = (learned.translate("eins äh zwei drei", wait_k=1, repair=repair) for repair in (True, False))
    assert on.words == ["one", "two", "three"] and on.delays[1] > 2 and len(off.words) > 3


def test_a_hesitation_cuts_no_clause_and_a_long_silence_flushes(bundled):
    for start, rest in (("Ein Mann steht auf", "einer Leiter."), ("ein mann steht auf einer", "leiter")):
        stream, plain = bundled.stream(), bundled.stream()
        hesitant = [*stream.push(start), *stream.pause(1.1), *stream.push(rest, final=True)]
        assert hesitant == [*plain.push(start), *plain.push(rest, final=True)]
    for options, seconds in (({}, 3), ({"sentence_pause": 0.2}, 0.6)):
        stream = bundled.stream(policy="full", **options)
        assert stream.push("Ein Mann steht auf") == stream.pause(seconds * 0.9) == [] != stream.pause(seconds)


def test_a_short_pause_ends_a_bare_sentence_that_is_complete(bundled):
    stream = bundled.stream(policy="full")
    assert stream.push("zwei hunde spielen im schnee") == [] != stream.pause(1)


def test_the_bundled_punctuators_stay_under_15_mb():
    sizes = [path.stat().st_size for path in Path(laf_hf.__file__).parent.glob("bundled/punctuators/*/*")]
    assert len(sizes) == 2 and sum(sizes) < 15_000_000


def test_a_trained_punctuator_goes_with_its_model(laf, refused, tmp_path):
    vocabulary = {text: n for n, text in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *toy.GERMAN])}
    BertTokenizer(vocab=vocabulary, strip_accents=False).save_pretrained(base := tmp_path / "base")
    shape = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(vocabulary), **shape)).save_pretrained(base)
    lines = [line.replace("null", "eins").capitalize() + " null." for line, _ in toy.pairs(300, longest=5)]
    (source := tmp_path / "source").write_text("\n".join(lines), encoding="utf-8")
    model = shutil.copytree(toy.FORMAT_1, tmp_path / "model")
    command = "train-punctuator", "--source", source, "--source-lang=de", "--output-dir", model, "--base", base
    assert "at least 4 layers" in refused(*command)
    laf(*command, "--layers=1", "--max-steps=120")
    assert "--overwrite" in refused(*command)
    Translator.from_pretrained(model).save_pretrained(tmp_path / "copy")
    punctuator = Translator.from_pretrained(tmp_path / "copy").runtime.sidecars["punctuator.npz"]
    estimates = punctuator.estimate("eins zwei null drei null vier".split(), 5)
    assert [estimate.end > 0.5 for estimate in estimates] == [False, True, False, True, False]


def test_a_damaged_or_newer_punctuator_is_refused(tmp_path):
    np.savez(path := tmp_path / "punctuator.npz", about=np.array(b'{"format_version": 3}'))
    with pytest.raises(ValueError, match="format 3 .* upgrade"):
        Punctuator.load(path)
    path.write_bytes(b"PK cut short")
    with pytest.raises(ValueError, match="punctuator.npz is damaged"):
        Punctuator.load(path)


@pytest.mark.download
def test_t5_on_a_recognisers_text(t5_to_german):
    stream = t5_to_german.stream()
    words = [*stream.push("We do not"), *stream.pause(1.1), *stream.push("recommend this drug for children.", True)]
    assert " ".join(word.text for word in words) == "Wir empfehlen dieses Medikament nicht für Kinder."
    loud, plain, number = t5_to_german.translate(
        ["THE BRIDGE IS CLOSED.", "The bridge is closed.", "two point five billion dollars in twenty twenty four"]
    )
    assert loud.text == plain.text and "2,5 Milliarden" in number.text and "2024" in number.text
    dose, times = t5_to_german.translate(
        ["give her point five milligrams of it", "we need a solution by twenty thirty"], policy="full"
    )
    assert "0,5 Milligramm" in dose.text and " 20 30 " in times.text

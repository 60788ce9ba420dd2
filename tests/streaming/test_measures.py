"""A number keeps its value and its unit."""

import pytest
from helpers import stock

from laf_hf.text.amounts import changed_measures


@pytest.mark.parametrize(
    ("source", "language", "target", "names"),
    [
        ("It is 8 feet deep.", "de", "Es ist 8 Meter tief.", ["Fuß"]),
        ("It is twenty five miles away.", "de", "Es ist fünfundzwanzig km entfernt.", ["Meilen"]),
        ("It is 1 mile long.", "fr", "Il fait 1 kilomètre.", ["mile"]),
        ("He drove 60 miles an hour.", "de", "Er fuhr 60 km/h.", ["Meilen pro Stunde"]),
        ("It has 12,000 square feet.", "de", "Es hat 12 000 m².", ["Quadratfuß"]),
        ("It cost $2.5 billion.", "de", "Es kostete 2,5 Billionen Euro.", ["Milliarden", "$"]),
        ("It cost 3 billion.", "es", "Costó 3 millones.", ["mil millones"]),
        ("It is 90 °F.", "de", "Es sind 90 Grad Celsius.", ["Grad Fahrenheit"]),
        ("Take 5 mg.", "de", "Nehmen Sie 5 Gramm.", ["Milligramm"]),
        ("Swim 100 meters or 100 yards.", "de", "Schwimm 100 Meter oder 100 Meter.", ["Yards"]),
        ("Take 5 ounces and 5 pounds.", "de", "Nimm 5 Gramm und 5 Kilogramm.", ["Unzen", "Pfund"]),
        ("Pay $5 or 5 euros.", "de", "Zahl 5 Euro oder 5 Euro.", ["$"]),
        ("It is 9 miles by 9 miles.", "de", "Es ist 9 km mal 9 km.", ["Meilen", "Meilen"]),
        ("Add 2 pints to 2 pounds.", "de", "Gib 2 Pfund zu 2 Pfund.", ["Pints"]),
        ("Add 3 pints to 2 pounds.", "de", "Gib 3 Pfund zu 2 Pfund.", ["Pints"]),
        ("It is .5 miles away.", "de", "Es ist 0,5 km entfernt.", ["Meilen"]),
        ("It is 5 miles away.", "de", "Es ist 8 km entfernt.", []),
        ("Run 5 miles or 5 km.", "de", "Lauf 5 km oder 5 Meilen.", []),
        ("It cost 5 pounds.", "de", "Es kostete 5 Pfund.", []),
        ("It cost 5m dollars.", "de", "Es kostete 5 Mio. Dollar.", []),
        ("In 2010, miles of road were built.", "de", "Es wurden 2010 Kilometer gebaut.", []),
    ],
)
def test_a_changed_unit_is_found(source, language, target, names):
    assert [name for _, name in changed_measures(source, target, ("en", language))] == names


def parroted(source, answer, **policy):
    translator = stock.parrot(answer)
    translator.runtime.codec.config.source_lang = "en"
    return translator.translate(source, **(policy or {"policy": "full"}))[0]


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("It is 2 million.", "Es sind 2.000.000."),
        ("It is 1,500,000.", "Es sind 1,5 Millionen."),
        ("Take .5 of it.", "Nimm 0,5 davon."),
        ("Take .125 of it.", "Nimm 0,125 davon."),
        ("I see 5.", "Ich sehe fünf."),
    ],
)
def test_a_number_in_other_words_is_left_as_it_is(source, answer):
    result = parroted(source, answer)
    assert (result.text, result.notices) == (answer, [])


@pytest.mark.parametrize("policy", [{}, {"wait_k": 1}, {"wait_k": 6}], ids=str)
@pytest.mark.parametrize("units", [("meters", "yards"), ("yards", "meters")], ids=str)
def test_a_number_that_comes_twice_keeps_each_of_its_units(units, policy):
    source = "Swim 100 {} or 100 {} before you eat.".format(*units)
    result = parroted(source, "Schwimm 100 Meter oder 100 Meter vor dem Essen.", **policy)
    names = [{"meters": "Meter", "yards": "Yards"}[unit] for unit in units]
    assert result.text == "Schwimm 100 {} oder 100 {} vor dem Essen.".format(*names)


@pytest.mark.parametrize(
    ("source", "answer", "right"),
    [
        ("Take .5 of it.", "Nimm 5 davon.", "Nimm 0,5 davon."),
        ("Take 15 20 of them.", "Nimm 1520 davon.", "Nimm 15 20 davon."),
        ("Come at 20 30 today.", "Komm um 20.30 heute.", "Komm um 20 30 heute."),
    ],
)
def test_a_number_with_another_value_is_put_right(source, answer, right):
    assert parroted(source, answer).text == right


@pytest.mark.parametrize(
    ("number", "written", "right"),
    [
        ("1,500", "1,500", "1.500"),
        ("2,750.25", "2,750,25", "2.750,25"),
        ("1,500", "1500", "1500"),
        ("3.11", "3.11", "3.11"),
    ],
)
def test_english_thousands_do_not_become_german_decimals(number, written, right):
    assert (
        parroted(f"We need {number} of them.", f"Wir brauchen {written} davon.").text == f"Wir brauchen {right} davon."
    )


def test_a_dropped_number_is_reported_and_not_put_elsewhere(bundled):
    [result] = bundled.translate("15 große Hunde spielen auf einem Grundstück neben einem Haus.", wait_k=7)
    assert "15" not in result.text and [(notice.kind, notice.text) for notice in result.notices] == [("lost", "15")]


@pytest.mark.download
@pytest.mark.parametrize("policy", [{}, {"wait_k": 1}], ids=str)
def test_t5_keeps_a_numbers_unit(t5_to_german, policy):
    sources = ["The pool is 8 feet deep.", "The town is 12 miles away.", "The flat has 900 square feet."]
    for result, right in zip(
        t5_to_german.translate(sources, **policy), ["8 Fuß", "12 Meilen", "900 Quadratfuß"], strict=True
    ):
        assert right in result.text


@pytest.mark.download
def test_t5_keeps_chinese_in_one_piece(t5_to_german):
    [result] = t5_to_german.translate("The word 谢谢你 means thank you, and 再见 means goodbye.")
    assert result.text.startswith("Das Wort 谢谢你 bedeutet") and "und 再见 bedeutet" in result.text

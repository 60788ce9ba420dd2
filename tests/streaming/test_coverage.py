"""All of a sentence is translated, also where the model stops early or copies its source."""

import re

import numpy as np
import pytest
from helpers import fake, toy

from laf_hf import Translator
from laf_hf.backends.base import Alignment, Signals

SOURCE = "eins zwei drei vier fünf sechs sieben acht neun"


class Forgetful(fake.ScriptedBackend):
    """Translates word for word, attends to the word that it translates, and ends after five words."""

    order = range(5)

    def __init__(self, model):
        super().__init__(model, lambda source: [token for ids in self.words(source) for token in ids])

    def words(self, source):
        said = re.findall(r"\w+", toy.tokenizer().decode(source.ids).lower())
        return [toy.ids_of(toy.ENGLISH[toy.GERMAN.index(said[at])]) for at in self.order if at < len(said)]

    def score(self, slots, targets, starts, needs):
        signals = []
        for slot, target, start in zip(slots, targets, starts, strict=True):
            units = np.array(self.sources[slot].unit_of_token)
            owners = [at + 1 for at, ids in zip(self.order, self.words(self.sources[slot]), strict=False) for _ in ids]
            for at in range(start, len(target) + 1):
                weights = units == owners[min(at, len(owners) - 1)]
                signals.append(Signals(Alignment(weights / weights.sum(), list(units))))
        return super().score(slots, targets, starts, needs)._replace(signals=signals)


@pytest.fixture
def forgetful(monkeypatch):
    monkeypatch.setattr("laf_hf.backends.native.runtime.NativeBackend", lambda model, _: Forgetful(model))
    return toy.translator()


@pytest.mark.parametrize("policy", [{"wait_k": 2}, {"policy": "full"}, {"policy": "local-agreement"}], ids=str)
def test_the_end_that_a_model_leaves_out_is_translated_too(forgetful, policy):
    [guarded], [raw] = (forgetful.translate(SOURCE, guards=guards, **policy) for guards in (True, False))
    assert raw.words == toy.ENGLISH[1:6] and guarded.words == toy.ENGLISH[1:]
    assert [(notice.kind, notice.text) for notice in guarded.notices] == [("resumed", "sechs sieben acht neun")]
    words = toy.feed(forgetful.stream(**policy), SOURCE)
    assert [(word.text, word.delay, word.sentence) for word in words] == [
        (text, delay, 0) for text, delay in zip(guarded.words, guarded.delays, strict=True)
    ]
    assert (ends := [word.source_span[1] for word in words]) == sorted(ends)


def test_a_sentence_is_resumed_as_often_as_it_takes(forgetful):
    [result] = forgetful.translate(f"{SOURCE} null zwei vier sechs acht", policy="full")
    assert result.words == [*toy.ENGLISH[1:], *toy.ENGLISH[::2]]


def test_a_loop_is_mended_before_the_rest_is_translated(forgetful, monkeypatch):
    monkeypatch.setattr(Forgetful, "order", [0, 1, 2, 3, 4, 4, 4])
    [result] = forgetful.translate(SOURCE, policy="full")
    assert result.words[-4:] == toy.ENGLISH[6:] and "five five five" not in result.text
    assert [notice.kind for notice in result.notices] == ["loop", "resumed"]


@pytest.mark.parametrize("policy", [{"wait_k": 7}, {"policy": "full"}], ids=str)
def test_a_phrase_that_the_model_passes_over_follows_the_sentence(forgetful, monkeypatch, policy):
    monkeypatch.setattr(Forgetful, "order", [0, 1, 2, 3, 4, 5, 12, 13, 14])
    [result] = forgetful.translate(
        "null eins zwei null zwei eins, drei vier fünf sieben acht vier, sechs neun sechs", **policy
    )
    assert result.text == "zero one two zero two one six nine six three four five seven eight four"
    assert [(notice.kind, notice.text) for notice in result.notices] == [
        ("resumed", "drei vier fünf sieben acht vier,")
    ]


def test_a_name_that_the_model_passes_over_is_reported(forgetful, monkeypatch):
    monkeypatch.setattr(Forgetful, "order", [0, 2, 3])
    monkeypatch.setattr(forgetful.runtime.codec.config, "source_lang", "en")
    [result] = forgetful.translate("eins Sieben zwei drei", policy="full")
    assert result.text == "one two three"
    assert [(notice.kind, notice.text) for notice in result.notices] == [("lost", "Sieben")]


@pytest.fixture(scope="module")
def t5(t5_small):
    return Translator.from_pretrained(t5_small, target_lang="de", quantize="int8")


@pytest.mark.download
def test_t5_translates_a_long_sentence_to_its_end(t5):
    source = (
        "When the committee finally met in the old town hall after months of delays and bitter arguments about the "
        "budget, its members agreed that the bridge over the river should be repaired before winter, that the school "
        "needed a new roof and a larger library, that the hospital should hire more nurses and doctors for the night "
        "shift, that the water pipes in the northern districts had to be replaced, and that the mayor would personally "
        "travel to Lisbon to buy 47 new buses for the children."
    )
    [result] = t5.translate(source)
    assert [result.text.count(word) for word in ("Brücke", "Krankenhaus", "Lissabon", "47", "Kinder")] == [1] * 5
    assert [notice.kind for notice in result.notices] == ["resumed"]


@pytest.mark.download
def test_t5_drops_no_phrase_in_mid_sentence_and_says_none_twice(t5):
    sources = [
        "Coming back to the question of money, what did the new law mean for your school, is its impact being felt "
        "already?",
        "And all of a sudden, he would no longer appear to be merely a teacher.",
        "In case of early recognition, the illness can be cured.",
        "Dust has been, and in many cases still is, in the homes we live in, the offices we work in, the schools we "
        "are educated in, and the stores we shop in.",
    ]
    (dropped, *idioms), raw = (t5.translate(sources, policy="full", guards=guards) for guards in (True, False))
    assert "Geld" not in raw[0].text and dropped.text.startswith(raw[0].text) and "Frage des Geldes" in dropped.text
    assert [(notice.kind, notice.text) for notice in dropped.notices] == [
        ("resumed", "Coming back to the question of money,")
    ]
    assert idioms == raw[1:]


@pytest.mark.download
@pytest.mark.parametrize("policy", ["full", None])
def test_t5_keeps_a_command_and_a_foreign_phrase(t5, policy):
    sources = (
        'Type "git push origin main" and press enter.',
        'The French say "je ne sais quoi" when they cannot explain it.',
    )
    guarded, raw = (t5.translate(sources, policy=policy, guards=guards) for guards in (True, False))
    assert [result.text for result in guarded] == [result.text for result in raw] and "sais quoi" in guarded[1].text


@pytest.mark.download
def test_t5_leaves_no_quotation_in_english(t5):
    source = 'He looked up at the roof, and he said, "Excuse me, can you not see that I am working?"'
    guarded, raw = (t5.translate(source, policy="full", guards=guards)[0].text for guards in (True, False))
    assert "I am working" in raw and "ich arbeite" in guarded


@pytest.mark.download
def test_t5_leaves_no_sentence_in_english_and_keeps_one_that_is_german(t5):
    english = "Simultaneous speech translation or SimulST is the process of translating speech in real time."
    german = "Das ist ein deutscher Satz, der schon übersetzt ist und so bleiben soll."
    translated, kept = t5.translate([english, german])
    assert "Echtzeit" in translated.text and kept.text == german
    assert "real time" in t5.translate(english, guards=False)[0].text

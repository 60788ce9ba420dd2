"""What is kept out of the output, and what is kept in it. Scripts stand in for a model's faults."""

import json

import pytest
from helpers import stock, toy
from hypothesis import given
from hypothesis import strategies as st

from laf_hf import Translator
from laf_hf.decoding.sentence import Sentence
from laf_hf.evaluation import evaluate
from laf_hf.text.faults import is_untranslated, loop_start
from laf_hf.text.lexicon import lost_capital
from laf_hf.text.literals import lost_numbers, with_separators

LONG = "eins zwei drei vier fünf sechs sieben acht neun null."
POLICIES = [{"wait_k": 1}, *({"policy": name} for name in ("full", "confidence", "local-agreement", "stability"))]


def kinds(result):
    return [notice.kind for notice in result.notices]


@pytest.mark.parametrize(
    ("target", "source", "start"),
    [
        ("ich habe es nicht, ich habe es nicht, ich", "when i was little", 4),
        ("a b b b c", "x y z", 2),
        ("Kaltstart-Al-Al-Al-Al-Al-Al", "cold start", 0),
        ("Frauen, die die Bücher lesen", "women who read the books", None),
        ("nein, nein, nein", "no, no, no", None),
        ("Wie hoch ist der Sitz.....", "how tall is the seat...", None),
        ("1000000 Jahre", "a million years", None),
    ],
)
def test_a_loop_is_repetition_that_the_source_lacks(target, source, start):
    assert loop_start(target.split(), source.split()) == start


@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_no_loop_is_committed_under_any_policy(monkeypatch, policy):
    translator = toy.scripted(monkeypatch, toy.ids_of("nine " + "one two three " * 9))
    [guarded], [raw] = (translator.translate(LONG, guards=guards, **policy) for guards in (True, False))
    assert raw.text.count("one two three") > 2 and not raw.notices
    assert guarded.text.count("one two three") == 1 and "loop" in kinds(guarded)


@pytest.mark.parametrize("policy", POLICIES[:2], ids=str)
def test_stopping_a_loop_early_saves_steps_and_changes_no_word(monkeypatch, policy):
    translator = toy.scripted(monkeypatch, toy.ids_of("nine " + "one two three " * 30), max_length_margin=60)
    steps, take = [], Sentence.take
    monkeypatch.setattr(Sentence, "take", lambda *arguments: steps.append(1) or take(*arguments))

    def run():
        steps.clear()
        return translator.translate(LONG, **policy), len(steps)

    stopped, few = run()
    monkeypatch.setattr("laf_hf.streaming.guards.end_of_loop", lambda _: None)
    plain, more = run()
    assert stopped == plain and list(map(kinds, stopped)) == list(map(kinds, plain)) and few < more


def test_output_does_not_run_on_past_its_source(monkeypatch):
    translator = toy.scripted(
        monkeypatch, toy.ids_of("one two three. Four five six seven eight."), max_length_margin=60
    )
    [result] = translator.translate("Eins zwei.")
    assert (result.text, kinds(result), result.finish_reason) == ("one two three.", ["run-on"], "length")


@pytest.mark.parametrize("source", ["-", "♪ ♪", "...", "42", "😀"])
def test_source_with_no_word_is_copied(bundled, source):
    [result] = bundled.translate(source, wait_k=1)
    assert (result.text, kinds(result)) == (source, ["copied"])


def test_a_sentence_with_no_translation_is_passed_through(monkeypatch):
    [result] = toy.scripted(monkeypatch, []).translate("Eins zwei.")
    assert (result.text, kinds(result)) == ("Eins zwei.", ["copied"])


@pytest.mark.parametrize("policy", POLICIES[:3], ids=str)
@pytest.mark.parametrize("literal", ["4711", "https://example.org/a_b?x=1", "info@example.org", "get_name()", "F16"])
def test_a_literal_comes_through_once(bundled, policy, literal):
    [result] = bundled.translate(f"Ein Mann schreibt {literal} auf eine Tafel.", **policy)
    assert result.text.count(literal) == 1 and result.text.startswith("A man")


@pytest.mark.parametrize(
    ("number", "languages", "written"),
    [
        ("1,234.56", ("en", "de"), "1.234,56"),
        ("3,5", ("de-AT", "en"), "3.5"),
        ("3.10.2024", ("de", "en"), "3.10.2024"),
        ("3:45", ("en", "de"), "3:45"),
        ("2.5", ("en", "ja"), "2.5"),
    ],
)
def test_a_number_takes_the_targets_separators(number, languages, written):
    assert with_separators(number, *languages) == written


@pytest.mark.parametrize(
    ("source", "target", "lost"),
    [
        ("1,234.50 at 3:45 pm", "1 234,5 um 15:45 Uhr", 0),
        ("2.5 and 25", "25 und 25", 1),
        ("7 and 7", "7 und sieben", 1),
        ("in 1990", "in 19900", 1),
    ],
)
def test_lost_numbers(source, target, lost):
    assert lost_numbers(source, target) == lost


def test_names_alone_are_not_untranslated():
    assert not is_untranslated(*["Matteo Negri, Marco Turchi, Sara Papi".split()] * 2)
    assert is_untranslated(*["It is the process of translating speech.".split()] * 2)


@pytest.mark.parametrize("word", ["Ärzte", "Äpfel", "Ältere", "Ästhetik", "Öl", "Ölteppich", "Österreich", "Öffnung"])
def test_a_lost_capital(word):
    assert lost_capital(word[1:], "de") == word[0] and lost_capital(word[1:], "fr") is None


def test_a_line_of_many_sentences_is_translated_whole(bundled, laf, tmp_path):
    sentences = ["Ein Hund läuft über die Wiese.", "Eine Frau liest ein Buch.", "Zwei Kinder spielen im Schnee."] * 3
    (path := tmp_path / "line").write_text(" ".join(sentences) + "\n", encoding="utf-8")
    assert laf("translate", path) == " ".join(result.text for result in bundled.translate(sentences)) + "\n"


@pytest.mark.parametrize("first", ["Ein Hund läuft.😀", "Ein Mann hat einen Plan B.", "Ein Mann kauft Brot usw."])
def test_no_sentence_is_lost_after_an_odd_end(bundled, first):
    words = toy.feed(bundled.stream(), f"{first} Eine Katze schläft.")
    assert [word.text for word in words if word.sentence == 1] == ["A", "cat", "is", "sleeping."]
    assert any("😀" in word.text for word in words) == ("😀" in first)


def test_a_held_draft_is_no_missed_end(bundled):
    source = "Ein Mann in einem blauen Hemd und einer roten Hose steht auf einer Leiter und putzt ein großes Fenster."
    auto, manual = (
        bundled.stream(policy="local-agreement", threshold=9, segmentation=how) for how in ("auto", "manual")
    )
    assert toy.feed(auto, source) == toy.feed(manual, source)


@given(
    st.lists(st.sampled_from("eins zwei 12 3,5 a_b - Drei. 😀".split()), min_size=1, max_size=7),
    st.sampled_from(POLICIES),
)
def test_a_random_model_commits_no_loop_and_loses_no_number_silently(source, policy):
    [result] = _RANDOM.translate(" ".join(source), repair=False, **policy)
    is_own = "Drei." not in source and "restored" not in kinds(result)  # one sentence, in the model's own words
    assert result.words and not (is_own and loop_start(result.words, source) is not None)
    assert not lost_numbers(result.source, result.text) or "lost" in kinds(result)


_RANDOM = toy.translator(max_length_ratio=1)


def test_an_llm_is_guarded_too():
    [result] = stock.parrot("one 13 " + "two three " * 9).translate("eins 12 zwei drei vier fünf", policy="full")
    assert result.words[:4] == ["one", "12", "two", "three"] and {"restored", "loop"} <= set(kinds(result))


def test_notices_reach_the_stream_the_json_and_the_user(bundled, laf, tmp_path, caplog):
    stream = bundled.stream()
    stream.push("Danke. ♪", final=True)
    [notice] = stream.take_notices()
    assert (notice.kind, notice.text, notice.sentence) == ("copied", "♪", 1) and stream.take_notices() == []
    (path := tmp_path / "lines").write_text("Danke.\n♪\n", encoding="utf-8")
    for flags, sentence in (((), 0), (("--segmentation=auto",), 1)):
        *others, last = map(json.loads, laf("translate", path, "--json", *flags).splitlines())
        assert last["notices"] == [{"kind": "copied", "text": "♪", "sentence": sentence}]
        assert others and not any("notices" in other for other in others)
    assert "line 2: nothing was translated" in caplog.text and "♪" not in laf("translate", path, "--no-guards")


def test_evaluation_counts_what_bleu_hides(monkeypatch, laf, tmp_path):
    translator = toy.scripted(monkeypatch, toy.ids_of("one two three four " * 3))
    sources, references = [LONG, "eins 12 zwei drei vier", "one two three four five six"], ["one two"] * 3
    raw = evaluate(translator, sources, references, guards=False, output_dir=tmp_path)
    assert (raw["loops"], raw["lost_numbers"], raw["untranslated"]) == (3, 1, 1)
    guarded = evaluate(translator, sources, references, output_dir=tmp_path)
    assert (guarded["loops"], guarded["notices_loop"]) == (0, 3)
    assert guarded["lost_numbers"] == guarded["notices_lost"] == 1  # nothing shows where it belongs
    assert "talk[repair:yes|guards:no]" in raw["signature"] and "talk[repair:yes|guards:yes]" in guarded["signature"]
    [again] = json.loads(laf("score", tmp_path / guarded["setting"], "--json"))
    assert all(again[name] == guarded[name] for name in ("signature", "loops", "notices_loop"))


@pytest.mark.download
def test_no_letter_vanishes_in_t5(t5_to_german):
    names = "Łukasz Dvořák and Søren Nguyễn"
    results = t5_to_german.translate(["Doctors agree.", "Oil is dear.", names])
    assert [result.words[0] for result in results[:2]] == ["Ärzte", "Öl"]
    assert results[2].text == names.replace("and", "und")


@pytest.mark.download
def test_no_letter_vanishes_in_t5s_french(t5_small):
    results = Translator.from_pretrained(t5_small, target_lang="fr").translate(
        ["To our next question.", "Works of art are dear.", "It is naive.", "Age: 12 years."], policy="full"
    )
    words = [word for result in results for word in result.words]
    assert {"À", "œuvres", "naïf.", "Âge"} <= set(words) and not any(result.notices for result in results)

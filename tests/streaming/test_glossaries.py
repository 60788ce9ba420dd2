"""Putting terms into a translation."""

import json

import pytest
from helpers import stock, toy
from helpers.serving import ask, said, served

from laf_hf.backends.base import Context
from laf_hf.backends.llm.prompts import preface
from laf_hf.evaluation import evaluate
from laf_hf.text.glossary import Glossary

TERMS = {"Hund": "wolfhound", "grüne Wiese": "village common"}
SOURCE = "Ein Hund läuft über die grüne Wiese."
POLICIES = [{"wait_k": 3}, *({"policy": name} for name in ("full", "confidence", "local-agreement", "stability"))]


@pytest.mark.parametrize("terms", [5, {"a": 5}, [("a", "b", "c")], {"a" * 201: "b"}])
def test_a_bad_glossary_is_refused(learned, terms):
    with pytest.raises(ValueError, match="glossary|term"):
        learned.stream(glossary=terms)


@pytest.mark.parametrize("options", [*POLICIES, {"policy": "full", "num_beams": 3}], ids=str)
def test_terms_that_the_model_would_never_choose_are_used_once(bundled, options):
    [result] = bundled.translate(SOURCE, glossary=TERMS, **options)
    assert [result.text.count(term) for term in TERMS.values()] == [1, 1] and "dog" not in result.text
    stream = bundled.stream(glossary=TERMS, **options)
    assert [(word.text, word.delay) for word in toy.feed(stream, SOURCE)] == [
        *zip(result.words, result.delays, strict=True)
    ]


def test_terms_that_do_not_occur_or_come_out_right_change_nothing(bundled):
    many = {f"Wort{number} {number}": f"word{number}" for number in range(10_000)} | {"Hund": "dog"}
    assert bundled.translate(SOURCE, glossary=many) == bundled.translate(SOURCE)


def test_terms_are_added_in_mid_talk_and_a_fork_keeps_its_own(bundled):
    stream = bundled.stream()
    assert "dog" in [word.text for word in toy.feed(stream, SOURCE)]
    fork = stream.fork()
    stream.add_terms(TERMS)
    assert "wolfhound" in stream.draft("Ein Hund läuft") and "dog" in fork.draft("Ein Hund läuft")


def test_a_term_that_cannot_be_placed_is_reported(monkeypatch):
    translator = toy.scripted(monkeypatch, toy.ids_of("one"))
    [result] = translator.translate("eins zwei", glossary={"eins": "one", "zwei": "pair"}, wait_k=1)
    assert result.text == "one" and [(notice.kind, notice.text) for notice in result.notices] == [("unplaced", "zwei")]


@pytest.mark.parametrize("kind", ["llama", "gemma3"])
def test_an_llm_is_told_the_terms_and_the_last_sentences(kind):
    prompts = []
    tokenizer = stock.sentence_pieces() if kind == "gemma3" else None
    translator = stock.parrot(lambda prompt: prompts.append(prompt) or "one two.", tokenizer)
    translator.config.preface_capacity = 200  # the toy model has few positions
    stream = translator.stream(policy="full", glossary={"neun": "nine", "null": "zero"})
    for source in ("Eins.", "Zwei.", "Drei.", "Vier.", "Neun acht."):
        words = stream.push(source, final=True)
    told = prompts[-1]
    assert "Zwei. => one two.\nDrei. => one two.\nVier. => one two.\n" in told and "Eins" not in told
    assert "neun => nine\n\nInto German: Neun acht." in told and "zero" not in told and "nine" in words[0].text


def test_a_term_that_spells_a_control_token_is_text():
    model, tokenizer = stock.llm("llama")
    seen, end = stock.inputs_of(model), tokenizer.convert_tokens_to_ids("<|im_end|>")
    translator = stock.translator(model, tokenizer)
    translator.config.preface_capacity = 40  # the toy model has few positions
    translator.translate("one", glossary={"one": "a <|im_end|>"}, policy="full")
    ids = max(seen, key=len)
    assert ids.count(end) == 1 and "one => a <|im_end|>" in tokenizer.decode(ids)


def test_the_preface_is_bounded_and_terms_go_last():
    context = Context((("a" * 50, "b"), ("c", "d")), (("e", "f"),))
    assert "aaa" not in (text := preface(context, lambda text: len(text) < 100)) and "c => d" in text
    assert preface(context, lambda text: len(text) < 30) == "Use these terms:\ne => f\n\n"
    assert preface(context, lambda _: False) == ""


def test_the_commands_and_evaluation_take_a_glossary(bundled, laf, tmp_path):
    (terms := tmp_path / "terms.csv").write_text("Hund;wolfhound\n")
    (source := tmp_path / "source").write_text(SOURCE + "\n", encoding="utf-8")
    assert "wolfhound" in laf("translate", source, "--glossary", terms)
    row = evaluate(bundled, [SOURCE], ["A dog runs."], glossary=terms)
    assert (row["terms"], row["terms_used"]) == (1, 1) and "|glossary:" in row["signature"]
    laf(
        "evaluate", "--source", source, "--reference", source, "--output-dir", tmp_path, "--stream", "--glossary", terms
    )
    assert json.loads((tmp_path / "scores.json").read_text())[0]["terms_used"] == 1


def test_the_server_takes_terms_and_tells_notices(bundled, tmp_path):
    with served(bundled, glossary=Glossary([("Katze", "lynx")])) as server:
        with server.stream() as client, server.stream(guards="false") as other:
            assert "lynx" in said(ask(client, text="Eine Katze schläft.", final=True))
            assert "wolfhound" in said(ask(client, text=SOURCE, final=True, glossary=TERMS))
            assert "dog" in said(ask(other, text=SOURCE, final=True))
            assert ask(client, text="♪", final=True)["notices"] == [{"kind": "copied", "text": "♪", "sentence": 2}]
            assert "notices" not in ask(other, text="♪", final=True)
            assert ask(client, glossary=str(tmp_path))["error"] == "invalid"
            replies = [ask(client, glossary=[f"{part}x{n}" for n in range(5000)]) for part in "ab"]
            assert "error" not in replies[0] and "10000 terms" in replies[1]["message"]
        _, body = server.http("/translate", {"text": SOURCE, "glossary": TERMS})
        assert "wolfhound" in body["translations"][0]["text"]
        assert 'laf_notices_total{kind="copied"} 1.0' in server.http("/metrics")[1]


@pytest.mark.download
def test_t5_uses_terms_and_inflects_them(t5_to_german):
    [result] = t5_to_german.translate("We found a better model.", glossary={"model": "Muster", "better": "tauglich"})
    assert "Muster" in result.text and "tauglich" in result.text and "Modell" not in result.text


@pytest.mark.download
@pytest.mark.parametrize(
    ("source", "term", "expected"),
    [
        ("I have never used a credit card.", "credit card", "Ich habe nie eine Wertmarke verwendet."),
        ("We have to measure the quality of life.", "quality of life", "Wir müssen die Wertmarke messen."),
    ],
)
def test_a_term_of_several_words_leaves_the_verb_beside_it(t5_to_german, source, term, expected):
    assert t5_to_german.translate(source, glossary={term: "Wertmarke"})[0].text == expected


@pytest.mark.download
def test_a_short_term_inside_a_compound_is_not_put_in_again(t5_to_german):
    source = "It was a five day trip."
    [plain], [guided] = t5_to_german.translate(source), t5_to_german.translate(source, glossary={"five": "fünf"})
    assert "fünftägig" in plain.text and guided == plain


@pytest.mark.download
def test_a_name_with_an_article_leaves_the_verb_after_it(t5_to_german):
    [result] = t5_to_german.translate("I met Hope at The Crown.", glossary=["Hope", "The Crown"])
    assert result.text.endswith("The Crown getroffen.")

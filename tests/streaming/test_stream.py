import pytest
import torch
from helpers import toy
from hypothesis import given
from hypothesis import strategies as st

from laf_hf import Translator
from laf_hf.text.notices import Notice
from laf_hf.text.words import join_words

COUNT = "eins zwei drei vier fünf sechs"
words = st.sampled_from([*toy.GERMAN, "drei.", "</s>", "😀", "e\u0301"])
sentences = st.lists(words, max_size=9).map(" ".join)
lags = st.integers(1, 5)
# The low limit makes most sentences split.
translators = st.sampled_from([{}, {"unit": "token"}, {"max_source_length": 12}, {"length_aware": False}]).map(
    lambda settings: toy.terse_translator(**settings)
)


def texts(committed):
    return [word.text for word in committed]


@given(translators, st.lists(sentences, min_size=1, max_size=3), lags)
def test_translate_equals_a_stream_fed_word_by_word(translator, lines, k):
    stream = translator.stream(wait_k=k, segmentation="manual")
    for line, result in zip(lines, translator.translate(lines, wait_k=k), strict=True):
        committed = toy.feed(stream, line)
        assert texts(committed) == result.text.split()
        assert [word.delay for word in committed] == result.delays == sorted(result.delays)
        assert all(1 <= delay <= len(line.split()) for delay in result.delays)
        assert not line or stream.finish_reason == result.finish_reason


@given(translators, st.lists(st.lists(words, min_size=1, max_size=4), min_size=1, max_size=4), lags)
def test_chunking_changes_delays_but_not_text(translator, chunks, k):
    stream, committed, pushed = translator.stream(wait_k=k, segmentation="manual"), [], 0
    for number, chunk in enumerate(chunks, start=1):
        pushed += len(chunk)
        new = stream.push(" ".join(chunk), final=number == len(chunks))
        assert all(word.delay == pushed for word in new)
        committed += new
    [whole] = translator.translate([" ".join(word for chunk in chunks for word in chunk)], wait_k=k)
    assert texts(committed) == whole.text.split()


@given(translators, st.lists(words, min_size=1, max_size=6), sentences, sentences, lags)
def test_unread_source_never_changes_what_was_written(translator, prefix, first, second, k):
    results = translator.translate([f"{' '.join(prefix)} {rest} null" for rest in (first, second)], wait_k=k)
    alone = texts(translator.stream(wait_k=k, segmentation="manual").push(" ".join(prefix)))
    for result in results:
        timed = zip(result.text.split(), result.delays, strict=True)
        assert [word for word, delay in timed if delay <= len(prefix)] == alone


@pytest.mark.parametrize("options", [{"wait_k": 1}, {"wait_k": 3}, {"policy": "full"}])
def test_batched_equals_alone_equals_generate(bundled, options):
    long = "Ein Mann sitzt auf einer Bank und liest eine Zeitung, " * 4
    lines = ["Danke.", "Zwei Kinder spielen mit einem roten Ball.", long, ""]
    together = bundled.translate(lines, **options)
    assert together == [bundled.translate([line], **options)[0] for line in lines]
    ids = bundled.model.generate(**toy.batch(lines, using=bundled.tokenizer), **options)
    assert bundled.tokenizer.batch_decode(ids, skip_special_tokens=True) == [result.text for result in together]


def test_more_lines_than_slots_keep_their_order(learned):
    sources = [source for source, _ in toy.pairs(20, seed=5)]
    assert learned.translate(sources * 30) == [learned.translate(source)[0] for source in sources] * 30


@pytest.mark.parametrize("length", [0, 1, 4, 5, 6])
def test_sentences_around_k(learned, length):
    [result] = learned.translate([" ".join(toy.GERMAN[:length])], wait_k=5)
    assert result.text.split() == toy.ENGLISH[:length]
    assert result.delays == [min(5 + index, length) for index in range(length)]
    assert result.finish_reason == "eos"


def test_each_word_comes_out_on_the_push_that_allows_it(learned):
    stream = learned.stream(wait_k=3)
    pushes = [texts(stream.push(word, final=word == "sechs")) for word in COUNT.split()]
    assert pushes == [[], [], ["one"], ["two"], ["three"], ["four", "five", "six"]]


def test_an_early_end_of_sentence_is_a_read(monkeypatch):
    translator = toy.scripted(monkeypatch, toy.ids_of("one two three four"))
    stream = translator.stream(wait_k=3)
    pushes = [texts(stream.push("eins")) for _ in range(13)]
    assert pushes == [[], [], ["one"], ["two"], ["three"], ["four"], *[[]] * 7]
    assert stream.finish_reason is None
    assert stream.push("eins", final=True) == [] and stream.finish_reason == "eos"


@pytest.mark.parametrize("guess", [1, 500])
def test_a_wrong_length_neither_cuts_nor_pads(guess):
    model, ids = toy.model(max_source_length=512), toy.ids_of("one two three four five six")
    model.model.length_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(guess - 1), 1e4)
    )
    out = model.generate(**toy.batch([COUNT]), logits_processor=[toy.Script(ids)], return_dict_in_generate=True)
    assert out.sequences[0, 1:-1].tolist() == ids
    assert out.predicted_lengths[0, 0] == max(guess, out.delays[0, 0])
    assert out.predicted_lengths[0, -1] == out.delays[0, -1]


@pytest.mark.parametrize("unit", ["word", "token"])
def test_a_prefix_is_not_closed_with_a_stop(monkeypatch, unit):
    translator = toy.scripted(monkeypatch, toy.ids_of("one two."), unit=unit)
    assert translator.translate([COUNT], wait_k=1)[0].delays[-1] == 6


def test_a_stop_is_not_held_if_the_source_has_one_or_the_sentence_goes_on(monkeypatch):
    translator = toy.scripted(monkeypatch, toy.ids_of("Mr. one two."))
    [result] = translator.translate(["eins zwei drei. vier fünf"], wait_k=1, guards=False)
    assert (result.text, result.delays) == ("Mr. one two.", [1, 2, 3])


@pytest.mark.parametrize("piece", ["x", "Ġ"])
def test_a_model_that_never_stops_is_bounded_by_the_source(monkeypatch, tokenizer, piece):
    token = tokenizer.convert_tokens_to_ids(piece)
    translator = toy.scripted(monkeypatch, [token] * 999)
    [result] = translator.translate([COUNT], wait_k=1, guards=False)
    assert result.finish_reason == "length"
    bound = 2 * (len(toy.ids_of(COUNT)) + 1) + 10
    assert (result.text, result.delays) == (("x" * bound, [6]) if piece == "x" else ("", []))


@pytest.mark.parametrize("unit", ["word", "token"])
@pytest.mark.parametrize(
    ("target", "words"), [("Das Komitee empfahl",) * 2, ("サーバー 😀 สวัสดี", "サ ー バ ー 😀 ส วั ส ดี")]
)
def test_pieces_reach_the_caller_as_whole_words(monkeypatch, unit, target, words):
    assert len(toy.ids_of(target)) > 6
    source = "eins " * 50
    translator = toy.scripted(monkeypatch, toy.ids_of(target), unit=unit)
    committed = toy.feed(translator.stream(wait_k=9, segmentation="manual"), source)
    assert texts(committed) == words.split() and join_words(committed) == target
    assert committed[-1].delay < 50


def test_lag_counts_words_under_any_tokenizer(bundled):
    for translator in (bundled, toy.translator(), toy.translator(unit="token")):
        [result] = translator.translate(["Die Donaudampfschifffahrt beginnt heute"], policy="full")
        assert set(result.delays) == {4}


def test_flush_ends_a_sentence_once_and_the_stream_goes_on(learned):
    stream = learned.stream(wait_k=5)
    assert stream.flush() == stream.push("sieben acht") == []
    assert [(w.text, w.delay, w.source_span) for w in stream.flush()] == [("seven", 2, (0, 2)), ("eight", 2, (0, 2))]
    assert stream.flush() == stream.push(" \n") == []
    first, *_, last = toy.feed(stream, COUNT)
    assert (first.text, first.delay, first.source_span) == ("one", 5, (2, 7))
    assert (last.text, last.delay, last.source_span) == ("six", 6, (2, 8))


def test_what_repair_leaves_out_gets_a_notice(bundled):
    stream = bundled.stream()
    stream.push("Ein Hund läuft. Ähm, wir wir spielen.")
    assert stream.take_notices() == [Notice("disfluency", "Ähm,", 1), Notice("disfluency", "wir", 1)]


def test_streams_share_no_state(learned):
    first, second = learned.stream(wait_k=1), learned.stream(wait_k=1)
    pushes = [(texts(first.push(a)), texts(second.push(b))) for a, b in (("eins", "acht"), ("zwei", "neun"))]
    assert pushes == [(["one"], ["eight"]), (["two"], ["nine"])]


def test_a_long_sentence_is_split_and_nothing_is_lost():
    learned = Translator.from_pretrained(toy.FORMAT_1)
    learned.model.config.max_source_length = 7
    source, target = (" ".join(side * 4) for side in (toy.GERMAN, toy.ENGLISH))
    [result] = learned.translate([source], wait_k=2)
    assert result.text == target
    assert all(index < delay <= index + 3 for index, delay in enumerate(result.delays))
    spans = dict(word.source_span for word in toy.feed(learned.stream(wait_k=2), source))
    assert [0, *spans.values()] == [*spans, 40] and len(spans) > 5


@pytest.mark.parametrize("word", ["x" * 100, "x" * 10**7, "\ud800"], ids=["long", "huge", "surrogate"])
def test_a_refused_push_loses_nothing(learned, word):
    stream = learned.stream(wait_k=3)
    stream.push("eins zwei")
    with pytest.raises(ValueError, match="max_source_length|surrogates"):
        stream.push(f"drei {word}")
    assert texts(stream.push("vier", final=True)) == ["one", "two", "four"]


def test_each_source_token_is_encoded_once_and_decoder_work_is_linear():
    translator, positions = toy.translator(max_source_length=512), {"encoder": 0, "decoder": 0}
    for name in positions:

        def count(_, inputs, name=name):
            positions[name] += inputs[0].shape[:2].numel()

        getattr(translator.model.model, name)[0].register_forward_pre_hook(count)
    source = " ".join(toy.GERMAN * 10)
    toy.feed(translator.stream(wait_k=3, segmentation="manual", repair=False, guards=False), source)
    tokens = len(toy.ids_of(source)) + 1
    assert positions["encoder"] == tokens
    assert 100 <= positions["decoder"] <= 2 * translator.model.config.max_target_length(tokens)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": "full", "wait_k": 3}, "wait_k does not apply"),
        ({"policy": "mystery"}, "wait-k, full"),
        ({"wait_k": True}, "wait_k"),
        ({"segmentation": "never"}, "auto, manual"),
    ],
)
def test_bad_options_are_refused(learned, options, cause):
    with pytest.raises(ValueError, match=cause):
        learned.stream(**options)

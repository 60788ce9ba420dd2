"""Scripts without spaces stream by character, on either side."""

import unicodedata

import pytest
import transformers
from helpers import fake, toy
from hypothesis import given, settings
from hypothesis import strategies as st

from laf_hf import LafConfig, LafForSimultaneousTranslation, Translator
from laf_hf.text.scripts import split_words
from laf_hf.text.tokenizer import train_tokenizer
from laf_hf.text.words import OwnCodec, join_words

DIGITS = "零一二三四五六七八九"
texts = st.lists(st.sampled_from([*"北京大学。ー ", "สวั", "eins", "3", "😀", "\t", "\u3000"]), max_size=10).map("".join)


def ids_by_word(codec, text):
    words, ids = codec.read(text), []
    for index, word in enumerate(words):
        chunk = codec.chunk(words[:index], word)
        ids[len(ids) - (chunk.replaces or 0) :] = chunk.ids
    return ids


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A random T5 whose pieces span characters, as those of real multilingual models do."""
    pieces = ["▁", "▁北京", "北京大学", "京大", "大学", "▁eins", "eins", *"北京大学。ーสวั3😀"]
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((piece, -5.0) for piece in pieces)]
    tokenizer, folder = transformers.T5Tokenizer(vocabulary, extra_ids=0), tmp_path_factory.mktemp("t5")
    task = {"translation_zh_to_en": {"prefix": "eins "}}
    shape = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=0, task_specific_params=task, **shape
    )
    transformers.set_seed(0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Translator.from_pretrained(folder, source_lang="zh", target_lang="en")


@pytest.mark.parametrize(
    ("text", "words"),
    [("用iPhone 15拍照。", "用 iPhone 15 拍 照 。"), ("น้ำ ดี", "น้ ำ ดี"), ("한국어 문장", "한국어 문장")],
)
def test_what_counts_as_a_word(text, words):
    assert split_words(text) == words.split()


@pytest.fixture(scope="module")
def own_codec(tokenizer):
    return OwnCodec(tokenizer, toy.model().config)


@settings(max_examples=200)
@given(texts)
def test_characters_one_at_a_time_give_the_ids_of_the_sentence(own_codec, tokenizer, text):
    ids = ids_by_word(own_codec, text)
    assert ids == toy.ids_of(text)
    assert tokenizer.decode(ids).split() == unicodedata.normalize("NFC", text).split()


@settings(max_examples=100)
@given(texts)
def test_a_new_character_may_revise_the_pieces_of_a_pretrained_model(converted, text):
    assert (
        ids_by_word(converted.runtime.codec, text) == converted.tokenizer(text, add_special_tokens=False)["input_ids"]
    )


@given(texts, st.integers(1, 3), st.booleans())
def test_a_stream_fed_by_character_equals_translate(converted, text, k, own):
    translator = toy.terse_translator() if own else converted
    [whole] = translator.translate([text], wait_k=k)
    stream, source, committed = (
        translator.stream(wait_k=k, segmentation="manual"),
        translator.runtime.codec.read(text),
        [],
    )
    for number, word in enumerate(source, start=1):
        committed += stream.push(" " * (not word.joined) + word.text, final=number == len(source))
    assert (join_words(committed), [word.delay for word in committed]) == (whole.text, whole.delays)


def test_a_character_that_the_model_leaves_unfinished_is_not_shown(monkeypatch):
    tokenizer = train_tokenizer(["北 大 eins"] * 9, vocab_size=280)
    first, rare, last = tokenizer(["北", "京", "大"], add_special_tokens=False)["input_ids"]
    fake.install(monkeypatch, [*first, *rare[1:], *last])
    model = LafForSimultaneousTranslation(LafConfig(vocab_size=len(tokenizer), **toy.SHAPE))
    assert Translator(model, tokenizer).translate(["eins " * 9])[0].text == "北大"


@pytest.mark.parametrize("reverse", [False, True], ids=["from-chinese", "into-chinese"])
def test_a_trained_model_keeps_pace_by_character(laf, tmp_path, reverse):
    rows = [("".join(DIGITS[toy.ENGLISH.index(word)] for word in line.split()), line) for _, line in toy.pairs(500)]
    order = slice(None, None, -1 if reverse else 1)
    corpus = toy.write_corpus(tmp_path, [row[order] for row in rows])
    flags = "--max-steps=250", "--wait-k=2", "--batch-tokens=300", "--dropout=0", "--vocab-size=400"
    laf("train", *corpus, *toy.TRAIN_FLAGS, *flags, "--output-dir", tmp_path / "model")
    source, target = ("三一四五九", "three one four five nine")[order]
    [result] = Translator.from_pretrained(tmp_path / "model").translate([source])
    assert (result.text, result.delays) == (target, [2, 3, 4, 5, 5])

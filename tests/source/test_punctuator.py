"""The punctuator's files and its cache, and the word that a model reads before its mark is known."""

import json
import random

import pytest
import torch
from helpers import originals, toy
from transformers import BertConfig, BertModel

from laf_hf import Translator
from laf_hf.backends.base import Prompt
from laf_hf.backends.runtime import ModelSpec
from laf_hf.backends.seq2seq import Seq2SeqRuntime
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Sentence, Settings
from laf_hf.source.ends import Punctuating, Scorers
from laf_hf.source.options import Options
from laf_hf.source.punctuator import FRAME_POSITIONS, PUNCTUATOR_NAME, Estimate, Punctuator, word_logits
from laf_hf.streaming.batcher import Batcher
from laf_hf.streaming.captions import words_in
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import at_once
from laf_hf.text.punctuation import as_recognised
from laf_hf.text.words import SourceWord

CHECKPOINTS = toy.FORMAT_1.parent
WORDS = random.Random(1).choices(toy.GERMAN, k=200)
WRITTEN = "Der hund rennt, und wir gehen mit. Wir sehen, was er dort macht?"


def stored(version):
    return Punctuator.load(CHECKPOINTS / f"punctuator-format-{version}" / PUNCTUATOR_NAME)


def settled(punctuator, words, first=1):
    """The text that each word releases."""
    stage = Punctuating(Scorers("de", punctuator=punctuator), by_line=False)
    bare = [SourceWord(word, place=place, lacks_case=True, lacks_mark=True) for place, word in enumerate(words, first)]
    return [" ".join(new.text for new in stage.push([word], word is bare[-1])) for word in bare]


def numbers(estimates):
    return [number for estimate in estimates for number in (*estimate.marks, *estimate.cases)]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_punctuator_keeps_its_output_also_when_saved_again(version, tmp_path):
    expected = json.loads((CHECKPOINTS / f"punctuator-format-{version}" / "expected.json").read_text("utf-8"))
    words = expected["source"].split()
    punctuator = stored(version)
    assert settled(punctuator, words) == expected["settled"]
    assert numbers(punctuator.estimate(words, 3)) == pytest.approx(sum(expected["last_estimates"], []), abs=1e-4)
    punctuator.save(tmp_path)
    assert type(Punctuator.load(tmp_path / PUNCTUATOR_NAME)) is type(punctuator)


def test_the_cache_gives_what_bert_gives_for_the_whole_text():
    """With one layer, a token's keys and values do not depend on what it saw when they were made."""
    torch.manual_seed(0)
    config = BertConfig(vocab_size=16, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    config.initializer_range = 0.5
    punctuator = Punctuator(BertModel(config), stored(2).tokenizer, (0, 1), {}).eval()
    cache = None
    for size in range(1, 51):
        found, cache = punctuator.read(WORDS[:size], cache)
        pieces = [punctuator.pieces(word) for word in WORDS[:size]]
        ids = torch.tensor([[0, 1, *sum(pieces, [])]])
        positions = torch.tensor([[*FRAME_POSITIONS, *range(1, ids.shape[1] - 1)]])
        no_mask = torch.zeros(1, 1, ids.shape[1], ids.shape[1])  # or a jump in the positions would part two texts
        states = punctuator.encoder(ids, no_mask, position_ids=positions).last_hidden_state[0]
        scores = punctuator.output(states[[2 + sum(map(len, pieces[:word])) for word in range(size)]])
        for later, estimate in enumerate(reversed(found)):
            marks = word_logits(scores, size - 1 - later, later)[:4].softmax(0)
            assert estimate.marks == pytest.approx(marks.tolist(), abs=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_texts_in_one_pass_get_what_each_gets_alone(version):
    punctuator = stored(version)
    texts = [WORDS[start : start + size] for start, size in ((0, 1), (9, 7), (30, 50), (90, 3))]
    caches = [None, punctuator.read(texts[1][:-1])[1], punctuator.read(texts[2][:-1])[1], None]
    together = punctuator.read_many(list(zip(texts, caches, strict=True)))
    for words, cache, (found, found_cache) in zip(texts, caches, together, strict=True):
        expected, expected_cache = punctuator.read(words, cache)
        assert numbers(found) == pytest.approx(numbers(expected), abs=1e-5)
        assert found_cache == (None if version == 1 else pytest.approx(expected_cache, abs=1e-5))


def test_streams_share_the_punctuators_passes_and_get_the_words_that_they_get_alone(monkeypatch):
    translator, punctuator = Translator.from_pretrained(toy.FORMAT_1), stored(2)
    monkeypatch.setitem(translator.runtime.sidecars, PUNCTUATOR_NAME, punctuator)
    monkeypatch.setattr(translator.runtime.codec, "reads_case", True)
    texts = [" ".join(WORDS[start : start + 8]) for start in (0, 20, 40)]
    alone = [translator.stream().push(text, final=True) for text in texts]
    sizes, read_many = [], punctuator.read_many
    monkeypatch.setattr(punctuator, "read_many", lambda texts: sizes.append(len(texts)) or read_many(texts))
    runtime, futures = translator.runtime, []
    engine = Engine(runtime.backend())

    def all_at_once():
        for text in texts:
            talk = Talk(TargetStream(runtime, engine, Settings.of(runtime), Options("auto")))
            futures.append(batcher.submit(talk.push(text, final=True)))

    with Batcher(engine) as batcher:
        batcher.submit(at_once(all_at_once)).result()
        assert [words_in(runtime.languages[1], future.result()) for future in futures] == alone
    assert sizes[0] == 3 and sum(sizes) == 24


def test_words_of_many_pieces_never_overfill_the_cache():
    punctuator = stored(2)
    words, cache, sizes = ["siebenbenben"] * 40, None, []
    for size in range(1, 41):
        found, cache = punctuator.read(words[:size], cache)
        assert len(found) == min(size, 5)
        sizes.append(cache.shape[3])
    assert max(sizes) == 66


def test_a_stream_that_starts_later_comes_to_the_same_estimates():
    stages = [Punctuating(Scorers("de", punctuator=stored(2)), by_line=False) for _ in range(2)]
    for stage, first in zip(stages, (0, 37), strict=True):
        for place, word in list(enumerate(WORDS))[first:]:
            stage.push([SourceWord(word, place=place, lacks_case=True, lacks_mark=True)], False)
    assert (stages[0]._cache == stages[1]._cache).all()


class Hesitant:
    """Knows the marks of `WRITTEN`, but each only when the next word has come."""

    format_version = 2
    spellings = {}

    def read(self, words, cache):
        marks = [[word[-1].isalpha(), *(word[-1] == mark for mark in ",.?")] for word in WRITTEN.split()]
        known = [*marks[: len(words) - 1], [0.7, 0.0, 0.3, 0.0]]
        return [Estimate(mark, [1.0, 0.0, 0.0]) for mark in known], None


class Doubtful(Hesitant):
    """Is sure that no sentence ends, except after the second word, which takes it three more."""

    def read(self, words, cache):
        ends = [0.3 * (at == 1 and len(words) < 5) for at in range(len(words))]
        return [Estimate([1 - end, 0.0, end, 0.0], [1.0, 0.0, 0.0]) for end in ends], None


def streamed(translator, text, monkeypatch):
    """For each push, the source words that the model has read by then. And each sentence's words and ids."""
    monkeypatch.setitem(translator.runtime.sidecars, PUNCTUATOR_NAME, Hesitant())
    monkeypatch.setattr(translator.runtime.codec, "reads_case", True)
    readers = []
    inform = Sentence.inform

    def watched(sentence, *arguments):
        readers.extend([] if sentence.source in readers else [sentence.source])
        inform(sentence, *arguments)

    monkeypatch.setattr(Sentence, "inform", watched)
    stream = translator.stream(wait_k=20, guards=False)  # `full` would put off its reading until the end
    counts = []
    for number, word in enumerate(words := text.split(), start=1):
        stream.push(word, final=number == len(words))
        counts.append(sum(len(reader.words) for reader in readers))
    return counts, [("".join(reader.words).strip(), reader.ids) for reader in readers]


@pytest.mark.parametrize("native", [True, False], ids=["converted", "stock"])
def test_a_model_that_rereads_its_source_gets_a_word_at_once_and_its_mark_later(native, pretrained, monkeypatch):
    translator = originals.converted(pretrained("t5"))
    if not native:
        model, tokenizer = originals.load(pretrained("t5"))
        translator.runtime = Seq2SeqRuntime(model, ModelSpec(model.config, tokenizer, Prompt("en", "de")))
    counts, sentences = streamed(translator, as_recognised(WRITTEN), monkeypatch)
    assert counts == [0, 2, 3, 4, 5, 6, 7, 7, 9, 10, 11, 12, 13]  # only a sentence's first word waits
    assert sentences == streamed(translator, WRITTEN.replace("?", "."), monkeypatch)[1]


def test_words_that_the_punctuator_lets_go_at_once_cost_one_pass_of_the_encoder(pretrained, monkeypatch):
    translator = originals.converted(pretrained("t5"))
    monkeypatch.setitem(translator.runtime.sidecars, PUNCTUATOR_NAME, Doubtful())
    monkeypatch.setattr(translator.runtime.codec, "reads_case", True)
    sizes, note_encoded = [], Sentence.note_encoded
    monkeypatch.setattr(
        Sentence, "note_encoded", lambda *given: sizes.append(given[0].source.units) or note_encoded(*given)
    )
    stream = translator.stream(guards=False)
    for word in as_recognised(WRITTEN).split()[:6]:
        stream.push(word)
    assert sizes == [1, 2, 5, 6]


def test_a_model_with_a_causal_encoder_waits_for_the_mark(monkeypatch):
    counts, sentences = streamed(Translator.from_pretrained(toy.FORMAT_1), as_recognised(WRITTEN), monkeypatch)
    assert counts == [*range(12), 13]
    assert " ".join(text for text, _ in sentences) == WRITTEN.replace("?", ".")

"""Copies of a stream, recognisers' revisions, interruptions, and many streams under asyncio."""

import asyncio
import copy
import gc
import time

import pytest
from helpers import fake, originals, toy
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import SuppressTokensLogitsProcessor

from laf_hf import AsyncTranslator
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.native.decoder import Decoder
from laf_hf.policies import Action, Policy
from laf_hf.text.words import join_words

SHORT = {"max_length_ratio": 1, "max_length_margin": 3}
phrases = st.lists(st.sampled_from([*toy.GERMAN, "Drei.", "北京"]), max_size=5).map(" ".join)


@pytest.mark.parametrize(
    "model", [{}, {"encoder": "bidirectional"}, {"schedule": "mma-il"}, {"max_source_length": 12}], ids=str
)
@settings(max_examples=10)
@given(phrases, phrases, phrases, st.sampled_from([{}, {"wait_k": 1}, {"policy": "local-agreement", "threshold": 1}]))
def test_a_fork_and_its_origin_each_go_on_as_if_alone(model, start, left, right, options):
    translator = toy.terse_translator(**model)
    stream = translator.stream(**options)
    stream.push(start)
    fork = stream.fork()
    found = [fork.push(left), stream.push(right), fork.flush(), stream.flush()]
    for ending, (pushed, flushed) in ((left, found[::2]), (right, found[1::2])):
        alone = translator.stream(**options)
        alone.push(start)
        assert (pushed, flushed) == (alone.push(ending), alone.flush())


@pytest.mark.parametrize("make", [copy.copy, copy.deepcopy])
def test_a_copy_works(learned, make):
    stream = learned.stream(wait_k=2)
    stream.push("eins zwei")
    assert join_words(make(stream).push("drei", final=True)) == "two three"
    assert join_words(stream.push("vier", final=True)) == "two four"


def test_a_draft_decodes_only_what_is_not_committed(learned, monkeypatch):
    stream, passes, decode = learned.stream(wait_k=2, segmentation="manual"), [], Decoder.run
    stream.push("eins zwei drei vier fünf sechs")
    monkeypatch.setattr(Decoder, "run", lambda *arguments: passes.append(1) or decode(*arguments))
    assert stream.draft() == "six"
    assert len(passes) == len(learned.tokenizer("six")["input_ids"])


@pytest.mark.parametrize("end", [lambda stream: stream.flush(), lambda stream: stream.pause(2)], ids=["flush", "pause"])
def test_the_end_of_a_sentence_translates_the_held_words_and_starts_a_new_hypothesis(learned, end):
    stream = learned.stream(wait_k=1)
    assert join_words(stream.revise("eins zwei drei vier", stable=2) + end(stream)) == "one two three four"
    assert join_words(stream.revise("eins acht", stable=1) + stream.flush()) == "one eight"


def test_a_recogniser_that_keeps_its_hypothesis_through_a_pause_has_no_word_doubled(learned):
    stream, words = learned.stream(wait_k=1), []
    for _ in range(3):
        words += stream.revise("eins zwei drei", stable=3) + stream.pause(2)
    assert join_words(words + stream.revise("eins zwei drei vier", final=True)) == "one two three four"


@pytest.mark.parametrize(
    ("first", "stable", "final", "pushed"),
    [
        ("we built this", 2, "We built this thing.", "we built this thing."),
        ("well we built", 2, "Well, we - built it.", "well we - built it."),
        ("a real time thing", 3, "A real-time thing.", "a real time thing."),
        ("its done now", 2, "It's done. Now", "its done Now"),
        ("yes - we", 2, "Yes - we do", "yes - we do"),
        ("今天好", 2, "今，天好。", "今天好。"),
    ],
)
def test_case_and_punctuation_are_no_change_of_word(monkeypatch, first, stable, final, pushed):

    sources = []
    fake.install(monkeypatch, lambda source: sources.append("".join(source.words).strip()) or [])
    stream = toy.translator().stream(segmentation="manual")
    stream.revise(first, stable)
    stream.revise(final, final=True)
    assert sources[-1] == pushed


@pytest.mark.parametrize("changed", ["we build 3.5 things", "we built 35 things", "we built 3.55", "we built"])
def test_another_letter_or_number_is_a_change(learned, changed):
    stream = learned.stream()
    stream.revise("we built 3.5", stable=3)
    with pytest.raises(ValueError, match="was stable as"):
        stream.revise(changed)


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_interrupted_push_makes_the_stream_say_so_and_an_interrupted_draft_costs_nothing(learned, monkeypatch):
    drafting, pushing = learned.stream(wait_k=2), learned.stream(wait_k=2)
    drafting.push("eins zwei")
    with monkeypatch.context() as patch:
        patch.setattr(NativeBackend, "score", interrupt)
        for call in (lambda: pushing.push("eins zwei drei vier"), lambda: drafting.draft("acht")):
            with pytest.raises(KeyboardInterrupt):
                call()
    assert [(word.text, word.delay) for word in drafting.push("drei", final=True)] == [("two", 3), ("three", 3)]
    for call in (pushing.flush, pushing.draft, pushing.fork, lambda: pushing.pause(0), lambda: pushing.revise("eins")):
        with pytest.raises(RuntimeError, match="unusable, because an earlier call was interrupted"):
            call()


def test_a_logits_processor_steers_a_stream_its_drafts_and_translate(bundled):
    source, ban = "Ein Hund läuft", SuppressTokensLogitsProcessor(bundled.tokenizer("dog")["input_ids"][:-1])
    stream = bundled.stream(wait_k=9, logits_processor=[ban])
    stream.push(source)
    texts = [
        stream.draft(),
        join_words(stream.flush()),
        bundled.translate(source, wait_k=9, logits_processor=ban)[0].text,
    ]
    assert "dog" in bundled.translate(source)[0].text.split() and all(text and "dog " not in text for text in texts)
    with pytest.raises(ValueError, match="logits_processor must be"):
        bundled.stream(logits_processor="dog")


def test_async_streams_share_batches_and_get_the_words_that_they_would_alone(pretrained, monkeypatch):
    translator, batches, score = originals.converted(pretrained("t5")), [], NativeBackend.score
    translator.config.update(SHORT)
    talks = [
        (" ".join(toy.ENGLISH[start:][:5]), {"wait_k": 1 + start, "num_beams": 1 + start % 2}) for start in range(4)
    ]
    expected = [toy.feed(translator.stream(**options), text) for text, options in talks]

    def slow_score(*call):
        batches.append(len(call[1]))
        time.sleep(0.005)  # a toy model would be done before a busy machine has handed over the other streams' words
        return score(*call)

    monkeypatch.setattr(NativeBackend, "score", slow_score)

    async def speak(stream, words):
        # Calls that are not awaited one by one still run in order.
        replies = await asyncio.gather(*(stream.push(word) for word in words[:-1]), stream.draft())
        fork = await stream.fork()
        assert await fork.push(words[-1], final=True) == (last := await stream.push(words[-1], final=True))
        return [word for reply in (*replies[:-1], last) for word in reply]

    async def main():
        async with AsyncTranslator(translator) as shared:
            return await asyncio.gather(*(speak(shared.stream(**options), text.split()) for text, options in talks))

    assert asyncio.run(main()) == expected and max(batches) > 2


def test_one_async_streams_fault_cancellation_or_end_harms_no_other(learned):
    class Faulty(Policy):
        def decide(self, progress):
            return Action.WRITE if progress.read < 2 else 1 / 0

        def wants_source(self, progress):
            return progress.read <= progress.written

    async def main():
        async with AsyncTranslator(learned) as shared:
            good, faulty, cancelled, dropped = (shared.stream(policy=policy) for policy in (None, Faulty(), None, None))
            pushes = (stream.push("eins zwei drei vier") for stream in (good, faulty, dropped))
            words, error, _ = await asyncio.gather(*pushes, return_exceptions=True)
            assert isinstance(error, ZeroDivisionError)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(cancelled.push("eins " * 3000), 1e-3)
            with pytest.raises(RuntimeError, match="unusable"):
                await cancelled.flush()
            del dropped, pushes
            gc.collect()
            assert join_words(words + await good.flush()) == "one two three four"
            assert shared._batcher.engine.in_flight == 0
        with pytest.raises(RuntimeError, match="async with"):
            await good.push("eins")

    asyncio.run(main())


def test_a_word_that_is_corrected_in_a_pause_does_not_bring_the_sentence_again(learned):
    stream = learned.stream(wait_k=1)
    words = stream.revise("eins zwei drei vier", stable=3) + stream.pause(2)
    words += stream.revise("eins zwei drei acht", stable=4) + stream.revise("eins zwei drei acht neun", final=True)
    assert join_words(words) == "one two three four nine"


def test_pushed_text_takes_the_place_of_the_held_words(learned):
    stream = learned.stream(wait_k=1)
    assert join_words(stream.revise("eins zwei drei", 1) + stream.push("zwei drei") + stream.flush()) == "one two three"

"""In int8, a long file is decoded in two batches, each on a thread."""

import sys
import threading

import pytest
import torch
from helpers import toy

from laf_hf import InputError, Translator
from laf_hf.backends.native.passes import Passes
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.policies import WaitK
from laf_hf.source.options import MODEL_ALONE
from laf_hf.streaming.lines import translate_lines

LINES = [source for source, _ in toy.pairs(40, seed=5)]


@pytest.fixture(scope="module")
def quantised():
    return Translator.from_pretrained(toy.FORMAT_1, quantize="int8")


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    """The names of those that have stepped an engine. They change turns as often as Python lets them."""
    names = []
    step = Engine.step
    monkeypatch.setattr(Engine, "step", lambda engine: names.append(threading.current_thread().name) or step(engine))
    monkeypatch.setattr(Passes, "batch_size", 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield names
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("policy", ["full", "stability"])
def test_each_line_gets_what_it_gets_alone(quantised, threads, policy):
    lines = [*LINES, "", LINES[0].lower()]
    alone = [quantised.translate(line, policy=policy)[0] for line in lines]
    assert len(set(threads)) == 1
    assert quantised.translate(lines, policy=policy) == alone
    assert len(set(threads)) == 2


def test_the_lines_before_a_refused_one_come_out(quantised):
    lines = [*LINES[:11], "x" * 5000, *LINES[11:]]
    results = translate_lines(quantised.runtime, lines, Settings.of(quantised.runtime), MODEL_ALONE)
    assert [next(results).translation.source for _ in range(11)] == LINES[:11]
    with pytest.raises(InputError, match="line 12"):
        next(results)


def test_progress_is_told_of_lines_that_wait_for_their_turn(quantised):
    done = []
    settings = Settings.of(quantised.runtime)
    results = translate_lines(quantised.runtime, LINES, settings, MODEL_ALONE, after_line=lambda: done.append(1))
    next(results)
    assert len(done) > 1
    assert 1 + len(list(results)) == len(done) == len(LINES)


def test_a_users_own_code_stays_on_the_callers_thread(quantised, threads):
    quantised.translate(LINES[:9], logits_processor=lambda ids, scores: scores)
    quantised.translate(LINES[:9], policy=type("Mine", (WaitK,), {})(2))
    assert set(threads) == {threading.current_thread().name}


def test_an_interruption_stops_the_other_batch(quantised, monkeypatch):
    def step(engine):
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        stopped.wait(10)
        others.append(original(engine))

    caller = threading.current_thread()
    others = []
    stopped = threading.Event()
    original = Engine.step
    monkeypatch.setattr("laf_hf.streaming.batches.Event", lambda: stopped)
    monkeypatch.setattr(Engine, "step", step)
    with pytest.raises(KeyboardInterrupt):
        quantised.translate(LINES[:32])
    assert sum(others) <= 4  # a finishing sentence is looked at every few tokens

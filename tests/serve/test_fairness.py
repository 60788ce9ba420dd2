"""Heavy clients beside light ones. Work is counted in steps and tokens here, and timed in the benchmarks."""

import json
import socket
import threading

import pytest
from helpers import fake, originals, toy
from helpers.serving import ask, is_empty, metrics, receive, served, until
from websockets.exceptions import ConnectionClosed

from laf_hf.backends.native.backend import NativeBackend
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.source.options import Options
from laf_hf.streaming.batcher import Batcher
from laf_hf.streaming.captions import words_in
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import run

LONG = "eins zwei drei. " * 4000


@pytest.fixture
def slow(monkeypatch):
    """An event that is set once the model runs. From then on each pass takes a while."""
    running, score = threading.Event(), NativeBackend.score

    def slowly(*arguments):
        running.set()
        threading.Event().wait(0.02)
        return score(*arguments)

    monkeypatch.setattr(NativeBackend, "score", slowly)
    return running


def test_a_request_whose_client_hangs_up_stops_and_frees_its_place(learned, slow):
    body = json.dumps({"text": LONG}).encode()
    with served(learned, max_streams=1) as server:
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            head = f"POST /translate HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
            client.sendall(head.encode() + body)
            assert slow.wait(60)
        until(lambda: is_empty(server))  # the whole request would take four times as long as this waits
        assert server.http("/translate", {"text": "eins"})[0] == 200


def test_a_shutdown_ends_long_work_with_the_words_so_far(learned, slow, monkeypatch, caplog):
    monkeypatch.setattr("laf_hf.serve.app._GRACE_SECONDS", 2.5)
    answers = []
    with served(learned) as server, server.stream() as client, server.speaker(server.room()) as speaker:
        post = threading.Thread(target=lambda: answers.append(server.http("/translate", {"text": LONG})))
        post.start()
        for each in (client, speaker):
            each.send(json.dumps({"text": LONG}))
        until(lambda: server.service.in_flight == 3)
        server.stop()
        post.join()
        reply, last = receive(client), receive(client)
        assert 0 < reply["pushed"] == len(reply["words"] + last["words"]) < len(LONG.split())
        assert last["error"] == receive(speaker)["error"] == answers[0][1]["error"] == "shutdown"
        with pytest.raises(ConnectionClosed, match="1001"):
            receive(client)
    assert answers[0][0] == 503 and "Traceback" not in caplog.text


def test_a_value_error_of_ours_is_logged_and_not_blamed_on_the_client(learned, monkeypatch, caplog):
    with served(learned) as server, server.stream() as client:
        assert metrics(server)["laf_refusals_total", "internal"] == 0
        monkeypatch.setattr(learned.runtime.codec, "split", lambda *_: int("geheim"))
        assert ask(client, text="eins")["error"] == "internal"
        assert server.http("/translate", {"text": "eins"})[0] == 500
    assert "test_fairness.py" in caplog.text and "geheim'" not in caplog.text


def test_a_model_that_the_graph_cannot_take_says_so(caplog):
    caplog.set_level("INFO", "laf_hf")
    toy.translator(schedule="mma-il").runtime.shared_backend()
    assert "Decoding on torch" in caplog.text and "MMA" in caplog.text


@pytest.mark.parametrize("word", ["ähm ", "中", "- "])
def test_words_that_need_no_step_still_yield_and_their_sentence_is_bounded(pretrained, word):
    runtime = originals.converted(pretrained("t5")).runtime
    runtime.config.max_source_length, runtime.config.source_lang = 20, "de"
    parts, turns, settings = [], 0, (Settings.of(runtime, "full"), Options("manual", guards=False))
    talk = Talk(TargetStream(runtime, Engine(runtime.backend()), *settings, after_part=parts.append))
    for _ in talk.push(word * 300, final=True):
        turns += 1
        talk.step()
    assert turns >= 299 and all(len(part.words) <= 60 for part in parts)


def test_a_short_sentence_does_not_wait_for_each_replay_of_a_long_one(monkeypatch):
    runtime, reads = toy.translator(encoder="bidirectional", max_source_length=256).runtime, []
    fake.install(monkeypatch, lambda source: reads.append(len(source.ids)) or list(source.ids))
    engine, settings = Engine(runtime.backend()), Settings.of(runtime, wait_k=1)
    heavy, light = (Talk(TargetStream(runtime, engine, settings, Options("manual", False, False))) for _ in range(2))
    run(engine, heavy.push("one " * 50, False))

    def both():
        futures.extend(batcher.submit(work) for work in (heavy.push("two " * 15, False), light.push(short, True)))
        yield None

    short, futures = "one two three four five six", []
    with Batcher(engine) as batcher:
        reads.clear()
        batcher.submit(both()).result()
        words = [len(words_in("target", future.result())) for future in futures]
    during = reads[: max(at for at, size in enumerate(reads) if size < 50)]
    assert words == [15, 6] and len({size for size in during if size >= 50}) <= 3


def test_memory_follows_the_open_sentences_and_comes_back(monkeypatch):
    monkeypatch.setattr("laf_hf.backends.native.backend._SPARE_BYTES", 0)
    translator = toy.translator(max_source_length=400, max_length_ratio=0.5)
    runtime, engine = translator.runtime, Engine(translator.runtime.backend())

    def talk():
        return Talk(TargetStream(runtime, engine, Settings.of(runtime, wait_k=2), Options("manual", False, False)))

    def touched():
        return engine.backend.source.caches[0].bytes_touched // engine.backend.source.caches[0].position_bytes

    waiting, alone = [talk() for _ in range(40)], translator.stream(wait_k=2, segmentation="manual", guards=False)
    for each in waiting:
        run(engine, each.push("Eins zwei drei", False))
    before, long = touched(), talk()
    run(engine, long.push("-" * 300 + " eins", False))
    assert 300 < touched() - before < 400
    for each in [long, *waiting[1:]]:
        each.close()
    assert touched() <= 128
    alone.push("Eins zwei drei")
    assert (
        words_in("target", run(engine, waiting[0].push("vier fünf", True))) == alone.push("vier fünf", final=True) != []
    )


def test_a_late_draft_gives_way_only_to_another_stream(learned, slow, monkeypatch):
    monkeypatch.setattr("laf_hf.serve.connection._DRAFT_SECONDS", 0)
    message = {"text": "eins zwei drei vier", "tentative": "fünf"}
    with served(learned) as server, server.stream() as first, server.stream() as second, server.stream() as heavy:
        alone = ask(first, **message)
        slow.clear()
        heavy.send(json.dumps({"text": LONG}))
        assert slow.wait(60)
        assert alone["draft"] and ask(second, **message) == alone | {"draft": "", "draft_skipped": True}
        assert ask(second, final=True) == ask(first, final=True)

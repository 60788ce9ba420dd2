import json
import random
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from urllib.request import ProxyHandler, build_opener

import pytest
from helpers import tones, toy
from helpers.serving import Address, ask, is_empty, metrics, nginx, receive, running, said, served, until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from laf_hf import Translator
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.onnx.passes import GraphPasses
from laf_hf.serve.app import Server

TALK = "Zwei Hunde spielen im Schnee. Eine Frau liest am 3. Mai ein Buch. ein mann geht über die straße ein kind lacht"


@pytest.fixture(scope="module")
def server(learned):
    with served(learned, origins=["https://captions.example"], max_message_bytes=2000, max_backlog_bytes=4000) as one:
        yield one


def solo(translator, words, **settings):
    stream = translator.stream(**settings)
    return json.loads(json.dumps([list(map(asdict, stream.push(word))) for word in words]))


def denial(server, **options):
    with pytest.raises(InvalidStatus) as caught, server.stream(options):
        pass
    return caught.value.response.status_code, json.loads(caught.value.response.body)["error"]


@pytest.mark.parametrize("model", ["bundled", "mma", "t5"])
def test_streams_share_steps_and_each_equals_its_solo_run(model, bundled, pretrained, monkeypatch):
    settings = [{"wait_k": 1}, {"wait_k": 4, "segmentation": "manual"}, {"policy": "full"}, {"policy": "align-att"}]
    settings += [{"policy": "confidence", "threshold": 0.4}, {"policy": "local-agreement"}, {"policy": "stability"}]
    translator, words = bundled, TALK.split()
    if model == "mma":
        translator, words = Translator.from_pretrained(toy.FORMAT_2), toy.GERMAN
        settings = [{"policy": "mma", "threshold": dial} for dial in (0.3, 0.5, 0.9)] + settings[:2]
    elif model == "t5":
        translator, words = Translator.from_pretrained(pretrained("t5"), target_lang="de"), words[:6]
        settings = settings[:3]
    talks = [words[start:] + words[:start] for start in range(len(settings))]
    expected = [solo(translator, talk, **setting) for talk, setting in zip(talks, settings, strict=True)]
    batches, score = [], NativeBackend.score

    def watched(backend, slots, *rest):
        batches.append((len(slots), threading.current_thread()))
        return score(backend, slots, *rest)

    monkeypatch.setattr(NativeBackend, "score", watched)
    with served(translator, lanes=2) as server, ExitStack() as stack:
        clients, draws = [stack.enter_context(server.stream(**setting)) for setting in settings], random.Random(0)
        for place in range(len(words)):
            for client, talk in zip(clients, talks, strict=True):
                client.send(json.dumps({"text": talk[place], "tentative": "Hund" if draws.random() < 0.1 else None}))
        assert [[receive(client)["words"] for _ in words] for client in clients] == expected
        assert isinstance(server.service.lanes[0].engine.backend.decoder.passes, GraphPasses) == (model != "mma")
    sizes, threads = map(set, zip(*batches, strict=True))
    assert max(sizes) > 1 and [thread.name for thread in threads] == ["laf-batcher"] * 2


def test_the_protocol(server):
    before = metrics(server)
    with server.stream(wait_k=2) as client:
        assert client.greeting["setting"] == "wait-2" and client.greeting["limits"]["max_message_bytes"] == 2000
        reply = ask(client, text="eins zwei", tentative="drei")
        assert reply["words"] == [{"text": "one", "delay": 2, "source_span": [0, 2], "sentence": 0, "joined": False}]
        assert (reply["draft"], reply["pushed"], reply["sentence_start"]) == ("two three", 2, 0)
        assert reply["predicted_length"] >= reply["tokens_read"] >= 2
        assert server.http("/health")[1]["streams"] == metrics(server)["laf_rows",] == 1
        assert said(ask(client)) == ""
        reply = ask(client, pause=2, text="acht")
        assert (said(reply), reply["sentence_start"]) == ("two", 2) and "draft" not in reply
        assert said(ask(client, final=True)) == "eight"
    until(lambda: is_empty(server))
    names = ("laf_source_words_total", "laf_target_words_total", "laf_reply_seconds_count")
    assert [metrics(server)[name,] - before[name,] for name in names] == [3, 3, 4]


@pytest.mark.parametrize(
    ("message", "reason", "cause"),
    [
        ("drei", "invalid", "JSON"),
        (b"\xff\x00", "invalid", "JSON"),
        ("[" * 1500, "invalid", "JSON"),
        ("[]", "invalid", "object"),
        ('{"txt": "drei"}', "invalid", "txt: "),
        ('{"text": 3}', "invalid", "text: "),
        ('{"text": "\\ud800"}', "invalid", "JSON"),
        ('{"text": "drei", "final": "no"}', "invalid", "final: "),
        ('{"text": "drei", "pause": NaN}', "invalid", "pause"),
        (json.dumps({"pause": 5, "text": "drei", "tentative": "x" * 500}), "invalid", "max_source_length"),
        (json.dumps({"text": "drei " * 500}), "too_large", "2000 bytes"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_message_is_refused_and_changes_nothing(server, message, reason, cause):
    with server.stream() as client:
        ask(client, text="eins zwei")
        client.send(message)
        reply = receive(client)
        assert reply["error"] == reason and cause in reply["message"]
        assert said(ask(client, text="vier", final=True)) == "one two four"


@pytest.mark.parametrize(
    "settings", [{"wait_k": 0}, {"wait_k": "x"}, {"policy": "mma"}, {"threshold": 1}, {"segmentation": "x"}, {"k": 1}]
)
def test_bad_settings_close_the_stream_with_their_cause(server, settings):
    with server.stream(**settings) as client:
        assert client.greeting["closed"] and next(iter(settings)) in client.greeting["message"]
        with pytest.raises(ConnectionClosed, match="1008"):
            receive(client)


def test_a_huge_message_closes_only_its_own_stream(server):
    with server.stream() as good, server.stream() as bad:
        ask(good, text="eins"), ask(bad, text="acht")
        with pytest.raises(ConnectionClosed, match="1009"):
            ask(bad, text="x" * 9000)
        assert said(ask(good, text="zwei", final=True)) == "one two"
    until(lambda: is_empty(server))


def test_a_full_backlog_flushes_what_was_answered_and_closes(server):
    with server.stream(wait_k=2) as client:
        for _ in range(20):
            client.send(json.dumps({"text": "eins zwei drei " * 40, "final": True}))
        *answered, last = replies = list(map(json.loads, client_messages(client)))
    assert last["error"] == "backlog" and len(answered) < 20 and last["pushed"] == 120 * len(answered)
    assert all(reply["words"] for reply in replies[:-1])


def client_messages(client):
    with suppress(ConnectionClosed):
        while True:
            yield client.recv(timeout=60)


def test_a_dropped_connection_frees_its_rows(server):
    with server.stream() as good:
        with server.stream() as lost:
            ask(lost, text="acht")
            lost.send(json.dumps({"text": "eins " * 150, "tentative": "zwei " * 150}))
            lost.socket.shutdown(socket.SHUT_RDWR)
        until(lambda: (server.service.streams, server.service.in_flight) == (1, 0))
        assert said(ask(good, text="eins zwei", final=True)) == "one two"


def test_a_slow_reader_is_dropped_and_harms_nobody(learned, monkeypatch):
    monkeypatch.setattr("laf_hf.serve.connection.SEND_SECONDS", 0.2)
    with served(learned) as server, socket.socket() as narrow:
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        narrow.connect(("127.0.0.1", server.port))
        with server.stream({"sock": narrow, "max_queue": 1}) as slow, server.stream() as good:
            ask(slow, text="acht")
            for _ in range(4000):
                slow.send("x")
            assert said(ask(good, text="eins zwei", final=True)) == "one two"
            until(lambda: metrics(server)["laf_refusals_total", "slow_reader"])
            until(lambda: (server.service.streams, server.service.in_flight) == (1, 0))


def test_an_idle_stream_is_flushed_and_a_full_server_refuses(learned):
    with served(learned, max_streams=1) as server:
        with server.stream() as client:
            assert denial(server) == (503, "full") and server.http("/translate", {"text": "eins"})[0] == 503
            object.__setattr__(server.service.limits, "idle_seconds", 0.05)
            ask(client, text="eins zwei")
            last = receive(client)
            assert (said(last), last["error"], last["closed"]) == ("one two", "idle", True)
        until(lambda: is_empty(server))
        assert server.http("/translate", {"text": "eins"})[0] == 200


def test_a_failed_step_ends_only_the_streams_in_it_and_logs_no_text(server, monkeypatch, caplog):
    def fail(*_):
        raise MemoryError("GEHEIM".lower())

    with server.stream() as idle, server.stream(wait_k=1) as busy:
        ask(idle, text="eins zwei")
        with monkeypatch.context() as patch:
            patch.setattr(NativeBackend, "score", fail)
            assert ask(busy, text="geheim")["error"] == "internal"
        assert said(ask(idle, final=True)) == "one two"
    assert "MemoryError" in caplog.text and "geheim" not in caplog.text


def test_post_equals_translate(server, learned):
    lines = ["eins zwei drei", "", "acht " * 60]
    status, reply = server.http("/translate", {"text": lines, "wait_k": 2})
    results = learned.translate(lines, wait_k=2)
    expected = [{"text": one.text, "delays": one.delays, "finish_reason": one.finish_reason} for one in results]
    expected[2]["notices"] = [vars(notice) for notice in results[2].notices]
    assert (status, reply) == (200, {"translations": expected})


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"eins", 400, "JSON"),
        ({}, 400, "text: "),
        ({"text": "eins", "wait_k": True}, 400, "wait_k"),
        ({"text": ["eins", "x" * 500]}, 400, "sentence 2: "),
        ({"text": "eins " * 500}, 413, "2000 bytes"),
    ],
)
def test_a_bad_request_is_refused(server, body, status, cause):
    found, reply = server.http("/translate", body)
    assert found == status and cause in reply["message"]


def test_only_our_own_page_and_listed_ones_may_connect(server):
    for origin in (server.url, "https://captions.example"):
        with server.stream({"origin": origin}) as client:
            assert client.greeting["ready"]
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", "https://captions.example.other.example"):
        assert denial(server, origin=origin) == (403, "origin")
    renamed = f"other.example:{server.port}"
    assert server.http("/translate", {"text": "eins"}, Origin=f"http://{renamed}", Host=renamed)[0] == 403


def test_the_key_is_needed_wherever_the_model_or_its_use_shows(learned):
    with served(learned, key="s3cret") as server:
        assert denial(server) == denial(server, subprotocols=["bearer", "wrong"]) == (401, "key")
        for options in (
            {"subprotocols": ["bearer", "s3cret"]},
            {"additional_headers": {"Authorization": "Bearer s3cret"}},
        ):
            with server.stream(options) as client:
                assert client.greeting["ready"]
        for path, body in (("/metrics", None), ("/translate", {"text": "eins"})):
            statuses = [server.http(path, body, Authorization=f"Bearer {key}")[0] for key in ("", "ü", "s3cret")]
            assert statuses == [401, 401, 200]
        assert server.http("/health")[1]["needs_key"]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--max-streams=0", "--max-streams: Input should be greater than 0"),
        ("--idle-seconds=nan", "--idle-seconds: Input should be a finite"),
        ("--max-backlog-bytes=1", "at least --max-message-bytes"),
        ("--port=70000", "65535"),
        ("--api-key=", "API key"),
        ("--allow-origin=example.org", "https://example.org"),
        ("--threshold=3", "threshold"),
        ("--tls-cert=missing.pem", "missing.pem: No such file"),
        (f"--tls-cert={__file__}", "must be a PEM certificate"),
        ("--tls-key=key.pem", "needs --tls-cert"),
    ],
)
def test_bad_flags_are_refused(refused, flag, cause):
    assert cause in refused("serve", "--model", toy.FORMAT_1, flag)


def test_the_command_binds_to_loopback_logs_no_text_and_flushes_on_sigterm():
    command = [sys.executable, "-m", "laf_hf.cli", "serve", "--model", toy.FORMAT_1, "--port=0", "--wait-k=5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            host, port = process.stdout.readline().removeprefix("Serving on http://").split(":")
            with Address(int(port)).stream() as client:
                assert "error" in ask(client, text="geheim" * 500) and said(ask(client, text="sieben acht")) == ""
                process.send_signal(signal.SIGTERM)
                last = receive(client)
                with pytest.raises(ConnectionClosed, match="1001"):
                    receive(client)
            assert (host, said(last), last["error"]) == ("127.0.0.1", "seven eight", "shutdown")
            assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)
        finally:
            process.kill()


@pytest.fixture
def started(laf, monkeypatch, tmp_path):
    """Gives the server that the command makes. It runs on loopback, whatever its flags say."""

    @contextmanager
    def start(*flags):
        made, bind = [], socket.create_server
        with monkeypatch.context() as patch:
            patch.setattr(Server, "run_on", lambda server, _: made.append(server))
            patch.setattr(socket, "create_server", lambda *_, **__: bind(("127.0.0.1", 0)))
            patch.setattr(signal, "signal", lambda *_: None)
            patch.setattr("laf_hf.cli.serve._prevent_stalls", lambda _: None)
            patch.delenv("LAF_API_KEY", raising=False)
            laf("serve", "--store", tmp_path / "rooms.sqlite", *flags)
        with running(made[0]) as address:
            yield address

    return start


def test_beyond_loopback_it_makes_a_key_and_prints_it(started, capsys):
    with started("--model", toy.FORMAT_1, "--host=0.0.0.0") as server:
        [key] = re.findall(r"API key is (\w{24})", capsys.readouterr().out)
        assert [server.http("/rooms", {}, Authorization=f"Bearer {tried}")[0] for tried in ("", key)] == [401, 200]
    for flags in ([], ["--host=0.0.0.0", "--no-api-key"]):
        with started("--model", toy.FORMAT_1, *flags) as server:
            assert server.http("/rooms", {})[0] == 200


def test_it_speaks_tls_with_the_certificate_that_the_guide_makes(started, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs OpenSSL")
    guide = (toy.ROOT / "docs" / "hall.md").read_text("utf-8").replace("\\\n", " ").replace("192.168.1.20", "127.0.0.1")
    subprocess.run(re.search("openssl req.*", guide)[0], shell=True, cwd=tmp_path, check=True, capture_output=True)
    files = "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"
    with started("--model", toy.FORMAT_1, *files) as server:
        address = f"127.0.0.1:{server.port}"
        trust = ssl.create_default_context(cafile=tmp_path / "cert.pem")
        with connect(f"wss://{address}/stream", ssl=trust, proxy=None, origin=f"https://{address}") as client:
            assert receive(client)["ready"] and said(ask(client, text="acht", final=True)) == "eight"


def test_with_only_a_recogniser_and_a_language_rooms_are_not_translated(started, monkeypatch):
    monkeypatch.setattr("laf_hf.cli.serve.load_recogniser", lambda *_: tones.install(monkeypatch))
    for flags, languages in ((["--source-lang=fr"], ("fr", [])), ([], (None, ["en"]))):
        with started("--asr=tones", *flags) as server:
            room = server.room()
            assert (room["source_lang"], room["target_langs"]) == languages


def test_another_pair_serves_talks_in_its_language(started, pretrained):
    with started("--model", toy.FORMAT_1, "--pair", "en", "fr", pretrained("t5")) as server:
        assert server.room()["target_langs"] == ["en"]
        assert server.room("fr", "de", source_lang="en")["target_langs"] == ["fr", "de"]


def test_scripts_have_their_type_whatever_the_system_says(server, monkeypatch):
    monkeypatch.setattr("starlette.responses.guess_type", lambda *_: ("text/plain", None))
    with build_opener(ProxyHandler({})).open(f"{server.url}/page/dom.js") as response:
        assert response.headers.get_content_type() == "text/javascript"


def test_two_replicas_behind_nginx(learned, tmp_path):
    with ExitStack() as stack:
        replicas = [stack.enter_context(served(learned, max_streams=size)) for size in (1, 3)]
        front = stack.enter_context(nginx(tmp_path, replicas))
        assert front.http("/translate", {"text": "acht"})[1]["translations"][0]["text"] == "eight"
        clients = [stack.enter_context(front.stream({"origin": front.url}, wait_k=2)) for _ in range(4)]
        assert [replica.service.streams for replica in replicas] == [1, 3] and denial(front) == (503, "full")
        for client, (source, _) in zip(clients, toy.pairs(4), strict=True):
            words = source.split()
            assert [ask(client, text=word)["words"] for word in words] == solo(learned, words, wait_k=2)

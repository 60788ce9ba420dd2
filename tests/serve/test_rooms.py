"""Rooms. The oracle is a plain stream that is never interrupted."""

import json
import random
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from itertools import groupby, islice

import pytest
import webvtt
from helpers import serving, toy
from helpers.serving import Address, ask, free_port, receive, redis_server, said, served, until
from websockets.exceptions import InvalidStatus

from laf_hf import Translator
from laf_hf.serve.rooms import audience
from laf_hf.text.words import join_words

TALK = "Zwei Hunde spielen im Schnee. Dr. Ott liest am 3. Mai ein Buch im Park. Ein Mann geht über die Straße."
BARE = "zwei hunde spielen im schnee ähm eine frau liest ein buch im park ein mann geht über die straße"


def sentences(translator, text, **settings):
    stream = translator.stream(**settings or {"wait_k": 3})
    words = [word for item in text.split() for word in stream.push(item)] + stream.flush()
    return "".join(join_words(group) + "\n" for _, group in groupby(words, lambda word: word.sentence))


def denial(server, room):
    with pytest.raises(InvalidStatus) as caught, server.speaker(room):
        pass
    return caught.value.response.status_code


def test_viewers_get_each_word_once_whenever_they_come(bundled, store):
    expected = sentences(bundled, TALK)
    with served(bundled, store=store) as server, server.speaker(room := server.room("en")) as speaker:
        with server.viewer(room, "en") as early, server.viewer(room, "de", "en") as both:
            replies = [ask(speaker, text=word) for word in TALK.split()]
            words = list(islice(early, len(expected.split())))
            mixed = list(islice(both, len(words) + len(TALK.split())))
        assert [word["text"] for word in words] == expected.split() == " ".join(map(said, replies)).split()
        assert [word["id"] for word in mixed] == list(range(1, len(mixed) + 1))
        assert [word for word in mixed if word["lang"] == "en"] == words
        with server.viewer(room, "en", after=words[4]["id"]) as resumed:
            assert list(islice(resumed, len(words) - 5)) == words[5:]
        assert server.transcript(room, "en") == expected
        assert server.transcript(room, "DE") == TALK.replace("e. D", "e.\nD").replace("k. ", "k.\n") + "\n"
        assert webvtt.from_string(server.transcript(room, "en", "vtt"))[-1].text.endswith(words[-1]["text"])
        assert server.transcript(room, "en", "srt").startswith("1\n00:00:0")
        until(lambda: server.rooms.audience.count() == 0)


@pytest.mark.parametrize(
    ("text", "seed"), [(TALK, 0), (TALK, 1), (BARE, 0), (BARE, 2), (" ".join([BARE] * 10), 6)], ids=lambda x: str(x)[:4]
)
def test_a_speaker_may_reconnect_after_any_message(bundled, text, seed):
    chance, rest = random.Random(seed), text.split()
    with served(bundled) as server:
        room, whole = server.room(), server.room()
        with server.speaker(whole) as steady:
            while rest:
                with server.speaker(room) as speaker:
                    assert speaker.greeting["pushed"] == len(text.split()) - len(rest)
                    size = chance.randint(1, 1 + 3 * seed)
                    message, rest = {"text": " ".join(rest[:size]), "final": size >= len(rest)}, rest[size:]
                    found, expected = ask(speaker, **message), ask(steady, **message)
                    assert found == expected
        for lang in ("de", "en"):
            assert server.transcript(room, lang) == server.transcript(whole, lang)
        until(lambda: server.service.in_flight == 0)


def test_under_another_policy_the_shown_words_are_forced(bundled):
    words = "Ein Mann hat gestern einen großen Hund im Park gesehen.".split()
    with served(bundled) as server:
        with server.speaker(room := server.room(), wait_k=1) as speaker:
            before = said(ask(speaker, text=" ".join(words[:7])))
        assert not sentences(bundled, " ".join(words), policy="full").startswith(before)
        with server.speaker(room, policy="full") as speaker:
            after = said(ask(speaker, text=" ".join(words[7:]), final=True))
        assert server.transcript(room, "en") == f"{before} {after}\n"
        assert "park" in after and f"{before} {after}".count(" man") == 1


def test_a_numbered_message_counts_once_and_terms_outlive_the_connection(learned):
    with served(learned) as server:
        with server.speaker(room := server.room()) as speaker:
            ask(speaker, id=7, text="eins zwei", glossary={"vier": "quartet"})
        with server.speaker(room) as speaker:
            assert speaker.greeting["last_id"] == 7 and ask(speaker, id=7, text="eins zwei")["pushed"] == 2
            assert ask(speaker, id=8, text="x" * 5000, glossary={"drei": "trio"})["error"] == "invalid"
            ask(speaker, id=8, text="drei vier", final=True)
        assert server.transcript(room, "en") == "one two three quartet\n"


def test_a_message_out_of_order_is_refused_and_not_dropped(learned):
    with served(learned) as server, server.speaker(room := server.room()) as speaker:
        ask(speaker, id=3, text="eins")
        assert ask(speaker, id=4, text="x" * 5000)["error"] == "invalid"
        ask(speaker, id=5, text="zwei")
        assert ask(speaker, id=4, text="drei")["error"] == ask(speaker, id=5, text="drei")["error"] == "id"
        assert ask(speaker, id=3, text="eins")["duplicate"]
        ask(speaker, id=6, text="drei", final=True)
        assert server.transcript(room, "en") == "one two three\n"


def test_one_room_cannot_take_the_places_of_another(learned):
    with served(learned, max_viewers=4) as server, ExitStack() as stack:
        greedy, other = server.room(), server.room()
        crowd = [stack.enter_context(server.viewer(greedy)) for _ in range(4)]
        viewers = [stack.enter_context(server.viewer(other)) for _ in range(2)]
        assert [server.http(f"/rooms/{room['room']}/events")[0] for room in (greedy, other)] == [503, 503]
        assert list(crowd[-1]) == list(crowd[-2]) == []
        ask(stack.enter_context(server.speaker(other)), text="eins", final=True)
        assert [next(viewer)["text"] for viewer in viewers] == ["one"] * 2 and server.transcript(other, "en") == "one\n"
        with server.stream(server.bearer(other), f"/rooms/{other['room']}/events", greets=False) as organiser:
            assert organiser.recv() == ":\n\n" and '"text": "one"' in organiser.recv()


def test_a_new_connection_takes_the_room_over(learned, store):
    with served(learned, store=store) as server, server.speaker(room := server.room()) as old:
        ask(old, text="eins zwei drei")
        with server.speaker(room) as new:
            assert ask(old, text="neun")["error"] == "replaced"
            with server.speaker(room, take_over="false") as polite, server.speaker(room, wait_k=0) as mistaken:
                assert (polite.greeting["error"], mistaken.greeting["error"]) == ("occupied", "invalid")
            ask(new, text="vier", final=True)
        assert server.transcript(room, "en") == "one two three four\n"


def test_a_multilingual_model_gets_a_language_on_demand_and_translates_each_once(pretrained):
    german, french = (
        Translator.from_pretrained(pretrained("flan"), source_lang="en", target_lang=code) for code in ("de", "fr")
    )
    text = "One two three. Four five six."
    with (
        served(german, lanes=2) as server,
        server.stream(),
        server.speaker(room := server.room("fra_Latn", "de", "fr")) as speaker,
    ):
        assert room["target_langs"] == ["fr", "de"]
        with ExitStack() as stack:
            for lang in ("de", "fr") * 3:
                stack.enter_context(server.viewer(room, lang))
            ask(speaker, text="One two three. Four")
            assert [engine.in_flight for engine in server.service.lanes[1].engines] == [1, 1]
        ask(speaker, text="five six.", final=True)
        found = [server.transcript(room, code) for code in ("de", "fr")]
        assert found == [sentences(translator, text) for translator in (german, french)] and found[0] != found[1]
        for code, cause in (("xx", "is no language"), ("sw", "unknown to this model")):
            assert cause in server.http("/rooms", {"target_langs": [code]})[1]["message"]
        assert server.room("Romanian", "Deutsch")["target_langs"] == ["ro", "de"]
        talk = server.next_talk(room, source_lang="German")
        assert (talk["source_lang"], talk["target_langs"]) == ("de", ["fr", "en"])
        ask(speaker, text=text, final=True)
        back = Translator.from_pretrained(pretrained("flan"), source_lang="de", target_lang="en")
        assert server.transcript(room, "en") == sentences(back, text)
        weights = [target.translator.model.model.embed_tokens.weight for target in server.service.pairs.values()]
        assert weights[0] is weights[1]


def test_who_may_do_what(learned, tmp_path):
    with served(learned, key="s3cret", store=tmp_path / "rooms.sqlite") as server:
        assert server.http("/rooms", {})[0] == 401 and server.http("/rooms")[0] == 405
        room, other = (server.http("/rooms", {}, Authorization="Bearer s3cret")[1] for _ in range(2))
        path = f"/rooms/{room['room']}"
        for token in (room["room"], other["speaker_token"], "s3cret"):
            assert denial(server, room | {"speaker_token": token}) == 401
        assert server.http(path, method="DELETE", Authorization=f"Bearer {other['speaker_token']}")[0] == 401
        with server.speaker(room) as speaker, server.viewer(room) as viewer:
            ask(speaker, text="sieben", final=True)
            assert next(viewer)["text"] == "seven" and server.transcript(other, "en") == ""
            stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
            assert b"sieben" in stored and room["speaker_token"].encode() not in stored
            assert server.http(path, method="DELETE", Authorization=f"Bearer {room['speaker_token']}")[0] == 204
            assert list(viewer) == [] and ask(speaker, text="acht")["error"] == "room"
        assert b"sieben" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert (
            denial(server, room) == server.http(f"{path}/events")[0] == server.http(f"{path}/transcript.txt")[0] == 404
        )
        assert server.http(f"/rooms/{other['room']}", method="DELETE", Authorization="Bearer s3cret")[0] == 204


def test_limits_and_mistakes_are_named(learned, store):
    with served(learned, store=store, max_rooms=1, max_talks=2, max_viewers=1, max_room_bytes=900) as server:
        for body, cause in (({"source_lang": "auto"}, "--asr"), ({"target_langs": ["fr"]}, "only target is en")):
            assert cause in server.http("/rooms", body)[1]["message"]
        path = f"/rooms/{(room := server.room())['room']}"
        assert "--max-rooms" in server.http("/rooms", {})[1]["message"]
        assert "one of this room's: de, en" in server.http(f"{path}/events?lang=fr")[1]["message"]
        assert server.http(f"{path}/events", **{"Last-Event-ID": "x"})[0] == 400
        assert (
            server.http(f"{path}/transcript.pdf")[0] == server.http(f"{path}/qr.svg?link=https://example.org")[0] == 400
        )
        with server.viewer(room), server.speaker(room) as speaker:
            assert "its 1 viewers" in server.http(f"{path}/events")[1]["message"]
            speaker.send(bytes(640))
            assert "--asr" in receive(speaker)["message"]
            ask(speaker, text="eins zwei", final=True)
            assert ask(speaker, text="drei " * 40)["error"] == "room_full"
            assert server.transcript(room, "en") == "one two\n"
        server.next_talk(room)
        assert "--max-talks" in server.organise(room, "POST", "/talks")[1]["message"]
        with server.speaker(room) as speaker:
            ask(speaker, text="eins zwei", final=True)
        until(lambda: server.rooms.audience.count() == 0)
        assert server.transcript(room, "en") == "one two\n"


def test_a_stalled_viewer_is_dropped_and_holds_up_nobody(learned, monkeypatch):
    monkeypatch.setattr(audience, "SEND_SECONDS", 0.2)
    with served(learned) as server, server.speaker(room := server.room()) as speaker, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", server.port))
        stalled.sendall(f"GET /rooms/{room['room']}/events?lang=de&lang=en HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        until(lambda: server.rooms.audience.count() == 1)
        with server.viewer(room, "en") as viewer:
            for _ in range(200):
                count = len(ask(speaker, text="eins zwei drei vier fünf sechs sieben acht", final=True)["words"])
                assert len(list(islice(viewer, count))) == 8
                if server.rooms.audience.count() == 1:
                    break
            assert server.rooms.audience.count() == 1


def test_streams_store_nothing(learned, tmp_path):
    with served(learned, store=tmp_path / "rooms.sqlite") as server, server.stream() as client:
        assert said(ask(client, text="acht", final=True)) == "eight"
        assert server.http("/translate", {"text": "acht"})[1]["translations"][0]["text"] == "eight"
        assert server.http(f"/rooms/{'a' * 22}/events")[0] == 404 and not list(tmp_path.iterdir())


def test_after_kill_9_the_sentence_carries_on(learned, tmp_path):
    @contextmanager
    def killed_afterwards():
        command = [sys.executable, "-m", "laf_hf.cli", "serve", "--port=0", "--wait-k=3", "--model", toy.FORMAT_1]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield Address(int(process.stdout.readline().rpartition(":")[2])), process
            finally:
                process.kill()

    messages = [{"id": number, "text": word} for number, word in enumerate(toy.GERMAN[1:8], start=1)]
    with killed_afterwards() as (server, process), server.speaker(room := server.room()) as speaker:
        shown = [word["text"] for message in messages[:4] for word in ask(speaker, **message)["words"]]
        speaker.send(json.dumps(messages[4]))  # it may or may not be stored
        process.send_signal(signal.SIGKILL)
    [backup] = re.findall(r'python -c "(.*)"', (toy.ROOT / "docs" / "hall.md").read_text("utf-8"))
    subprocess.run([sys.executable, "-c", backup], cwd=tmp_path, check=True)
    with served(learned, store=tmp_path / "backup.sqlite") as server, server.speaker(room) as speaker:
        assert server.transcript(room, "en").split()[:2] == shown == ["one", "two"]
        for message in [*messages[4:], {"final": True}]:
            ask(speaker, **message)
        assert server.transcript(room, "en").split() == toy.ENGLISH[1:8]


def test_with_redis_any_replica_serves_anyone_and_an_outage_loses_nothing(learned, tmp_path):
    port = free_port()
    with ExitStack() as stack, ExitStack() as first_redis:
        url = first_redis.enter_context(redis_server(tmp_path, port, "--appendonly", "yes"))
        replicas = [stack.enter_context(served(learned, store=url)) for _ in range(2)]
        front = stack.enter_context(serving.nginx(tmp_path, replicas))
        room = front.room()
        viewers = [stack.enter_context(front.viewer(room, "en")) for _ in range(4)]
        assert [replica.rooms.audience.count() for replica in replicas] == [2, 2]
        with replicas[0].speaker(room) as speaker:
            ask(speaker, text="eins zwei drei vier")
            first_redis.close()
            lost = ask(speaker, text="fünf")
            assert lost["error"] == "store" and "words" not in lost
        stack.enter_context(redis_server(tmp_path, port, "--appendonly", "yes"))
        with replicas[1].speaker(room) as speaker:
            ask(speaker, text="fünf")
        with front.speaker(room) as speaker:
            ask(speaker, text="sechs", final=True)
        for viewer in viewers:
            assert [word["text"] for word in islice(viewer, 6)] == toy.ENGLISH[1:7]

"""SQLite and Redis: old formats, retention, losses and failures."""

import asyncio
import sqlite3
import time
from contextlib import ExitStack
from itertools import islice

import redis
import webvtt
from helpers import toy
from helpers.serving import ask, free_port, redis_server, said, served, until
from websockets.exceptions import InvalidStatus

from laf_hf.serve.rooms.store import open_store

OLD = {"room": "a" * 22, "speaker_token": "token"}
DAY = 24 * 3600


def load(store, version, after_a_gap=()):
    """The dumps are never regenerated. Redis gets the records as the releases of those formats wrote them."""
    is_redis = store.startswith("redis")
    database = sqlite3.connect(":memory:" if is_redis else store)
    database.executescript((toy.FORMAT_1.parent / f"rooms-format-{version}.sql").read_text("utf-8"))
    if is_redis:
        with redis.Redis.from_url(store) as client:
            for room, number, record in database.execute("SELECT * FROM records ORDER BY number"):
                client.xadd(f"laf:room:{room}", {"record": record}, id=f"0-{number + 1 + 5 * (number in after_a_gap)}")
            client.expire(f"laf:room:{room}", 300 * DAY)
            client.zadd("laf:rooms", {room: time.time() + 300 * DAY})
    database.close()


def test_format_1_opens_whole_and_goes_on(learned, store):
    load(store, 1, after_a_gap=[4])
    with served(learned, store=store) as server, server.speaker(OLD) as speaker:
        with server.viewer(OLD, "en", after=3) as viewer:
            assert [(word["id"], word["text"]) for word in islice(viewer, 3)] == [
                (4, "two"),
                (9, "three"),
                (10, "four"),
            ]
        assert speaker.greeting["last_id"] == 2 and ask(speaker, id=2, text="fünf sechs")["duplicate"]
        assert server.organise(OLD, "GET", "/terms")[1]["glossaries"] == {"en": {"acht": "octet"}}
        ask(speaker, text="sieben acht")
        server.next_talk(OLD)
        assert said(ask(speaker, text="neun", final=True)) == "nine"
    with served(learned, store=store) as server:
        stream = learned.stream(wait_k=3, glossary={"acht": "octet"})
        second = " ".join(word.text for word in stream.push("drei vier fünf sechs sieben acht", final=True))
        assert server.transcript(OLD, "en", talk=0) == f"one two\n{second}\n" and "octet" in second
        assert [talk["talk"] for talk in server.talks(OLD)] == [0, 1]
        if store.startswith("redis"):
            with redis.Redis.from_url(store) as client:
                assert not client.keys("laf:room:*")
                assert [client.ttl(key) > 299 * DAY for key in client.keys("laf:hall:*")] == [True] * 3


def test_format_2_opens_with_its_times_and_goes_on(learned, store):
    load(store, 2)
    with served(learned, store=store) as server, server.speaker(OLD) as speaker:
        ask(speaker, text="sieben", final=True)
        cues = [(cue.text, cue.start_in_seconds) for cue in webvtt.from_string(server.transcript(OLD, "en", "vtt"))]
    assert cues[:2] == [("one two", 0), ("three four five six", 5)] and cues[2][0] == "seven" and cues[2][1] >= 9


def test_format_3_opens_and_goes_on(learned, tmp_path):
    load(store := str(tmp_path / "rooms"), 3)
    with served(learned, store=store) as server, server.speaker(OLD) as speaker:
        ask(speaker, text="zwo", final=True)
        assert [talk["title"] for talk in server.talks(OLD)] == ["First", "Second"]
        assert server.transcript(OLD, "en", talk=0) == "one two\n"
        assert server.transcript(OLD, "en") == "five six seven two\n"


def test_an_old_rooms_retention_is_not_guessed(tmp_path):
    async def is_kept(old_keep_seconds):
        store = open_store(path, old_keep_seconds)
        await store.forget_old()
        found = await store.get(OLD["room"], "hall")
        await store.close()
        return found is not None

    load(path := str(tmp_path / "rooms"), 1)
    sqlite3.connect(path).executescript(f"UPDATE rooms SET used = {time.time() - 100 * DAY}")
    assert [asyncio.run(is_kept(seconds)) for seconds in (None, 365 * DAY, 7 * DAY)] == [True] * 3
    sqlite3.connect(path).executescript(f"UPDATE rooms SET used = {time.time() - 366 * DAY}")
    assert not asyncio.run(is_kept(None))


def test_a_room_expires_after_its_own_time_from_its_last_word(learned, store):
    with served(learned, store=store, max_rooms=2) as server:
        assert "at most 7 days" in server.http("/rooms", {"keep_days": 8})[1]["message"]
        lasting, brief = server.room(), server.room(keep_days=0.5 / DAY)

        def is_gone():
            try:
                with server.speaker(brief) as speaker:
                    time.sleep(0.1)
                    return "error" in speaker.greeting
            except InvalidStatus:
                return server.http(f"/rooms/{brief['room']}/talks")[0] == 404

        until(is_gone)  # though a speaker keeps connecting
        assert server.talks(lasting) and server.room()


def test_words_renew_a_room_with_all_its_talks(store):
    async def check():
        rooms = open_store(store)
        assert await rooms.create("a", b"hall", 0.5, most_rooms=1) and await rooms.append("a", 0, 0, b"old", False)
        assert not await rooms.append("a", 0, 2, b"after a gap", True) and not await rooms.append("b", 0, 0, b"", True)
        for number in range(7):
            assert await rooms.append("a", 1, number, b"word", renews=True)
            await asyncio.sleep(0.1)
        assert await rooms.read("a", 0, 0, 9) == [b"old"]
        await rooms.close()

    asyncio.run(check())


def test_speakers_who_have_left_leave_nobody_reading_the_store(learned, store):
    with served(learned, store=store) as server:
        room, wait, waiting = server.room(), server.rooms.store.wait, set()

        async def watched(*arguments):
            waiting.add(asyncio.current_task())
            await wait(*arguments)

        server.rooms.store.wait = watched
        for _ in range(5):
            with server.speaker(room) as speaker:
                ask(speaker)
            until(lambda: server.service.streams == 0)
        until(lambda: waiting and all(task.done() for task in waiting))


def test_what_redis_has_lost_is_written_again(learned, tmp_path):
    port = free_port()
    with ExitStack() as stack, ExitStack() as first:
        url = first.enter_context(redis_server(tmp_path, port, "--save", ""))
        server = stack.enter_context(served(learned, store=url))
        viewer = stack.enter_context(server.viewer(room := server.room(), "en"))
        speaker = stack.enter_context(server.speaker(room))
        ask(speaker, text="eins zwei drei")
        redis.Redis.from_url(url).save()
        server.next_talk(room, title="Second")
        ask(speaker, text="vier fünf sechs sieben", glossary={"neun": "nonet"})
        first.close()
        assert server.http("/health")[0] == 503
        stack.enter_context(redis_server(tmp_path, port, "--save", ""))
        until(lambda: server.http("/health")[0] == 200)
        ask(speaker, text="acht", final=True)
        assert [event["text"] for event in islice(viewer, 9) if "text" in event] == toy.ENGLISH[1:9]
        server.talks(room), server.transcript(room, "en", talk=0), server.organise(room, "GET", "/terms")
        fresh = stack.enter_context(served(learned, store=url))
        assert [fresh.transcript(room, "en", talk=talk).split() for talk in (0, 1)] == [
            toy.ENGLISH[1:4],
            toy.ENGLISH[4:9],
        ]
        with fresh.speaker(room) as speaker:
            assert said(ask(speaker, text="neun", final=True)) == "nonet"


def test_a_viewer_starts_again_if_a_talk_has_gone_on_differently(learned, tmp_path):
    with redis_server(tmp_path, free_port(), "--save", "") as url, served(learned, store=url) as server:
        with server.speaker(room := server.room()) as speaker, server.viewer(room, "en") as viewer:
            for word in ("eins", "zwei"):
                ask(speaker, text=word, final=True)
            assert texts(viewer, 2) == ["one", "two"]
            client, key = redis.Redis.from_url(url), f"laf:hall:{room['room']}:0"
            together = client.pipeline().delete(key)
            for number, fields in client.xrange(key):
                together.xadd(key, {"record": fields[b"record"].replace(b"two", b"ten")}, id=number)
            together.execute()
            assert ask(speaker, text="drei")["error"] == "store"
            assert texts(viewer, 3) == ["reset", "one", "ten"]
        with server.viewer(room, "en", after=99) as ahead:
            assert texts(ahead, 2) == ["reset", "one"]


def texts(events, count):
    return [event.get("event") or event["text"] for event in islice(events, count)]


def test_a_redis_that_is_full_says_so_and_can_be_read_and_emptied(learned, tmp_path):
    with (
        redis_server(tmp_path, port := free_port(), "--save", "", "--requirepass", "a/b#c@d"),
        served(learned, store=f"redis://:a/b#c@d@127.0.0.1:{port}/0") as server,
    ):
        with server.speaker(room := server.room()) as speaker:
            ask(speaker, text="eins", final=True)
        redis.Redis("127.0.0.1", port, password="a/b#c@d").config_set("maxmemory", 1)
        for status, reply in (server.http("/health"), server.http("/rooms", {})):
            assert status == 503 and "out of memory" in reply["message"]
        assert server.transcript(room, "en") == "one\n" and server.organise(room, "DELETE", "")[0] == 204


def test_health_notices_a_file_that_is_gone(learned, tmp_path):
    with served(learned, store=tmp_path / "rooms") as server:
        assert server.room() and server.http("/health")[1]["status"] == "ok"
        (tmp_path / "rooms").unlink()
        assert server.http("/health")[0] == 503


def test_a_store_that_cannot_be_used_is_refused_at_the_start(refused, tmp_path):
    (tmp_path / "text").write_text("precious " * 99)
    sqlite3.connect(tmp_path / "other").executescript("CREATE TABLE rooms (x)")
    asyncio.run(open_store(str(tmp_path / "newer")).close())
    sqlite3.connect(tmp_path / "newer").executescript("PRAGMA user_version = 99")
    causes = {"text": "not a database", "other": "another program's", "newer": "upgrade laf-hf", "no/file": "No such"}
    for name, cause in causes.items():
        assert cause in refused("serve", "--store", tmp_path / name)
    assert (tmp_path / "text").read_text() == "precious " * 99
    assert "redis:// URL" in refused("serve", "--store=mysql://localhost")
    for place, cause in ((f":s3/cret@127.0.0.1:{free_port()}", "cannot use"), ("127.0.0.1:s3cret", "no Redis URL")):
        assert cause in (line := refused("serve", f"--store=redis://{place}")) and "cret" not in line
    cluster = "--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--save", ""
    with redis_server(tmp_path, free_port(), *cluster) as url:
        assert "Redis Cluster" in refused("serve", f"--store={url}")

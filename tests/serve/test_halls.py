"""A room's many talks, its terms, and a person's corrections."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product
from urllib.request import ProxyHandler, build_opener

import pysubs2
import pytest
import webvtt
from helpers import tones, toy
from helpers.serving import ask, receive, said, served, until
from websockets.exceptions import InvalidStatus

from laf_hf.serve.access import Access
from laf_hf.serve.app import create_app
from laf_hf.serve.rooms import ending
from laf_hf.serve.rooms.corrections import replacements_in
from laf_hf.serve.rooms.organiser_routes import organiser_routes
from laf_hf.speech import audio


@pytest.fixture(scope="module")
def server(learned):
    with pytest.MonkeyPatch.context() as patch, served(learned, recogniser=tones.install(patch)) as one:
        yield one


def texts(events, count):
    return [(event.get("event"), event.get("text", event.get("title"))) for event in islice(events, count)]


def speak(speaker, samples):
    for piece in audio.in_steps([samples], 1):
        speaker.send(tones.pcm(piece))
        reply = receive(speaker)
    return reply


def correct(server, room, sentence, text, query="", **fields):
    return server.organise(room, "PUT", f"/sentences/{sentence}{query}", {"text": text} | fields)


@pytest.mark.parametrize(
    ("store", "where"), [("sqlite", "gone"), ("sqlite", "here"), ("redis", "another replica")], indirect=["store"]
)
def test_ending_a_talk_finishes_what_was_said(learned, store, where):
    with served(learned, store=store) as server, served(learned, store=store) as other:
        room = server.room(title=" Opening\nwords ")
        with other.viewer(room, "en") as viewer, server.speaker(room) as speaker:
            ask(speaker, id=1, text="eins zwei drei vier")
            if where == "gone":
                speaker.close()
            talk = (other if where == "another replica" else server).next_talk(room, title="Second")
            assert server.transcript(room, "en", talk=0) == "one two three four\n" and talk["talk"] == 1
            with server.speaker(room) if where == "gone" else speaker as speaker:
                assert ask(speaker, id=1, text="eins zwei drei vier")["duplicate"]
                reply = ask(speaker, id=2, text="acht", final=True)
            assert (said(reply), reply["talk"], reply["pushed"]) == ("eight", 1, 1)
            words = [(None, word) for word in toy.ENGLISH[1:5]]
            assert texts(viewer, 6) == [*words, ("talk", "Second"), (None, "eight")]
        assert [(talk["talk"], talk["title"]) for talk in other.talks(room)] == [(0, "Opening words"), (1, "Second")]
        assert other.transcript(room, "en") == "eight\n"


def test_messages_that_have_come_belong_to_the_talk_that_ends(server):
    with server.speaker(room := server.room()) as speaker:
        for _ in range(15):
            speaker.send(json.dumps({"text": "eins zwei drei", "final": True}))
        speaker.send(json.dumps({"text": "acht"}))
        receive(speaker)
        with ThreadPoolExecutor() as clicks:
            assert {talk["talk"] for talk in clicks.map(server.next_talk, [room] * 2)} == {1}
        assert server.transcript(room, "en", talk=0) == "one two three\n" * 15 + "eight\n"


def test_a_speaker_that_shows_no_sign_of_life_does_not_hold_the_talk_open(server, monkeypatch):
    async def deaf(_):
        for task in ():
            yield task

    monkeypatch.setattr(ending, "_PATIENCE", 0.1)
    monkeypatch.setattr(ending.Speaker, "tasks", deaf)
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, text="eins zwei")
        server.next_talk(room)
        assert server.transcript(room, "en", talk=0) == "one two\n" and ask(speaker, text="drei")["error"] == "rejoin"


@pytest.mark.parametrize("stays", [True, False])
def test_speech_at_the_end_of_a_talk_is_captioned_once(server, stays):
    first, second = tones.spoken([1, 2, 3, 4, 5, 6]), tones.spoken([None, 7, 8, None, None, None])
    with server.speaker(room := server.room()) as speaker:
        speak(speaker, first)
        assert "sechs" not in server.transcript(room, "de")
        if stays:
            server.next_talk(room)
            assert server.transcript(room, "en", talk=0).split() == toy.ENGLISH[1:7]
            assert speak(speaker, second)["audio_from"] > len(first)
            assert webvtt.from_string(server.transcript(room, "de", "vtt"))[0].start.startswith("00:00:00.")
    if not stays:
        server.next_talk(room)
        with server.speaker(room) as speaker:
            ask(speaker, audio_from=(start := speaker.greeting["audio_from"]))
            speak(speaker, first[start:])
            speak(speaker, second)
    assert (server.transcript(room, "de", talk=0) + server.transcript(room, "de")).split() == toy.GERMAN[1:9]


@pytest.mark.parametrize(("heard", "targets", "untranslated"), [("de", ["en"], []), ("fr", [], ["en", "de"])])
def test_a_talks_language_is_detected(server, monkeypatch, heard, targets, untranslated):
    monkeypatch.setattr(server.service.recogniser, "language", heard)
    assert server.next_talk(room := server.room(), source_lang="auto")["source_lang"] is None
    with server.viewer(room, "source") as viewer, server.speaker(room) as speaker:
        assert server.transcript(room, "en") == "" and ask(speaker)["words"] == []
        speak(speaker, tones.spoken([1, 2, 3, 4, 5, 6]))
        ask(speaker, final=True)
        about, word = islice(viewer, 2)
    assert (about["source_lang"], about["target_langs"], about["untranslated"]) == (heard, targets, untranslated)
    assert (word["lang"], word["text"].lower(), server.talks(room)[1]["source_lang"]) == (heard, "eins", heard)
    assert server.transcript(room, heard).lower().split() == toy.GERMAN[1:7]


def test_a_talk_may_have_no_translation(server):
    room = server.http("/rooms", {"target_langs": [], "source_lang": "Spanish"})[1]
    with server.speaker(room) as speaker, server.viewer(room) as viewer:
        assert said(ask(speaker, text="Hola a todos.", final=True, tentative="")) == "Hola a todos."
        assert next(viewer)["lang"] == "es" and correct(server, room, 0, "Hola.")[1]["texts"] == {"es": "Hola."}
        assert server.http(f"/rooms/{room['room']}/transcript.txt")[1] == "Hola.\n"
        assert "cannot translate es" in server.organise(room, "POST", "/talks", {"target_langs": ["en"]})[1]["message"]
        server.next_talk(room, source_lang="de", target_langs=["en", "de"])
        assert said(ask(speaker, text="acht", final=True)) == "eight"


def test_a_viewer_who_comes_back_gets_the_end_of_the_talk_before_and_no_older_one(server):
    with server.speaker(room := server.room()) as speaker:
        for number, text in enumerate(("eins zwei", "drei vier", "fünf sechs"), start=1):
            ask(speaker, text=text)
            server.next_talk(room, title=str(number))
        ask(speaker, text="acht", final=True)
    with server.viewer(room, "en") as late:
        assert texts(late, 1) == [(None, "eight")]
    with server.viewer(room, "en", after=1) as long_gone:
        assert texts(long_gone, 2) == [("talk", "3"), (None, "eight")]
    with server.viewer(room, "en", after=2 * 10**9 + 3) as just_gone:
        assert texts(just_gone, 3) == [(None, "six"), ("talk", "3"), (None, "eight")]


def test_a_deleted_talk_is_gone_and_the_others_keep_their_numbers(learned, store, tmp_path):
    with served(learned, store=store) as server, server.speaker(room := server.room()) as speaker:
        for text in ("sieben", "acht"):
            ask(speaker, text=text, final=True)
            server.next_talk(room)
        ask(speaker, text="neun")
        for path, method in (("/talks", "POST"), ("/talks/0", "DELETE"), ("/sentences/0", "PUT"), ("/terms", "GET")):
            assert server.organise(room | {"speaker_token": "x"}, method, path)[0] == 401
        assert [server.organise(room, "DELETE", f"/talks/{talk}")[0] for talk in (0, 2, 0, "x")] == [204, 204, 404, 400]
        assert [talk["talk"] for talk in server.talks(room)] == [1, 3]
        assert server.transcript(room, "en", talk=0)["error"] == "room"
        assert server.transcript(room, "en", talk=1) == "eight\n" and ask(speaker, text="eins")["talk"] == 3
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert b"sieben" not in stored and b"neun" not in stored


def test_downloads_have_names_of_their_own_and_repeat_no_word(server):
    with server.speaker(room := server.room(title='Über "alles"\r\nX: 1')) as speaker:
        ask(speaker, text="eins zwei drei", final=True)
        for word in "vier fünf sechs".split():
            ask(speaker, text=word, final=word == "sechs")
    url = f"{server.url}/rooms/{room['room']}/transcript.ass"
    with build_opener(ProxyHandler({})).open(url) as response:
        assert response.headers["content-disposition"].endswith("-talk-0-%C3%9Cber-alles-X-1.en.ass")
        cues = pysubs2.SSAFile.from_string(response.read().decode(), "ass")
    assert " ".join(cue.plaintext for cue in cues).split() == toy.ENGLISH[1:7]
    assert min(cue.duration for cue in cues) >= 800


def test_text_that_waited_keeps_its_time(server, monkeypatch):
    with server.speaker(room := server.room()) as speaker:
        now = ending.time.time()
        monkeypatch.setattr("laf_hf.serve.rooms.speaker.time", type("Clock", (), {"time": lambda: now + 50}))
        ask(speaker, text="eins zwei", final=True, waited=40)
    assert webvtt.from_string(server.transcript(room, "en", "vtt"))[0].start_in_seconds == 10


def test_a_correction_reaches_every_language_and_viewer_and_leaves_the_speaker_alone(learned, store):
    with served(learned, store=store) as server, served(learned, store=store) as other:
        with server.speaker(room := server.room()) as speaker, server.viewer(room, "en") as viewer:
            ask(speaker, text="eins zwei", final=True)
            ask(speaker, text="drei vier fünf")
            seen = list(islice(viewer, 3))
            assert [correct(other, room, number, "acht")[0] for number in (1, 2, "x")] == [409, 409, 400]
            assert correct(other, room, 0, " acht\nneun ")[1]["texts"] == {"de": "acht neun", "en": "eight nine"}
            assert said(ask(speaker, text="sechs", final=True)) == "four five six"
            assert texts(viewer, 2) == [("correction", "eight nine"), (None, "four")]
        with other.viewer(room, "en", after=seen[-1]["id"]) as back, other.viewer(room, "en") as late:
            assert next(back) | {"id": 0} == {
                "event": "correction", "lang": "en", "text": "eight nine", "sentence": 0, "talk": 0, "id": 0
            }  # fmt: skip
            assert texts(late, 2) == [(None, "three"), ("correction", "eight nine")]
        assert server.transcript(room, "en") == "eight nine\nthree four five six\n"
        server.next_talk(room)
        assert server.organise(room, "DELETE", "/sentences/1?talk=0")[0] == 204
        assert server.transcript(room, "de", talk=0) == "acht neun\n"
        assert [cue.text for cue in webvtt.from_string(server.transcript(room, "en", "vtt", talk=0))] == ["eight nine"]


def test_a_correction_of_an_earlier_talk_reaches_viewers_and_is_deleted_with_that_talk(learned, store, tmp_path):
    with served(learned, store=store) as server, served(learned, store=store) as other:
        with server.speaker(room := server.room()) as speaker:
            ask(speaker, text="eins", final=True)
        server.next_talk(room)
        with other.viewer(room, "en") as viewer:
            for heard, written in (("sieben", "seven"), ("neun", "nine")):
                correct(server, room, 0, heard, "?talk=0")
                event = next(viewer)
                assert (event["event"], event["talk"], event["sentence"]) == ("amendment", 0, 0)
                assert event["texts"] == {"de": heard, "en": written}
        with server.viewer(room, "en") as late:
            assert next(late) == event
        server.organise(room, "DELETE", "/talks/0")
        with other.viewer(room, "en") as later:
            assert next(later) == {"event": "withdrawal", "talk": 0, "sentence": None, "id": event["id"] + 1}
        assert b"neun" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


def test_a_correctors_token_opens_no_other_route(learned):
    """It goes through the application's own routes, so a new one is held to this too."""
    with served(learned, key="s3cret") as server:
        room, other = (server.http("/rooms", {}, Authorization="Bearer s3cret")[1] for _ in range(2))
        token = server.organise(room, "GET", "/corrector")[1]["corrector_token"]
        corrector, access = room | {"speaker_token": token}, Access("127.0.0.1")
        with server.speaker(room) as speaker:
            ask(speaker, text="eins zwo", final=True)
            opened, routes = set(), organiser_routes(server.rooms, access, None).routes
            for route in [*routes, *create_app(server.service, access, server.rooms).routes]:
                path = re.sub("{.*}", "0", getattr(route, "path", "").replace("{name}", room["room"]))
                for method in getattr(route, "methods", ()):
                    headers = {"Authorization": f"Bearer {token}"}
                    if "events" not in path and server.http(path, None, method)[0] == 401:
                        opened |= (
                            {(method, route.path)} if server.http(path, None, method, **headers)[0] != 401 else set()
                        )
            sentence = "/rooms/{name}/sentences/{sentence}"
            assert opened == {("PUT", sentence), ("DELETE", sentence), ("GET", "/rooms/{name}/status")}
            for path, options in product(
                ("/stream", f"/rooms/{room['room']}/speak"),
                (server.bearer(corrector), {"subprotocols": ["bearer", token]}),
            ):
                with pytest.raises(InvalidStatus, match="401"), server.stream(options, path):
                    pass
            with server.stream(server.bearer(corrector), f"/rooms/{room['room']}/events", greets=False) as events:
                for message in ('{"text": "acht", "final": true}', '{"glossary": ["acht"]}', bytes(640)):
                    events.send(message)
                assert correct(server, corrector, 0, "eins zwei", replace=True)[0] == 200
                until(lambda: "one two" in events.recv(60))
            assert said(ask(speaker, text="zwo", final=True)) == "two"
        assert server.transcript(room, "de") == "eins zwei\nzwei\n"
        assert server.organise(room, "GET", "/terms")[1] == {"names": [], "glossaries": {}, "replace": {"zwo": "zwei"}}
        assert correct(server, other | {"speaker_token": token}, 0, "acht")[0] == 401


def test_a_corrected_sentence_keeps_its_time(server):
    with server.speaker(room := server.room()) as speaker:
        speak(speaker, tones.spoken([None, 1, 2, *[None] * 8, 3, 4, *[None] * 8, 5, 6, *[None] * 6]))
    before = webvtt.from_string(server.transcript(room, "en", "vtt"))
    correct(server, room, 0, "")
    correct(server, room, 1, "sieben acht neun")
    after = webvtt.from_string(server.transcript(room, "en", "vtt"))
    assert [(cue.text, cue.start) for cue in after] == [
        ("seven eight nine", before[1].start),
        ("five six", before[2].start),
    ]


def test_a_correction_becomes_a_replacement_for_later_talks_until_it_is_removed(server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, text="eins zwo drei", final=True)
        assert correct(server, room, 0, "eins zwo drei.", replace=True)[0] == 400
        assert correct(server, room, 0, "eins zwei drei", replace=True)[1]["replace"] == {"zwo": "zwei"}
        assert said(ask(speaker, text="zwo vier", final=True)) == "two four"
        server.next_talk(room)
        ask(speaker, text="zwo fünf sechs sieben")
        assert server.organise(room, "PATCH", "/terms", {"remove": {"replace": {"ZWO": ""}}})[1]["replace"] == {}
        ask(speaker, text="zwo", final=True)
    assert server.transcript(room, "de").split()[1:] == "fünf sechs sieben zwo".split()
    assert server.transcript(room, "en").startswith("two five")


def test_a_replacement_that_begins_with_a_shown_word_does_not_repeat_it(server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, text="eins zwei drei")
        server.organise(room, "PATCH", "/terms", {"add": {"replace": {"drei vier": "drei neun", "acht": "null"}}})
    with server.speaker(room) as speaker:
        ask(speaker, text="vier acht", final=True)
    assert server.transcript(room, "de").split() == "eins zwei drei vier null".split()


def test_a_message_of_a_deleted_talk_does_not_come_back_in_the_next(server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, id=1, text="eins zwei", final=True)
    server.organise(room, "DELETE", "/talks/0")
    with server.speaker(room) as speaker:
        assert ask(speaker, id=1, text="eins zwei", final=True)["error"] == "id"
    assert server.transcript(room, "de") == ""


def test_a_replacement_that_shortens_the_open_sentence_loses_no_word(server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, text="eins zwei drei vier")
        server.organise(room, "PATCH", "/terms", {"add": {"replace": {"eins zwei": "neun"}}})
    with server.speaker(room) as speaker:
        ask(speaker, text="fünf sechs", final=True)
    assert server.transcript(room, "de").split() == toy.GERMAN[1:7]


@pytest.mark.parametrize(
    ("heard", "written", "found"),
    [
        ("Thanks, Sarah Pappi.", "Thanks, Sara Papi!", {"Sarah Pappi": "Sara Papi"}),
        ("We use civil SD, and see sharp.", "We use SimulST and C#.", {"civil SD": "SimulST", "see sharp": "C#"}),
        ("we met apple there", "We met Apple there.", {"apple": "Apple"}),
        ("It is the the model.", "It is the model.", {"the the model": "the model"}),
        ("We are in York.", "We are in New York.", {"in York": "in New York"}),
        ("Thanks, Ada.", "Thanks, Ada Lovelace.", {"Ada": "Ada Lovelace"}),
        ("Go to a park and a zoo.", "Go to the park and one zoo.", {}),
        ("Hello there.", "", {}),
        ("The weather is good.", "The weather is good. I am tired.", {}),
        ("It is good.", "It is good for us.", {}),
    ],
)
def test_the_replacements_of_a_correction(heard, written, found):
    assert replacements_in(heard, written) == found


def test_correcting_a_replacement_back_ends_it(server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, text="eins zwei drei", final=True)
        server.organise(room, "PUT", "/sentences/0", {"text": "eins vier drei", "replace": True})
        assert server.organise(room, "GET", "/terms")[1]["replace"] == {"zwei": "vier"}
        ask(speaker, text="acht zwei neun", final=True)
        server.organise(room, "PUT", "/sentences/1", {"text": "acht zwei neun", "replace": True})
        assert server.organise(room, "GET", "/terms")[1]["replace"] == {}


def test_terms_are_kept_by_language_and_can_be_seen_and_removed(server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, glossary={"acht": "octet", "Ott": None})
        added = {"glossaries": {"French": {"neun": "neuf"}, "en": {"Acht": "ocho"}}}
        assert server.organise(room, "PATCH", "/terms", {"add": added})[1] == {
            "names": ["Ott"], "glossaries": {"en": {"Acht": "ocho"}, "fr": {"neun": "neuf"}}, "replace": {}
        }  # fmt: skip
        assert said(ask(speaker, text="neun Acht", final=True)).split()[-1] == "ocho"
        assert "neuf" not in server.transcript(room, "en")
        for bad in ({"names": ["?!"]}, {"replace": {"a": "a"}}, {"glossaries": {"xx": {"a": "b"}}}, {"names": "a"}):
            assert server.organise(room, "PATCH", "/terms", {"add": bad})[0] == 400
        server.organise(room, "PATCH", "/terms", {"remove": {"glossaries": {"en": {"acht": ""}}}})
        assert said(ask(speaker, text="neun acht", final=True)) == "nine eight"
    until(lambda: server.service.in_flight == 0)

"""Captions to Zoom, Teams and YouTube, from a room and from `laf caption`. Nothing here leaves loopback."""

from contextlib import ExitStack
from datetime import timedelta

import pytest
from helpers import tones, toy
from helpers.meetings import PATHS, SECRET, meeting
from helpers.serving import ask, free_port, redis_server, served, until
from hypothesis import given
from hypothesis import strategies as st

from laf_hf import InputError
from laf_hf.meetings import lines, posting
from laf_hf.meetings.addresses import Address
from laf_hf.streaming.captions import Caption

LOOPBACK = {"meeting_hosts": ["127.0.0.1"]}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(posting, "_LONGEST_PAUSE", 0.02)


def add(server, room, target, lang="en"):
    status, reply = server.organise(room, "POST", "/meetings", {"url": target.url, "lang": lang})
    assert status == 200, reply
    return reply["id"]


def problems(server, room):
    return [item["problem"] for item in server.organise(room, "GET", "/meetings")[1]["meetings"]]


@pytest.mark.parametrize(
    ("url", "platform"),
    [
        ("https://wmcapi.zoom.us/closedcaption?id=1&signature=x", "Zoom"),
        (" https://US02wmcc.zoom.us/closedcaption?id=1&subconfid=2\r\n", "Zoom"),
        ("https://api.captions.office.microsoft.com/cartcaption?meetingid=1&token=x", "Teams"),
        ("http://upload.youtube.com/closedcaption?cid=x", "YouTube"),
    ],
)
def test_a_platform_is_known_by_its_address(url, platform):
    assert Address.checked(url).platform == platform and "closedcaption" not in repr(Address.checked(url))


@pytest.mark.parametrize(
    "start",
    [
        "https://zoom.us.example.org",
        "https://notzoom.us",
        "https://wmcapi.zoom.us@example.org",
        "https://name@wmcapi.zoom.us",
        "https://example.org\\.zoom.us",
        "https://example.org#.zoom.us",
        "https://wmcapi.zoom.us:8443",
        "https://wmcapi.zoom.us:99999",
        "http://wmcapi.zoom.us",
        "https://upload.youtube.com.example.org",
        "https://wmcapi.zoom.us/a b",
        "http://127.0.0.1:2",
        "http://[::1",
        "file://127.0.0.1:1",
    ],
)
def test_any_other_host_is_refused_before_a_connection_and_not_quoted(start):
    with pytest.raises(InputError) as caught:
        Address.checked(f"{start}/closedcaption?id=s3cret", allowed_hosts=["127.0.0.1:1"])
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("form", ['"{}"', "<{}>", "“{}”\xa0", "\n{}\u200b\r\n"])
def test_an_address_may_be_copied_from_a_mail_or_a_page(form):
    url = "https://api.captions.office.microsoft.com/cartcaption?meetingid=1&token=x&lang=en-us"
    assert Address.checked(form.format(url.replace("&", "&amp;", 1))).url.geturl() == url


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "a file that exists"),
        ("\n", "address.txt is empty"),
        ("Zoom:\nhttp://127.0.0.1:1/closedcaption?id=s3cret", "address.txt: a caption address must stand alone"),
        ("http://127.0.0.1:1/closedcaption?id=s3\ncret", "line break"),
    ],
)
def test_a_file_that_holds_no_single_address_is_refused_with_the_cause(refused, tmp_path, text, cause):
    if text:
        (tmp_path / "address.txt").write_text(text)
    line = refused(
        "caption", tones.saved(tmp_path / "a.wav", tones.spoken([1])), "--meeting", "en", tmp_path / "address.txt"
    )
    assert cause in line and "s3" not in line


@given(st.lists(st.lists(st.text("abc-é", min_size=1, max_size=100), max_size=12), max_size=6))
def test_lines_are_short_and_hold_each_word_once(arrivals):
    maker, waiting, made = lines.LineMaker(), [], []
    for number, texts in enumerate(arrivals, start=1):
        waiting += [Caption("en", text, 0, 0, False, 0, 0) for text in texts]
        new, count = maker.take(waiting, is_finished=number == len(arrivals))
        made, waiting = made + new, waiting[count:]
    assert "".join(made).replace(" ", "") == "".join(map("".join, arrivals)) and all(len(line) <= 80 for line in made)


def test_each_line_arrives_once_and_in_order_through_failures_talks_and_a_restart(learned, tmp_path, caplog):
    with ExitStack() as stack:
        zoom, teams, youtube = targets = [stack.enter_context(meeting(name, 41 * (name == "zoom"))) for name in PATHS]
        zoom.faults, teams.faults, youtube.faults = [500, "mute", 307, "drop"], [404, "drop", 302], ["mute", 503]
        youtube.clock_lead = timedelta(minutes=5)
        with served(learned, store=tmp_path / "rooms", **LOOPBACK) as server:
            with server.speaker(room := server.room()) as speaker:
                ask(speaker, text="null", final=True)
                for target in targets:
                    add(server, room, target, "German" if target is youtube else "en")
                assert "already" in server.organise(room, "POST", "/meetings", {"url": zoom.url})[1]["message"]
                ask(speaker, text="eins <br> zwei", final=True)
                ask(speaker, text="drei vier")
                server.next_talk(room)
                until(lambda: all(len(target.lines) == 2 for target in targets))
                for target in targets:
                    target.status = 401
                for word in ("fünf", "sechs", "sieben", "acht"):
                    ask(speaker, text=word, final=True)
            until(lambda: all(problems(server, room)))
            assert problems(server, room)[1] == "Teams answers 401: the address is wrong, or has expired"
            server.organise(room, "PUT", "/sentences/1", {"text": "neun"})
            server.organise(room, "DELETE", "/sentences/2")
            assert SECRET[:6] not in str(server.organise(room, "GET", "/meetings"))
        for target in targets:
            target.status = None
        with served(learned, store=tmp_path / "rooms", **LOOPBACK) as server:
            until(lambda: all(len(target.lines) == 5 for target in targets) and not any(problems(server, room)))
            expected = "".join(server.transcript(room, "en", talk=talk) for talk in (0, 1)).splitlines()[1:]
    assert zoom.lines == teams.lines == expected and expected[1:] == ["three four", "five", "nine", "eight"]
    assert youtube.lines == ["eins ‹br> zwei", "drei vier", "fünf", "neun", "acht"]
    assert (zoom.last, zoom.languages) == (46, {"en-US"}) and "401" in caplog.text and SECRET[:6] not in caplog.text


def test_teams_gets_time_to_answer_and_a_lost_answer_is_named(monkeypatch):
    monkeypatch.setattr(posting, "_TIMEOUT", 0.1)
    with meeting("teams") as teams:
        teams.faults, poster = ["slow", "mute"], posting.Poster(Address.checked(teams.url, [teams.host]))
        poster.post(1, "one", "en", is_retry=False)
        with pytest.raises(posting.NotDelivered, match="may show a line twice"):
            poster.post(2, "two", "en", is_retry=False)
    assert teams.lines == ["one", "two"]


@pytest.mark.parametrize("path", ["/sentences/0", "/talks/0"])
def test_lines_that_wait_are_not_sent_once_they_are_withdrawn_or_deleted(learned, path):
    with (
        meeting("teams") as teams,
        served(learned, **LOOPBACK) as server,
        server.speaker(room := server.room()) as speaker,
    ):
        add(server, room, teams)
        teams.status = 503
        ask(speaker, text="eins zwei", final=True)
        until(lambda: all(problems(server, room)))
        assert server.organise(room, "DELETE", path)[0] == 204
        until(lambda: not any(problems(server, room)))
        teams.status = None
        ask(speaker, text="acht", final=True)
        until(lambda: teams.lines)
    assert teams.lines == ["eight"]


def test_two_replicas_send_a_line_once_and_an_open_sentence_does_not_wait(learned, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_WAIT", 0.1)
    monkeypatch.setattr("laf_hf.serve.rooms.forwarding._SEARCH_SECONDS", 0.05)
    with ExitStack() as stack:
        url = stack.enter_context(redis_server(tmp_path, free_port(), "--save", ""))
        teams, youtube = (stack.enter_context(meeting(name)) for name in ("teams", "youtube"))
        first, second = (stack.enter_context(served(learned, store=url, **LOOPBACK)) for _ in range(2))
        room = first.room()
        add(first, room, teams)
        key = add(second, room, youtube)
        with second.speaker(room) as speaker:
            for _ in range(10):
                ask(speaker, text="eins zwei", final=True)
            ask(speaker, text="drei vier fünf")
            until(lambda: teams.words[-1:] == youtube.words[-1:] == ["three"])
            assert teams.lines == youtube.lines == ["one two"] * 10 + ["three"]
            first.stop()
            until(lambda: second.organise(room, "GET", "/meetings")[1]["meetings"][1]["sent"] == 11)
            assert second.organise(room, "DELETE", f"/meetings/{key}")[0] == 204
            ask(speaker, final=True)
            add(second, room, youtube)
            ask(speaker, text="acht", final=True)
        until(lambda: teams.words[-1] == youtube.words[-1] == "eight")
        assert teams.words[20:] == "three four five eight".split() and youtube.words[20:] == ["three", "eight"]


def test_without_the_flag_a_room_posts_to_no_other_host(learned):
    with served(learned) as server, meeting("zoom") as zoom:
        status, reply = server.organise(room := server.room(), "POST", "/meetings", {"url": zoom.url})
        assert status == 400 and "--allow-meeting-host" in reply["message"] and not problems(server, room)
        assert server.http(f"/rooms/{room['room']}/meetings")[0] == 401


def test_the_command_sends_its_captions_and_goes_on_counting_in_a_later_run(laf, refused, monkeypatch, tmp_path):
    monkeypatch.setattr("laf_hf.cli.caption.load_recogniser", lambda *_, **__: tones.install(monkeypatch))
    path = tones.saved(tmp_path / "talk.wav", tones.spoken([1, 2, 3, *[None] * 8, 4, 5]))
    command = "caption", path, "--model", toy.FORMAT_1
    with meeting("zoom", 7) as zoom, meeting("teams") as teams, meeting("youtube") as youtube:
        (tmp_path / "address.txt").write_text(f"{youtube.url}\r\n", "utf-8-sig")
        flags = (
            "--meeting",
            "en",
            zoom.url,
            "--meeting",
            "source",
            teams.url,
            "--meeting",
            "en",
            tmp_path / "address.txt",
        )
        assert "--allow-meeting-host" in refused(*command, *flags)
        zoom.faults, youtube.faults = ["mute", 500], ["drop", "mute"]
        for _ in range(2):
            assert "en  four five" in laf(*command, *flags, "--allow-meeting-host=127.0.0.1")
        assert zoom.words == youtube.words == toy.ENGLISH[1:6] * 2 and teams.words == toy.GERMAN[1:6] * 2
        monkeypatch.setattr("laf_hf.cli.caption_meetings._LAST_WAIT", 0.5)
        teams.status = 404
        line = refused(*command, "--meeting", "en", teams.url, "--allow-meeting-host", teams.host)
        assert "2 lines have not reached the meeting (Teams answers 404" in line and SECRET[:6] not in line

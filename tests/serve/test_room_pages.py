"""The organiser's page, the viewer's and the overlay."""

from contextlib import ExitStack
from pathlib import Path

import pytest
import redis
from helpers import tones, toy
from helpers.browsing import CHROMIUM, LEAN, PHONE, Line, newest_is_in_view, says, shows, visited
from helpers.meetings import meeting
from helpers.serving import ask, free_port, redis_server, served, until
from playwright.sync_api import expect

from laf_hf.speech import Heard

# The browser would take the tones for noise.
RAW_MICROPHONE = """{ const get = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    const audio = {noiseSuppression: false, echoCancellation: false};
    navigator.mediaDevices.getUserMedia = () => get({audio}); }"""
PLAY_TONE = """(number) => { const context = (window.context ??= new AudioContext());
    const tone = new OscillatorNode(context, {frequency: 400 + 200 * number}), start = context.currentTime + 0.2;
    tone.connect(new GainNode(context, {gain: 0.3})).connect(context.destination);
    tone.start(start); tone.stop(start + 0.45); }"""
WATCH_LEVEL = """() => { window.loudest = 0; const note = () => (loudest = Math.max(loudest, level.value));
    new MutationObserver(note).observe(level, {attributes: true}); }"""
# The overlay's words that are in view, noted twenty times a second while its clock runs ten times as fast.
WATCH_OVERLAY = """() => { window.seen = new Set(); const [now, start] = [Date.now, Date.now()];
    Date.now = () => start + 10 * (now() - start);
    setInterval(() => { const box = lines.getBoundingClientRect(), range = new Range();
    [...lines.querySelectorAll("p")].flatMap((row) => [...row.childNodes]).forEach((word, at) => {
    range.selectNode(word); const {top, bottom} = [...range.getClientRects()].at(-1);
    if ((top + bottom) / 2 > box.top && (top + bottom) / 2 < box.bottom) seen.add(at); }); }, 20); }"""


@pytest.fixture(scope="module")
def server(learned):
    hosts = {"meeting_hosts": ["127.0.0.1"]}
    with pytest.MonkeyPatch.context() as patch, served(learned, recogniser=tones.install(patch), **hosts) as one:
        yield one


def open_room(page):
    page.dblclick("#talk-submit")
    shows(page, badge="Not listening")
    return page.evaluate("JSON.parse(localStorage['laf-room'])")


def wait_for(page, condition):
    until(lambda: page.wait_for_timeout(30) or condition())


def test_a_typed_day_reaches_a_phone_across_a_dropped_line_a_reload_and_the_next_talk(browser, learned):
    with served(learned, key="s3cret", max_rooms=2) as server, Line(server) as line, ExitStack() as stack:
        page = stack.enter_context(visited(browser, line, "/speak"))
        page.fill("#key", "wrong")
        page.click("#talk-submit")
        shows(page, **{"talk-problem": "The API key is wrong."})
        page.fill("#key", "s3cret")
        page.fill("#talk-title", "<b>First</b>")
        room = open_room(page)
        assert server.http("/rooms", {}, Authorization="Bearer s3cret")[0] == 200  # the double click made one room
        phone = stack.enter_context(visited(browser, line, f"/rooms/{room['room']}", viewport=PHONE))
        shows(phone, title="<b>First</b>", badge="Not started")
        page.click("#enlarge")
        wait_for(page, lambda: page.evaluate("document.getElementById('code-picture').naturalWidth"))
        assert page.locator("#code-picture").bounding_box()["width"] > 400
        page.keyboard.press("Escape")
        page.click("#terms-card summary")
        page.fill("#names", "Alice; Bob; Carol")
        page.click("#terms-form > button")
        page.click("[aria-label='Remove Bob']")
        page.select_option("#term-kind", "into en")
        page.fill("#term", "zwei")
        page.fill("#meaning", "<b>two</b>")
        page.press("#meaning", "Enter")
        expect(page.locator("#terms span")).to_have_text(["Alice", "Carol", "zwei → <b>two</b>"])
        page.fill("#input", "eins zwei\ndrei vier fünf ")
        shows(phone, target=["one <b>two</b>", "three"], badge="Live")
        line.state = "cut"
        for each in (page, phone):
            says(each, "Trying again")
            shows(each, badge="No connection")
        page.fill("#input", "sechs ")
        shows(page, tentative="sechs")
        line.state = "open"
        page.reload()
        shows(page, tentative="", title="<b>First</b>")
        line.state = "cut"
        page.fill("#input", "sieben")
        page.click("#next")
        page.fill("#talk-title", "Second")
        page.click("#talk-submit")
        shows(page, **{"talk-submit": "Finishing this talk…"})
        line.state = "open"
        shows(page, title="Second")
        page.fill("#input", "acht\n")
        for each in (page, phone):
            shows(each, target=["one <b>two</b>", "three four five six seven", "eight"], title="Second")
            assert each.locator("b").count() == 0
        page.click("#talks-card summary")
        with page.expect_download() as download:
            page.locator("#talk-list a").nth(2).click()
        assert Path(download.value.path()).read_text("utf-8") == "one <b>two</b>\nthree four five six seven\n"
        assert download.value.suggested_filename.endswith("talk-0-b-First-b.en.txt")
        page.on("dialog", lambda dialog: dialog.accept())
        page.locator("#talk-list button").last.click()
        expect(page.locator("#talk-list li")).to_have_count(1)
        page.set_viewport_size({"width": 320, "height": 600})
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        page.click("#room-card summary")
        page.click("#delete")
        says(phone, "no such room")
        expect(page.locator("#setup")).to_be_visible()


def test_pages_keep_trying_while_the_server_has_the_wrong_store(browser, learned, server):
    with Line(server) as line, visited(browser, line, "/speak") as page, served(learned) as wrong:
        room = open_room(page)
        with visited(browser, line, f"/rooms/{room['room']}") as phone:
            page.fill("#input", "eins\n")
            shows(phone, target=["one"])
            for line.server, words in ((wrong, "zwei\n"), (server, "drei\n")):
                line.state = "cut"
                page.wait_for_timeout(100)
                line.state = "open"
                page.fill("#input", words)
                for each in (page, phone) if line.server is wrong else ():
                    says(each, "no such room")
            shows(phone, target=["one", "two", "three"])


@pytest.mark.parametrize("lost", ["a correction", "the next talk"])
def test_what_redis_and_every_replica_have_lost_is_sent_again(browser, learned, tmp_path, lost):
    port = free_port()
    with ExitStack() as stack, ExitStack() as first:
        url = first.enter_context(redis_server(tmp_path, port, "--save", ""))
        server = first.enter_context(served(learned, store=url))
        line, phones_line = (stack.enter_context(Line(server)) for _ in range(2))
        room = open_room(page := stack.enter_context(visited(browser, line, "/speak")))
        phone = stack.enter_context(visited(browser, phones_line, f"/rooms/{room['room']}"))
        page.fill("#input", "eins\nzwei drei ")
        shows(page, source=["eins", "zwei drei"], tentative="")
        redis.Redis.from_url(url).save()
        page.fill("#input", "vier\n")
        shows(phone, target=["one", "two three four"])
        if lost == "a correction":
            server.organise(room, "PUT", "/sentences/0", {"text": "neun"})
        else:
            server.next_talk(room, title="Second")
        page.fill("#input", "fünf\n")
        expect(phone.locator(".target").last).to_have_text("five")
        line.state = phones_line.state = "cut"
        first.close()
        page.fill("#input", "sechs sieben acht\n")
        stack.enter_context(redis_server(tmp_path, port, "--save", ""))
        line.server = phones_line.server = server = stack.enter_context(served(learned, store=url))
        line.state = "open"
        expected = ["one", "two three four", "five", "six seven eight"]
        wait_for(page, lambda: "eight" in server.transcript(room, "en"))
        assert server.transcript(room, "en").splitlines() == expected
        phones_line.state = "open"  # only now, when the room has more events than the phone has had
        for each in (page, phone):
            shows(each, target=expected)
        expect(page.locator("#lost")).to_contain_text("store had lost the latest words")


def test_an_earlier_talks_words_follow_on_the_screens_when_they_are_corrected_withdrawn_or_deleted(browser, server):
    path = f"/rooms/{(room := server.room())['room']}"
    with visited(browser, server, path) as phone, visited(browser, server, f"{path}?overlay") as overlay:
        with server.speaker(room) as speaker:
            for text in ("eins zwei", "drei"):
                ask(speaker, text=text, final=True)
            expect(overlay.locator("#lines p")).to_have_text(["one two", "three"])
            shows(phone, target=["one two", "three"])
            server.next_talk(room)
            ask(speaker, text="acht", final=True)
        server.organise(room, "PUT", "/sentences/0?talk=0", {"text": "eins neun"})
        shows(phone, target=["one nine", "three", "eight"])
        expect(overlay.locator("#lines p")).to_have_text(["one nine", "three", "eight"])
        for route, left in (("/sentences/0?talk=0", ["", "three", "eight"]), ("/talks/0", ["", "", "eight"])):
            server.organise(room, "DELETE", route)
            shows(phone, target=[text for text in left if text])
            expect(overlay.locator("#lines p")).to_have_text(left)


def test_a_second_device_corrects_and_asks_before_it_speaks(browser, server):
    with visited(browser, server, "/speak") as page, ExitStack() as stack:
        room = open_room(page)
        page.fill("#input", "eins zwo\ndrei\nvier fünf ")
        page.click("#devices-card summary")
        page.click("#for-correcting")
        link = page.locator("#code-link:not(:empty)").inner_text().removeprefix(server.url)
        page.keyboard.press("Escape")
        second, phone, overlay = (
            stack.enter_context(visited(browser, server, path, viewport=PHONE))
            for path in (link, f"/rooms/{room['room']}", f"/rooms/{room['room']}?overlay")
        )
        second.locator(".row").first.click()
        assert "#" not in second.url and room["speaker_token"] not in link
        expect(second.locator("button:visible")).to_have_text(["Save", "Cancel", "Withdraw"])
        second.fill("#corrected", "eins zwei")
        second.press("#corrected", "Enter")
        shows(second, suggested="Write “zwei” for “zwo” from now on?")
        second.click("#always")
        second.locator(".row").nth(1).click()
        second.click("#withdraw")
        second.locator(".row").nth(2).click()
        page.fill("#input", "zwo\n")
        shows(phone, target=["one two", "four five two"])
        shows(second, source=["eins zwei", "vier fünf zwei"])
        second.press("#corrected", "Enter")
        expect(second.locator("#corrected")).to_have_value("vier fünf zwei")
        expect(overlay.locator("#lines p")).to_have_text(["one two", "", "four five two"])
        second.goto(f"{server.url}/speak#{room['room']}.{room['speaker_token']}")
        shows(second, badge="Live elsewhere")
        second.goto(server.url + link)  # which must not take the place of the room's own token
        shows(second, source=["eins zwei", "vier fünf zwei"])
        second.goto(f"{server.url}/speak")
        second.fill("#input", "acht\n")
        says(second, "Another device is speaking")
        page.fill("#input", "sieben\n")
        shows(phone, target=["one two", "four five two", "seven"])
        second.click("#take-over")
        shows(phone, target=["one two", "four five two", "seven", "eight"])


def test_the_speaker_sees_which_speech_gave_no_captions_and_a_refused_microphone(browser, server, monkeypatch):
    with visited(browser, server, "/speak", permissions=[]) as page:
        open_room(page)
        page.click("#listen")
        says(page, "does not allow this page to use the microphone")
        monkeypatch.setattr("laf_hf.speech.listener.WindowListener.push", lambda *_: Heard(missed=[(1, 3)]))
        page.context.grant_permissions(["microphone"])
        page.click("#listen")
        shows(page, lost="Speech that gave no captions: 1.0 s to 3.0 s", status="", badge="Live")


def test_the_microphone_loses_no_word_with_the_line_or_with_redis_and_typed_text_keeps_its_place(
    browser, learned, tmp_path, monkeypatch
):
    port, recogniser = free_port(), tones.install(monkeypatch)
    with ExitStack() as stack, ExitStack() as first:
        url = first.enter_context(redis_server(tmp_path, port, "--save", ""))
        line = stack.enter_context(Line(first.enter_context(served(learned, store=url, recogniser=recogniser))))
        page = stack.enter_context(visited(browser, line, "/speak", RAW_MICROPHONE, permissions=["microphone"]))
        room = open_room(page)
        page.click("#listen")
        wait_for(page, lambda: "eins" in line.server.transcript(room, "de"))
        redis.Redis.from_url(url).save()
        saved = line.server.transcript(room, "de")
        wait_for(page, lambda: line.server.transcript(room, "de") != saved)
        line.state = "cut"
        first.close()
        stack.enter_context(redis_server(tmp_path, port, "--save", ""))
        line.server = server = stack.enter_context(served(learned, store=url, recogniser=recogniser))
        says(page, "Trying again")
        wait_for(page, lambda: page.wait_for_timeout(700) or page.evaluate("level.value") < 0.05)
        page.wait_for_timeout(300)
        page.click("#listen")
        shows(page, listen="Start captions")
        page.fill("#input", "null\n")
        line.state = "open"
        wait_for(page, lambda: "zero" in server.transcript(room, "en"))
        assert server.transcript(room, "de").split() == [*toy.GERMAN[1:9], "null"]


def test_the_sound_of_another_tab_is_captioned_and_after_next_talk_belongs_to_that(browser, server):
    with (
        browser.browser_type.launch(
            executable_path=CHROMIUM,
            args=[*LEAN, "--auto-select-tab-capture-source-by-title=Stage"],
            ignore_default_args=["--mute-audio"],
        ) as plain,
        visited(plain, server, "/speak") as page,
    ):
        room = open_room(page)
        stage = page.context.new_page()
        stage.evaluate("document.title = 'Stage'")
        page.select_option("#sound", "shared")
        page.click("#listen")
        shows(page, badge="Live")

        def play(number):
            page.evaluate(WATCH_LEVEL)
            stage.evaluate(PLAY_TONE, number)
            wait_for(page, lambda: page.evaluate("loudest > 0.2 && level.value < 0.2"))

        play(3)
        play(1)
        held = []
        page.route(
            "**/talks", lambda route: held.append(route) if route.request.method == "POST" else route.continue_()
        )
        page.click("#next")
        page.click("#talk-submit")
        wait_for(page, lambda: held)
        play(5)
        stage.close()
        says(page, "sharing has ended")
        held[0].continue_()
        wait_for(page, lambda: len(server.talks(room)) == 2 and server.transcript(room, "de"))
        assert [server.transcript(room, "de", talk=talk).split() for talk in (0, 1)] == [["drei", "eins"], ["fünf"]]


def test_a_meetings_failure_shows_until_it_is_over(browser, server):
    with meeting("teams") as teams, visited(browser, server, "/speak") as page:
        teams.status = 404
        open_room(page)
        page.click("#meetings-card summary")
        page.fill("#meeting-address", teams.url)
        page.press("#meeting-address", "Enter")
        expect(page.locator("#meetings")).to_contain_text("Teams, English")
        page.fill("#input", "eins zwei\n")
        shows(page, target=["one two"])
        says(page, "have not started")
        teams.status = None
        shows(page, status="")
        page.click("#meetings button")
        shows(page, meetings="")
        assert teams.lines == ["one two"]


def test_a_viewer_chooses_turns_the_phone_and_keeps_their_place(browser, server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, text="eins zwei drei vier fünf sechs sieben. " * 30, final=True)
        no_lock = "delete Navigator.prototype.wakeLock"
        with visited(browser, server, f"/rooms/{room['room']}", no_lock, viewport=PHONE, locale="de-DE") as page:
            expect(page.locator(".target").first).to_contain_text("eins zwei drei")
            expect(page.locator("#awake")).to_have_js_property("paused", False)
            count = len(server.transcript(room, "en").splitlines())
            expect(page.locator(".row")).to_have_count(count)
            page.locator(".row").nth(10).evaluate("row => row.scrollIntoView()")
            expect(page.locator("#latest")).to_be_visible()
            page.select_option("#language", "en")
            for button in ("larger", "more", "dark", "beside", "menu button"):
                page.click(f"#{button}")
            expect(page.locator(".source:not(:empty)")).to_have_count(count)
            for word in ("acht", "neun"):
                ask(speaker, text=word, final=True)
            expect(page.locator("#announced p").last).to_have_text("eight")
            assert page.locator("#announced p").count() <= 3
            tops = [page.locator(part).bounding_box()["y"] for part in ("#captions", ".row >> nth=10")]
            assert tops[0] == pytest.approx(tops[1], abs=10)
            page.reload()
            style = page.evaluate("{ const style = getComputedStyle(captions); [style.fontSize, style.colorScheme] }")
            assert style == ["30.4px", "dark"] and page.locator(".target").last.get_attribute("lang") == "en"
            for width, height in ((844, 340), (320, 640)):
                page.set_viewport_size({"width": width, "height": height})
                newest_is_in_view(page)
                assert page.evaluate("document.documentElement.scrollWidth") == width
            server.next_talk(room, source_lang="fr")
            says(page, "not translated into English")
            ask(speaker, text="Bonjour.", final=True)
            expect(page.locator(".target").last).to_have_text("Bonjour.")


def test_seven_overlays_work_and_each_word_of_a_burst_is_shown(browser, server):
    with server.speaker(room := server.room()) as speaker:
        ask(speaker, text="neun", final=True)
        with visited(browser, server, path := f"/rooms/{room['room']}?overlay&lang=de", color_scheme="dark") as page:
            for _ in range(6):
                page.evaluate("url => { document.body.appendChild(document.createElement('iframe')).src = url }", path)
            wait_for(page, lambda: server.rooms.audience.count(room["room"]) == 7)
            expect(page.locator("#lines p")).to_be_in_viewport()
            page.evaluate(WATCH_OVERLAY)
            ask(speaker, text="eins zwei drei vier fünf sechs sieben acht " * 8, final=True)
            wait_for(page, lambda: page.evaluate("seen.has(64)"))
            assert page.evaluate("seen.size") == 65
            corner = page.screenshot(omit_background=True, clip={"x": 0, "y": 0, "width": 1, "height": 1})
            assert corner[25] == 6  # RGBA

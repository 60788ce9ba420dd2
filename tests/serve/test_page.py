"""The playground."""

from contextlib import contextmanager
from pathlib import Path

import pytest
import srt
from helpers import toy
from helpers.browsing import Line, newest_is_in_view, says, shows, visited
from helpers.serving import served
from playwright.sync_api import expect

from laf_hf.policies import Stability, WaitK

# Stands in for the browser's recogniser, which needs a microphone and its maker's service.
RECOGNISER = """
window.SpeechRecognition = class { start() { window.current = this; window.starts = (window.starts ?? 0) + 1;
    window.heard = (...results) => this.onresult({resultIndex: 0, results:
    results.map(([transcript, isFinal]) => Object.assign([{transcript}], {isFinal}))}); } stop() { this.onend(); } };
"""
PASTE = """text => { const clipboardData = new DataTransfer(); clipboardData.setData("text/plain", text);
    input.dispatchEvent(new ClipboardEvent("paste", {clipboardData, cancelable: true})); }"""
LATER = "{ const now = Date.now; Date.now = () => now() + 16000 }"
DRESS = "Eine Frau in einem roten Kleid geht über die Straße."


@contextmanager
def opened(browser, translator, script="", **options):
    with served(translator, **options) as server, visited(browser, server, script=script) as page:
        yield page


def translated(translator, text, k=3):
    return translator.translate(text, wait_k=k)[0].text


def test_typing_commits_words_and_drafts_the_rest(browser, learned, tmp_path):
    with opened(browser, learned, store=tmp_path / "rooms") as page:
        expect(page.locator("#input")).to_have_attribute("placeholder", "Type or paste German. Enter ends a sentence.")
        assert not list(tmp_path.iterdir())
        page.locator("#input").press_sequentially("eins zwei drei vier")
        shows(page, source=["eins zwei drei"], tentative="vier", target=["one"], draft="two three four")
        expect(page.locator("#length")).to_contain_text("It expects")
        assert page.locator("#path .write").get_attribute("x1") == "3"
        page.keyboard.press("Enter")
        shows(page, target=["one two three four"], draft="", tentative="", length="No sentence is open.")
        assert [line.get_attribute("x1") for line in page.locator("#path .write").all()] == ["3", "4", "4", "4"]
        page.locator("#input").press_sequentially("acht nein")
        page.keyboard.press("ControlOrMeta+a")
        page.locator("#input").press_sequentially("neun\n")
        shows(page, source=["eins zwei drei vier", "acht neun"])


def test_the_slider_applies_at_once_and_is_forgotten_with_the_model(browser, learned, bundled, tmp_path):
    with served(learned, policy=WaitK(4), store=tmp_path / "rooms") as first, Line(first) as line:  # noqa: SIM117
        with visited(browser, line) as page:
            shows(page, **{"lag-value": "4 words behind"})
            page.fill("#input", "eins zwei drei vier ")
            shows(page, target=["one"])
            page.fill("#lag", "1")
            page.fill("#input", "fünf ")
            shows(page, target=["one two three four five"])
            with served(bundled, policy=Stability(1.6), store=tmp_path / "rooms") as line.server:
                first.stop()
                expect(page.locator("#lag-value")).to_contain_text("stability 1.6: higher waits longer")


@pytest.mark.parametrize("fault", ["cut", "silent", "restart", "reload"])
def test_the_open_sentence_carries_on(browser, bundled, fault, tmp_path):
    store = tmp_path / "rooms"
    with served(bundled, store=store) as server, Line(server) as line, visited(browser, line) as page:
        page.fill("#input", "Ein Hund rennt. Eine Frau in einem ")
        expect(page.locator("#talks")).to_contain_text("A woman")
        if fault == "restart":
            server.stop()
        elif fault != "reload":
            line.state = fault
        page.fill("#input", "roten Kleid ge")
        if fault == "reload":
            page.reload()
        else:
            expect(page.locator("#tentative")).to_contain_text("roten Kleid")
            if fault == "silent":
                page.evaluate(LATER)
                page.wait_for_timeout(200)
                line.state = "cut"  # the next try has gone into the silence too
            says(page, "Trying again")
        with served(bundled, store=store) as line.server:
            line.state = "open"
            page.locator("#input").press("End")
            page.locator("#input").press_sequentially("ht über die Straße.\n")
            sources = ["Ein Hund rennt.", DRESS]
            shows(page, source=sources, target=[translated(bundled, source) for source in sources], status="")


def test_pastes_and_the_sample_give_each_sentence_once_and_in_order(browser, bundled):
    with opened(browser, bundled) as page:
        page.evaluate(PASTE, "Ein Hund rennt\r\nEine Katze liegt auf dem Sofa")
        page.fill("#input", "Ein Kind lacht.")
        page.evaluate(PASTE, "Im Park\n\nEin alter Mann sitzt auf einer\nBank und liest eine Zeitung.")
        for _ in range(2):
            page.evaluate("{ sample.click(); new Promise((done) => setTimeout(() => done(sample.click()), 500)) }")
        sources = ["Ein Hund rennt", "Eine Katze liegt auf dem Sofa", "Ein Kind lacht.", "Im Park"]
        sources += ["Ein alter Mann sitzt auf einer Bank und liest eine Zeitung.", DRESS]
        sources += ["Zwei Kinder spielen mit einem Ball im Park."]
        shows(page, source=sources, target=[translated(bundled, source) for source in sources])
        page.fill("#input", "Eine Frau singt.")
        page.click("#clear")
        shows(page, source=[], target=[])
        page.reload()
        page.fill("#input", "Ein Mann liest.")
        with page.expect_download() as text:
            page.click("#download")
        shows(page, target=[translated(bundled, "Ein Mann liest.")])
        lines = Path(text.value.path()).read_text("utf-8").splitlines()
        assert lines[::3] == [*sources, "Eine Frau singt.", "Ein Mann liest."]
        with page.expect_download() as subtitles:
            page.click("#subtitles")
        cues = srt.parse(Path(subtitles.value.path()).read_text("utf-8"))
        assert " ".join(cue.content for cue in cues).split() == " ".join(lines[1::3]).split()


def test_the_newest_line_stays_in_view_unless_one_reads_back(browser, learned):
    with opened(browser, learned) as page:
        page.click("#large")
        page.reload()
        expect(page.locator("#large")).to_have_attribute("aria-pressed", "true")
        page.fill("#input", "eins zwei\n" * 20)
        assert len(page.locator("#tentative").text_content().split()) < 30
        shows(page, target=["one two"] * 20)
        for width, height in ((844, 340), (340, 844)):
            page.set_viewport_size({"width": width, "height": height})
            newest_is_in_view(page)
        page.evaluate("captions.scrollTop = 0")
        expect(page.locator("#latest")).to_be_visible()
        page.fill("#input", "acht\n")
        expect(page.locator(".target")).to_have_count(21)
        assert page.evaluate("captions.scrollTop") == 0
        page.click("#latest")
        newest_is_in_view(page)


def test_text_stays_text_and_notices_are_shown(browser, monkeypatch):
    markup = "<img/src=x><b>bold</b>"
    with opened(browser, toy.scripted(monkeypatch, toy.ids_of(markup))) as page:
        page.fill("#input", f"{markup}\n{markup}")
        shows(page, source=[markup], tentative=markup, target=[markup], draft=markup)
        page.fill("#input", "eins 305\n")
        expect(page.locator("#notice")).to_contain_text("305")
        assert page.locator("img, b").count() == 0


def test_speech_is_tentative_at_first_and_restarts_and_a_quiet_page_stays(browser, learned):
    with served(learned, idle_seconds=1) as server, visited(browser, server, script=RECOGNISER) as page:
        shows(page, badge="Ready")
        page.click("#listen")
        page.evaluate("heard(['eins zwei drei vier', false])")
        shows(page, tentative="eins zwei drei vier", draft="one two three four", target=[])
        page.evaluate("current.onerror({error: 'network'}); current.onend()")
        says(page, "network")
        page.wait_for_timeout(1500)
        assert page.evaluate("starts") == 2 and '_total{reason="idle"} 0' in server.http("/metrics")[1]
        page.evaluate("heard(['eins acht', true], ['neun', false])")
        shows(page, target=["one eight"], draft="nine", status="")


def test_it_names_what_is_wrong_with_the_key_and_loses_no_text(browser, learned):
    with served(learned) as first, Line(first) as line, visited(browser, line) as page:
        page.fill("#input", "acht\n")
        shows(page, target=["eight"])
        with served(learned, key="s3cret") as line.server:
            first.stop()
            page.fill("#input", "eins zwei\n")
            says(page, "needs its API key")
            for key, answer in (("a b/c", "only letters"), ("wrong", "key is wrong"), (" s3cret ", "")):
                page.fill("#key", key)
                page.press("#key", "Enter")
                says(page, answer)
            shows(page, source=["acht", "eins zwei"], target=["eight", "one two"])

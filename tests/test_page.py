"""The caption page, in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
import toy
from playwright.sync_api import expect, sync_playwright
from serving import served

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
expect.set_options(timeout=60_000)
# Stands in for the browser's recogniser, which needs a microphone and its maker's service.
RECOGNISER = """
window.SpeechRecognition = class { start() { window.heard = (...results) => this.onresult({resultIndex: 0, results:
    results.map(([transcript, isFinal]) => Object.assign([{transcript}], {isFinal}))}); } stop() { this.onend(); } };
"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def opened(browser, translator, script="", **options):
    """Fails if the page throws, or asks for anything from elsewhere."""
    with served(translator, **options) as server, browser.new_context() as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
        page.add_init_script(script)
        page.goto(server.url)
        yield page
        assert not problems


def shows(page, **texts):
    for name, text in texts.items():
        expect(page.locator(f"#{name}")).to_have_text(text)


def test_typing_commits_words_and_drafts_the_rest(browser, learned):
    with opened(browser, learned) as page:
        page.locator("#input").press_sequentially("eins zwei drei vier")
        shows(page, source="eins zwei drei", tentative="vier", target="one", draft="two three four")
        expect(page.locator("#length")).to_contain_text("It expects")
        assert page.locator("#path .write").get_attribute("x1") == "3"
        page.keyboard.press("Enter")
        shows(page, target="one two three four", draft="", tentative="", length="No sentence is open.")
        assert [line.get_attribute("x1") for line in page.locator("#path .write").all()] == ["3", "4", "4", "4"]
        page.click("#large")
        expect(page.locator("#source-pane")).to_be_hidden()
        page.click("#clear")
        shows(page, source="", target="")


def test_the_dial_finishes_the_sentence_and_changes_the_lag(browser, learned):
    with opened(browser, learned) as page:
        page.fill("#input", "sieben acht ")
        page.fill("#lag", "1")
        page.fill("#input", " neun ")
        shows(page, target="seven eight nine", source="sieben acht neun")
        expect(page.locator("#status")).to_contain_text("wait-1")


def test_the_sample_plays_and_a_paste_is_the_same(browser, bundled):
    with opened(browser, bundled) as page:
        page.click("#sample")
        expect(page.locator("#target")).to_contain_text("A woman in")
        page.click("#clear")
        text = "Zwei Hunde spielen im Schnee. Eine Frau liest."
        page.fill("#input", text + "\n")
        shows(page, source=text, target=" ".join(word.text for word in bundled.stream(wait_k=3).push(text)))


def test_text_stays_text(browser, monkeypatch):
    markup = "<img/src=x><b>bold</b>"
    with opened(browser, toy.scripted(monkeypatch, toy.ids_of(markup))) as page:
        page.fill("#input", f"{markup}\n{markup}")
        shows(page, source=markup, tentative=markup, target=markup, draft=markup)
        assert page.locator("img, b").count() == 0


def test_interim_speech_is_tentative(browser, learned):
    with opened(browser, learned, RECOGNISER) as page:
        page.click("#listen")
        page.evaluate("heard(['eins zwei drei vier', false])")
        shows(page, tentative="eins zwei drei vier", draft="one two three four", target="")
        page.evaluate("heard(['eins acht', true], ['neun', false])")
        shows(page, target="one eight", draft="nine")


def test_it_asks_for_the_key_and_loses_no_text(browser, learned):
    without_speech = "window.SpeechRecognition = window.webkitSpeechRecognition = undefined"
    with opened(browser, learned, without_speech, key="s3cret") as page:
        page.fill("#input", "eins zwei\n")
        expect(page.locator("#status")).to_contain_text("refuses this page or key")
        expect(page.locator("#listen")).to_be_hidden()
        page.fill("#key", "s3cret")
        page.press("#key", "Enter")
        shows(page, target="one two")

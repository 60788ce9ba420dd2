"""Pages in headless Chromium, and a line to their server that can drop."""

import select
import shutil
import socket
from contextlib import contextmanager, suppress
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# Each new window would draw its own controls and start a spare renderer, which took two thirds of a page's CPU time.
# The flag takes the place of Playwright's, so the names after the first six are those that it turns off.
_UNUSED = """SpareRendererForSitePerProcess WebUIOmniboxPopup PreloadTopChromeWebUI WebUIOmniboxAimPopup
    InitialWebUI WebUIReloadButton AvoidUnnecessaryBeforeUnloadCheckSync DestroyProfileOnBrowserClose
    HttpsUpgrades HttpsFirstBalancedModeAutoEnable LensOverlay MediaRouter PaintHolding
    SuppressFullscreenFromUnfocusedView ThirdPartyStoragePartitioning
    AvoidCorsURLLoaderRestartOnRedirect TcpPortRandomizationWin OptimizationHints
    NetworkTimeServiceQuerying AimEnabled PreconnectToSearch""".split()
LEAN = ["--disable-gpu", "--disable-software-rasterizer", f"--disable-features={','.join(_UNUSED)}"]
PHONE = {"width": 390, "height": 844}
# Pauses before a retry or a poll pass five times as fast. The longer times, after which a page gives up, stay.
HURRY = """for (const name of ["setTimeout", "setInterval"]) { const real = window[name];
    window[name] = (action, ms, ...rest) => real(action, ms <= 5000 ? ms / 5 : ms, ...rest); }"""
expect.set_options(timeout=60_000)


@contextmanager
def chromium(*flags):
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*LEAN, *flags])


@contextmanager
def visited(browser, server, path="", script="", **options):
    """Fails if the page throws, or asks for anything from elsewhere."""
    with browser.new_context(reduced_motion="reduce", **options) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: request.url.removeprefix("blob:").startswith(server.url) or problems.append(request.url),
        )
        page.add_init_script(HURRY + script)
        page.goto(server.url + path)
        yield page
        assert not problems


def shows(page, **texts):
    """For `source` and `target`, a list of the sentences in view."""
    for name, text in texts.items():
        expect(
            page.locator(f".row:visible .{name}:not(:empty)" if isinstance(text, list) else f"#{name}")
        ).to_have_text(text)


def says(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def newest_is_in_view(page):
    expect(page.locator(".target").last).to_be_in_viewport(ratio=0.9)


class Line:
    """Forwards a loopback port to `server`. In the state "cut" it hangs up, and in "silent" it swallows everything."""

    def __init__(self, server):
        self.server, self.state, self._listener = server, "open", socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.state = "cut"
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._forward, args=[self._listener.accept()[0]], daemon=True).start()

    def _forward(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as far:
            is_dead = False  # a connection that has lost bytes is of no more use
            while self.state != "cut":
                for end in select.select([near, far], [], [], 0.02)[0]:
                    if not (data := end.recv(65536)):
                        return
                    if not (is_dead := is_dead or self.state == "silent"):
                        (far if end is near else near).sendall(data)

"""Stand-ins for Zoom, Teams and YouTube on loopback. They refuse what the platforms' documentation does not allow."""

import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from time import sleep
from urllib.parse import urlsplit

SECRET = "s3cret%2B=="
PATHS = {
    "zoom": f"/closedcaption?id=1&ns=GZ==&expire=86400&sparams=id%2Cns%2Cexpire&signature={SECRET}",
    "teams": f"/cartcaption?meetingid=%7b%22tId%22%7d&token={SECRET}",
    "youtube": f"/closedcaption?cid={SECRET}",
}


class Meeting(ThreadingHTTPServer):
    """Attributes:
    lines: Those that it has shown.
    faults: What it does with the next posts: a status, "drop" before taking the line, "mute" after taking it,
        or "slow" to answer after a third of a second.
    status: It answers everything so, unless this is None.
    breaches: Requests that broke its protocol.
    """

    def __init__(self, platform, last=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.platform, self.last, self.status, self.lock = platform, last, None, Lock()
        self.lines, self.faults, self.breaches, self.languages, self.clock_lead = [], [], [], set(), timedelta()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}{PATHS[platform]}"

    @property
    def words(self):
        return " ".join(self.lines).split()

    def now(self):
        return (datetime.now(UTC) + self.clock_lead).replace(tzinfo=None)

    def take(self, target, content_type, body):
        """Returns the status."""
        assert target.startswith(PATHS[self.platform])
        more = target.removeprefix(PATHS[self.platform])
        assert content_type == "text/plain" or (
            self.platform != "youtube" and content_type == "text/plain; charset=utf-8"
        )
        number = self.last + 1
        if self.platform == "teams":
            assert not more and len(body) <= 120
        elif self.platform == "zoom":
            number, language = re.fullmatch(r"&seq=(\d+)&lang=([a-z]{2}-[A-Z]{2})", more).groups()
            self.languages.add(language)
        else:
            [number] = re.fullmatch(r"&seq=(\d+)", more).groups()
            time, body = re.fullmatch(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3})\n(.+)\n", body).groups()
            if abs(datetime.fromisoformat(time) - self.now()) > timedelta(seconds=60):
                return 400
        if int(number) == self.last:
            assert self.lines[-1:] == [body.strip()]
        else:
            assert int(number) == self.last + 1 and body.strip() and "<br" not in body * (self.platform == "youtube")
            self.last, self.lines = int(number), [*self.lines, body.strip()]
        return 200


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        meeting = self.server
        if meeting.platform != "zoom" or self.path != f"/closedcaption/seq?{urlsplit(PATHS['zoom']).query}":
            meeting.breaches.append(self.path)
        self.answer(meeting.status or 200, str(meeting.last))

    def do_POST(self):
        meeting, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        with meeting.lock:
            status = fault = meeting.status or (meeting.faults.pop(0) if meeting.faults else None)
            try:
                if fault in (None, "mute", "slow"):
                    status = meeting.take(self.path, self.headers["Content-Type"], body.decode())
            except (AssertionError, AttributeError, ValueError):
                meeting.breaches.append((self.path, body))
                status = 400
        if fault == "slow":
            sleep(0.3)
        if fault not in ("drop", "mute"):
            self.answer(status, meeting.now().isoformat(timespec="milliseconds"))

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Location", f"http://{self.server.host}/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def meeting(platform, last=0):
    with Meeting(platform, last) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
        assert not server.breaches

"""One line to one meeting, by its platform's protocol. `http.client` follows no redirect and takes no proxy."""

import re
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ssl import SSLError

from langcodes import Language, tag_is_valid

from laf_hf.meetings.addresses import TEAMS, YOUTUBE, ZOOM, Address

_TIMEOUT = 4  # seconds
_TEAMS_PATIENCE = 10  # seconds for its answer. It would show a line again if we gave up on one that was only slow
LONGEST_POST = 4 * _TIMEOUT  # two requests, each of which connects and then waits
_LONGEST_PAUSE = 8  # seconds between tries
_LONGEST_REPLY = 1000  # bytes
_NOT_STARTED = "the meeting, or its captions, have not started"
_EXPIRED = "the address is wrong, or has expired"
_CAUSES = {(ZOOM, 400): _NOT_STARTED, (TEAMS, 404): _NOT_STARTED, (YOUTUBE, 400): "the stream may not be live"}
_ZOOMS_CODES = {"ja-JP": "jp-JP"}


class NotDelivered(Exception):
    """Its message is for the organiser, and holds nothing of the address or of the platform's reply."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def pause_after(failures: int) -> float:
    """The seconds until the next try. All three platforms advise trying again after any failure."""
    return min(_LONGEST_PAUSE, 0.25 * 2 ** min(failures, 10))


class Poster:
    """Its methods block, and raise `NotDelivered`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._clock_lead = timedelta()  # YouTube's over ours. It refuses a time that is a minute off

    def last_number(self) -> int:
        """That of the last line which the meeting has had. Only Zoom tells, so it is 0 for the others."""
        if self._address.platform != ZOOM:
            return 0
        try:
            reply = self._request("GET", "/seq", "", None).strip()
        except NotDelivered as error:
            if error.status not in (404, 405):
                raise
            return 0
        return int(reply) if reply.isdecimal() else 0

    def post(self, number: int, line: str, lang: str, is_retry: bool) -> None:
        """A retry has the same number, by which Zoom and YouTube know a line that they have had. Teams has none."""
        platform = self._address.platform
        if platform == TEAMS:
            self._request("POST", "", "", line)
        elif platform == YOUTUBE:
            now = (datetime.now(UTC) + self._clock_lead).replace(tzinfo=None).isoformat(timespec="milliseconds")
            text = re.sub(r"(?i)<(?=/?br)", "‹", line)  # it would break the line there
            self._request("POST", "", f"&seq={number}", f"{now}\n{text}\n")
        elif not (is_retry and self.last_number() == number):
            self._request("POST", "", f"&seq={number}&lang={_with_country(lang)}", f"{line}\n")

    def _request(self, method: str, more_path: str, more_query: str, body: str | None) -> str:
        url = self._address.url
        platform = self._address.platform
        kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
        headers = {"Content-Type": "text/plain" if platform == YOUTUBE else "text/plain; charset=utf-8"} if body else {}
        is_sent = False
        try:
            with closing(kind(url.netloc, timeout=_TIMEOUT)) as connection:
                target = f"{url.path}{more_path}?{url.query}{more_query}"
                connection.request(method, target, body.encode() if body else None, headers)
                is_sent = True
                connection.sock.settimeout(_TEAMS_PATIENCE if platform == TEAMS else _TIMEOUT)
                response = connection.getresponse()
                reply = ""
                with suppress(OSError, HTTPException):  # the status has said whether the line arrived
                    reply = response.read(_LONGEST_REPLY).decode("ascii", "replace")
        except (OSError, HTTPException, UnicodeError) as error:
            if is_sent and platform == TEAMS:
                raise NotDelivered("Teams has not answered, so it may show a line twice") from None
            if isinstance(error, SSLError):
                raise NotDelivered(f"no secure connection to {platform} could be made") from None
            raise NotDelivered(f"{platform} cannot be reached, or does not answer") from None
        if platform == YOUTUBE:
            with suppress(ValueError):
                self._clock_lead = datetime.fromisoformat(reply.strip()).replace(tzinfo=UTC) - datetime.now(UTC)
        if not 200 <= (status := response.status) < 300:
            raise NotDelivered(f"{platform} answers {status}: {_cause(platform, status)}", status)
        return reply


def _cause(platform: str, status: int) -> str:
    if 300 <= status < 400:
        return "it redirects elsewhere, where captions are not sent"
    return _CAUSES.get((platform, status), _EXPIRED if status in (401, 403, 404) else "it has not taken the line")


def _with_country(lang: str) -> str:
    """`de-DE` for `de`."""
    if not tag_is_valid(lang):
        return "en-US"
    language = Language.get(lang).maximize()
    code = f"{language.language}-{language.territory}"
    return _ZOOMS_CODES.get(code, code)

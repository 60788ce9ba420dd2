"""HTTP requests that are in flight together, and that are sent again if they fail."""

import asyncio
import json
import logging
import random
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from numbers import Real
from threading import Thread, current_thread
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar

import aiohttp
from yarl import URL

from laf_hf.errors import InputError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

RETRY_SECONDS = 120.0
FIRST_TIMEOUT = 10.0  # seconds. It doubles each time that a request runs into it
_SLOWER_THAN_OTHERS = 3  # a busy server queues requests, and to send one again would put it at the back
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_SECONDS_BETWEEN_WARNINGS = 10
_KEEP_ALIVE_SECONDS = 2  # servers close an idle connection after 5, and a request that meets that would fail
_PASSING_STATUSES = (408, 425, 429)
_BUSY_STATUSES = (429, 503)  # llama.cpp gives 503 while it loads
_WANTS_A_KEY = (401, 403)
_FIRST_TRIES = 3
_TIME_TO_LOAD = 3  # times the timeout, since the first request may make the server load the model
_LONGEST_QUOTE = 300


class Refused(ConnectionError):
    """Another try would not help. `status` is None if the server gave none."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


class Outcome(NamedTuple, Generic[Result]):
    """`setback` says what went wrong on the way, if anything did."""

    result: Result
    setback: str | None


class _Call(NamedTuple, Generic[Result]):
    route: str
    body: Any
    read: Callable[[Any], Result]
    is_first: bool = False


@dataclass(eq=False)
class _Failure(Exception):
    """One try has failed. `reason` is safe to log. `detail` is the server's, and may quote the prompt."""

    reason: str
    detail: str = ""
    status: int | None = None
    pause: float = 0.0
    is_timeout: bool = False


class Client:
    """Talks to one address and no other: it follows no redirect and takes no proxy. Any thread may use it.

    Attributes:
        root: The address without its `/v1`.
    """

    def __init__(self, base_url: str, api_key: str | None, retry_seconds: float) -> None:
        if isinstance(retry_seconds, bool) or not isinstance(retry_seconds, Real) or not retry_seconds > 0:
            raise InputError(f"retry_seconds must be above 0, not {retry_seconds!r}")
        key = api_key.strip() if isinstance(api_key, str) else api_key
        if key is not None and not (isinstance(key, str) and key.isascii() and key.isprintable()):
            raise InputError("the key for the model's server must be one line of ASCII text")
        self.root: str = _root_of(base_url)
        self._session: _Session = _Session(self.root, key, retry_seconds)
        weakref.finalize(self, self._session.stop)

    def send(self, route: str, body: Any, read: Callable[[Any], Result]) -> Future[Outcome[Result]]:
        """POST `body`, or GET if it is None. Cancelling the future ends the request.

        Args:
            read: Takes the reply's JSON. If it finds that incomplete and raises, the request is sent again.
        """
        session = self._session
        return asyncio.run_coroutine_threadsafe(session.persist(_Call(route, body, read)), session.loop)

    def fetch(self, route: str, body: Any, read: Callable[[Any], Result]) -> Result:
        """The same for a first contact, where a wrong address is likelier than a fault that will pass."""
        session = self._session
        future = asyncio.run_coroutine_threadsafe(
            session.persist(_Call(route, body, read, is_first=True)), session.loop
        )
        try:
            return future.result().result
        finally:
            future.cancel()


class _Session:
    """The thread that does a client's work. It holds no reference to the client, and so can end with it."""

    def __init__(self, root: str, key: str | None, retry_seconds: float) -> None:
        self._root = root
        self._key = key
        self._retry_seconds = retry_seconds
        self._slowest = 0.0  # the seconds that a slow one of the latest replies took
        self._warned: float | None = None
        self._failing = 0  # requests that are being tried again
        self._stopping = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = Thread(target=asyncio.run, args=[self._serve(started)], name="laf-requests", daemon=True)
        self._thread.start()
        self.loop = started.result()

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self._stopping.set)
        if current_thread() is not self._thread:
            self._thread.join(timeout=1)

    async def _serve(self, started: Future) -> None:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=aiohttp.ClientTimeout()) as http:
            self._http = http
            started.set_result(asyncio.get_running_loop())
            await self._stopping.wait()

    async def persist(self, call: _Call[Result]) -> Outcome[Result]:
        began = monotonic()
        deadline = began + self._retry_seconds
        timeout = FIRST_TIMEOUT * (_TIME_TO_LOAD if call.is_first else 1)
        failure = None
        try:
            for tries in count(1):
                try:
                    result = await self._within(timeout, deadline, call)
                    break
                except _Failure as latest:
                    self._failing += failure is None
                    failure = latest
                timeout *= 1 + failure.is_timeout
                # At random, so that many streams do not all come back at once.
                pause = min(_FIRST_PAUSE * 2 ** min(tries - 1, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)
                pause = max(pause, failure.pause)
                self._go_on_or_raise(call, failure, tries, deadline - monotonic() - pause)
                await asyncio.sleep(pause)
        finally:
            self._failing -= failure is not None
        if failure is None:
            return Outcome(result, None)
        if not self._failing and self._warned is not None:
            self._warned = None
            logger.info("The model's server at %s answers again", self._root)
        return Outcome(result, f"{failure.reason}, {monotonic() - began:.1f} s")

    def _go_on_or_raise(self, call: _Call, failure: _Failure, tries: int, seconds_left: float) -> None:
        place = f"the model's server at {self._root}"
        if call.is_first and failure.is_timeout and self._root.startswith("https:"):
            failure.reason += "; if it has no certificate, its address begins with http:"
        if call.is_first and not (failure.is_timeout or failure.status in _BUSY_STATUSES):
            if tries == _FIRST_TRIES or seconds_left <= 0:
                raise Refused(f"cannot use {place}{call.route} ({failure.reason}){failure.detail}", failure.status)
        elif seconds_left <= 0:
            logger.warning("Giving up on %s (%s)", place, failure.reason)
            bound = f"{self._retry_seconds:g} s"
            told = f"asks for a pause of {failure.pause:g} s, and so gives" if failure.pause else "gave"
            raise ConnectionError(f"{place} {told} no answer within {bound} ({failure.reason}){failure.detail}")
        elif self._warned is None or monotonic() > self._warned + _SECONDS_BETWEEN_WARNINGS:
            self._warned = monotonic()
            text = "The translation is behind: %s does not answer (%s). Trying for %.0f s more"
            logger.warning(text, place, failure.reason, seconds_left)

    async def _within(self, timeout: float, deadline: float, call: _Call[Result]) -> Result:
        began = monotonic()
        task = asyncio.create_task(self._request(call))
        try:
            while not task.done():
                limit = min(began + max(timeout, _SLOWER_THAN_OTHERS * self._slowest), deadline)
                if (left := limit - monotonic()) <= 0:
                    raise _Failure("timed out", is_timeout=True)
                await asyncio.wait([task], timeout=left)
            result = task.result()
        finally:
            if not task.cancel() and not task.cancelled():
                task.exception()  # or asyncio would log the failure of a request that nobody wants any more
        if not call.is_first:
            self._slowest = max(monotonic() - began, 0.9 * self._slowest)
        return result

    async def _request(self, call: _Call[Result]) -> Result:
        method = "GET" if call.body is None else "POST"
        try:
            async with self._http.request(
                method, self._root + call.route, json=call.body, allow_redirects=False
            ) as got:
                text = (await got.read()).decode(errors="replace")
        except aiohttp.ClientConnectorError as error:
            raise _Failure("no connection", self._quoted(str(error))) from None
        except (aiohttp.ClientError, OSError):
            raise _Failure("the reply was cut") from None
        # A proxy may answer 404 while the server behind it restarts.
        if got.status in _PASSING_STATUSES or got.status >= 500 or (got.status == 404 and not call.is_first):
            pause = _seconds(got.headers.get("Retry-After", ""))
            raise _Failure(f"status {got.status}", self._quoted(text), got.status, pause)
        if got.status != 200:
            refusal = f"the model's server at {self._root} answers {call.route} with status {got.status}"
            if got.status in _WANTS_A_KEY:
                refusal += ", so check api_key or LAF_SERVED_API_KEY"
            if not call.is_first:  # `laf serve` logs no error's message, since that might quote the speaker
                logger.warning("Giving up: %s", refusal)
            raise Refused(refusal + self._quoted(text), got.status)
        try:
            return call.read(json.loads(text))
        except ConnectionAbortedError as error:
            raise _Failure(str(error)) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _Failure("the reply could not be read", self._quoted(text)) from None

    def _quoted(self, text: str) -> str:
        """A server may repeat the key that it refuses."""
        for spelling in (json.dumps(self._key)[1:-1], self._key) if self._key else ():
            text = text.replace(spelling, "[key]")
        return f": {' '.join(text.split())[:_LONGEST_QUOTE]}" if text.strip() else ""


def _root_of(base_url: str) -> str:
    """No message quotes the address until it is known to hold no secret."""
    try:
        url = URL(base_url.strip())
        is_address = url.scheme in ("http", "https") and bool(url.host) and bool(url.port)
    except (ValueError, TypeError, AttributeError):
        is_address = False
    if not is_address:
        raise InputError("base_url must be an address such as http://127.0.0.1:8000/v1")
    if url.user or url.password or url.query_string or url.fragment:
        raise InputError("base_url may hold no user, password or query: give a key as api_key or LAF_SERVED_API_KEY")
    return str(url).rstrip("/").removesuffix("/v1")


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):  # it may also be a date
        return int(retry_after)
    return 0

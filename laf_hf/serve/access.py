"""Who may use the server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from hmac import compare_digest
from ipaddress import ip_address

from starlette.requests import HTTPConnection

from laf_hf.errors import InputError
from laf_hf.serve.protocol import Refusal

# A browser cannot set a WebSocket's headers, and a URL ends up in logs. So it offers the subprotocols "bearer" and KEY.
KEY_PROTOCOL = "bearer"
_KEY = re.compile(r"[\w.~+-]+", re.ASCII)
_ORIGIN = re.compile(r"[a-z][a-z\d+.-]*://(\[[^/\]]+\]|[^/:@\s*]+)(:\d+)?")


@dataclass(frozen=True)
class Access:
    """`host` is the address that the server is bound to. A key that `is_made_up` must be told to the operator."""

    host: str
    key: str | None = None
    origins: Sequence[str] = ()
    is_made_up: bool = False

    def __post_init__(self) -> None:
        if self.key is not None and not _KEY.fullmatch(self.key):
            raise InputError("the API key must consist of letters, digits and _ . ~ + -")
        if odd := [origin for origin in self.origins if not _ORIGIN.fullmatch(origin)]:
            raise InputError(f"an origin has the form https://example.org or http://localhost:3000, not {odd[0]!r}")

    def check(self, client: HTTPConnection) -> None:
        self.check_origin(client)
        if self.key is not None and not self.has_key(client):
            raise Refusal("key", "the API key is missing or wrong: send `Authorization: Bearer KEY`")

    def check_origin(self, client: HTTPConnection) -> None:
        if (origin := client.headers.get("origin")) is not None and not self._allows(origin.lower(), client):
            raise Refusal("origin", "pages from this origin may not use the server; see --allow-origin")

    def has_key(self, client: HTTPConnection) -> bool:
        key = self.key
        return key is not None and any(compare_digest(item.encode(), key.encode()) for item in offered_tokens(client))

    def _allows(self, origin: str, client: HTTPConnection) -> bool:
        if origin in self.origins:
            return True
        match = _ORIGIN.fullmatch(origin)
        if match is None or origin.partition("://")[2] != client.headers.get("host", "").lower():
            return False
        # A stranger's name can be made to resolve to this machine, and would then match the Host header.
        return is_loopback(match[1].strip("[]")) or not is_loopback(self.host)


def offered_tokens(client: HTTPConnection) -> list[str]:
    scheme, _, token = client.headers.get("authorization", "").partition(" ")
    return [token.strip() if scheme.lower() == "bearer" else "", *client.scope.get("subprotocols", ())]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

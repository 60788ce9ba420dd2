"""A meeting's caption address. It is a secret, so no message quotes it."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qs, urlsplit

from laf_hf.errors import InputError

ZOOM, TEAMS, YOUTUBE = "Zoom", "Teams", "YouTube"
_ORIGINS = {
    ZOOM: re.compile(r"https://([a-z\d-]+\.)*(zoom\.us|zoom\.com|zoomgov\.com)"),
    TEAMS: re.compile(r"https://api\.captions\.office\.microsoft\.com"),
    YOUTUBE: re.compile(r"https?://(upload|www)\.youtube\.com"),  # it gives out addresses with http
}
_VISIBLE_ASCII = re.compile(r"[!-~]{1,4000}")
_HOST = re.compile(r"([a-z\d.-]+|\[[a-f\d:]+\])(:\d{1,5})?")
_AROUND = " \t\r\n\xa0\u200b\ufeff\"'“”‘’<>"
_NOT_ONE = "that is no caption address of Zoom, Teams or YouTube; copy the whole of it from the meeting"


@dataclass(frozen=True)
class Address:
    platform: str
    url: SplitResult = field(repr=False)

    @classmethod
    def checked(cls, text: str, allowed_hosts: Collection[str] = ()) -> "Address":
        """Its host must be the platform's own, or be among `allowed_hosts`, as HOST for any port or as HOST:PORT."""
        text = text.strip(_AROUND).replace("&amp;", "&")  # as a mail or a page gives it
        if len(text.split()) > 1:
            raise InputError("a caption address must stand alone, with no space, line break or other text")
        try:
            url = urlsplit(text)
            is_plain = _VISIBLE_ASCII.fullmatch(text) and _HOST.fullmatch(url.netloc.lower()) and url.port != 0
        except ValueError:
            is_plain = False
        if not is_plain or url.scheme not in ("http", "https") or (platform := _platform_of(url)) is None:
            raise InputError(_NOT_ONE)
        is_allowed = {url.netloc.lower(), url.hostname} & {host.lower() for host in allowed_hosts}
        if not (is_allowed or _ORIGINS[platform].fullmatch(f"{url.scheme}://{url.netloc.lower()}")):
            raise InputError(f"that address is not on {platform}'s own host; --allow-meeting-host allows another")
        # Some people copy an address from an example that has these.
        others = ("seq", "lang") if platform == ZOOM else ("seq",)
        query = "&".join(item for item in url.query.split("&") if item.partition("=")[0] not in others)
        return cls(platform, url._replace(query=query, fragment=""))

    @property
    def digest(self) -> str:
        """A name for it that may be stored or shown."""
        return hashlib.sha256(self.url.geturl().encode()).hexdigest()[:16]


def _platform_of(url: SplitResult) -> str | None:
    if url.query and url.path.endswith("/cartcaption"):
        return TEAMS
    if url.query and url.path.endswith("/closedcaption"):
        is_youtube = "cid" in parse_qs(url.query) or str(url.hostname).endswith(".youtube.com")
        return YOUTUBE if is_youtube else ZOOM
    return None

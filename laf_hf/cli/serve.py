"""Serve live streams over WebSocket, and rooms for an audience."""

import gc
import os
import secrets
import signal
import socket
import ssl
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import torch
from pydantic import AnyHttpUrl, BaseModel, Field, ValidationError

from laf_hf.backends.native.runtime import NativeRuntime
from laf_hf.backends.runtime import Runtime
from laf_hf.cli.caption_meetings import add_meeting_hosts
from laf_hf.cli.parser import add_asr, add_options, add_policy, load_targets, loading_options, model_parser
from laf_hf.errors import InputError
from laf_hf.loading.runtimes import by_target, glossaries_for
from laf_hf.policies.selection import select_policy
from laf_hf.serve.protocol import Limits
from laf_hf.source.options import Options
from laf_hf.source.replacing import as_replacements
from laf_hf.speech.recogniser import load_recogniser
from laf_hf.streaming.guards import load_word_lists
from laf_hf.text.glossary import as_hints
from laf_hf.text.languages import language_tag
from laf_hf.translator import Translator, load_translators

if TYPE_CHECKING:  # these need the extra, whose absence `run` explains
    from laf_hf.serve.access import Access
    from laf_hf.serve.service import ServedLanguage

_NEEDED = ("fastapi", "prometheus_client", "segno", "uvicorn", "websockets")
_LEAST_WEIGHTS_FOR_LANES = 30_000_000
_DEFAULT_STORE = "laf-rooms.sqlite"
_KEEP_DAYS = 7


class _Flags(BaseModel):
    keep_days: float | None = Field(gt=0, le=36_500, allow_inf_nan=False)
    lanes: int | None = Field(ge=1, le=64)
    port: int = Field(ge=0, le=65535)
    public_url: AnyHttpUrl | None


def run(argv: list[str]) -> None:
    if missing := [name for name in _NEEDED if find_spec(name) is None]:
        raise ImportError(f"laf serve needs {missing[0]}, which the `serve` extra installs")
    from laf_hf.serve.app import Certificate, Server
    from laf_hf.serve.rooms.rooms import DAY, RoomOptions, Rooms
    from laf_hf.serve.rooms.store import open_store
    from laf_hf.serve.service import Service

    args, limits = _parse(argv)
    access = _access(args)
    if args.tls_cert:
        _check_certificate(args.tls_cert, args.tls_key)
    cores = torch.get_num_threads()
    # The event loop and a second lane need a core. A graph keeps the threads that it is loaded with.
    threads = cores if "OMP_NUM_THREADS" in os.environ else max(1, cores - 1)
    torch.set_num_threads(threads)
    store = open_store(args.store or _DEFAULT_STORE, args.keep_days and args.keep_days * DAY, args.store is None)
    translates = bool(args.model or args.target_lang or not (args.asr and args.source_lang))
    languages = _languages(args, translates)
    translator = languages[0].translator
    source_terms = as_hints(args.hints), as_replacements(args.replace)
    torch.set_num_threads(cores)  # on two cores, a recogniser with one would fall behind the speaker
    recogniser = load_recogniser(args.asr, args.device) if args.asr else None
    torch.set_num_threads(threads)
    lanes = args.lanes or (2 if cores > 1 and _gains_by_lanes(translator.runtime) else 1)
    service = Service(languages, limits, recogniser, lanes, source_terms)
    source: str | None = service.source_lang
    if not translates:
        source = language_tag("--source-lang", args.source_lang)
    elif args.asr and not (args.source_lang or args.model):
        source = None  # the bundled model, which nobody has asked for, says nothing of what will be spoken
    targets = service.default_targets if translates else []
    options = RoomOptions(source, targets, args.keep_days or _KEEP_DAYS, args.public_url, args.allow_meeting_host)
    if recogniser is not None:
        recogniser.listen(source, ())  # it refuses a language that it does not know
    _allow_many_sockets()
    _prevent_stalls(translator)
    family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
    with socket.create_server((args.host, args.port), family=family) as listener:
        signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again after a clean stop
        tls = Certificate(args.tls_cert, args.tls_key) if args.tls_cert else None
        Server(service, access, Rooms(service, store, options), tls).run_on(listener)


def _access(args: Namespace) -> "Access":
    from laf_hf.serve.access import Access, is_loopback

    origins = [origin.lower().removesuffix("/") for origin in args.allow_origin]
    if args.public_url:
        origins.append("{0.scheme}://{0.netloc}".format(urlsplit(args.public_url.lower())))
    key = os.environ.get("LAF_API_KEY") if args.api_key is None else args.api_key
    if key is None and not (args.no_api_key or is_loopback(args.host)):
        return Access(args.host, secrets.token_hex(12), origins, is_made_up=True)
    return Access(args.host, None if args.no_api_key else key, origins)


def _check_certificate(chain: str, key: str | None) -> None:
    """Before the models are loaded."""
    for path in filter(None, (chain, key)):
        Path(path).open("rb").close()  # the error of `ssl` would not name it
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password=lambda: "")
    except ssl.SSLError:
        raise InputError("--tls-cert and --tls-key must be a PEM certificate and its key, with no password") from None


def _languages(args: Namespace, translates: bool) -> "list[ServedLanguage]":
    """A server that only captions still has the bundled model, for its streams."""
    from laf_hf.serve.service import ServedLanguage

    translators = load_targets(args) if translates else [Translator.from_pretrained()]
    runtimes = by_target([translator.runtime for translator in translators])
    glossaries = list(glossaries_for(runtimes, args.glossary, dict(args.glossary_for)).values())
    for source, target, model in args.pair:
        translators += load_translators(model, source, [target], **loading_options(args))
        glossaries.append(glossaries[0].names)
    if len({translator.runtime.languages for translator in translators}) < len(translators):
        raise InputError("--pair names languages that the server has already")
    return [
        ServedLanguage(
            translator,
            select_policy(translator.config, args.policy, args.wait_k, args.threshold),
            Options("manual", args.repair, args.guards, glossary, args.sentence_pause),
        )
        for translator, glossary in zip(translators, glossaries, strict=True)
    ]


def _gains_by_lanes(runtime: Runtime) -> bool:
    """Lanes share Python's lock, which a small model needs most of the time. A stock model takes one pass at a time."""
    return (
        isinstance(runtime, NativeRuntime)
        and runtime.model.device.type == "cpu"
        and runtime.model.num_parameters() >= _LEAST_WEIGHTS_FOR_LANES
    )


def _allow_many_sockets() -> None:
    """Each viewer takes an open file, and a process often starts with room for 1,024."""
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if hard > 0 else 10_240), hard))


def _prevent_stalls(translator: Translator) -> None:
    """Each of these would otherwise hold up all streams at once."""
    for text in ("A b. C", "one b c"):
        translator.stream().push(text, final=True)  # loads what is loaded on first use
    load_word_lists(translator.runtime.codec)
    gc.freeze()  # keeps full collections from walking through torch's and Transformers' objects
    gc.set_threshold(20_000)  # or waking thousands of viewers for a word would itself bring them on


def _parse(argv: list[str]) -> tuple[Namespace, Limits]:
    parser = model_parser("serve", __doc__, several_targets=True)
    add_policy(parser)
    add_options(parser, has_pauses=True, several_targets=True)
    add_asr(parser)
    text = "one more translator, for talks in another language; MODEL may be auto"
    parser.add_argument(
        "--pair", nargs=3, action="append", default=[], metavar=("SOURCE", "TARGET", "MODEL"), help=text
    )
    text = f"where rooms are kept: a SQLite file or redis://HOST (default: {_DEFAULT_STORE}, made for the first room)"
    parser.add_argument("--store", metavar="FILE_OR_URL", help=text)
    text = f"a room that is opened from now on is deleted so long after its last word (default: {_KEEP_DAYS})"
    parser.add_argument("--keep-days", type=float, metavar="N", help=text)
    parser.add_argument("--public-url", metavar="URL", help="the address for the viewers' links")
    parser.add_argument("--host", default="127.0.0.1", help="the address to bind to (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    keys = parser.add_mutually_exclusive_group()
    text = "require it (default: LAF_API_KEY, which `ps` does not show; otherwise, beyond loopback, a new one)"
    keys.add_argument("--api-key", metavar="KEY", help=text)
    keys.add_argument("--no-api-key", action="store_true", help="require none, as behind a gateway that checks its own")
    parser.add_argument("--tls-cert", metavar="FILE", help="speak HTTPS with this PEM certificate")
    parser.add_argument("--tls-key", metavar="FILE", help="its key, if that is not in the same file")
    parser.add_argument("--allow-origin", nargs="+", action="extend", default=[], metavar="URL", help="other pages")
    add_meeting_hosts(parser)
    text = "threads that decode (default: 2 for a pretrained translator on a CPU with several cores, otherwise 1)"
    parser.add_argument("--lanes", type=int, metavar="N", help=text)
    for name, limit in Limits.model_fields.items():
        text = f"the limit on {limit.description} (default: %(default)s)"
        parser.add_argument(_flag(name), default=limit.default, metavar="N", help=text)
    args = parser.parse_args(argv)
    try:
        _Flags.model_validate(vars(args))
        limits = Limits.model_validate(vars(args))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{_flag(str(first['loc'][0]))}: {first['msg']}, not {first['input']}") from None
    if limits.max_backlog_bytes < limits.max_message_bytes:
        raise InputError("--max-backlog-bytes must be at least --max-message-bytes")
    if args.tls_key and not args.tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    return args, limits


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")

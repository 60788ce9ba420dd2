"""Serve live streams over WebSocket, and a caption page."""

import gc
import os
import signal
import socket
from argparse import Namespace
from dataclasses import fields
from importlib.util import find_spec
from typing import Any

import torch

from laf_hf.cli.parser import add_options, add_policy, chosen_options, load_translator, model_parser
from laf_hf.policies.selection import select_policy
from laf_hf.translator import Translator

_NEEDED = ("fastapi", "prometheus_client", "uvicorn", "websockets")
_LIMIT_HELP = {
    "max_streams": "open streams and requests",
    "max_message_bytes": "the size of a message or request",
    "max_backlog_bytes": "a stream's unanswered messages",
    "idle_seconds": "a stream's time without a message",
}


def run(argv: list[str]) -> None:
    if missing := [name for name in _NEEDED if find_spec(name) is None]:
        raise ImportError(f"laf serve needs {missing[0]}, which the `serve` extra installs")
    from laf_hf.serve.access import Access
    from laf_hf.serve.protocol import Limits
    from laf_hf.serve.server import Server
    from laf_hf.serve.service import Service

    args = _parse(argv, {item.name: item for item in fields(Limits)})
    limits = Limits(**{name: getattr(args, name) for name in _LIMIT_HELP})
    origins = [origin.lower().removesuffix("/") for origin in args.allow_origin]
    access = Access(args.host, os.environ.get("LAF_API_KEY") if args.api_key is None else args.api_key, origins)
    if "OMP_NUM_THREADS" not in os.environ:  # before loading, since a graph keeps the threads that it is made with
        torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # the event loop needs a core
    translator = load_translator(args.model, args)
    policy = select_policy(translator.config, args.policy, args.wait_k, args.threshold)
    service = Service(translator, policy, limits, chosen_options(args, translator))
    _prevent_stalls(translator)
    family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
    with socket.create_server((args.host, args.port), family=family) as listener:
        signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again after a clean stop
        Server(service, access).run_on(listener)


def _prevent_stalls(translator: Translator) -> None:
    """Each of these would otherwise hold up all streams at once."""
    for text in ("A b. C", "one b c"):
        translator.stream().push(text, final=True)  # loads what is loaded on first use
    gc.freeze()  # keeps full collections from walking through torch's and Transformers' objects


def _parse(argv: list[str], limits: dict[str, Any]) -> Namespace:
    parser = model_parser("serve", __doc__)
    add_policy(parser)
    add_options(parser, has_pauses=True)
    parser.add_argument("--host", default="127.0.0.1", help="the address to bind to (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    parser.add_argument("--api-key", metavar="KEY", help="require it (default: LAF_API_KEY, which `ps` does not show)")
    parser.add_argument("--allow-origin", nargs="+", action="extend", default=[], metavar="URL", help="other pages")
    for name, text in _LIMIT_HELP.items():
        options = {"type": limits[name].type, "default": limits[name].default, "metavar": "N"}
        parser.add_argument(_flag(name), help=f"the limit on {text} (default: %(default)s)", **options)
    args = parser.parse_args(argv)
    for name in _LIMIT_HELP:
        if not 0 < getattr(args, name) < float("inf"):
            raise ValueError(f"{_flag(name)} must be above 0, not {getattr(args, name)}")
    if args.max_backlog_bytes < args.max_message_bytes:
        raise ValueError("--max-backlog-bytes must be at least --max-message-bytes")
    if not 0 <= args.port < 2**16:
        raise ValueError(f"--port must be from 0 to 65535, not {args.port}")
    return args


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")

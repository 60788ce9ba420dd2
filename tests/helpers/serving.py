"""A real server on a free loopback port, in a thread of the test's own process."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from threading import Thread
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import uvicorn.server
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from helpers import toy
from laf_hf.policies import WaitK
from laf_hf.serve.access import Access
from laf_hf.serve.app import Server
from laf_hf.serve.protocol import Limits
from laf_hf.serve.rooms import forwarding, sqlite_store
from laf_hf.serve.rooms.rooms import RoomOptions, Rooms
from laf_hf.serve.rooms.store import open_store
from laf_hf.serve.service import ServedLanguage, Service
from laf_hf.source.options import Options
from laf_hf.text.glossary import Glossary

# uvicorn looks for its end ten times a second, and then rests as long. Over all the tests' servers, that is 20 s.
uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)})
sqlite_store._POLL_SECONDS = 0.1  # for what a second server has written
forwarding._POLL_SECONDS = 0.025


class Address:
    def __init__(self, port, service=None, rooms=None):
        self.port, self.service, self.rooms, self.url = port, service, rooms, f"http://127.0.0.1:{port}"

    @contextmanager
    def stream(self, options=None, path="/stream", greets=True, **settings):
        """A connection whose greeting is read."""
        url = f"ws://127.0.0.1:{self.port}{path}?{urlencode(settings)}"
        with connect(url, proxy=None, close_timeout=1, **options or {}) as client:
            client.greeting = greets and receive(client)
            yield client

    def bearer(self, room):
        return {"additional_headers": {"Authorization": f"Bearer {room['speaker_token']}"}}

    def speaker(self, room, **settings):
        return self.stream(self.bearer(room), f"/rooms/{room['room']}/speak", **settings)

    def room(self, *target_langs, **fields):
        status, room = self.http("/rooms", fields | ({"target_langs": target_langs} if target_langs else {}))
        assert status == 200, room
        return room

    def organise(self, room, method, path, body=None):
        """A request with the room's token."""
        return self.http(f"/rooms/{room['room']}{path}", body, method, Authorization=f"Bearer {room['speaker_token']}")

    def next_talk(self, room, **fields):
        status, talk = self.organise(room, "POST", "/talks", fields)
        assert status == 200, talk
        return talk

    def talks(self, room):
        return self.http(f"/rooms/{room['room']}/talks")[1]["talks"]

    def transcript(self, room, lang, form="txt", **query):
        return self.http(f"/rooms/{room['room']}/transcript.{form}?{urlencode({'lang': lang} | query)}")[1]

    @contextmanager
    def viewer(self, room, *languages, after=None):
        """An iterator over its events, each with its `id`, and with its `event` unless it is a word."""
        url = f"{self.url}/rooms/{room['room']}/events?{urlencode({'lang': languages}, doseq=True)}"
        request = Request(url, headers={} if after is None else {"Last-Event-ID": str(after)})
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            yield _events(response)

    def http(self, path, body=None, method=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            response = build_opener(ProxyHandler({})).open(
                Request(self.url + path, data, headers, method=method), timeout=60
            )
        except HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
            return response.status, json.loads(text) if "json" in response.headers.get("content-type", "") else text


def _events(lines):
    fields = {}
    for name, _, value in (line.decode().rstrip("\n").partition(": ") for line in lines):
        if name in ("id", "event"):
            fields[name] = int(value) if name == "id" else value
        elif name == "data":
            yield json.loads(value) | fields
            fields = {}


@contextmanager
def served(
    translator, key=None, origins=(), policy=None, glossary=None, store=None, recogniser=None, lanes=1, **limits
):
    """`translator` may be a list."""
    options = Options(glossary=glossary or Glossary())
    translators = translator if isinstance(translator, list) else [translator]
    languages = [ServedLanguage(one, policy or WaitK(3), options) for one in translators]
    hosts = limits.pop("meeting_hosts", ())
    service = Service(languages, Limits(**limits), recogniser, lanes)
    with TemporaryDirectory() as folder:
        opened = open_store(str(store or f"{folder}/rooms.sqlite"), is_lazy=True)
        rooms = Rooms(service, opened, RoomOptions(service.source_lang, service.default_targets, meeting_hosts=hosts))
        with running(Server(service, Access("127.0.0.1", key, origins), rooms)) as address:
            address.service, address.rooms = service, rooms
            yield address


@contextmanager
def running(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # a slow reader then blocks it soon
        thread = Thread(target=server.run_on, args=[listener])
        thread.start()
        address = Address(listener.getsockname()[1])

        def stop():
            server.should_exit = True
            thread.join()

        address.stop = stop
        try:
            until(lambda: server.started)
            yield address
        finally:
            stop()


@contextmanager
def nginx(folder, replicas):
    """The example's configuration, in front of two replicas."""
    if not (program := shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")):
        pytest.skip("needs nginx")
    front = Address(free_port())
    site = (toy.ROOT / "examples" / "nginx.conf").read_text()
    for old, new in zip((8080, 8001, 8002), (front, *replicas), strict=True):
        site = site.replace(f"127.0.0.1:{old};", f"127.0.0.1:{new.port};")
        site = site.replace(f"127.0.0.1:{old} ", f"127.0.0.1:{new.port} ")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}\n{site} }}"
    (folder / "nginx.conf").write_text(config)
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until((folder / "pid").exists)
            yield front
        finally:
            process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@contextmanager
def redis_server(folder, port, *flags):
    if not (program := shutil.which("redis-server")):
        pytest.skip("needs redis-server")
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--hz", "100", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert any(b"Ready to accept" in line for line in process.stdout)
            yield f"redis://127.0.0.1:{port}"
        finally:
            process.terminate()


def receive(client):
    return json.loads(client.recv(timeout=60))


def ask(client, **message):
    client.send(json.dumps(message))
    return receive(client)


def said(reply):
    return " ".join(word["text"] for word in reply["words"])


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def metrics(server):
    families = text_string_to_metric_families(server.http("/metrics")[1])
    return {(item.name, *item.labels.values()): item.value for family in families for item in family.samples}


def is_empty(server):
    return server.service.streams == server.service.in_flight == 0

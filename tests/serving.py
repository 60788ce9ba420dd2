"""A real server on a free loopback port, in a thread of the test's own process."""

import json
import socket
import time
from contextlib import contextmanager
from threading import Thread
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from websockets.sync.client import connect

from laf_hf.policies import WaitK
from laf_hf.serve.access import Access
from laf_hf.serve.protocol import Limits
from laf_hf.serve.server import Server
from laf_hf.serve.service import Service
from laf_hf.talk.options import Options
from laf_hf.text.glossary import Glossary


class Address:
    def __init__(self, port, service=None):
        self.port, self.service, self.url = port, service, f"http://127.0.0.1:{port}"

    @contextmanager
    def stream(self, options=None, **settings):
        """A connection whose greeting is read."""
        url = f"ws://127.0.0.1:{self.port}/stream?{urlencode(settings)}"
        with connect(url, proxy=None, close_timeout=1, **options or {}) as client:
            client.greeting = receive(client)
            yield client

    def http(self, path, body=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            response = build_opener(ProxyHandler({})).open(Request(self.url + path, data, headers), timeout=60)
        except HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
            return response.status, json.loads(text) if "json" in response.headers["content-type"] else text


@contextmanager
def served(translator, key=None, origins=(), policy=None, glossary=None, **limits):
    service = Service(translator, policy or WaitK(3), Limits(**limits), Options(glossary=glossary or Glossary()))
    server = Server(service, Access("127.0.0.1", key, origins))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # a slow reader then blocks it soon
        thread = Thread(target=server.run_on, args=[listener])
        thread.start()
        try:
            until(lambda: server.started)
            yield Address(listener.getsockname()[1], service)
        finally:
            server.should_exit = True
            thread.join()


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
